//! A library that plays NVIDIA's driver, so that the GPU back end can be tested without a card.
//!
//! It is the emulated driver with its checks off. Like a card, it reports nothing and waits for a
//! stuck kernel for ever. `PLAYED_ARCH=90` makes it an H100, and `PLAYED_PTXAS` names an
//! assembler that must accept each module.

use std::ffi::c_void;

use gpusan_core::launch::Checks;
use gpusan_core::protocol::Settings;
use gpusan_runtime::Deadlocks;

/// Refers to every entry point, so that the linker takes them all.
#[used]
static ENTRY_POINTS: fn(&str) -> Option<*const c_void> = gpusan_runtime::entry_point;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    start();
    // SAFETY: the library is linked so that it is never unloaded. The handler runs after the
    // runtime's own, which drops the parent's instance.
    unsafe { libc::pthread_atfork(None, None, Some(start)) };
}

extern "C" fn start() {
    let mut settings =
        Settings { events: Some("/dev/null".into()), checks: Checks::NONE, ..Settings::default() };
    if let Ok(arch) = std::env::var("PLAYED_ARCH") {
        settings.arch = arch.parse().expect("`PLAYED_ARCH` is a number such as 90");
    }
    settings.ptxas = std::env::var_os("PLAYED_PTXAS").map(Into::into);
    gpusan_runtime::start(settings, Deadlocks::Wait);
}
