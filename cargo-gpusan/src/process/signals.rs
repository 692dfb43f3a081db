//! Makes the command transparent to signals while it runs a program.

use std::ffi::{c_int, c_void};
use std::process::ExitCode;
use std::sync::atomic::{AtomicI32, Ordering};

use super::kill;

const FORWARDED: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// The program's id, or its group's negated if it has its own; 0 while there is none.
static PROGRAM: AtomicI32 = AtomicI32::new(0);

pub(super) fn forward_to(program: u32, shares_group: bool) {
    let program = program as i32;
    PROGRAM.store(if shares_group { program } else { -program }, Ordering::Relaxed);
    for signal in FORWARDED {
        // SAFETY: zeroes are a valid `sigaction`, and the handler is safe to run at any point.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = forward as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Signals are then dropped, so that a second Ctrl-C does not cost the report.
pub(super) fn stop_forwarding() {
    PROGRAM.store(0, Ordering::Relaxed);
}

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to a handler set with `SA_SIGINFO`.
    let (code, sender) = unsafe { ((*info).si_code, (*info).si_pid()) };
    // What is typed at the terminal goes to the whole process group, the program included.
    let has_it = code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
    let program = PROGRAM.load(Ordering::Relaxed);
    if program < 0 || program > 0 && !has_it && sender != program {
        kill(program, signal);
    }
}

/// A reader that has seen enough then ends the command quietly, as it does other tools.
pub fn end_on_closed_pipe() {
    // SAFETY: the default action is always valid.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// Ends the command as a signal ended the program. If it cannot, gives a shell's code for that.
pub fn die_by(signal: c_int) -> ExitCode {
    // SAFETY: the limit is a valid `rlimit`, and the default action is always valid.
    unsafe {
        // The command's core file would overwrite the program's.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}

/// "signal 11 (SIGSEGV)".
pub fn describe(signal: c_int) -> String {
    let status: std::process::ExitStatus = std::os::unix::process::ExitStatusExt::from_raw(signal);
    status.to_string().replacen(':', "", 1)
}
