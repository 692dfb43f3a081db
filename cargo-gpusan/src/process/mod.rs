//! Starts processes, and makes sure that none outlives the command.

mod capture;
mod echo;
mod environment;
pub mod reaper;
pub mod signals;
mod supervised;
pub mod table;

pub use environment::{Environment, Invocation};
pub use supervised::{Streams, Supervised};

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Has the kernel kill the child when the calling thread ends, however that comes about.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    let parent = std::process::id();
    let tie = move || {
        // SAFETY: neither call has preconditions.
        let is_tied = unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::getppid() as u32 == parent
        };
        if is_tied { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes only system calls, which is all that a forked child may do.
    unsafe { command.pre_exec(tie) }
}

/// Sends a signal to a process or, with a negative id, to a group. It may be gone already.
fn kill(id: i32, signal: i32) {
    // SAFETY: `kill` has no preconditions.
    unsafe { libc::kill(id, signal) };
}
