//! gpusan's stand-in for the CUDA libraries.

use std::ffi::c_void;

/// The address of the C entry point with this symbol name.
///
/// A library that exports the entry points refers to this, so that the linker keeps them all.
pub fn entry_point(name: &str) -> Option<*const c_void> {
    (name == "cuDriverGetVersion").then_some(cuDriverGetVersion as *const c_void)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDriverGetVersion(version: *mut i32) -> u32 {
    // SAFETY: the caller passes null or a place for the result.
    unsafe { version.as_mut() }.map_or(1, |version| {
        *version = 13000;
        0
    })
}
