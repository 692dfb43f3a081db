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

/// A signal that came while there was no program to take it.
static HELD: AtomicI32 = AtomicI32::new(0);

/// Called before the program starts, so that no signal for it ends the command instead.
pub fn hold() {
    HELD.store(0, Ordering::SeqCst);
    for signal in FORWARDED {
        // SAFETY: zeroes are a valid `sigaction`, and the handler is safe to run at any point.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // The program inherits an ignored signal, as under `nohup`, but not a handled one.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = forward as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

pub(super) fn forward_to(program: u32, shares_group: bool) {
    let program = if shares_group { program as i32 } else { -(program as i32) };
    PROGRAM.store(program, Ordering::SeqCst);
    pass_on_held(program);
}

fn pass_on_held(program: i32) {
    match HELD.swap(0, Ordering::SeqCst) {
        0 => {}
        signal => kill(program, signal),
    }
}

/// Signals are then dropped, so that a second Ctrl-C does not cost the report.
pub fn stop_forwarding() {
    PROGRAM.store(0, Ordering::Relaxed);
}

/// Whether a signal has come that no program took.
pub fn is_pending() -> bool {
    HELD.load(Ordering::SeqCst) != 0
}

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to a handler set with `SA_SIGINFO`.
    let (code, sender) = unsafe { ((*info).si_code, (*info).si_pid()) };
    // What is typed at the terminal goes to the whole process group, the program included.
    let has_it = code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
    let program = PROGRAM.load(Ordering::SeqCst);
    if program == 0 {
        HELD.store(signal, Ordering::SeqCst);
        // Another thread may have started the program since.
        match PROGRAM.load(Ordering::SeqCst) {
            0 => {}
            program => pass_on_held(program),
        }
    } else if program < 0 || !has_it && sender != program {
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
