//! Stops the program's other threads in a signal handler, and reads their registers.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use super::{ThreadRoots, WORD};
use crate::os::allocator;
use crate::os::threads::Tid;

/// A function may keep values this far below its stack pointer.
const RED_ZONE: usize = 128;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A stopped thread's description of itself, on its own stack.
struct ThreadReport {
    tid: Tid,
    context: *const libc::ucontext_t,
    descriptor: usize,
    next: *mut ThreadReport,
}

static REPORTS: AtomicPtr<ThreadReport> = AtomicPtr::new(std::ptr::null_mut());
/// A futex: 1 while threads are to stay stopped.
static STOPPING: AtomicU32 = AtomicU32::new(0);
static IN_HANDLER: AtomicUsize = AtomicUsize::new(0);

fn futex(operation: c_int, value: i32) {
    // SAFETY: the word is a static, and there is no timeout.
    unsafe { libc::syscall(libc::SYS_futex, STOPPING.as_ptr(), operation, value, 0usize) };
}

extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    IN_HANDLER.fetch_add(1, SeqCst);
    if STOPPING.load(SeqCst) == 1 {
        // SAFETY: neither call has preconditions, and `errno` is this thread's.
        let (errno, descriptor) =
            unsafe { (*libc::__errno_location(), libc::pthread_self() as usize) };
        let next = REPORTS.load(SeqCst);
        let mut report =
            ThreadReport { tid: Tid::current(), context: context.cast(), descriptor, next };
        while let Err(head) = REPORTS.compare_exchange(report.next, &raw mut report, SeqCst, SeqCst)
        {
            report.next = head;
        }
        while STOPPING.load(SeqCst) == 1 {
            futex(libc::FUTEX_WAIT, 1);
        }
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
    IN_HANDLER.fetch_sub(1, SeqCst);
}

/// Puts the handler on a real-time signal that the program does not use.
fn claim_signal() -> Option<c_int> {
    (libc::SIGRTMIN()..libc::SIGRTMAX()).rev().find(|&signal| {
        // SAFETY: a zeroed action is valid, and the handler has the form that `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            let ours = handler as *const () as usize;
            if action.sa_sigaction != libc::SIG_DFL {
                return action.sa_sigaction == ours;
            }
            action.sa_sigaction = ours;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigfillset(&mut action.sa_mask);
            libc::sigaction(signal, &action, std::ptr::null_mut()) == 0
        }
    })
}

/// Lets the threads go on when it is dropped.
pub struct Stopped(());

impl Drop for Stopped {
    fn drop(&mut self) {
        STOPPING.store(0, SeqCst);
        futex(libc::FUTEX_WAKE, i32::MAX);
        allocator::thaw();
        while IN_HANDLER.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        REPORTS.store(std::ptr::null_mut(), SeqCst);
    }
}

fn reports() -> impl Iterator<Item = &'static ThreadReport> {
    // SAFETY: a report is linked once it is complete, and lives until its thread goes on.
    std::iter::successors(unsafe { REPORTS.load(SeqCst).as_ref() }, |report| unsafe {
        report.next.as_ref()
    })
}

/// Stops all of `threads` but the caller. Of one that will not stop, only the stack is known.
pub fn stop(threads: &[Tid]) -> (Stopped, Vec<ThreadRoots>) {
    let others = || threads.iter().copied().filter(|&tid| tid != Tid::current());
    let signal = others().next().and_then(|_| claim_signal());
    STOPPING.store(1, SeqCst);
    allocator::freeze();
    let stopped = Stopped(());

    let send = |tid: &Tid| {
        signal.filter(|&signal| !tid.blocks(signal)).is_some_and(|signal| {
            // SAFETY: the signal's handler is ours, and the thread is of this process.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid.0, signal) == 0 }
        })
    };
    let mut awaited: Vec<Tid> = others().filter(send).collect();
    let start = Instant::now();
    while !awaited.is_empty() && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_micros(100));
        awaited.retain(|&tid| !reports().any(|report| report.tid == tid) && !tid.has_ended());
    }
    let roots = others().filter_map(|tid| match reports().find(|report| report.tid == tid) {
        Some(report) => Some(report.roots()),
        None => Some(ThreadRoots { stack_pointer: tid.stack_pointer()?, ..ThreadRoots::default() }),
    });
    (stopped, roots.collect())
}

impl ThreadReport {
    fn roots(&self) -> ThreadRoots {
        // SAFETY: the kernel made the context, which lives while the thread is in the handler.
        let machine = unsafe { &(*self.context).uc_mcontext };
        #[cfg(target_arch = "x86_64")]
        let (stack_pointer, registers) =
            (machine.gregs[libc::REG_RSP as usize] as usize, machine.gregs);
        #[cfg(target_arch = "aarch64")]
        let (stack_pointer, registers) = (machine.sp as usize, machine.regs);
        ThreadRoots {
            stack_pointer: (stack_pointer - RED_ZONE) / WORD * WORD,
            registers: registers.iter().map(|&register| register as usize).collect(),
            descriptor: self.descriptor,
        }
    }
}
