//! The checks, and the one interface through which the interpreter calls them.
//!
//! [`bounds`] comes first in every access, since nothing else can be done before the access's
//! object is known. Each other check is a [`KernelCheck`]. To add one, write a module with a type
//! that implements the methods it needs, and name that type in [`AllChecks`]. The calls are static,
//! so a method that no check implements costs nothing. The interpreter's fast paths only find an
//! access's object sooner, and make the same calls. Its shortcuts leave calls out, and so are taken only
//! while no check [follows](KernelCheck::follows_registers) the values concerned.
//!
//! A check hides nothing. It reports each fault through its [`CheckContext`], and
//! `gpusan_core::policy` decides which of them merely follow from others.

pub mod bounds;
mod causes;
mod context;
mod events;
mod nan;
mod overlap;
mod race;
mod sums;
mod sync;
mod uninit;
mod usage;

use gpusan_core::fault::Use;

pub use self::context::CheckContext;
pub use self::events::{AsyncWork, Computation, HopperEvent, Movement, Party, SyncEvent};
use crate::launch::grid::Grid;
use crate::memory::access::{GroupAccess, ObjectAccess};
use crate::memory::runs::LaneRun;
use crate::program::Value;
use crate::registers::{LaneMask, Lanes, Slot};

/// Every check, in the order in which they are called.
pub type AllChecks = (
    (usage::CoverageCounter, overlap::OverlapRecorder),
    (
        usage::Touches,
        (
            uninit::UninitCheck,
            (nan::NanCheck, (race::RaceCheck, (sync::SyncCheck, sums::SumCheck))),
        ),
    ),
);

/// A check, with its state for one block. A worker uses it for one block after another.
///
/// The methods that run for each operation should be `#[inline(always)]` and return at once when
/// they have nothing to do. The interpreter is compiled for each set of vector instructions, and only
/// inlined code shares in that.
#[allow(unused_variables)]
pub trait KernelCheck: Default + Send + Sync {
    /// Makes the state for a block. `self` is a default value that is made once for the launch, so
    /// an `Arc` in it can hold what all blocks share.
    fn for_block(&self, grid: &Grid) -> Self {
        Self::default()
    }

    /// The block with this linear index is about to start.
    fn start_block(&mut self, grid: &Grid, block: u64) {}

    /// Swaps what it knows of shared memory with another block of the cluster, before and after an
    /// access to that block's.
    fn trade_shared(&mut self, peer: &mut Self) {}

    /// Lanes have `reached` an operation, and its guard lets the `active` ones execute it.
    #[inline(always)]
    fn on_operation(&mut self, cx: &mut CheckContext, reached: LaneMask, active: LaneMask) {}

    /// A register is about to decide a branch or an address.
    #[inline(always)]
    fn on_use(&mut self, cx: &mut CheckContext, slot: Slot, used: Use, lanes: LaneMask) {}

    /// Arithmetic, which `compute` carries out. Results may overwrite sources, so look at those first.
    #[inline(always)]
    fn around_compute(
        &mut self,
        cx: &mut CheckContext,
        computation: Computation,
        lanes: LaneMask,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        compute(cx);
    }

    /// Whether the check must see each operation on these registers. If none does, the interpreter may
    /// take a shortcut, and say only which registers that has overwritten.
    #[inline(always)]
    fn follows_registers(&self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) -> bool {
        false
    }

    /// The same for the values that a read would give.
    #[inline(always)]
    fn follows_memory(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        false
    }

    /// Whether the check must see each load of a group by itself.
    #[inline(always)]
    fn follows_group(&self, cx: &CheckContext, access: &GroupAccess) -> bool {
        false
    }

    /// Stands for [`Self::after_read`] of each load of a group that no check follows.
    #[inline(always)]
    fn after_group(&mut self, cx: &mut CheckContext, access: &GroupAccess) {}

    /// Compiled code or a group of loads is about to fill these registers, with values that no check
    /// follows. An operation whose result is not finite is left to [`Self::around_compute`].
    #[inline(always)]
    fn on_compiled(&mut self, cx: &mut CheckContext, results: &[Value], lanes: LaneMask) {}

