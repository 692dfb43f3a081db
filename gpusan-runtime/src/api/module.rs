//! Modules, libraries and the linker. A library is a module of no context, and its kernels are functions.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use gpusan_core::memory::{MemoryKind, Region};
use gpusan_ptx::{Outline, fatbin};

use super::arguments::{In, Out, Text};
use super::call::{Call, Cuda};
use crate::backend::emulated::module::{Link, Log, read_image};
use crate::backend::emulated::{FunctionHandle, LinkId, ModuleId};
use crate::error::{Cause, Code, Refusal, Result, require};

const LAZY_LOADING: u32 = 2;

/// The `CUjit_option`s of a call. Those that tune the compiler mean nothing here.
struct JitOptions {
    error_log: Option<Log>,
}

impl JitOptions {
    const NONE: Self = Self { error_log: None };

    fn read(count: u32, keys: In<u32>, values: Out<usize>) -> Result<Self> {
        const WALL_TIME: u32 = 2;
        const INFO_LOG: u32 = 3;
        const ERROR_LOG: u32 = 5;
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
        Ok(Self { error_log })
    }
}

fn write_log(log: Option<Log>, text: &str) {
    if let Some(Log { address, size }) = log {
        // SAFETY: the program gave the buffer for this call or link. A null or empty one is left alone.
        _ = unsafe { Out::at_address(address) }.set_text(text, size);
    }
}

fn logged<T>(log: Option<Log>, result: Result<T>) -> Result<T> {
    if let Err(Refusal { cause: Cause::Misuse(reason), .. }) = &result {
        write_log(log, reason);
    }
    result
}

enum Source {
    Image(In<u8>),
    Sized(In<u8>, usize),
    File(Text),
}

impl Call {
    /// Parses without the driver's lock.
    fn read_code(&self, source: Source) -> Result<Outline> {
        let arch = self.runtime.settings.arch;
        match source {
            Source::Image(start) => {
                start.get()?;
                // SAFETY: the caller gave a whole image, to be read during the call.
                let image = unsafe { fatbin::image_at(start.address() as *const u8) };
                let image = image.map_err(|error| {
                    Refusal::misuse(Code::CUDA_ERROR_INVALID_IMAGE, error.to_string())
                })?;
                read_image(image, "a module", arch)
            }
            Source::Sized(start, size) => {
                read_image(start.bytes(size)?, "an input of the linker", arch)
            }
            Source::File(path) => {
                let name = path.text()?;
                let bytes = std::fs::read(OsStr::from_bytes(path.c_str()?.to_bytes())).map_err(
                    |error| {
                        Refusal::misuse(
                            Code::CUDA_ERROR_FILE_NOT_FOUND,
                            format!("cannot read {name}: {error}"),
                        )
                    },
                )?;
                read_image(&bytes, &name, arch)
            }
        }
    }

    fn load(&self, out: Out<ModuleId>, source: Source, options: JitOptions) -> Result {
        let is_library = self.function.starts_with("cuLibrary");
        let owner = || {
            self.driver().and_then(|mut driver| (!is_library).then(|| driver.current()).transpose())
        };
        owner()?;
        out.make(|| {
            let (code, owner) = (logged(options.error_log, self.read_code(source))?, owner()?);
            self.driver()?.load_module(code, owner, self.site())
        })
    }

    fn add_to_link(&self, link: LinkId, source: Source, options: JitOptions) -> Result {
        let log = options.error_log.or(self.driver()?.links.get(link)?.error_log);
        let code = logged(log, self.read_code(source).and_then(|code| Ok(code.into_whole()?)))?;
        self.driver()?.links.get_mut(link)?.inputs.push(code);
        Ok(())
    }

