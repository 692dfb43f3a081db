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
use crate::memory::objects::MemoryObject;
use crate::memory::runs::{LaneRuns, runs};
use crate::program::{LoweredAccess, Width};
use crate::registers::{
    ALL_LANES, LaneMask, Lanes, WARP, bits_in_any, first_lane, in_lanes, lanes_in, lanes_where,
    narrowed, per_lane, reloaded,
};

const HALF: usize = WARP / 2;

impl<'m> Machine<'m> {
    /// The whole access as one part, if it is sound and all its lanes point into one object.
    #[inline(always)]
    pub fn locate_quickly<'a>(
        &mut self,
        access: &'a LoweredAccess,
        lanes: LaneMask,
        offsets: &'a mut Lanes<u64>,
    ) -> Option<ObjectAccess<'a>>
    where
        'm: 'a,
    {
        if access.in_frame || access.observes || self.cx.poison.lanes() != 0 {
            return None;
        }
        let tags = self.cx.registers.get::<u32>(access.tag);
        let tag = Tag(tags[first_lane(lanes)]);
        if !access.tag.is_constant() && lanes & lanes_where(|lane| tags[lane] != tag.0) != 0 {
            return None;
        }
        let Pointee::Object(index) = tag.target() else { return None };
        let grid = self.cx.grid;
        let (tag, base, backing, known_runs) = if let Some(bytes) = grid.objects.shared.get(index) {
            self.within_shared(access, bytes, lanes, offsets)?;
            let is_store = access.class.mode == AccessMode::Write;
            let known_runs =
                if is_store { Some(runs(reloaded(offsets), lanes, access.size)) } else { None };
            (tag, SHARED_WINDOW + bytes.start, AccessBacking::Shared { index }, known_runs)
        } else {
            let bounds = grid.objects.get(index);
            let (index, object) =
                bounds.buffer.map_or((index, bounds), |buffer| (buffer, grid.objects.get(buffer)));
            let storage = object.global.as_ref()?.storage()?;
            if !bounds::allows(object.description.kind, access) {
                return None;
            }
            let follows = self.sweep(access, object, bounds, lanes, offsets)?;
            let runs = LaneRuns::spread(reloaded(offsets), follows, access.size);
            (
                Tag::object(index),
                object.base,
                AccessBacking::Global { index, object, storage },
                Some(runs),
            )
        };
        let (offsets, purpose) = (reloaded(offsets), AccessPurpose::Transfer);
        let part = ObjectAccess { access, purpose, backing, tag, base, lanes, offsets, known_runs };
        debug_assert!(self.bounds_check_agrees(part), "the fast path and the bounds check differ");
        Some(part)
    }

    /// A whole warp's access to global memory in one run, or in two where a block is 16 threads wide.
    /// Gives the lanes whose bytes follow those of the lane before. `bounds` is the object or a view of it.
    #[inline(always)]
    fn sweep(
        &self,
        access: &LoweredAccess,
        object: &MemoryObject,
        bounds: &MemoryObject,
        lanes: LaneMask,
        offsets: &mut Lanes<u64>,
    ) -> Option<LaneMask> {
        let is_whole_address =
            access.base.width == Width::Wide && access.space.and_then(address::window).is_none();
        if lanes != ALL_LANES || !is_whole_address {
            return None;
        }
        let (base, size) = (self.cx.registers.get::<u64>(access.base.slot), u64::from(access.size));
        let mut strays = 0;
        for half in base.as_chunks::<HALF>().0 {
            for (lane, &address) in half.iter().enumerate() {
                strays |= address ^ half[0].wrapping_add((lane as u64) << size.trailing_zeros());
            }
        }
        if strays != 0 {
            return None;
        }
        let shift = (access.offset as u64).wrapping_sub(object.base);
        let base = reloaded(base);
        *offsets = per_lane(|lane| base[lane].wrapping_add(shift));
        let offsets = reloaded(offsets);
        let (first, last) =
            (bounds.base - object.base, bounds.size().checked_sub(HALF as u64 * size)?);
        let fits = |offset: u64| {
            offset.wrapping_sub(first) <= last && (object.base + offset) & (size - 1) == 0
        };
        let is_one_run = offsets[HALF] == offsets[0].wrapping_add(HALF as u64 * size);
        (fits(offsets[0]) && fits(offsets[HALF])).then_some(!1 & !(u32::from(!is_one_run) << HALF))
    }

    /// Any elements of a shared variable.
    #[inline(always)]
    fn within_shared(
        &self,
        access: &LoweredAccess,
        bytes: &Range<u64>,
        lanes: LaneMask,
        offsets: &mut Lanes<u64>,
    ) -> Option<()> {
        if access.space != Some(Space::Shared) {
            return None;
        }
        let (registers, slot, size) =
            (&self.cx.registers, access.base.slot, u32::from(access.size));
        let base = match access.base.width {
            Width::Wide => &narrowed(registers.get(slot)),
            _ => registers.get::<u32>(slot),
        };
        let (start, last) =
            (bytes.start as u32, ((bytes.end - bytes.start) as u32).checked_sub(size)?);
        let narrow = in_lanes(lanes, |lane| base[lane].wrapping_add(access.offset as u32), start);
        let narrow = reloaded(&narrow);
        // The top bit is set for an offset that is before the start or past the last, or misaligned.
        let flaws = bits_in_any(|lane| {
            let within = narrow[lane].wrapping_sub(start);
            within | last.wrapping_sub(within) | (narrow[lane] & (size - 1)).wrapping_neg()
        });
        let narrow = reloaded(narrow);
        *offsets = per_lane(|lane| u64::from(narrow[lane]));
        (flaws >> 31 == 0).then_some(())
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
