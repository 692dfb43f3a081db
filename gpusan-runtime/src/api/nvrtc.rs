//! NVRTC's entry points.

use std::ffi::{CString, c_char};

use gpusan_core::fault::{Fault, Gap};

use super::call::{Call, Library};
use crate::abi::{In, Out, Text};
use crate::error::Refusal;
use crate::nvrtc::real::{NvrtcStatus, RealNvrtc};
use crate::nvrtc::{Compiled, NamedText, NvrtcProgram, Source};

type Result<T = ()> = std::result::Result<T, NvrtcStatus>;

impl From<Refusal> for NvrtcStatus {
    fn from(_: Refusal) -> Self {
        NvrtcStatus::INVALID_INPUT
    }
}

struct NvrtcApi;

impl Library for NvrtcApi {
    type Outcome = Result;
    type Returned = NvrtcStatus;
    const AFTER_PANIC: NvrtcStatus = NvrtcStatus::INTERNAL_ERROR;

    fn finish(_: &Call, outcome: Result) -> NvrtcStatus {
        outcome.err().unwrap_or(NvrtcStatus::SUCCESS)
    }
}

impl Call {
    fn cannot(&self, why: Option<&str>) -> NvrtcStatus {
        self.report(Fault::Unchecked(Gap::Call {
            function: self.function.to_owned(),
            detail: why.map(String::from),
        }));
        NvrtcStatus::INTERNAL_ERROR
    }

    fn real(&self) -> Result<&RealNvrtc> {
        self.runtime.nvrtc.real(self.runtime.settings).map_err(|why| self.cannot(Some(why)))
    }

    fn with_program<T>(
        &self,
        handle: usize,
        ask: impl FnOnce(&mut NvrtcProgram) -> Result<T>,
    ) -> Result<T> {
        ask(self
            .runtime
            .nvrtc
            .programs
            .lock()
            .get_mut(&handle)
            .ok_or(NvrtcStatus::INVALID_PROGRAM)?)
    }

    /// Gives one of a program's results to `give`.
    fn result(
        &self,
        handle: usize,
        pick: Pick,
        give: impl FnOnce(&[u8]) -> crate::error::Result,
    ) -> Result {
        self.with_program(handle, |program| Ok(give(pick(program.compiled.as_ref()))?))
    }
}

type Pick = fn(Option<&Compiled>) -> &[u8];

fn log(compiled: Option<&Compiled>) -> &[u8] {
    compiled.map_or(b"\0", |compiled| compiled.log.as_bytes_with_nul())
}

fn ptx(compiled: Option<&Compiled>) -> &[u8] {
    compiled.map_or(b"\0", |compiled| compiled.ptx.as_bytes_with_nul())
}

fn cubin(compiled: Option<&Compiled>) -> &[u8] {
    compiled
        .filter(|compiled| compiled.has_cubin)
        .map_or(&[], |compiled| compiled.ptx.as_bytes_with_nul())
}

fn owned(text: Text) -> Result<CString> {
    Ok(text.c_str()?.to_owned())
}

fn texts(all: In<Text>, count: i32) -> Result<Vec<CString>> {
    all.all(usize::try_from(count).map_err(|_| NvrtcStatus::INVALID_INPUT)?)?
        .into_iter()
        .map(owned)
        .collect()
}

