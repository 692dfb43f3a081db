//! NVIDIA's NVRTC, loaded by its path.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Output, Source, inputs};

/// `nvrtcResult`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct NvrtcStatus(pub u32);

impl NvrtcStatus {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_INPUT: Self = Self(3);
    pub const INVALID_PROGRAM: Self = Self(4);
    pub const COMPILATION: Self = Self(6);
    pub const NO_EXPRESSIONS_AFTER_COMPILATION: Self = Self(8);
    pub const NO_NAMES_BEFORE_COMPILATION: Self = Self(9);
    pub const INVALID_EXPRESSION: Self = Self(10);
    pub const INTERNAL_ERROR: Self = Self(11);

    pub fn result(self) -> Result<(), NvrtcStatus> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }
}

type Handle = *mut c_void;
type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> NvrtcStatus;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> NvrtcStatus;

macro_rules! functions {
    ($($field:ident = $symbol:literal: $type:ty,)*) => {
        pub struct RealNvrtc {
            /// Whether the files that it reads are seen, without which no result can be kept.
            pub shows_inputs: bool,
            $($field: $type,)*
        }

        impl RealNvrtc {
            /// # Safety
            ///
            /// `library` must be a loaded NVRTC.
            unsafe fn look_up(library: *mut c_void, shows_inputs: bool) -> Option<Self> {
                // SAFETY: each symbol is a function of this type, and a missing one is null.
                unsafe { Some(Self { shows_inputs, $($field: std::mem::transmute::<*mut c_void, Option<$type>>(libc::dlsym(library, $symbol.as_ptr()))?,)* }) }
            }
        }
    };
}

functions! {
    version = c"nvrtcVersion": unsafe extern "C" fn(*mut c_int, *mut c_int) -> NvrtcStatus,
    describe = c"nvrtcGetErrorString": unsafe extern "C" fn(NvrtcStatus) -> *const c_char,
    arch_count = c"nvrtcGetNumSupportedArchs": unsafe extern "C" fn(*mut c_int) -> NvrtcStatus,
    archs = c"nvrtcGetSupportedArchs": unsafe extern "C" fn(*mut c_int) -> NvrtcStatus,
    create = c"nvrtcCreateProgram": unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> NvrtcStatus,
    destroy = c"nvrtcDestroyProgram": unsafe extern "C" fn(*mut Handle) -> NvrtcStatus,
    add_expression = c"nvrtcAddNameExpression": unsafe extern "C" fn(Handle, *const c_char) -> NvrtcStatus,
    compile = c"nvrtcCompileProgram": unsafe extern "C" fn(Handle, c_int, Texts) -> NvrtcStatus,
    lowered_name = c"nvrtcGetLoweredName": unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> NvrtcStatus,
    log_size = c"nvrtcGetProgramLogSize": GetSize,
    log = c"nvrtcGetProgramLog": GetBytes,
    ptx_size = c"nvrtcGetPTXSize": GetSize,
    ptx = c"nvrtcGetPTX": GetBytes,
}

fn pointers<'a>(texts: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    texts.map(|text| text.as_ptr()).collect()
}

impl RealNvrtc {
    pub fn load(path: &Path) -> Result<Self, String> {
        let failed = |why: &dyn std::fmt::Display| {
            format!("cannot load NVRTC from {}: {why}", path.display())
        };
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| failed(&error))?;
        // SAFETY: the settings name NVIDIA's library, and `dlerror` gives a text after a failure.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if library.is_null() {
                return Err(failed(&CStr::from_ptr(libc::dlerror()).to_string_lossy()));
            }
            if !libc::dlsym(library, c"gpusan_sync".as_ptr()).is_null() {
                return Err(failed(&"it is gpusan's own stand-in"));
            }
            let shows_inputs = inputs::watch(path, library).is_some();
            Self::look_up(library, shows_inputs)
                .ok_or_else(|| failed(&"it is older than CUDA 11.2"))
        }
    }

    pub fn version(&self) -> Result<[c_int; 2], NvrtcStatus> {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: both places are valid.
        unsafe { (self.version)(&mut major, &mut minor) }.result().map(|()| [major, minor])
    }

    pub fn describe(&self, status: NvrtcStatus) -> &'static CStr {
        // SAFETY: every number has a text, which lasts as the library does.
        unsafe { CStr::from_ptr((self.describe)(status)) }
    }

    pub fn architectures(&self) -> Result<Vec<c_int>, NvrtcStatus> {
        let mut count = 0;
        // SAFETY: the array has as many places as the library asks for.
        unsafe {
            (self.arch_count)(&mut count).result()?;
            let mut all = vec![0; count as usize];
            (self.archs)(all.as_mut_ptr()).result().map(|()| all)
        }
    }

    pub fn compile(&self, source: &Source, options: &[String]) -> Output {
        let options: Vec<_> =
            options.iter().filter_map(|option| CString::new(option.as_str()).ok()).collect();
        let options = pointers(options.iter());
        let texts = pointers(source.headers.iter().map(|header| &header.text));
        let names = pointers(source.headers.iter().map(|header| &header.name));
        let (mut program, mut output) = (std::ptr::null_mut(), Output::default());
        // SAFETY: the strings and arrays outlive the program, which is used only once it is made.
        let mut run = || unsafe {
            let (text, name) = (source.main.text.as_ptr(), source.main.name.as_ptr());
            (self.create)(
                &mut program,
                text,
                name,
                texts.len() as c_int,
                texts.as_ptr(),
                names.as_ptr(),
            )
            .result()?;
            source
                .expressions
                .iter()
                .try_for_each(|name| (self.add_expression)(program, name.as_ptr()).result())?;
            let compiled =
                (self.compile)(program, options.len() as c_int, options.as_ptr()).result();
            output.log = read_text(program, self.log_size, self.log)?;
            compiled?;
            output.ptx = read_text(program, self.ptx_size, self.ptx)?;
            source.expressions.iter().try_for_each(|expression| {
                let mut name = c"".as_ptr();
                (self.lowered_name)(program, expression.as_ptr(), &mut name).result()?;
                output.lowered_names.push(CStr::from_ptr(name).to_string_lossy().into_owned());
                Ok(())
            })
        };
        output.status = run().err().unwrap_or(NvrtcStatus::SUCCESS).0;
        if !program.is_null() {
            // SAFETY: the program was made above.
            unsafe { (self.destroy)(&mut program) };
        }
        output
    }
}

/// # Safety
///
/// `program` must be valid, and the two functions must be for one of its results.
unsafe fn read_text(program: Handle, size: GetSize, get: GetBytes) -> Result<String, NvrtcStatus> {
    let mut len = 0;
    // SAFETY: the buffer is as long as the library says.
    unsafe {
        size(program, &mut len).result()?;
        let mut bytes = vec![0; len + 1];
        get(program, bytes.as_mut_ptr()).result()?;
        Ok(CStr::from_ptr(bytes.as_ptr().cast()).to_string_lossy().into_owned())
    }
}
