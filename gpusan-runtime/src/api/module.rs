//! Modules, libraries and the linker. A library is a module of no context, and its kernels are functions.

use std::borrow::Cow;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use gpusan_core::memory::{MemoryKind, Region};
use gpusan_ptx::{fatbin, ir};

use super::call::{Call, Cuda};
use crate::abi::{In, Out, Text};
use crate::backend::emulated::image::{ImageReader, ModuleCode, refused_by_ptxas};
use crate::backend::emulated::module::{Linker, Log};
use crate::backend::passthrough::current_context;
use crate::error::{Cause, Code, Refusal, Result, require};
use crate::model::launch::REGISTERS;
use crate::model::{FunctionHandle, LinkId, ModuleId};
use crate::ptxas::{AssemblyFlags, NoAssembly};

const LAZY_LOADING: u32 = 2;

/// The `CUjit_option`s of a call that matter here.
#[derive(Default)]
struct JitOptions {
    error_log: Option<Log>,
    flags: AssemblyFlags,
}

impl JitOptions {
    fn read(count: u32, keys: In<u32>, values: Out<usize>) -> Result<Self> {
        const MOST_REGISTERS: u32 = 0;
        const THREADS_PER_BLOCK: u32 = 1;
        const WALL_TIME: u32 = 2;
        const INFO_LOG: u32 = 3;
        const ERROR_LOG: u32 = 5;
        const OPTIMIZATION: u32 = 7;
        const KEYS: u32 = 35;
        let keys = keys.all(count as usize)?;
        require!(keys.iter().all(|&key| key < KEYS), "an option of the compiler is unknown");
        let value = |key| keys.iter().position(|&own| own == key).map(|index| values.at(index));
        // Each buffer's size is the next key.
        let log = |key| {
            Some(Log {
                address: value(key)?.get().ok()?,
                size: value(key + 1)?.get().ok()? as u32 as usize,
            })
        };
        value(WALL_TIME).map(|time| time.set(0)).transpose()?;
        let error_log = log(ERROR_LOG);
        [log(INFO_LOG), error_log].into_iter().for_each(|log| write_log(log, ""));
        let number = |key| Some(value(key)?.get().ok()? as u32);
        let by_threads = number(THREADS_PER_BLOCK).and_then(|threads| {
            Some((REGISTERS.checked_div(threads.checked_next_multiple_of(128)?)? / 8 * 8).min(255))
        });
        let flags = AssemblyFlags {
            most_registers: number(MOST_REGISTERS).filter(|&most| most != 0).or(by_threads),
            // The driver's highest level is the default, and `ptxas` calls it 3.
            optimization: number(OPTIMIZATION).filter(|&level| level < 3),
            is_relocatable: false,
        };
        Ok(Self { error_log, flags })
    }
}

fn write_log(log: Option<Log>, text: &str) {
    if let Some(Log { address, size }) = log {
        // SAFETY: the program gave the buffer for this call or link. A null or empty one is left alone.
        _ = unsafe { Out::at_address(address) }.set_text(text, size);
    }
}

fn logged<T>(log: Option<Log>, result: Result<T>) -> Result<T> {
    match &result {
        Err(Refusal { log: Some(text), .. }) => write_log(log, text),
        Err(Refusal { cause: Cause::Misuse(reason), .. }) => write_log(log, reason),
        _ => {}
    }
    result
}

/// The numbers of `CUjitInputType`.
const CUBIN: u32 = 0;
const PTX: u32 = 1;
const FATBIN: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Container {
    Module,
    Library,
}

/// A file that a card's driver has just read. If we cannot, its kernels are said to have no PTX.
fn contents(path: Text) -> Result<Vec<u8>> {
    Ok(std::fs::read(OsStr::from_bytes(path.c_str()?.to_bytes())).unwrap_or_default())
}

enum CodeSource {
    Image(In<u8>),
    Sized(In<u8>, usize),
    File(Text),
}

