//! Takes each access to the cells of its words. `device/races.h` has the method.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::{LabelId, RegisterId};

use super::memory::{Found, Piece, stored_value};
use super::{Rewriter, Role, call};
use crate::code::{at, compute, unless, when};
use crate::layout::cell::{self, Class};
use crate::layout::{CELL_BYTES, Memory, ObjectRecord, WORD};
use crate::program::access::{Access, Manner, Strength};
use crate::variant::Field;

impl Rewriter<'_> {
    pub(super) fn check_race(&mut self, access: &Access, instruction: &Instruction, piece: &Piece) {
        let Manner { mode, strength, in_place, .. } = access.manner;
        // Such a load races with nothing that its store does not, and would displace what it does.
        let is_subsumed = in_place && mode == AccessMode::Read && strength == Strength::Plain;
        if is_subsumed || !self.variant.checks.race || access.space == Some(Space::Local) {
            return;
        }
        match piece.object {
            Found::Known(place) => {
                if let Some(cells) = self.cells(place) {
                    self.visit_cell(access, instruction, piece, self.memory(place), cells);
                }
            }
            Found::Record(record) => {
                let cells = compute!(self.code, "ld.u64", at(record, ObjectRecord::CELLS));
                let (has_cells, own) =
                    (compute!(self.code, "setp.ne.u64", cells, 0), self.found_memory(piece.object));
                for (memory, space) in
                    [(Memory::Global, Space::Global), (Memory::Shared, Space::Shared)]
                {
                    if access.space.is_none_or(|named| named == space) {
                        let lies_there = compute!(
                            self.code,
                            "setp.eq.and.u32",
                            own.clone(),
                            memory as u32,
                            has_cells
                        );
                        let end = self.code.open(when(lies_there));
                        self.visit_cell(access, instruction, piece, memory, cells);
                        self.code.close(end);
                    }
                }
            }
        }
    }

    fn visit_cell(
        &mut self,
        access: &Access,
        instruction: &Instruction,
        piece: &Piece,
        memory: Memory,
        cells: RegisterId,
    ) {
        let site = self.site(Role::Access(access.manner));
        let Some(number) = self.raced_number(site) else { return };
        let class = self.class(access.manner, memory);
        let used = (0..piece.size).filter(|byte| access.used.contains(&(piece.start + byte)));
        let bytes = used.fold(0, |bytes, byte| bytes | 1 << byte);
        let fixed = number << cell::SITE_SHIFT
            | bytes << cell::BYTES_SHIFT
            | (class as u32) << cell::CLASS_SHIFT;
        let own = compute!(self.code, "or.b32", self.clock.thread, fixed);
        let value = match class {
            Class::Store | Class::DeviceStore => {
                self.word_of(stored_value(instruction).elements(), access.element, piece).into()
            }
            _ => Operand::from(0),
        };
        let sync = &self.program.sync;
        let traits =
            u32::from(sync.releases) * cell::RELEASES + u32::from(sync.observes) * cell::OBSERVES;
        let (function, time, end) = match memory {
            Memory::Shared => {
                let end = self.unless_already_read(access, piece, cells);
                let time = self.time_with_copies(instruction, piece, cells, own);
                ("gpusan_access_shared", time, end)
            }
            _ => ("gpusan_access_global", self.global_time(), None),
        };
        let (log, launch, id) =
            (self.field(Field::Log), self.launch(), self.found_id(piece.object));
        call!(self, function, log, launch, traits, cells, id, piece.offset, own, time, value);
        self.code.close(end);
    }

    /// Starts code that a read of shared memory skips if two threads have read the word at this
    /// time, since the cell has no room for a third. Tiles are read that way again and again.
    fn unless_already_read(
        &mut self,
        access: &Access,
        piece: &Piece,
        cells: RegisterId,
    ) -> Option<LabelId> {
        let is_word = piece.size == WORD as u32 && matches!(piece.object, Found::Known(_));
        if access.manner.mode != AccessMode::Read || !is_word || self.variant.shared.waits {
            return None;
        }
        let code = &mut self.code;
        let start = compute!(code, "cvta.to.shared.u64", cells);
        let [start, offset] = [start, piece.offset].map(|own| code.resized(&own.into(), 32));
        let place = compute!(code, "mad.lo.u32", offset, CELL_BYTES / WORD, start);
        let held = compute!(code, "ld.volatile.shared.u32", at(place, 4));
        let differs = compute!(code, "xor.b32", held, self.clock.time);
        let time_differs = compute!(code, "and.b32", differs, cell::SHARED_TIME);
        let is_now = compute!(code, "setp.eq.u32", time_differs, 0);
        let is_full = compute!(code, "setp.ne.and.u32", differs, 0, is_now);
        code.open(unless(is_full))
    }

    fn raced_number(&mut self, site: u32) -> Option<u32> {
        let raced = &mut self.interface.raced;
        let number = raced.iter().position(|&known| known == site).unwrap_or(raced.len());
        self.interface.has_unraced_sites |= number == cell::SITES;
        if number == raced.len() && number < cell::SITES {
            raced.push(site);
        }
        (number < cell::SITES).then_some(number as u32)
    }

    fn class(&self, manner: Manner, memory: Memory) -> Class {
        let strength = match manner.strength {
            Strength::Volatile
                if memory == Memory::Shared && !self.program.sync.signals_in_shared =>
            {
                Strength::Plain
            }
            strength => strength,
        };
        match (manner.mode, strength) {
            (AccessMode::Read, Strength::Plain) => Class::Read,
            (AccessMode::Read, Strength::Block) => Class::BlockRead,
            (AccessMode::Read, _) => Class::DeviceRead,
            (_, Strength::Plain) if manner.in_place => Class::Update,
            (_, Strength::Plain) => Class::Store,
            (_, Strength::Block) => Class::BlockAtomic,
            (AccessMode::Write, _) => Class::DeviceStore,
            (AccessMode::Atomic, _) => Class::DeviceAtomic,
        }
    }
}