    /// Values move without arithmetic. A check that keeps a shadow of values does the same to that.
    #[inline(always)]
    fn on_move(&mut self, cx: &mut CheckContext, movement: Movement, lanes: LaneMask) {}

    /// Bytes have been read into the staging buffer.
    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {}

    /// The staging buffer is about to be stored, or an atomic to be carried out.
    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {}

    /// Lets one check keep its state in step with memory, as under a lock. It calls `write` for each
    /// run of a store or each lane of an atomic, and returns true; otherwise the interpreter does. For a
    /// store, `write` is [`CheckContext::store`].
    /// `write` returns false for a compare-and-swap that failed.
    #[inline(always)]
    fn interleave_write(
        &mut self,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        write: impl FnMut(&mut CheckContext, LaneRun) -> bool,
    ) -> bool {
        false
    }

    /// An atomic has been carried out, and each lane found this `old` value.
    #[inline(always)]
    fn after_update(&mut self, cx: &mut CheckContext, part: &ObjectAccess, old: &Lanes<u64>) {}

    /// Threads synchronise, or have failed to.
    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {}
}

/// Passes calls on to both checks of a pair.
macro_rules! call_both {
    ($($method:ident($($argument:ident: $ty:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(&mut self, $($argument: $ty),*) {
            self.0.$method($($argument),*);
            self.1.$method($($argument),*);
        }
    )*};
}

/// Two checks as one.
#[deny(clippy::missing_trait_methods)]
impl<A: KernelCheck, B: KernelCheck> KernelCheck for (A, B) {
    fn for_block(&self, grid: &Grid) -> Self {
        (self.0.for_block(grid), self.1.for_block(grid))
    }

    fn trade_shared(&mut self, peer: &mut Self) {
        self.0.trade_shared(&mut peer.0);
        self.1.trade_shared(&mut peer.1);
    }

    #[inline(always)]
    fn follows_registers(&self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) -> bool {
        self.0.follows_registers(cx, registers, lanes)
            || self.1.follows_registers(cx, registers, lanes)
    }

    #[inline(always)]
    fn follows_memory(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        self.0.follows_memory(cx, part) || self.1.follows_memory(cx, part)
    }

    #[inline(always)]
    fn follows_group(&self, cx: &CheckContext, access: &GroupAccess) -> bool {
        self.0.follows_group(cx, access) || self.1.follows_group(cx, access)
    }

    call_both! {
        after_group(cx: &mut CheckContext, access: &GroupAccess);
        on_compiled(cx: &mut CheckContext, results: &[Value], lanes: LaneMask);
        start_block(grid: &Grid, block: u64);
        on_operation(cx: &mut CheckContext, reached: LaneMask, active: LaneMask);
        on_use(cx: &mut CheckContext, slot: Slot, used: Use, lanes: LaneMask);
        on_move(cx: &mut CheckContext, movement: Movement, lanes: LaneMask);
        after_read(cx: &mut CheckContext, part: &ObjectAccess);
        before_write(cx: &mut CheckContext, part: &ObjectAccess);
        after_update(cx: &mut CheckContext, part: &ObjectAccess, old: &Lanes<u64>);
        on_sync(cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask);
    }

    #[inline(always)]
    fn around_compute(
        &mut self,
        cx: &mut CheckContext,
        computation: Computation,
        lanes: LaneMask,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        self.0.around_compute(
            cx,
            computation,
            lanes,
            #[inline(always)]
            |cx| self.1.around_compute(cx, computation, lanes, compute),
        );
    }

    #[inline(always)]
    fn interleave_write(
        &mut self,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        mut write: impl FnMut(&mut CheckContext, LaneRun) -> bool,
    ) -> bool {
        let first = self.0.interleave_write(cx, part, &mut write);
        let second = self.1.interleave_write(cx, part, write);
        debug_assert!(!(first && second), "two checks made the same write");
        first || second
    }
}
