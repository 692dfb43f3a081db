//! The process's one [`Watch`], and the ways into it from signal handlers, system calls and `fork`.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::buffer::pages_of;
use super::watch::Watch;
use crate::model::{CallSite, CallSites};
use crate::os::system_calls::{self, Borrower, Moved};
use crate::os::traps::{self, HostAccess, Listener, Manner, Resume};
use crate::os::{imports, mapping, modules, threads};

const PAGE: u64 = mapping::SMALLEST_PAGE as u64;

static WATCH: LazyLock<Mutex<Watch>> = LazyLock::new(Mutex::default);
/// All buffers that there ever were lie between these pages. They are kept by number, since the search
/// for leaks would take an address here for the program's.
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);
/// Whether the end of a call has something to do.
static IS_STALE: AtomicBool = AtomicBool::new(false);
/// The count of loaded modules when their calls were last redirected.
static REDIRECTED_AT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CALL_DEPTH: Cell<u32> = const { Cell::new(0) };
    static IS_IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
    /// The address and the generation of this thread's last fault on a page that was open by then.
    static LAST_LATE_FAULT: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static HELD_FOR_FORK: RefCell<std::mem::ManuallyDrop<Option<MutexGuard<'static, Watch>>>> =
        const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

/// Whether there has ever been a buffer. Until then, the program is left alone.
pub fn is_active() -> bool {
    HIGHEST.load(Relaxed) != 0
}

pub fn include(bytes: Range<u64>) {
    let pages = pages_of(bytes);
    LOWEST.fetch_min(pages.start / PAGE, SeqCst);
    HIGHEST.fetch_max(pages.end / PAGE, SeqCst);
}

fn may_be_closed(bytes: &Range<u64>) -> bool {
    bytes.start / PAGE < HIGHEST.load(Relaxed) && LOWEST.load(Relaxed) < bytes.end.div_ceil(PAGE)
}

/// `None` before the first buffer, and in a signal handler that has interrupted its thread in here.
pub fn with_watch<T>(run: impl FnOnce(&mut Watch) -> T) -> Option<T> {
    if !is_active() || HOLDS_LOCK.replace(true) {
        return None;
    }
    let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    let result = run(&mut watch);
    IS_STALE.store(!watch.is_fresh(), SeqCst);
    drop(watch);
    HOLDS_LOCK.set(false);
    Some(result)
}

pub fn is_in_call() -> bool {
    CALL_DEPTH.get() > 0
}

/// Whether an access by this thread is the device's or the driver's.
fn is_own() -> bool {
    is_in_call() || threads::is_own_thread() && !IS_IN_HOST_FUNCTION.get()
}

/// Runs the program's own code on a thread of ours. The work before it must have been excused.
pub fn during_host_function(run: impl FnOnce()) {
    IS_IN_HOST_FUNCTION.set(true);
    run();
    IS_IN_HOST_FUNCTION.set(false);
}

/// Runs an entry point's body. Its pages are closed only as it returns, so a call that waits closes none.
pub fn during_call<T>(run: impl FnOnce() -> T) -> T {
    traps::stop_following();
    CALL_DEPTH.set(CALL_DEPTH.get() + 1);
    let (result, mut edges) = (run(), None);
    if CALL_DEPTH.get() == 1 && is_active() {
        let is_stale = IS_STALE.load(SeqCst);
        if is_stale || REDIRECTED_AT.load(Relaxed) == 0 {
            stand_in_front();
        }
        if is_stale {
            edges = with_watch(|watch| {
                watch.end_call();
                watch.claimed_edges()
            });
        }
    }
    CALL_DEPTH.set(CALL_DEPTH.get() - 1);
    edges.into_iter().for_each(traps::follow);
    result
}

/// Takes the signals and the system calls of all modules, again if any has been loaded since.
fn stand_in_front() {
    static IS_AT_WORK: AtomicBool = AtomicBool::new(false);
    static LISTENER: Listener = Listener {
        may_be_closed: |address| may_be_closed(&(address..address.saturating_add(1))),
        faulted,
        stepped: || _ = with_watch(Watch::close_stepped_pages),
        foreseen,
    };
    static BORROWER: Borrower = Borrower {
        may_be_closed,
        borrow: |bytes| !is_in_call() && with_watch(|watch| watch.lend(bytes)) == Some(true),
        give_back: |bytes| _ = with_watch(|watch| watch.take_back(bytes)),
        moved,
    };
    let loaded = modules::count_of_loads();
    // To wait for another thread here could be to wait with the loader's lock held.
    if REDIRECTED_AT.load(SeqCst) == loaded || IS_AT_WORK.swap(true, SeqCst) {
        return;
    }
    let installed = system_calls::install(&BORROWER).and_then(|()| traps::install(&LISTENER));
    if installed.is_ok() {
        let all = system_calls::redirections().into_iter().chain(traps::redirections());
        imports::redirect(&Vec::from_iter(all));
    }
    if REDIRECTED_AT.swap(loaded, SeqCst) == 0 {
        // SAFETY: the handlers stay loaded, since the library cannot be unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    }
    with_watch(|watch| watch.set_readiness(installed));
    IS_AT_WORK.store(false, SeqCst);
}

fn faulted(access: &HostAccess) -> Resume {
    let is_own = is_own();
    let judged = with_watch(|watch| {
        watch.faulted(access, is_own).unwrap_or_else(|| {
            // Another thread may have opened the page since the fault, but not since the last one.
            let late = (access.address, watch.generation);
            if LAST_LATE_FAULT.replace(late) == late { Resume::Crash } else { Resume::Retry }
        })
    });
    judged.unwrap_or_else(|| {
        let page = pages_of(access.address..access.address + 1);
        // SAFETY: a page that is opened without a record only goes unwatched.
        let is_open = unsafe { mapping::protect(page, libc::PROT_READ | libc::PROT_WRITE) };
        if is_open { Resume::Retry } else { Resume::Crash }
    })
}

fn foreseen(&HostAccess { ref bytes, is_write, ref manner, instruction, .. }: &HostAccess) {
    // Unlike on a closed page, the bytes that were meant may be a neighbour's.
    let (bytes, manner) = match manner {
        Manner::Within { has_first: false, .. } => return,
        Manner::Within { .. } => (&(bytes.start..bytes.start + 1), &Manner::Plain),
        _ => (bytes, manner),
    };
    with_watch(|watch| {
        watch.judge(bytes, is_write, manner, || CallSite::interrupted_at(instruction))
    });
}

fn moved(Moved { function, frame, bytes, is_write }: Moved) {
    if !bytes.is_empty() && !is_own() {
        let site = || CallSites::new(false).capture(function, frame);
        with_watch(|watch| watch.judge(&bytes, is_write, &Manner::Plain, site));
    }
}

extern "C" fn before_fork() {
    if !HOLDS_LOCK.replace(true) {
        let watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
        HELD_FOR_FORK.with_borrow_mut(|held| **held = Some(watch));
    }
}

extern "C" fn after_fork() {
    if HELD_FOR_FORK.with_borrow_mut(|held| held.take()).is_some() {
        HOLDS_LOCK.set(false);
    }
}

/// The device does not use the child's copy of the pages.
extern "C" fn in_child() {
    after_fork();
    with_watch(Watch::drop_claims);
}
