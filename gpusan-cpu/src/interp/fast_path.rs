//! Finds the object of the commonest loads and stores at less cost than [`bounds::locate`].
//!
//! That is all that it replaces. What it gives goes the same way as any other part of an access, so
//! every check sees it. At the least doubt it gives nothing, and leaves the fault to the bounds check.

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::Space;

use super::machine::Machine;
use crate::address::{self, Pointee, SHARED_WINDOW, Tag};
use crate::checks::bounds;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::memory::bytes::Bytes;
use crate::memory::objects::MemoryObject;
use crate::memory::runs::{LaneRuns, runs};
use crate::program::{LoweredAccess, Width};
use crate::registers::{
    ALL_LANES, LaneMask, Lanes, WARP, bits_in_any, first_lane, in_lanes, lanes_in, lanes_where,
    per_lane, reloaded,
};

const HALF: usize = WARP / 2;

/// Each lane but the first follows the one before.
const ONE_RUN: LaneMask = !1;

/// For each size of access, how far into its half of a sweep each lane is.
static STEPS: [Lanes<u64>; 6] = {
    let (mut steps, mut at) = ([[0; WARP]; 6], 0);
    while at < 6 * WARP {
        steps[at / WARP][at % WARP] = ((at % HALF) << (at / WARP)) as u64;
        at += 1;
    }
    steps
};

