//! Short cuts for the commonest accesses: plain, within one known object, and with nothing undefined.
//!
//! Each decides before it does anything, and leaves all else, every fault included, to the long way.

use gpusan_core::fault::AccessMode;
use gpusan_core::memory::Storage;
use gpusan_ptx::instruction::Space;

use super::locate::{Memory, Part, allows};
use super::machine::Machine;
use crate::address::{self, Tag, Target};
use crate::memory::bytes::Bytes;
use crate::memory::objects::Object;
use crate::memory::runs::Run;
use crate::program::{Access, Strength, Transfer, Width};
use crate::registers::{ALL_LANES, LaneMask, WARP, bits_in_any, per_lane};

const HALF: usize = WARP / 2;

/// A whole warp's access to global memory as one run, or as two where a block is 16 threads wide.
struct Sweep<'m> {
    part: Part<'m>,
    storage: &'m Storage,
    first: Run,
    second: Option<Run>,
}

impl Sweep<'_> {
    #[inline(always)]
    fn runs(&self) -> impl Iterator<Item = Run> + use<> {
        std::iter::once(self.first).chain(self.second)
    }
}

impl<'m> Machine<'m, '_> {
    /// Says whether it has made the load.
    #[inline(always)]
    pub fn load_straight(&mut self, transfer: &Transfer, lanes: LaneMask) -> bool {
        let access = &transfer.access;
        let Some((index, object)) = self.known_object(access) else { return false };
        // No closure here: it would be compiled apart, without the caller's vector instructions.
        let is_done = match self.sweep(access, index, object, lanes) {
            Some(sweep) => self.read_sweep(access, index, object, &sweep),
            None => self.read_shared_words(access, index, object, lanes),
        };
        if is_done {
            self.worker.staging.unpack(transfer, &mut self.registers, lanes);
        }
        is_done
    }

    /// Says whether it has stored the staging buffer.
    #[inline(always)]
    pub fn store_straight(&mut self, access: &Access, lanes: LaneMask) -> bool {
        let Some((index, object)) = self.known_object(access) else { return false };
        let Some(sweep) = self.sweep(access, index, object, lanes) else { return false };
        for run in sweep.runs() {
            self.worker.footprints.of(index, AccessMode::Write).add(run.bytes());
        }
        self.write_global(access, &sweep.part, sweep.runs(), object, sweep.storage);
        true
    }

    #[inline(always)]
    fn known_object(&self, access: &Access) -> Option<(usize, &'m Object)> {
        let is_plain = access.class.strength == Strength::Plain && !access.observes;
        if !is_plain || !access.tag.is_constant() || access.in_frame || self.warp.taints.any() {
            return None;
        }
        let Target::Object(index) = Tag(self.registers.get::<u32>(access.tag)[0]).target() else {
            return None;
        };
        let object = self.grid.objects.get(index);
        allows(object.description.kind, access).then_some((index, object))
    }

    #[inline(always)]
    fn sweep(
        &self,
        access: &Access,
        index: usize,
        object: &'m Object,
        lanes: LaneMask,
    ) -> Option<Sweep<'m>> {
        let is_whole_address =
            access.base.width == Width::Wide && access.space.and_then(address::window).is_none();
        let storage = object.global.as_ref()?.storage()?;
        if lanes != ALL_LANES || !is_whole_address {
            return None;
        }
        let (base, size) = (self.registers.get::<u64>(access.base.slot), access.size);
        let half_bytes = HALF as u32 * u32::from(size);
        let mut strays = 0;
        for half in base.as_chunks::<HALF>().0 {
            for (lane, &address) in half.iter().enumerate() {
                strays |= address ^ half[0].wrapping_add((lane as u64) << size.trailing_zeros());
            }
        }
        let last = object.size().checked_sub(half_bytes.into())?;
        let offset_of = |lane: usize| {
            let address = base[lane].wrapping_add_signed(access.offset);
            let offset = address.wrapping_sub(object.base);
            (address & (u64::from(size) - 1) == 0 && offset <= last).then_some(offset)
        };
        let (low, high) = (offset_of(0).filter(|_| strays == 0)?, offset_of(HALF)?);
        let run = |offset, len, lanes| Run { offset, len, lanes, size, is_spread: true };
        let (first, second) = if high == low + u64::from(half_bytes) {
            (run(low, 2 * half_bytes, ALL_LANES), None)
        } else {
            (
                run(low, half_bytes, ALL_LANES >> HALF),
                Some(run(high, half_bytes, ALL_LANES << HALF)),
            )
        };
        let memory = Memory::Global { index, object, storage };
        let part = Part { memory, tag: Tag::object(index), base: object.base, lanes };
        Some(Sweep { part, storage, first, second })
    }

    #[inline(always)]
    fn read_sweep(
        &mut self,
        access: &Access,
        index: usize,
        object: &'m Object,
        sweep: &Sweep,
    ) -> bool {
        if let Some(state) = sweep.storage.definedness.as_ref().filter(|it| !it.is_known_written())
            && !sweep.runs().all(|run| state.is_written(run.bytes()))
        {
            return false;
        }
        self.note_global_read(access, object);
        for run in sweep.runs() {
            let staged = &mut self.worker.staging.data[run.staged()];
            Bytes::of_storage(sweep.storage).read(run.offset, staged);
            self.worker.footprints.of(index, AccessMode::Read).add(run.bytes());
            if let Some(history) = object.history(self.grid.program.traits.orders_finely) {
                self.check_global(access, &sweep.part, object, history, run, |_, _| {});
            }
        }
        true
    }

    /// Any words of a shared variable that is wholly written, and only read since the last barrier.
    #[inline(always)]
    fn read_shared_words(
        &mut self,
        access: &Access,
        index: usize,
        object: &Object,
        lanes: LaneMask,
    ) -> bool {
        let is_word = access.size == 4 && access.base.width == Width::Narrow;
        if !is_word
            || access.space != Some(Space::Shared)
            || object.size() < 4
            || self.block.shared.may_be_undefined(Some(index))
            || self.block.in_flight.any()
        {
            return false;
        }
        let base = self.registers.get::<u32>(access.base.slot);
        let offsets = per_lane(|lane| base[lane].wrapping_add(access.offset as u32));
        let (start, last) = (object.base as u32, object.size() as u32 - 4);
        // The top bit is set for an offset that is before the start or past the last, or misaligned.
        let flaws = bits_in_any(|lane| {
            let within = offsets[lane].wrapping_sub(start);
            within | last.wrapping_sub(within) | (offsets[lane] & 3).wrapping_neg()
        });
        let part = Part {
            memory: Memory::Shared { index },
            tag: Tag::object(index),
            base: object.base,
            lanes,
        };
        let (by, now) = (self.accessor(access, &part), self.warp.view(&self.block.order).now);
        let is_checked = self.grid.launch.checks.race;
        if flaws >> 31 != 0
            || is_checked && !self.block.history.try_log(index, by, now, || offsets, lanes)
        {
            return false;
        }
        let (shared, (words, _)) =
            (self.block.shared.bytes(), self.worker.staging.data.as_chunks_mut::<4>());
        for lane in 0..WARP {
            shared.read(offsets[lane].into(), &mut words[lane]);
        }
        true
    }
}