    fn variable(
        &self,
        address: Out<u64>,
        size: Out<u64>,
        module: ModuleId,
        name: Text,
        is_wanted: fn(&Region) -> bool,
    ) -> Result {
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
    fn cuModuleLoad(out: Out<ModuleId>, path: Text) {
        call.load(out, Source::File(path), JitOptions::NONE)
    }

    fn cuModuleLoadData | cuModuleLoadFatBinary(out: Out<ModuleId>, image: In<u8>) {
        call.load(out, Source::Image(image), JitOptions::NONE)
    }

    fn cuModuleLoadDataEx(out: Out<ModuleId>, image: In<u8>, count: u32, keys: In<u32>, values: Out<usize>) {
        call.load(out, Source::Image(image), JitOptions::read(count, keys, values)?)
    }

    fn cuLibraryLoadData(out: Out<ModuleId>, image: In<u8>, keys: In<u32>, values: Out<usize>, count: u32) {
        call.load(out, Source::Image(image), JitOptions::read(count, keys, values)?)
    }

    fn cuLibraryLoadFromFile(out: Out<ModuleId>, path: Text, keys: In<u32>, values: Out<usize>, count: u32) {
        call.load(out, Source::File(path), JitOptions::read(count, keys, values)?)
    }

    fn cuModuleUnload | cuLibraryUnload(module: ModuleId) {
        call.driver()?.unload_module(module, &call.site())
    }

    fn cuModuleGetLoadingMode(out: Out<u32>) {
        call.driver()?;
        out.set(LAZY_LOADING)
    }

    fn cuModuleGetFunction | cuLibraryGetKernel(out: Out<FunctionHandle>, module: ModuleId, name: Text) {
        let mut driver = call.driver()?;
        out.make(|| driver.find_function(module, &name.text()?))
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
    }

    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal(address: Out<u64>, size: Out<u64>, module: ModuleId, name: Text) {
        call.variable(address, size, module, name, |_| true)
    }

    fn cuLibraryGetManaged(address: Out<u64>, size: Out<u64>, library: ModuleId, name: Text) {
        call.variable(address, size, library, name, |region| region.kind == MemoryKind::Managed)
    }

    fn cuLinkCreate_v2 | cuLinkCreate(count: u32, keys: In<u32>, values: Out<usize>, out: Out<LinkId>) {
        let mut driver = call.driver()?;
        driver.current()?;
        let error_log = JitOptions::read(count, keys, values)?.error_log;
        out.make(|| Ok(driver.links.add(Link { error_log, ..Link::default() })))
    }

    fn cuLinkAddData_v2 | cuLinkAddData(
        link: LinkId, kind: u32, data: In<u8>, size: usize, name: Text, count: u32, keys: In<u32>, values: Out<usize>,
    ) {
        check_input_kind(kind)?;
        call.add_to_link(link, Source::Sized(data, size), JitOptions::read(count, keys, values)?)
    }

    fn cuLinkAddFile_v2 | cuLinkAddFile(link: LinkId, kind: u32, path: Text, count: u32, keys: In<u32>, values: Out<usize>) {
        check_input_kind(kind)?;
        call.add_to_link(link, Source::File(path), JitOptions::read(count, keys, values)?)
    }

    fn cuLinkComplete(link: LinkId, image: Out<*const u8>, size: Out<usize>) {
        let mut driver = call.driver()?;
        let link = driver.links.get_mut(link)?;
        let linked = gpusan_ptx::link(link.inputs.clone());
        let linked = logged(link.error_log, linked.map_err(|error| Refusal::misuse(Code::CUDA_ERROR_UNKNOWN, error.to_string())))?;
        let text = CString::new(linked.to_string()).map_err(|error| Refusal::invalid(error.to_string()))?;
        let text = link.output.insert(text).as_bytes_with_nul();
        image.set(text.as_ptr())?;
        size.set_if_given(text.len())
    }

    fn cuLinkDestroy(link: LinkId) {
        call.driver()?.links.remove(link).map(drop)
    }
}

fn check_input_kind(kind: u32) -> Result {
    const LAST_IMAGE: u32 = 2;
    const LAST: u32 = 5;
    require!(kind <= LAST, "there is no input type {kind}");
    if kind > LAST_IMAGE {
        Err(Refusal::unsupported("linking host objects, archives and NVVM IR"))
    } else {
        Ok(())
    }
}
