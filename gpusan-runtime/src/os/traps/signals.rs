//! Our handler of `SIGSEGV` and `SIGTRAP`, in front of the program's.
//!
//! The program still sets and reads its own actions for the two, and gets each one that is not ours.
//! It cannot block them, since the kernel would then kill it at a closed page.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};

use libc::{SIGSEGV, SIGTRAP, siginfo_t, sigset_t, ucontext_t};

use super::decode::{self, Interrupted};
use super::{Listener, Resume, following};
use crate::os::imports::Redirection;
use crate::os::mapping;
use crate::os::threads::{Tid, program_threads};

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGTRAP];
const SEGV_ACCERR: c_int = 2;
const TRAP_TRACE: c_int = 2;
const TRAP_FLAG: libc::greg_t = 1 << 8;
/// The C library blocks this signal of its own only for moments, along with all others.
const SIGCANCEL: c_int = 32;
const STACK_BYTES: usize = 1 << 20;

/// What the program takes a signal's action to be. A handler may change it, so it has no lock.
struct ProgramAction {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static ACTIONS: [ProgramAction; 2] = [const {
    ProgramAction {
        handler: AtomicUsize::new(0),
        flags: AtomicI32::new(0),
        mask: AtomicU64::new(0),
    }
}; _];
static LISTENER: OnceLock<&Listener> = OnceLock::new();
static HAS_STEPPED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether a page is open for this thread's next instruction.
    static IS_AT_OPEN_PAGE: Cell<bool> = const { Cell::new(false) };
}

/// The kernel's signals are the first word of a set.
fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of such words.
    unsafe { &mut *std::ptr::from_mut(set).cast() }
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn without_ours(mut set: sigset_t) -> sigset_t {
    *bits(&mut set) &= !(bit(SIGSEGV) | bit(SIGTRAP));
    set
}

fn default_action() -> libc::sigaction {
    // SAFETY: zeros are the default action, with no flags and an empty mask.
    unsafe { zeroed() }
}

impl ProgramAction {
    fn of(signal: c_int) -> Option<&'static Self> {
        SIGNALS.iter().position(|&own| own == signal).map(|index| &ACTIONS[index])
    }

    fn get(&self) -> libc::sigaction {
        let mut action = default_action();
        (action.sa_sigaction, action.sa_flags) =
            (self.handler.load(SeqCst), self.flags.load(SeqCst));
        *bits(&mut action.sa_mask) = self.mask.load(SeqCst);
        action
    }

    fn set(&self, mut action: libc::sigaction) {
        self.flags.store(action.sa_flags, SeqCst);
        self.mask.store(*bits(&mut action.sa_mask), SeqCst);
        self.handler.store(action.sa_sigaction, SeqCst);
    }
}

/// Puts the handler in front, or back there. Fails with the reason why no page may be closed.
pub fn install(listener: &'static Listener) -> Result<(), &'static str> {
    let blocks_faults = |tid: Tid| {
        tid != Tid::current()
            && tid.blocked_signals() & (bit(SIGSEGV) | bit(SIGCANCEL)) == bit(SIGSEGV)
    };
    if program_threads().map_err(|_| "/proc cannot be read")?.into_iter().any(blocks_faults) {
        return Err("one of the program's threads blocks SIGSEGV");
    }
    decode::prepare();
    LISTENER.get_or_init(|| listener);
    let (mut ours, mut unblocked) = (default_action(), default_action().sa_mask);
    ours.sa_sigaction = handle as *const () as usize;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    *bits(&mut ours.sa_mask) = u64::MAX;
    for signal in 1..=libc::SIGRTMAX() {
        let mut action = default_action();
        // SAFETY: each action is ours, or the program's own with a smaller mask.
        unsafe {
            libc::sigaction(signal, null(), &mut action);
            if let Some(programs) = ProgramAction::of(signal) {
                if action.sa_sigaction != ours.sa_sigaction {
                    programs.set(action);
                    libc::sigaction(signal, &ours, null_mut());
                }
                libc::sigaddset(&mut unblocked, signal);
            } else if *bits(&mut without_ours(action.sa_mask)) != *bits(&mut action.sa_mask) {
                sigaction(signal, &action, null_mut());
            }
        }
    }
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &unblocked, null_mut()) };
    Ok(())
}

/// Has each of this thread's instructions trap from here on, until the handler ends that.
pub(super) fn start_stepping() {
    let mut unblocked = default_action().sa_mask;
    *bits(&mut unblocked) = bit(SIGTRAP);
    HAS_STEPPED.store(true, SeqCst);
    // SAFETY: the set is initialised, the handler takes the traps, and the stack is left as it was.
    unsafe {
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &unblocked, null_mut());
        std::arch::asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG);
    }
}

pub fn redirections() -> Vec<Redirection> {
    vec![
        Redirection { name: c"sigaction", to: sigaction as *const () as usize },
        Redirection { name: c"signal", to: signal::<false> as *const () as usize },
        Redirection { name: c"__sysv_signal", to: signal::<true> as *const () as usize },
        Redirection { name: c"sigprocmask", to: set_mask::<true> as *const () as usize },
        Redirection { name: c"pthread_sigmask", to: set_mask::<false> as *const () as usize },
    ]
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the program's call has the same preconditions.
    unsafe {
        let new = new.as_ref().copied();
        let Some(programs) = ProgramAction::of(signal) else {
            let new = new.map(|new| libc::sigaction { sa_mask: without_ours(new.sa_mask), ..new });
            return libc::sigaction(signal, new.as_ref().map_or(null(), |new| new), old);
        };
        if !old.is_null() {
            old.write(programs.get());
        }
        new.into_iter().for_each(|new| programs.set(new));
    }
    0
}