impl Call {
    /// Parses without the driver's lock.
    fn read_code(&self, source: CodeSource, flags: AssemblyFlags) -> Result<ModuleCode> {
        let reader = |name| ImageReader { settings: self.runtime.settings, name, flags };
        match source {
            CodeSource::Image(start) => {
                start.get()?;
                // SAFETY: the caller gave a whole image, to be read during the call.
                unsafe { reader("a module").read_at(start.address() as *const u8) }
            }
            CodeSource::Sized(start, size) => {
                reader("an input of the linker").read(start.bytes(size)?)
            }
            CodeSource::File(path) => {
                let name = path.text()?;
                let bytes = std::fs::read(OsStr::from_bytes(path.c_str()?.to_bytes())).map_err(
                    |error| {
                        Refusal::misuse(
                            Code::CUDA_ERROR_FILE_NOT_FOUND,
                            format!("cannot read {name}: {error}"),
                        )
                    },
                )?;
                ImageReader { name: &name, ..reader("") }.read(&bytes)
            }
        }
    }

    fn load(
        &self,
        out: Out<ModuleId>,
        into: Container,
        source: CodeSource,
        options: impl FnOnce() -> Result<JitOptions>,
    ) -> Result {
        let is_library = into == Container::Library;
        if let Some(card) = self.card() {
            self.forward()?;
            let mut parts = Vec::new();
            let image = match source {
                CodeSource::File(path) => Cow::Owned(contents(path)?),
                CodeSource::Image(start) | CodeSource::Sized(start, _) => {
                    // SAFETY: the image is whole, since the driver has accepted it, and the call is not over.
                    let (image, linked) = unsafe {
                        let start = start.address() as *const u8;
                        (fatbin::image_at(start), fatbin::linked_images_at(start))
                    };
                    parts = linked.unwrap_or_default();
                    Cow::Borrowed(image.unwrap_or_default())
                }
            };
            let by = self.site();
            card.lock().note_loaded(out.get()?, &image, &parts, is_library, &by);
            return Ok(());
        }
        let options = options()?;
        let owner = || {
            self.driver().and_then(|mut driver| (!is_library).then(|| driver.current()).transpose())
        };
        owner()?;
        out.make(|| {
            let code = logged(options.error_log, self.read_code(source, options.flags))?;
            // A driver compiles a library only when one of its kernels is asked for.
            logged(
                options.error_log,
                code.check().or_else(|why| is_library.then_some(()).ok_or(why)),
            )?;
            let owner = owner()?;
            self.driver()?.load_module(code, owner, self.site())
        })
    }

    fn add_to_link(&self, link: LinkId, source: CodeSource, options: JitOptions) -> Result {
        let (log, flags) = self.driver()?.links.get(link).map(|it| (it.error_log, it.flags))?;
        let flags = AssemblyFlags { is_relocatable: true, ..options.flags.or(flags) };
        let read = || {
            let code = self.read_code(source, flags)?;
            code.check()?;
            Ok((code.assembler.flags(), code.outline.into_whole()?))
        };
        let (flags, code) = logged(options.error_log.or(log), read())?;
        let mut driver = self.driver()?;
        let link = driver.links.get_mut(link)?;
        link.inputs.push(code);
        link.flags = flags;
        Ok(())
    }

    /// The PTX that stands for the cubin.
    fn link(&self, inputs: Vec<ir::Module>, flags: AssemblyFlags) -> Result<CString> {
        let linked = gpusan_ptx::link(inputs)
            .map_err(|error| Refusal::misuse(Code::CUDA_ERROR_UNKNOWN, error.to_string()))?;
        let mut text = linked.to_string();
        // As a whole program it may name only what the driver supplies, and `ptxas` knows what that is.
        if linked.functions.values().any(|function| function.body.is_none()) {
            let reader = ImageReader { settings: self.runtime.settings, name: "", flags };
            let whole = AssemblyFlags { is_relocatable: false, ..flags };
            if let Err(NoAssembly::Refused(log)) = reader.assembler(text.clone(), whole).check()
                && log.contains("Unresolved extern")
            {
                return Err(refused_by_ptxas(log, None).with_code(Code::CUDA_ERROR_UNKNOWN));
            }
        }
        flags.append_to(&mut text);
        CString::new(text).map_err(|error| Refusal::invalid(error.to_string()))
    }

