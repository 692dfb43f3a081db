//! Calls that one thread makes on another's behalf, as a framework's server thread does.
//!
//! No frame of the user's is on such a thread's stack, so the stack that asked for the work is
//! added below it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::CallSite;

/// The last number that was given out, and the stacks whose work has not begun.
static WAITING: Mutex<(u64, BTreeMap<u64, CallSite>)> = Mutex::new((0, BTreeMap::new()));

thread_local! {
    static ACTING_FOR: RefCell<Option<CallSite>> = const { RefCell::new(None) };
}

pub fn delegate(caller: CallSite) -> u64 {
    let (last, waiting) = &mut *WAITING.lock();
    *last += 1;
    waiting.insert(*last, caller);
    *last
}

/// A number that [`delegate`] did not give ends the acting.
pub fn act_for(number: u64) {
    let caller = WAITING.lock().1.remove(&number);
    // A thread that is ending acts for nobody.
    _ = ACTING_FOR.try_with(|own| own.replace(caller));
}

/// The site of a call by this thread, followed by the stack that it acts for.
pub fn complete(own: CallSite) -> CallSite {
    let joined = ACTING_FOR.try_with(|caller| Some(own.called_from(caller.borrow().as_ref()?)));
    joined.ok().flatten().unwrap_or(own)
}
