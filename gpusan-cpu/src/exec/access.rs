//! Loads and stores: moves the bytes, and shows each access to the checks.

use gpusan_core::fault::AccessMode;
use gpusan_core::memory::Storage;

use super::locate::{Memory, Part, Request};
use super::machine::{Machine, Next};
use super::unwritten::unwritten;
use crate::memory::bytes::Bytes;
use crate::memory::objects::Object;
use crate::memory::runs::{Run, Runs, runs};
use crate::memory::staging::lane_bytes;
use crate::program::{Access, Scope, Strength, Transfer};
use crate::registers::{LaneMask, Lanes, lanes_in};

impl<'m> Machine<'m, '_> {
    #[inline(always)]
    pub fn load(&mut self, transfer: &Transfer, lanes: LaneMask) -> Next {
        if self.load_straight(transfer, lanes) {
            return Next::Continue;
        }
        let request = self.request(&transfer.access);
        self.read(&request, lanes);
        self.worker.staging.unpack(transfer, &mut self.registers, lanes);
        if self.worker.staging.undefined_lanes() != 0 || self.warp.taints.any() {
            self.worker.staging.unpack_taint(transfer, &mut self.warp.taints, lanes);
        }
        if transfer.access.observes {
            self.observe(&request, lanes);
        }
        Next::Continue
    }

    #[inline(always)]
    pub fn store(&mut self, transfer: &Transfer, lanes: LaneMask) -> Next {
        self.worker.staging.pack(transfer, &self.registers);
        self.worker.last_place = self.here();
        if self.store_straight(&transfer.access, lanes) {
            return Next::Continue;
        }
        let request = self.request(&transfer.access);
        if self.warp.taints.any() {
            self.worker.staging.pack_taint(transfer, &self.warp.taints, lanes);
        }
        self.write(&request, lanes);
        if transfer.access.class.strength != Strength::Plain {
            lanes_in(lanes).for_each(|lane| self.release(&request, lane));
        }
        Next::Continue
    }

    /// Fills the staging buffer from memory.
    #[inline(always)]
    pub fn read(&mut self, request: &Request, lanes: LaneMask) {
        let size = request.access.size;
        self.worker.staging.clear_taint();
        let (mut rest, mut refused) = (self.with_defined_address(request.access, lanes), lanes);
        while rest != 0 {
            let Some(part) = self.locate(request, &mut rest) else { continue };
            refused &= !part.lanes;
            let offsets = part.offsets(request);
            let (scratch, variable) = match part.memory {
                Memory::Global { index, object, storage } => {
                    self.read_global(request, &part, &offsets, index, object, storage);
                    continue;
                }
                Memory::Shared { index } => {
                    self.check_shared(request, &part, &offsets, index);
                    (&mut self.block.shared, Some(index))
                }
                Memory::Local => (&mut self.warp.local, None),
            };
            scratch.bytes().gather(&offsets, part.lanes, size, &mut self.worker.staging.data);
            if scratch.may_be_undefined(variable) {
                let place = super::Place { path: self.path.id, pc: request.access.site };
                scratch.stage_taint(&offsets, part.lanes, size, &mut self.worker.staging, |lane| {
                    unwritten(place, request, &part, lane)
                });
            }
        }
        if refused != 0 {
            self.worker.staging.refuse(refused, size);
        }
    }

    #[inline(always)]
    fn read_global(
        &mut self,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        index: usize,
        object: &'m Object,
        storage: &Storage,
    ) {
        let (access, bytes) = (request.access, Bytes::of_storage(storage));
        let runs = runs(offsets, part.lanes, access.size);
        if runs.are_long() {
            for run in runs.clone() {
                bytes.read(run.offset, &mut self.worker.staging.data[run.staged()]);
            }
        } else {
            bytes.gather(offsets, part.lanes, access.size, &mut self.worker.staging.data);
        }
        self.note_touched(access, part.lanes, offsets, &runs, index);
        self.note_global_read(access, object);
        if let Some(state) = storage
            .definedness
            .as_ref()
            .filter(|state| !state.is_known_written() && self.grid.launch.checks.init)
        {
            for run in runs.clone().filter(|run| !state.is_written(run.bytes())) {
                if run.is_spread && state.holes(run.bytes()).ranges() == [run.bytes()] {
                    self.stage_unwritten_run(request, part, run);
                } else {
                    self.stage_unwritten(request, part, offsets, run.lanes, state);
                }
            }
        }
        if let Some(history) = object.history(self.grid.program.traits.orders_finely) {
            for run in runs {
                self.check_global(access, part, object, history, run, |_, _| {});
            }
        }
    }

    #[inline(always)]
    pub fn note_global_read(&mut self, access: &Access, object: &Object) {
        if access.class.strength == Strength::Plain {
            self.worker.activity.note_plain_read();
        }
        self.worker.activity.reads_global_memory = true;
        self.worker.activity.reads_host_visible_memory |= object.description.kind.is_host_visible();
    }

    #[inline(always)]
    pub fn note_touched(
        &mut self,
        access: &Access,
        lanes: LaneMask,
        offsets: &Lanes<u64>,
        runs: &Runs,
        index: usize,
    ) {
        // No block's scope holds another launch.
        let mode = match (access.class.strength, access.class.mode) {
            (Strength::Plain | Strength::Scoped(Scope::Block), AccessMode::Read) => {
                AccessMode::Read
            }
            (Strength::Plain | Strength::Scoped(Scope::Block), _) => AccessMode::Write,
            _ => AccessMode::Atomic,
        };
        let footprint = self.worker.footprints.of(index, mode);
        let is_aligned =
            offsets[lanes.trailing_zeros() as usize % 32] & (u64::from(access.size) - 1) == 0;
        if runs.are_few() || !is_aligned {
            for run in runs.clone() {
                footprint.add(run.bytes());
            }
        } else {
            for lane in lanes_in(lanes) {
                footprint.add_aligned(offsets[lane], access.size);
            }
        }
    }

    /// Stores the staging buffer to memory.
    #[inline(always)]
    pub fn write(&mut self, request: &Request, lanes: LaneMask) {
        let size = request.access.size;
        let mut rest = self.with_defined_address(request.access, lanes);
        while rest != 0 {
            let Some(part) = self.locate(request, &mut rest) else { continue };
            let offsets = part.offsets(request);
            let runs = runs(&offsets, part.lanes, size);
            let (scratch, variable) = match part.memory {
                Memory::Global { index, object, storage } => {
                    self.note_touched(request.access, part.lanes, &offsets, &runs, index);
                    self.write_global(request.access, &part, runs, object, storage);
                    if self.worker.staging.undefined_lanes() & part.lanes != 0 {
                        self.store_undefined(&offsets, part.lanes, size, index, storage);
                    }
                    continue;
                }
                Memory::Shared { index } => {
                    self.write_shared(request, &part, &offsets, runs.clone(), index);
                    (&mut self.block.shared, Some(index))
                }
                Memory::Local => {
                    let bytes = self.warp.local.bytes();
                    runs.clone().for_each(|run| {
                        bytes.write(run.offset, &self.worker.staging.data[run.staged()])
                    });
                    (&mut self.warp.local, None)
                }
            };
            if scratch.may_be_undefined(variable) {
                for run in runs {
                    scratch.define(variable, run.bytes());
                }
            }
            if self.worker.staging.undefined_lanes() != 0 {
                scratch.keep_taint(variable, &offsets, part.lanes, size, &self.worker.staging);
            }
        }
    }

    #[inline(always)]
    pub fn write_global(
        &mut self,
        access: &Access,
        part: &Part,
        runs: impl Iterator<Item = Run>,
        object: &'m Object,
        storage: &Storage,
    ) {
        let bytes = Bytes::of_storage(storage);
        let history = object.history(self.grid.program.traits.orders_finely);
        for run in runs {
            let has_changed = self.worker.activity.has_changed;
            self.worker.activity.has_changed =
                has_changed || !self.block.is_watched || !self.stores_same(bytes, run, u128::MAX);
            // Marked first, so that whoever sees the value sees it as written.
            if let Some(state) = &storage.definedness {
                state.mark_written(run.bytes());
            }
            let write = |machine: &mut Self, run: Run| {
                bytes.write(run.offset, &machine.worker.staging.data[run.staged()])
            };
            match history {
                Some(history) => self.check_global(access, part, object, history, run, write),
                None => write(self, run),
            }
        }
    }

    /// Whether a run would leave memory as it is. Bit `n` of `which` picks its `n`th byte, modulo 128.
    #[inline(never)]
    pub fn stores_same(&self, memory: Bytes, run: Run, which: u128) -> bool {
        let mut old = [0; 1024];
        memory.read(run.offset, &mut old[..run.len as usize]);
        let new = &self.worker.staging.data[run.staged()];
        old[..new.len()] == *new
            || new
                .iter()
                .zip(old)
                .enumerate()
                .all(|(n, (&new, old))| new == old || which >> (n % 128) & 1 == 0)
    }

    /// Whether all lanes of a run that share one address store one value.
    pub fn lanes_agree(&self, run: Run) -> bool {
        let staged = &self.worker.staging.data;
        lanes_in(run.lanes).all(|lane| staged[lane_bytes(lane, run.size)] == staged[run.staged()])
    }
}
