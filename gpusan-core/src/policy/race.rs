//! How a data race is shown, what would cure it, and why it may do no harm.

use crate::fault::{AccessMode, Leeway, Missing};
use crate::site::DeviceSite;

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
    pub clash: Clash,
    pub is_in_shared_memory: bool,
    /// Whether both sides are stores of one value.
    pub is_same_value: bool,
    /// Whether both sides change one location from what it held, as `*p += 1` does.
    pub is_update: bool,
    /// Whether the kernel's threads signal to each other through flags or locks.
    pub has_signals: bool,
    /// Whether such a signal, with no fence, led from the earlier access to the later one.
    pub is_signalled: bool,
    /// Whether the earlier access is a read.
    pub is_read_first: bool,
}

/// Why two accesses to one byte do not go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    /// One is plain, and the other plain or `volatile`.
    Plain,
    /// One is plain, and the other atomic.
    HalfAtomic,
    /// Neither is plain, but one has a scope that leaves out the other's thread.
    NarrowScope,
    /// Neither is plain. The memory model allows it, but `volatile` data is seldom meant to race.
    Volatile,
    /// One is an asynchronous copy that nobody had waited for.
    CopyInFlight,
    /// The same for a bulk copy, and for a `wgmma`.
    BulkInFlight,
    ProductInFlight,
    /// The later one is a bulk copy or a `wgmma`, and the earlier a thread's own.
    BeforeAsyncWork,
    /// The later one is ordered, but is a bulk copy or a `wgmma` with no proxy fence before it.
    OtherProxy,
    /// The later one is ordered, but reads through the read-only cache.
    StaleRead,
}

/// What would have ordered the two accesses.
pub fn advice(race: Circumstances) -> Missing {
    let is_across_blocks = race.reach == Reach::Grid;
    match race.clash {
        Clash::CopyInFlight => Missing::AsyncWait,
        Clash::BulkInFlight => Missing::BulkWait,
        Clash::ProductInFlight => Missing::ProductWait,
        Clash::BeforeAsyncWork => Missing::StageBarrier,
        Clash::OtherProxy => Missing::ProxyFence,
        Clash::StaleRead => Missing::OrdinaryLoad,
        Clash::NarrowScope => Missing::WiderScope,
        Clash::Volatile if race.is_signalled => Missing::Fence,
        _ if is_across_blocks && race.is_in_shared_memory && !race.is_update => {
            Missing::ClusterBarrier
        }
        Clash::Plain if race.has_signals && (is_across_blocks || race.is_update) => Missing::Fence,
        Clash::Plain | Clash::Volatile if race.is_update => Missing::Atomic,
        Clash::HalfAtomic if is_across_blocks => Missing::Atomic,
        _ if is_across_blocks => Missing::GridOrder,
        _ if race.reach == Reach::Warp => Missing::WarpSync,
        _ => Missing::Barrier,
    }
}

/// Why the race may do no harm.
pub fn leeway(race: Circumstances) -> Option<Leeway> {
    match race.clash {
        _ if race.is_same_value => Some(Leeway::SameValue),
        Clash::Volatile if race.is_signalled => Some(Leeway::VolatileBehindFlag),
        Clash::Volatile if !race.is_in_shared_memory && !race.is_update => {
            Some(Leeway::VolatileInGlobalMemory)
        }
        Clash::Plain if race.is_signalled && race.is_read_first => Some(Leeway::ReadBeforeFlag),
        _ => None,
    }
}

/// Whether it is no fault at all: threads store one value to `volatile` global memory, as they do to
/// raise a flag.
pub fn is_harmless(race: Circumstances) -> bool {
    race.clash == Clash::Volatile
        && race.is_same_value
        && !race.is_in_shared_memory
        && !race.is_update
}

/// Whether a bulk copy is one that `cuda::memcpy_async` has chosen, and so needs no proxy fence.
///
/// That function is the same for every card, and promises to be ordered by ordinary barriers. A fence
/// would be the library's to add. A bulk copy that a program asks for by name still needs one.
pub fn is_portable_copy(site: &DeviceSite) -> bool {
    let mut functions = site.frames.iter().filter_map(|frame| frame.function.as_deref());
    functions.any(|symbol| symbol.starts_with("_ZN4cuda") && symbol.contains("12memcpy_asyncI"))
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