entry_points! { NvrtcApi, call;
    fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) {
        let version = call.real()?.version()?;
        Ok(major.set(version[0]).and(minor.set(version[1]))?)
    }

    fn nvrtcGetNumSupportedArchs(out: Out<i32>) {
        Ok(out.set(call.real()?.architectures()?.len() as i32)?)
    }

    fn nvrtcGetSupportedArchs(out: Out<i32>) {
        Ok(out.set_all(call.real()?.architectures()?)?)
    }

    fn nvrtcCreateProgram(out: Out<usize>, text: Text, name: Text, count: i32, headers: In<Text>, names: In<Text>) {
        let name = owned(name).ok().filter(|name| !name.is_empty()).unwrap_or_else(|| c"default_program".into());
        let headers = texts(names, count)?.into_iter().zip(texts(headers, count)?);
        let headers = headers.map(|(name, text)| NamedText { name, text }).collect();
        let source = Source { main: NamedText { name, text: owned(text)? }, headers, expressions: Vec::new() };
        let program = Box::new(NvrtcProgram { source, compiled: None });
        let handle = &raw const *program as usize;
        out.set(handle).map_err(|_| NvrtcStatus::INVALID_PROGRAM)?;
        call.runtime.nvrtc.programs.lock().insert(handle, program);
        Ok(())
    }

    fn nvrtcDestroyProgram(handle: Out<usize>) {
        let program = handle.get().ok().and_then(|handle| call.runtime.nvrtc.programs.lock().remove(&handle));
        program.ok_or(NvrtcStatus::INVALID_PROGRAM)?;
        Ok(handle.set(0)?)
    }

    fn nvrtcAddNameExpression(handle: usize, expression: Text) {
        call.with_program(handle, |program| {
            if program.compiled.is_some() {
                return Err(NvrtcStatus::NO_EXPRESSIONS_AFTER_COMPILATION);
            }
            program.source.expressions.push(owned(expression)?);
            Ok(())
        })
    }

    fn nvrtcCompileProgram(handle: usize, count: i32, options: In<Text>) {
        let source = call.with_program(handle, |program| Ok(program.source.clone()))?;
        let options: Vec<_> = texts(options, count)?.iter().map(|option| option.to_string_lossy().into_owned()).collect();
        let runtime = call.runtime;
        let (status, compiled) = runtime.nvrtc.compile(&source, &options, runtime.settings, runtime.reporter).unwrap_or_else(|why| {
            (call.cannot(Some(why)), Compiled { log: CString::new(why).unwrap_or_default(), ..Compiled::default() })
        });
        call.with_program(handle, |program| {
            program.compiled = Some(compiled);
            status.result()
        })
    }

    fn nvrtcGetLoweredName(handle: usize, expression: Text, out: Out<*const c_char>) {
        call.with_program(handle, |program| {
            let compiled = program.compiled.as_ref().ok_or(NvrtcStatus::NO_NAMES_BEFORE_COMPILATION)?;
            let expression = owned(expression)?;
            let found = program.source.expressions.iter().zip(&compiled.lowered_names).find(|(own, _)| **own == expression);
            Ok(out.set(found.ok_or(NvrtcStatus::INVALID_EXPRESSION)?.1.as_ptr())?)
        })
    }

    fn nvrtcGetProgramLogSize(handle: usize, out: Out<usize>) {
        call.result(handle, log, |bytes| out.set(bytes.len()))
    }

    fn nvrtcGetProgramLog(handle: usize, out: Out<u8>) {
        call.result(handle, log, |bytes| out.set_all(bytes.iter().copied()))
    }

    fn nvrtcGetPTXSize(handle: usize, out: Out<usize>) {
        call.result(handle, ptx, |bytes| out.set(bytes.len()))
    }

    fn nvrtcGetPTX(handle: usize, out: Out<u8>) {
        call.result(handle, ptx, |bytes| out.set_all(bytes.iter().copied()))
    }

    fn nvrtcGetCUBINSize(handle: usize, out: Out<usize>) {
        call.result(handle, cubin, |bytes| out.set(bytes.len()))
    }

    fn nvrtcGetCUBIN(handle: usize, out: Out<u8>) {
        call.result(handle, cubin, |bytes| out.set_all(bytes.iter().copied()))
    }

    fn nvrtcGetLTOIRSize | nvrtcGetLTOIR | nvrtcGetNVVMSize | nvrtcGetNVVM | nvrtcGetOptiXIRSize | nvrtcGetOptiXIR
        | nvrtcGetTileIRSize | nvrtcGetTileIR | nvrtcGetPCHCreateStatus | nvrtcGetPCHHeapSize | nvrtcSetPCHHeapSize
        | nvrtcGetPCHHeapSizeRequired | nvrtcSetFlowCallback | nvrtcGetBundledHeadersInfo
        | nvrtcInstallBundledHeaders | nvrtcRemoveBundledHeaders()
    {
        Err(call.cannot(None))
    }
}

/// The one function that returns no status.
pub mod describe {
    use std::ffi::{CStr, c_char};

    use super::{Call, Library, NvrtcStatus};

    struct Names;

    impl Library for Names {
        type Outcome = &'static CStr;
        type Returned = *const c_char;
        const AFTER_PANIC: *const c_char = UNKNOWN.as_ptr();

        fn finish(_: &Call, name: &'static CStr) -> *const c_char {
            name.as_ptr()
        }
    }

    const UNKNOWN: &CStr = c"NVRTC_ERROR unknown";
    /// Those that the stand-in can return by itself. Releases of NVRTC add others.
    const NAMES: [&CStr; 12] = [
        c"NVRTC_SUCCESS",
        c"NVRTC_ERROR_OUT_OF_MEMORY",
        c"NVRTC_ERROR_PROGRAM_CREATION_FAILURE",
        c"NVRTC_ERROR_INVALID_INPUT",
        c"NVRTC_ERROR_INVALID_PROGRAM",
        c"NVRTC_ERROR_INVALID_OPTION",
        c"NVRTC_ERROR_COMPILATION",
        c"NVRTC_ERROR_BUILTIN_OPERATION_FAILURE",
        c"NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION",
        c"NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION",
        c"NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
        c"NVRTC_ERROR_INTERNAL_ERROR",
    ];

    entry_points! { Names, call;
        fn nvrtcGetErrorString(status: u32) {
            let ask = || Some(call.runtime.nvrtc.real(call.runtime.settings).ok()?.describe(NvrtcStatus(status)));
            NAMES.get(status as usize).copied().or_else(ask).unwrap_or(UNKNOWN)
        }
    }
}
