//! Steps a thread through its next instructions, to see its accesses to bytes whose page must stay open.
//!
//! A step may interrupt `malloc`, so it allocates nothing unless it meets those bytes, which are not the heap's own.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use libc::greg_t;

use super::{HostAccess, decode, signals};

/// Each step costs a signal, so a thread is followed for only so many, and a process for only so many in all.
const MOST_STEPS: u32 = 1 << 13;
static STEPS_LEFT: AtomicU32 = AtomicU32::new(1 << 17);
const MOST_RANGES: usize = 8;

thread_local! {
    static OWN_STEPS: Cell<u32> = const { Cell::new(0) };
    static RANGES: Cell<[(u64, u64); MOST_RANGES]> = const { Cell::new([(0, 0); _]) };
}

/// Has the listener told of this thread's accesses to these bytes, for a while. Our handler must be installed.
pub fn follow(bytes: Vec<Range<u64>>) {
    if bytes.is_empty() || STEPS_LEFT.load(Relaxed) == 0 {
        return;
    }
    RANGES.set(std::array::from_fn(|at| bytes.get(at).map_or((0, 0), |it| (it.start, it.end))));
    // To free it later would use up steps.
    drop(bytes);
    OWN_STEPS.set(MOST_STEPS);
    signals::start_stepping();
}

pub fn stop_following() {
    OWN_STEPS.set(0);
}

/// Looks at the instruction that a stepped thread is about to run. Returns whether to step on.
///
/// # Safety
///
/// The context must be that of a running handler.
pub(super) unsafe fn step(context: &libc::mcontext_t, tell: fn(&HostAccess)) -> bool {
    let take = |left: u32| left.checked_sub(1);
    if OWN_STEPS.get() == 0 || STEPS_LEFT.fetch_update(Relaxed, Relaxed, take).is_err() {
        return false;
    }
    // SAFETY: the thread is about to fetch the instruction.
    let next = unsafe { decode::Interrupted::new(context) };
    let may_step = !next.shows_flags() && next.system_call().is_none_or(is_plain);
    OWN_STEPS.set(if may_step { OWN_STEPS.get() - 1 } else { 0 });
    let ranges = RANGES.get();
    let is_watched = |bytes: &Range<u64>| {
        ranges.iter().any(|&(start, end)| start < bytes.end && bytes.start < end)
    };
    next.foresee(is_watched, tell);
    may_step
}

/// Others may block our signal, or hand the stepping on to a new thread or program.
fn is_plain(system_call: greg_t) -> bool {
    use libc::*;
    [SYS_read, SYS_write, SYS_nanosleep, SYS_clock_nanosleep, SYS_sched_yield]
        .contains(&system_call)
}
