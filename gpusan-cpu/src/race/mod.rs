//! The data-race check: happens-before under the PTX memory model (Lustig, Sahasrabuddhe and
//! Giroux, ASPLOS 2019).
//!
//! Two accesses race if they share a byte, one writes, they come from different threads, they are
//! not both strong in a scope that holds both, and nothing orders them. [`order`] knows what is
//! ordered before a thread; [`history`] keeps the earlier accesses that a later one could still
//! race with. The verdict depends on neither which came first nor whether harm was done.
//!
//! Where the check departs from the model, it is for code that works on every card:
//! - A relaxed read acquires; only the writer needs a fence.
//! - What threads fenced before a barrier, any of them may release after it.
//!
//! What it can miss:
//! - A race that this run's lock order hides. Seeds vary that order.
//! - In kernels that order threads by fences, named barriers or partial warps: a race with only
//!   some of more than [`history::EXACT_RECORDS`] unordered accesses that one line makes to one byte.

pub mod global;
pub mod history;
mod knowledge;
pub mod order;
pub mod shared;
mod singles;

use gpusan_core::fault::AccessMode;

use crate::program::{Class, Scope, Strength};

/// Whether two unordered accesses to one byte are a race.
#[inline]
pub fn conflict(a: Class, b: Class, same_block: bool) -> bool {
    let one_writes = a.mode != AccessMode::Read || b.mode != AccessMode::Read;
    one_writes
        && match (a.strength, b.strength) {
            (Strength::Plain, _)
            | (_, Strength::Plain)
            | (Strength::Volatile, Strength::Volatile) => true,
            (Strength::Scoped(a), Strength::Scoped(b)) => !same_block && a.min(b) == Scope::Block,
            _ => false,
        }
}

/// Whether accesses of these classes could race at all.
pub fn any_conflict(classes: &[Class]) -> bool {
    classes.iter().any(|&a| classes.iter().any(|&b| conflict(a, b, false)))
}