    fn find_function(
        &self,
        out: Out<FunctionHandle>,
        within: Container,
        id: ModuleId,
        name: Text,
    ) -> Result {
        if let Some(card) = self.card() {
            self.forward()
                .inspect_err(|why| self.note_missing(why, name, || card.kernel_names(id)))?;
            card.lock().note_function(out.get()?, id, &name.text()?, within == Container::Library);
            return Ok(());
        }
        let mut driver = self.driver()?;
        let found = out.make(|| driver.find_function(id, &name.text()?));
        found.inspect_err(|why| self.note_missing(why, name, || driver.kernel_names(id)))
    }

    /// It is no fault to ask for a kernel that is not there, but it may be why the test then fails.
    fn note_missing(&self, why: &Refusal, name: Text, present: impl FnOnce() -> Vec<String>) {
        let reporter = &self.runtime.reporter;
        if let (true, Ok(name)) =
            (why.is(Code::CUDA_ERROR_NOT_FOUND) && !reporter.is_dormant(), name.text())
        {
            reporter.report_missing_kernel(name.to_string(), present);
        }
    }

    fn variable(
        &self,
        address: Out<u64>,
        size: Out<u64>,
        module: ModuleId,
        name: Text,
        is_wanted: fn(&Region) -> bool,
    ) -> Result {
        if let Some(card) = self.card() {
            self.forward()?;
            if let Ok(context) = current_context() {
                card.lock().place_variable(module, &name.text()?, context);
            }
            return Ok(());
        }
        let mut driver = self.driver()?;
        let region =
            Some(driver.find_variable(module, &name.text()?)?).filter(|region| is_wanted(region));
        let region = region.ok_or(Refusal::expected(Code::CUDA_ERROR_NOT_FOUND))?;
        require!(!(address.is_null() && size.is_null()), "both results are null");
        address.set_if_given(region.base)?;
        size.set_if_given(region.size)
    }
}

