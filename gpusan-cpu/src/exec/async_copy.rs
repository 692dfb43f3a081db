//! `cp.async`. The bytes move at once, but count as being written until their thread has waited.

use std::collections::HashMap;

use super::locate::{Memory, Part, Request};
use super::machine::Machine;
use super::races::{Race, Side};
use crate::address::{SHARED_WINDOW, Tag};
use crate::memory::runs::{Run, runs};
use crate::memory::staging::lane_bytes;
use crate::program::{Access, CopyAsync};
use crate::race::history::{Accessor, LINE, Record};
use crate::race::order::View;
use crate::registers::{LaneMask, Lanes, lanes_in, lanes_where, narrowed};

/// Copies are aligned to this at least.
const WORD: u64 = 4;

/// The copy that is writing each word of a block's shared memory.
#[derive(Default)]
pub struct InFlight(HashMap<u64, Side>);

impl InFlight {
    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }
}

fn words(offset: u64, size: u8) -> std::ops::Range<u64> {
    offset / WORD..(offset + u64::from(size)).div_ceil(WORD)
}

struct Batch {
    by: Accessor,
    variable: usize,
    offsets: Lanes<u64>,
    lanes: LaneMask,
    /// How many groups each lane had committed when it started the copy.
    committed: Lanes<u32>,
}

#[derive(Default)]
pub struct WarpCopies(Option<Box<Pending>>);

#[derive(Default)]
struct Pending {
    batches: Vec<Batch>,
    committed: Lanes<u32>,
}

impl WarpCopies {
    pub fn commit(&mut self, lanes: LaneMask) {
        let pending = self.0.get_or_insert_default();
        lanes_in(lanes)
            .for_each(|lane| pending.committed[lane] = pending.committed[lane].wrapping_add(1));
    }
}

impl Machine<'_, '_> {
    pub fn start_copy(&mut self, copy: &CopyAsync, lanes: LaneMask) {
        self.stage_source(copy, lanes);
        let request = self.request(&copy.to);
        // Two copies to one place are judged by their values, as two stores are.
        let in_flight = std::mem::take(&mut self.block.in_flight);
        self.write(&request, lanes);
        self.block.in_flight = in_flight;
        if !self.grid.launch.checks.race {
            return;
        }
        let offsets = request.addresses.map(|address| address.wrapping_sub(SHARED_WINDOW));
        for (variable, bytes) in self.grid.objects.shared.iter().enumerate() {
            let fits = |lane: usize| {
                bytes.contains(&offsets[lane])
                    && offsets[lane] + u64::from(copy.to.size) <= bytes.end
            };
            let lanes = lanes
                & lanes_where(|lane| {
                    fits(lane) && offsets[lane].is_multiple_of(u64::from(copy.to.size))
                });
            if lanes == 0 {
                continue;
            }
            let part = Part {
                memory: Memory::Shared { index: variable },
                tag: Tag::object(variable),
                base: 0,
                lanes,
            };
            let by = self.accessor(&copy.to, &part);
            for lane in lanes_in(lanes) {
                let side = Side { by, thread: self.thread(1 << lane) };
                self.block
                    .in_flight
                    .0
                    .extend(words(offsets[lane], by.size).map(|word| (word, side)));
            }
            let pending = self.warp.copies.0.get_or_insert_default();
            pending.batches.push(Batch {
                by,
                variable,
                offsets,
                lanes,
                committed: pending.committed,
            });
        }
    }

    /// Reads as many bytes as each lane asks for, and zeroes the rest.
    fn stage_source(&mut self, copy: &CopyAsync, lanes: LaneMask) {
        let (size, wanted) = (copy.from.size, copy.read_bytes.widened(&self.registers));
        let request = self.request(&copy.from);
        let whole = lanes & lanes_where(|lane| wanted[lane] >= u64::from(size));
        let one_byte = Access { size: 1, ..copy.from };
        let mut partial = Vec::new();
        for byte in 0..usize::from(size) {
            let readers = lanes & !whole & lanes_where(|lane| wanted[lane] > byte as u64);
            if readers == 0 {
                break;
            }
            let addresses = request.addresses.map(|address| address.wrapping_add(byte as u64));
            self.read_slowly(&Request { access: &one_byte, addresses }, readers);
            let staging = &self.worker.staging;
            partial.extend(
                lanes_in(readers)
                    .map(|lane| (lane, byte, staging.data[lane], staging.taint(lane, 1, 0))),
            );
        }
        self.read_slowly(&request, whole);
        let staging = &mut self.worker.staging;
        lanes_in(lanes & !whole).for_each(|lane| staging.data[lane_bytes(lane, size)].fill(0));
        for (lane, byte, value, taint) in partial {
            staging.data[lane_bytes(lane, size)][byte] = value;
            taint
                .into_iter()
                .for_each(|taint| staging.add_taint(lane, size, byte..byte + 1, taint));
        }
    }

    /// Completes the lanes' copies, but for the newest `groups` groups.
    pub fn wait_for_copies(&mut self, groups: Option<u32>, lanes: LaneMask) {
        let Some(pending) = &mut self.warp.copies.0 else { return };
        let block = &mut *self.block;
        let view = View::new(&block.order, &self.warp.order, self.warp.number);
        pending.batches.retain_mut(|batch| {
            let age = |lane: usize| pending.committed[lane].wrapping_sub(batch.committed[lane]);
            let done = batch.lanes
                & lanes
                & lanes_where(|lane| groups.is_none_or(|groups| age(lane) > groups));
            // The write lasted until now, so only what follows the wait is ordered after it.
            if done != 0
                && !block.history.try_log(
                    batch.variable,
                    batch.by,
                    view.now,
                    || narrowed(&batch.offsets),
                    done,
                )
            {
                for piece in runs(&batch.offsets, done, batch.by.size).flat_map(Run::lines) {
                    let record = Record::new(batch.by, view.now, piece);
                    block.history.history.visit(
                        (piece.offset / LINE) as usize,
                        record,
                        &view,
                        &mut Vec::new(),
                    );
                }
            }
            for word in lanes_in(done).flat_map(|lane| words(batch.offsets[lane], batch.by.size)) {
                block.in_flight.0.remove(&word);
            }
            batch.lanes &= !done;
            batch.lanes != 0
        });
    }

    #[inline(never)]
    pub fn check_copies_in_flight(&mut self, by: Accessor, part: &Part, offsets: &Lanes<u64>) {
        for lane in lanes_in(part.lanes) {
            if let Some(&copy) =
                words(offsets[lane], by.size).find_map(|word| self.block.in_flight.0.get(&word))
            {
                let thread = self.thread(1 << lane);
                let offset = (SHARED_WINDOW + offsets[lane] - part.base) as i64;
                let sides = [Side { by, thread }, copy];
                self.report_race(Race {
                    sides,
                    object: part.tag,
                    offset,
                    same_value: false,
                    is_unawaited_copy: true,
                    threads: 1,
                });
            }
        }
    }
}
