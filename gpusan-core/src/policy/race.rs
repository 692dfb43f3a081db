//! How a data race is shown, and what would cure it.

use crate::fault::{AccessMode, Missing};

/// How far apart a race's two threads are.
///
/// Of a race's repeats the widest is shown, since its cure covers the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Warp,
    Block,
    Grid,
}

/// Sorts a race's sides, so that the same one leads whichever of them ran first: a write, then the
/// earlier site, then the lower thread.
pub fn side_order<Site: Ord, Thread: Ord>(
    mode: AccessMode,
    site: Site,
    thread: Thread,
) -> (bool, Site, Thread) {
    (mode == AccessMode::Read, site, thread)
}

/// What a back end knows of a race.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub reach: Reach,
    /// Whether each side is an atomic or relaxed access, and so has a scope.
    pub is_scoped: [bool; 2],
    /// Whether both sides belong to a load, change and store of one location, as in `*p += 1`.
    pub is_update: bool,
    /// Whether the kernel's threads signal to each other through flags or locks.
    pub has_signals: bool,
    /// Whether one side is an asynchronous copy that nobody had waited for.
    pub is_copy_in_flight: bool,
}

/// What would have ordered the two accesses.
pub fn advice(race: Circumstances) -> Missing {
    let is_across_blocks = race.reach == Reach::Grid;
    match race.is_scoped {
        _ if race.is_copy_in_flight => Missing::AsyncWait,
        [true, true] => Missing::WiderScope,
        [false, false] if race.has_signals && (is_across_blocks || race.is_update) => {
            Missing::Fence
        }
        [false, false] if race.is_update => Missing::Atomic,
        [true, false] | [false, true] if is_across_blocks => Missing::Atomic,
        _ if is_across_blocks => Missing::GridOrder,
        _ if race.reach == Reach::Warp => Missing::WarpSync,
        _ => Missing::Barrier,
    }
}

/// Corrects advice once the race's read is known to have found its bytes unwritten. Such a read came
/// before the signal, so no fence would have helped.
pub fn advice_for_early_read(advice: Missing, reach: Reach) -> Missing {
    match (advice, reach) {
        (Missing::Fence, Reach::Grid) => Missing::GridOrder,
        (Missing::Fence, _) => Missing::Barrier,
        _ => advice,
    }
}