impl<'m> Machine<'m> {
    #[inline(always)]
    fn object(&self, index: usize) -> &'m MemoryObject {
        self.objects.get(index).copied().unwrap_or_else(|| self.cx.grid.objects.get(index))
    }

    /// Calls `visit` with the whole access as one part, if it is sound and all its lanes point into one
    /// object. Each sort of part has a call of its own, so that the checks are compiled for it. The
    /// offsets of the other lanes lie within the object too.
    #[inline(always)]
    pub fn with_quick_part<T>(
        &mut self,
        access: &LoweredAccess,
        lanes: LaneMask,
        mut visit: impl FnMut(&mut Self, &ObjectAccess) -> T,
    ) -> Option<T> {
        let index = self.only_object(access, lanes)?;
        if index < self.cx.grid.objects.shared.len() {
            return self.with_shared_part(access, lanes, (index, 0), visit);
        }
        let (bounds, offsets) = (self.object(index), &mut [0; WARP]);
        let (index, object) =
            bounds.buffer.map_or((index, bounds), |buffer| (buffer, self.object(buffer)));
        let storage = object.global.as_ref()?.storage()?;
        if !bounds::allows(object.description.kind, access) {
            return None;
        }
        let follows = self.within_global(access, object, bounds, lanes, offsets)?;
        let (backing, offsets) =
            (AccessBacking::Global { index, object, storage }, reloaded(offsets));
        let part = |lanes: LaneMask, runs| {
            let (purpose, tag, base) = (AccessPurpose::Transfer, Tag::object(index), object.base);
            ObjectAccess {
                access,
                purpose,
                backing,
                tag,
                base,
                lanes,
                offsets,
                known_runs: Some(runs),
            }
        };
        let runs = match follows {
            Some(follows) => LaneRuns::spread(offsets, follows, access.size),
            None => runs(offsets, lanes, access.size),
        };
        debug_assert!(self.bounds_check_agrees(part(lanes, runs)));
        if follows.is_some() {
            Bytes::of_storage(storage).expect_sweep(offsets[0], offsets[HALF], access.size);
        }
        Some(match follows {
            Some(ONE_RUN) => {
                visit(self, &part(ALL_LANES, LaneRuns::spread(offsets, ONE_RUN, access.size)))
            }
            _ => visit(self, &part(lanes, runs)),
        })
    }

    /// The object that all lanes point into, unless the access needs more than its bytes moved.
    #[inline(always)]
    pub fn only_object(&self, access: &LoweredAccess, lanes: LaneMask) -> Option<usize> {
        if access.in_frame || access.observes || self.cx.poison.lanes() != 0 {
            return None;
        }
        let tags = self.cx.registers.get::<u32>(access.tag);
        let tag = Tag(tags[first_lane(lanes)]);
        let Pointee::Object(index) = tag.target() else { return None };
        (access.tag.is_constant() || lanes & lanes_where(|lane| tags[lane] != tag.0) == 0)
            .then_some(index)
    }

    /// [`Self::with_quick_part`], if the object with this index is a shared variable, and has `span` more
    /// bytes after each lane's.
    #[inline(always)]
    pub fn with_shared_part<T>(
        &mut self,
        access: &LoweredAccess,
        lanes: LaneMask,
        (index, span): (usize, u32),
        mut visit: impl FnMut(&mut Self, &ObjectAccess) -> T,
    ) -> Option<T> {
        let (bytes, offsets) = (self.cx.grid.objects.shared.get(index)?, &mut [0; WARP]);
        self.within_shared(
            access,
            bytes.start..bytes.end.checked_sub(span.into())?,
            lanes,
            offsets,
        )?;
        let (offsets, is_store) = (reloaded(offsets), access.class.mode == AccessMode::Write);
        let part = ObjectAccess {
            access,
            purpose: AccessPurpose::Transfer,
            backing: AccessBacking::Shared { index },
            tag: Tag::object(index),
            base: SHARED_WINDOW + bytes.start,
            lanes,
            offsets,
            known_runs: if is_store { Some(runs(offsets, lanes, access.size)) } else { None },
        };
        debug_assert!(self.bounds_check_agrees(part));
        Some(visit(self, &part))
    }

    /// Any elements of `bounds`, which is a global object or a view of it. Where a whole warp's are one
    /// run, or two as in a block that is 16 threads wide, gives the lanes that follow the one before.
    #[inline(always)]
    fn within_global(
        &self,
        access: &LoweredAccess,
        object: &MemoryObject,
        bounds: &MemoryObject,
        lanes: LaneMask,
        offsets: &mut Lanes<u64>,
    ) -> Option<Option<LaneMask>> {
        if access.base.width != Width::Wide || access.space.and_then(address::window).is_some() {
            return None;
        }
        let (base, size) = (self.cx.registers.get::<u64>(access.base.slot), u64::from(access.size));
        let shift = (access.offset as u64).wrapping_sub(object.base);
        *offsets = per_lane(|lane| base[lane].wrapping_add(shift));
        let (computed, first) = (reloaded(offsets), bounds.base - object.base);
        // Not zero if `len` bytes at the offset leave the bounds, or the offset is misaligned.
        let flaws = |offset: u64, len: u64| {
            let within = offset.wrapping_sub(first);
            let last = bounds.size().wrapping_sub(len);
            let outside = (within | last | last.wrapping_sub(within)) & 1 << 63;
            outside | object.base.wrapping_add(offset) & (size - 1)
        };
        let steps = reloaded(&STEPS[size.trailing_zeros() as usize]);
        let stray =
            |lane: usize| computed[lane].wrapping_sub(steps[lane]) ^ computed[lane / HALF * HALF];
        if lanes == ALL_LANES && bits_in_any(stray) == 0 {
            let half = HALF as u64 * size;
            let is_one_run = computed[HALF] == computed[0].wrapping_add(half);
            let follows = if is_one_run { ONE_RUN } else { ONE_RUN & !(1 << HALF) };
            return (flaws(computed[0], half) | flaws(computed[HALF], half) == 0)
                .then_some(Some(follows));
        }
        if lanes != ALL_LANES {
            let own = reloaded(computed);
            *offsets = in_lanes(lanes, |lane| own[lane], own[first_lane(lanes)]);
        }
        let offsets = reloaded(offsets);
        if lanes.is_power_of_two() {
            return (flaws(offsets[0], size) == 0).then_some(None);
        }
        (bits_in_any(|lane| flaws(offsets[lane], size)) == 0).then_some(None)
    }

    /// Any elements of a shared variable.
    #[inline(always)]
    fn within_shared(
        &self,
        access: &LoweredAccess,
        bytes: Range<u64>,
        lanes: LaneMask,
        offsets: &mut Lanes<u64>,
    ) -> Option<()> {
        if access.space != Some(Space::Shared) {
            return None;
        }
        let (registers, slot, size) =
            (&self.cx.registers, access.base.slot, u32::from(access.size));
        let (start, last) = (bytes.start as u32, (bytes.end as u32).checked_sub(size)?);
        let narrow = match access.base.width {
            Width::Wide => {
                let base = registers.get::<u64>(slot);
                per_lane(|lane| (base[lane] as u32).wrapping_add(access.offset as u32))
            }
            _ => {
                let base = registers.get::<u32>(slot);
                per_lane(|lane| base[lane].wrapping_add(access.offset as u32))
            }
        };
        let narrow = in_lanes(lanes, |lane| narrow[lane], start);
        let narrow = reloaded(&narrow);
        // The top bit is set for an offset that is before the start or past the last. The start is
        // aligned, so the low bits are set for an offset that is not.
        let flaws = bits_in_any(|lane| {
            narrow[lane].wrapping_sub(start) | last.wrapping_sub(narrow[lane]) & 1 << 31
        });
        let narrow = reloaded(narrow);
        *offsets = per_lane(|lane| u64::from(narrow[lane]));
        (flaws & (1 << 31 | (size - 1)) == 0).then_some(())
    }

    #[inline(never)]
    fn bounds_check_agrees(&mut self, quick: ObjectAccess) -> bool {
        let (request, mut rest) = (self.request(quick.access, quick.purpose), quick.lanes);
        bounds::locate(&mut self.cx, &request, &mut rest, &mut [0; WARP]).is_some_and(|plain| {
            (plain.tag, plain.base, plain.lanes) == (quick.tag, quick.base, quick.lanes)
                && lanes_in(plain.lanes).all(|lane| plain.offsets[lane] == quick.offsets[lane])
                && plain.runs().eq(quick.runs())
        })
    }
}
