//! Finds the object of the commonest loads and stores at less cost than [`bounds::locate`].
//!
//! That is all that it replaces. What it gives goes the same way as any other part of an access, so
//! every check sees it. At the least doubt it gives nothing, and leaves the fault to the bounds check.

use gpusan_ptx::instruction::Space;

use super::machine::Machine;
use crate::address::{self, Pointee, Tag};
use crate::checks::bounds;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::memory::objects::MemoryObject;
use crate::memory::runs::LaneRuns;
use crate::program::{LoweredAccess, Width};
use crate::registers::{
    ALL_LANES, LaneMask, Lanes, WARP, bits_in_any, lanes_in, per_lane, reloaded,
};

const HALF: usize = WARP / 2;

impl<'m> Machine<'m> {
    /// The whole access as one part, if it is sound and its object was known before the launch began.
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
        let is_plain = access.tag.is_constant() && !access.in_frame && !access.observes;
        if !is_plain || self.cx.poison.lanes() != 0 {
            return None;
        }
        let tag = Tag(self.cx.registers.get::<u32>(access.tag)[0]);
        let Pointee::Object(index) = tag.target() else { return None };
        let bounds = self.cx.grid.objects.get(index);
        let (tag, index, object) = match bounds.buffer {
            Some(buffer) => (Tag::object(buffer), buffer, self.cx.grid.objects.get(buffer)),
            None => (tag, index, bounds),
        };
        if !bounds::allows(object.description.kind, access) {
            return None;
        }
        let (backing, known_runs) = if let Some(global) = &object.global {
            let follows = self.sweep(access, object, bounds, lanes, offsets)?;
            let backing = AccessBacking::Global { index, object, storage: global.storage()? };
            (backing, Some(LaneRuns::spread(reloaded(offsets), follows, access.size)))
        } else {
            self.within_shared(access, object, offsets)?;
            (AccessBacking::Shared { index }, None)
        };
        let (offsets, purpose, base) = (reloaded(offsets), AccessPurpose::Transfer, object.base);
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
        object: &MemoryObject,
        offsets: &mut Lanes<u64>,
    ) -> Option<()> {
        if access.space != Some(Space::Shared) || access.base.width != Width::Narrow {
            return None;
        }
        let (base, size) = (self.cx.registers.get::<u32>(access.base.slot), u32::from(access.size));
        let narrow = per_lane(|lane| base[lane].wrapping_add(access.offset as u32));
        let (start, last) = (object.base as u32, (object.size() as u32).checked_sub(size)?);
        // The top bit is set for an offset that is before the start or past the last, or misaligned.
        let flaws = bits_in_any(|lane| {
            let within = narrow[lane].wrapping_sub(start);
            within | last.wrapping_sub(within) | (narrow[lane] & (size - 1)).wrapping_neg()
        });
        let narrow = reloaded(&narrow);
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
