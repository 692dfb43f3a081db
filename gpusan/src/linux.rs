//! What only Linux has: the command, and the runtime's exports.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};
use std::{env, mem};

use gpusan_core::harness::{BEGIN_CHECK_SYMBOL, END_CHECK_SYMBOL};
use gpusan_core::marks::{MARK_SYMBOL, RELEASE_SYMBOL};
use gpusan_core::protocol::settings_text;

const COMMAND: &str = "cargo-gpusan";

pub fn find_command() -> Result<PathBuf, String> {
    // An editor that was not started from a shell may lack cargo's folder in its PATH.
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let installed = || which::which(cargo_home?.join("bin").join(COMMAND)).ok();
    which::which(COMMAND).ok().or_else(installed).ok_or_else(|| {
        format!(
            "this test is checked by `{COMMAND}`, which is not in PATH\n\
             help: run `cargo install --locked --path {COMMAND}` in a checkout of gpusan"
        )
    })
}

/// Returns the mark for [`end_check`].
pub fn begin_check() -> u64 {
    runtime_export(BEGIN_CHECK_SYMBOL).map_or(0, |export| {
        // SAFETY: the protocol, whose version was checked, gives the export this signature.
        let begin = unsafe { mem::transmute::<*mut c_void, extern "C" fn() -> u64>(export) };
        begin()
    })
}

pub fn end_check(mark: u64, stack: *const c_void) {
    type End = extern "C" fn(u64, *const c_void);
    if let Some(export) = runtime_export(END_CHECK_SYMBOL) {
        // SAFETY: the protocol, whose version was checked, gives the export this signature.
        let end = unsafe { mem::transmute::<*mut c_void, End>(export) };
        end(mark, stack);
    }
}

#[inline]
pub fn mark(address: u64, bytes: u64, flags: u32) {
    if let Some(marks) = MarkFunctions::get() {
        (marks.mark)(address, bytes, flags);
    }
}

#[inline]
pub fn release(address: u64) {
    if let Some(marks) = MarkFunctions::get() {
        (marks.release)(address);
    }
}

type Mark = extern "C" fn(u64, u64, u32);
type ReleaseFunction = extern "C" fn(u64);

struct MarkFunctions {
    mark: Mark,
    release: ReleaseFunction,
}

impl MarkFunctions {
    #[inline]
    fn get() -> Option<&'static Self> {
        static IS_CHECKED: LazyLock<bool> = LazyLock::new(|| settings_text().is_some());
        if *IS_CHECKED { Self::find() } else { None }
    }

    #[cold]
    fn find() -> Option<&'static Self> {
        static FOUND: OnceLock<MarkFunctions> = OnceLock::new();
        FOUND.get().or_else(|| {
            let (mark, release) = (runtime_export(MARK_SYMBOL)?, runtime_export(RELEASE_SYMBOL)?);
            // SAFETY: every release of the runtime gives the exports these signatures.
            let (mark, release) = unsafe {
                (
                    mem::transmute::<*mut c_void, Mark>(mark),
                    mem::transmute::<*mut c_void, ReleaseFunction>(release),
                )
            };
            Some(FOUND.get_or_init(|| Self { mark, release }))
        })
    }
}

/// `None` while the process has not loaded the runtime, which then has nothing to tell.
fn runtime_export(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both names are C strings. `RTLD_NOLOAD` runs no initialiser, and the handle is never
    // closed, so the address stays valid.
    let export = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        libc::dlsym(library, name.as_ptr())
    };
    (!export.is_null()).then_some(export)
}