/// Strict ISO C gets the form whose handler runs once.
unsafe extern "C" fn signal<const RUNS_ONCE: bool>(signal: c_int, handler: usize) -> usize {
    let (mut new, mut old) = (default_action(), default_action());
    new.sa_sigaction = handler;
    new.sa_flags = if RUNS_ONCE { libc::SA_RESETHAND | libc::SA_NODEFER } else { libc::SA_RESTART };
    // SAFETY: the program's call has the same preconditions.
    unsafe {
        if !RUNS_ONCE && ProgramAction::of(signal).is_none() {
            return libc::signal(signal, handler);
        }
        if sigaction(signal, &new, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
    }
}

unsafe extern "C" fn set_mask<const SETS_ERRNO: bool>(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    let set = if SETS_ERRNO { libc::sigprocmask } else { libc::pthread_sigmask };
    // SAFETY: the program's call has the same preconditions.
    unsafe {
        match new.as_ref().filter(|_| how != libc::SIG_UNBLOCK) {
            Some(&new) => set(how, &without_ours(new), old),
            None => set(how, new, old),
        }
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel made both records, and `errno` is this thread's.
    unsafe {
        let (errno, code, address) =
            (*libc::__errno_location(), (*info).si_code, (*info).si_addr());
        let thread = &mut (*context.cast::<ucontext_t>()).uc_mcontext;
        let mut resume = Resume::Crash;
        match (signal, code, LISTENER.get()) {
            (SIGSEGV, SEGV_ACCERR, Some(listener)) if (listener.may_be_closed)(address as u64) => {
                on_own_stack(&mut || {
                    resume = (listener.faulted)(&Interrupted::new(thread).fault(address as u64));
                });
            }
            (SIGTRAP, TRAP_TRACE, Some(listener)) if HAS_STEPPED.load(SeqCst) => {
                on_own_stack(&mut || {
                    // A thread that is only followed may hold any lock, so it must wait for none.
                    if IS_AT_OPEN_PAGE.take() {
                        (listener.stepped)();
                    }
                    if !following::step(thread, listener.foreseen) {
                        thread.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
                    }
                });
                resume = Resume::Retry;
            }
            _ => {}
        }
        *libc::__errno_location() = errno;
        match resume {
            Resume::Crash => pass_on(signal, info, context),
            Resume::Retry => {}
            Resume::Step => {
                HAS_STEPPED.store(true, SeqCst);
                IS_AT_OPEN_PAGE.set(true);
                thread.gregs[libc::REG_EFL as usize] |= TRAP_FLAG;
                *bits(&mut (*context.cast::<ucontext_t>()).uc_sigmask) &= !bit(SIGTRAP);
            }
        }
    }
}

/// Does what the kernel would have done with the program's action.
///
/// # Safety
///
/// The arguments must be those of a running handler.
unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(programs) = ProgramAction::of(signal) else { return };
    let mut action = programs.get();
    // SAFETY: the program gave the handler to be called like this; a plain one ignores the rest.
    unsafe {
        let is_sent = (*info).si_code <= 0;
        if action.sa_sigaction == libc::SIG_IGN && is_sent {
            return;
        }
        if matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
            libc::sigaction(signal, &default_action(), null_mut());
            // A fault comes again by itself.
            if is_sent || signal == SIGTRAP {
                libc::raise(signal);
            }
            return;
        }
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            programs.set(default_action());
        }
        *bits(&mut action.sa_mask) |= *bits(&mut (*context.cast::<ucontext_t>()).uc_sigmask);
        if action.sa_flags & libc::SA_NODEFER == 0 {
            libc::sigaddset(&mut action.sa_mask, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &action.sa_mask, null_mut());
        type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
        std::mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
    }
}

/// A thread's stack for signals has only a few kilobytes.
fn on_own_stack(mut run: &mut dyn FnMut()) {
    static SPARE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
    extern "C" fn call(run: &mut &mut dyn FnMut()) {
        run();
    }
    let spare = std::ptr::NonNull::new(SPARE.swap(null_mut(), SeqCst));
    let stack = spare.or_else(|| mapping::map(STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE));
    let Some(stack) = stack else { return run() };
    // SAFETY: the stack is mapped, aligned, and this thread's alone until it is put back.
    unsafe {
        switch_stack(&mut run, call, stack.as_ptr().add(STACK_BYTES));
        let displaced = SPARE.swap(stack.as_ptr(), SeqCst);
        if !displaced.is_null() {
            libc::munmap(displaced.cast(), STACK_BYTES);
        }
    }
}

/// The directives let an unwinder go on from the new stack to the old one.
#[unsafe(naked)]
unsafe extern "C" fn switch_stack(
    argument: &mut &mut dyn FnMut(),
    function: extern "C" fn(&mut &mut dyn FnMut()),
    top: *mut u8,
) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