entry_points! { Cuda, call;
    fn cuModuleLoad(out: Out<ModuleId>, path: Text) as Shared {
        call.load(out, Container::Module, CodeSource::File(path), || Ok(JitOptions::default()))
    }

    fn cuModuleLoadData | cuModuleLoadFatBinary(out: Out<ModuleId>, image: In<u8>) as Shared {
        call.load(out, Container::Module, CodeSource::Image(image), || Ok(JitOptions::default()))
    }

    fn cuModuleLoadDataEx(out: Out<ModuleId>, image: In<u8>, count: u32, keys: In<u32>, values: Out<usize>) as Shared {
        call.load(out, Container::Module, CodeSource::Image(image), || JitOptions::read(count, keys, values))
    }

    fn cuLibraryLoadData, cudaLibraryLoadData(out: Out<ModuleId>, image: In<u8>, keys: In<u32>, values: Out<usize>, count: u32) as Shared {
        call.load(out, Container::Library, CodeSource::Image(image), || JitOptions::read(count, keys, values))
    }

    fn cuLibraryLoadFromFile, cudaLibraryLoadFromFile(out: Out<ModuleId>, path: Text, keys: In<u32>, values: Out<usize>, count: u32) as Shared {
        call.load(out, Container::Library, CodeSource::File(path), || JitOptions::read(count, keys, values))
    }

    fn cuModuleUnload | cuLibraryUnload, cudaLibraryUnload(module: ModuleId) {
        call.driver()?.unload_module(module, &call.site())
    } passthrough(card) {
        card.unload(module, || call.forward())
    }

    fn cuModuleGetLoadingMode(out: Out<u32>) {
        call.driver()?;
        out.set(LAZY_LOADING)
    }

    fn cuModuleGetFunction(out: Out<FunctionHandle>, module: ModuleId, name: Text) as Shared {
        call.find_function(out, Container::Module, module, name)
    }

    fn cuLibraryGetKernel, cudaLibraryGetKernel(out: Out<FunctionHandle>, library: ModuleId, name: Text) as Shared {
        call.find_function(out, Container::Library, library, name)
    }

    fn cuModuleGetFunctionCount | cuLibraryGetKernelCount(out: Out<u32>, module: ModuleId) {
        out.set(call.driver()?.all_functions(module)?.len() as u32)
    }

    fn cuModuleEnumerateFunctions | cuLibraryEnumerateKernels(out: Out<FunctionHandle>, room: u32, module: ModuleId) {
        out.set_all(call.driver()?.all_functions(module)?.into_iter().take(room as usize))
    }

    fn cuLibraryGetModule(out: Out<ModuleId>, library: ModuleId) {
        call.driver()?.module(library)?;
        out.set(library)
    } passthrough(card) {
        call.forward()?;
        card.lock().note_library_module(out.get()?, library);
        Ok(())
    }

    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal, cudaLibraryGetGlobal(address: Out<u64>, size: Out<u64>, module: ModuleId, name: Text) as Shared {
        call.variable(address, size, module, name, |_| true)
    }

    fn cuLibraryGetManaged, cudaLibraryGetManaged(address: Out<u64>, size: Out<u64>, library: ModuleId, name: Text) as Shared {
        call.variable(address, size, library, name, |region| region.kind == MemoryKind::Managed)
    }

    fn cuLinkCreate_v2 | cuLinkCreate(count: u32, keys: In<u32>, values: Out<usize>, out: Out<LinkId>) {
        let mut driver = call.driver()?;
        driver.current()?;
        let JitOptions { error_log, flags } = JitOptions::read(count, keys, values)?;
        out.make(|| Ok(driver.links.add(Linker { error_log, flags, ..Linker::default() })))
    }

    fn cuLinkAddData_v2 | cuLinkAddData(
        link: LinkId, kind: u32, data: In<u8>, size: usize, name: Text, count: u32, keys: In<u32>, values: Out<usize>,
    ) {
        check_input_kind(kind)?;
        call.add_to_link(link, CodeSource::Sized(data, size), JitOptions::read(count, keys, values)?)
    } passthrough(card) {
        let bytes = data.bytes(size)?;
        // The cubins that our NVRTC gives out are PTX.
        let kind = if kind == CUBIN && matches!(fatbin::CodeImage::read(bytes), Ok(fatbin::CodeImage::Ptx(_))) { PTX } else { kind };
        call.forward_with(&[(1, kind.into())])?;
        if matches!(kind, PTX | FATBIN) {
            card.lock().note_link_input(link, bytes);
        }
        Ok(())
    }

    fn cuLinkAddFile_v2 | cuLinkAddFile(link: LinkId, kind: u32, path: Text, count: u32, keys: In<u32>, values: Out<usize>) {
        check_input_kind(kind)?;
        call.add_to_link(link, CodeSource::File(path), JitOptions::read(count, keys, values)?)
    } passthrough(card) {
        call.forward()?;
        if matches!(kind, PTX | FATBIN) {
            card.lock().note_link_input(link, &contents(path)?);
        }
        Ok(())
    }

    fn cuLinkComplete(link: LinkId, image: Out<*const u8>, size: Out<usize>) {
        let (inputs, log, flags) = call.driver()?.links.get(link).map(|it| (it.inputs.clone(), it.error_log, it.flags))?;
        let text = logged(log, call.link(inputs, flags))?;
        let mut driver = call.driver()?;
        let text = driver.links.get_mut(link)?.output.insert(text).as_bytes_with_nul();
        image.set(text.as_ptr())?;
        size.set_if_given(text.len())
    } passthrough(card) {
        call.forward()?;
        // SAFETY: the driver has made the image, and keeps it as long as the link.
        let cubin = unsafe { fatbin::image_at(image.get()?) };
        card.lock().note_link_end(link, Some(cubin.unwrap_or_default()));
        Ok(())
    }

    fn cuLinkDestroy(link: LinkId) {
        call.driver()?.links.remove(link).map(drop)
    } passthrough(card) {
        card.lock().note_link_end(link, None);
        call.forward()
    }
}

fn check_input_kind(kind: u32) -> Result {
    const LAST: u32 = 5;
    require!(kind <= LAST, "there is no input type {kind}");
    if kind > FATBIN {
        Err(Refusal::unsupported("linking host objects, archives and NVVM IR"))
    } else {
        Ok(())
    }
}
