//! One load, store or atomic, with its checks and the updates of its shadows.

use gpusan_core::fault::{AccessMode, Use};
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::objects::Target;
use super::{Bounds, Rewriter, Role, call};
use crate::code::{at, compute, emit, unless, when};
use crate::layout::{INTEGER_TAG, MISALIGNED, OUTSIDE, ObjectRecord, WORD};
use crate::program::Place;
use crate::program::access::{Access, Manner, Strength};
use crate::program::marks::PROBE;
use crate::variant::Field;

/// The object that an access has been found to lie in.
#[derive(Clone, Copy)]
pub enum Found {
    Known(Place),
    /// The address of its record.
    Record(RegisterId),
}

/// The part of an access that lies in one word.
#[derive(Clone, Copy)]
pub struct Piece {
    pub object: Found,
    /// From the object's start, in 64 bits.
    pub offset: RegisterId,
    /// From the access's start.
    pub start: u32,
    pub size: u32,
}

/// The operand that a store or an atomic gives.
pub fn stored_value(instruction: &Instruction) -> &Operand {
    &instruction.operands[if instruction.opcode == Opcode::Atom { 2 } else { 1 }]
}

impl Rewriter<'_> {
    pub(super) fn access(&mut self, access: &Access, instruction: Instruction, bounds: Bounds) {
        self.require_defined(access.base, Use::Address);
        match self.target(access) {
            Target::Unchecked => {
                self.make_defined(&instruction);
                self.push_original(instruction);
            }
            Target::Known(place) if bounds == Bounds::Checked => {
                self.known(access, instruction, place)
            }
            Target::Known(place) => {
                let inside = self.is_inside(access, access.tested(), place);
                let tests =
                    self.is_aligned(access, access.tested()).into_iter().chain([inside]).collect();
                let fits = self.all(tests);
                let refuse = |this: &mut Self| {
                    this.report_bad_access(access, place, inside);
                    this.skip(&instruction);
                };
                self.either(unless(fits), refuse, |this| {
                    this.known(access, instruction.clone(), place)
                });
            }
            Target::Sought => self.sought(access, instruction),
        }
    }

    fn report_bad_access(&mut self, access: &Access, place: Place, inside: RegisterId) {
        // An undefined address has been reported as that.
        let undefined = self.is_undefined(access.base);
        let end = self.code.open(undefined.map(unless));
        let site = self.site(Role::Access(access.manner));
        let why = compute!(self.code, "selp.u32", MISALIGNED, OUTSIDE, inside);
        let offset = self.wide_offset(access, place);
        self.report_or_keep(site, why, self.object_id(place), offset);
        if access.manner.mode != AccessMode::Read
            && let Some(states) = self.states(place)
        {
            let size = self.size(place);
            let (memory, size) = (self.memory(place) as u32, self.code.resized(&size, 64));
            call!(self, "gpusan_excuse", memory, states, size, offset, access.manner.size);
        }
        self.code.close(end);
    }

    fn wide_offset(&mut self, access: &Access, place: Place) -> RegisterId {
        let offset = self.offset_in(place, access, access.tested(), access.offset);
        if self.code.bits(offset) == 64 {
            offset
        } else {
            compute!(self.code, "cvt.s64.s32", offset)
        }
    }

    /// Stands in for a bad access: its results are zero.
    fn skip(&mut self, instruction: &Instruction) {
        for result in instruction.written() {
            let zero = compute!(self.code, "mov.b64", 0);
            match self.code.bits(result) {
                128 => emit!(self.code, "mov.b128", result, Operand::Vector(vec![zero.into(); 2])),
                _ => self.code.assign(result, zero, Type::U64),
            }
            emit!(self.code, "mov.u32", self.tags.has_skipped, 1);
        }
        if instruction.has(PROBE) {
            emit!(self.code, "mov.u32", self.tags.has_bad_probe, 1);
        }
        self.make_defined(instruction);
    }

    /// A matrix is moved whole or not at all.
    pub(super) fn move_tile(&mut self, instruction: Instruction) {
        let own = compute!(self.code, "setp.ne.u32", self.tags.has_bad_probe, 0);
        let is_bad = compute!(self.code, "vote.sync.any.pred", own, -1);
        let refuse = |this: &mut Self| {
            emit!(this.code, "mov.u32", this.tags.has_bad_probe, 0);
            this.skip(&instruction);
        };
        self.either(when(is_bad), refuse, |this| {
            this.make_defined(&instruction);
            this.push_original(instruction.clone());
        });
    }

    fn known(&mut self, access: &Access, instruction: Instruction, place: Place) {
        let is_shadowed = self.shadows(place) != Default::default();
        if !is_shadowed && !self.reads_taint(&instruction) {
            self.make_defined(&instruction);
            return self.push_original(instruction);
        }
        let offset = self.wide_offset(access, place);
        self.shadowed(access, instruction, Found::Known(place), offset);
    }

    fn sought(&mut self, access: &Access, instruction: Instruction) {
        let base = match access.space {
            Some(space) => self.generic(access.base, space),
            None => self.code.resized(&access.base.into(), 64),
        };
        let mut address = compute!(self.code, "add.s64", base, access.offset);
        if let (Some(space), 32) = (access.space, self.code.bits(access.base)) {
            // A narrow address wraps round before it is widened.
            let narrow = compute!(self.code, "add.s32", access.base, access.offset);
            address = self.generic(narrow, space);
        }
        let (site, tag) = (self.site(Role::Access(access.manner)), self.tag(&access.origin));
        let is_integer = compute!(self.code, "setp.eq.u64", tag, INTEGER_TAG);
        let mut is_quiet = compute!(self.code, "selp.u32", self.tags.has_skipped, 0, is_integer);
        if let Some(undefined) = self.is_undefined(access.base) {
            is_quiet = compute!(self.code, "selp.u32", 1, is_quiet, undefined);
        }
        let (size, used) = (access.manner.size, &access.used);
        let scope = self.scope(0);
        let record = call!(
            self,
            U64 = "gpusan_resolve",
            scope,
            site,
            tag,
            address,
            size,
            used.start,
            used.len() as u32,
            u32::from(access.manner.mode != AccessMode::Read),
            is_quiet
        );
        let is_bad = compute!(self.code, "setp.eq.u64", record, 0);
        let proceed = |this: &mut Self| {
            let start = compute!(this.code, "ld.u64", at(record, ObjectRecord::BASE));
            let offset = compute!(this.code, "sub.s64", address, start);
            this.shadowed(access, instruction.clone(), Found::Record(record), offset);
        };
        self.either(when(is_bad), |this| this.skip(&instruction), proceed);
    }

    /// A thread that sees a store's data must see its shadows, so they change before it, and are
    /// read after a load.
    fn shadowed(
        &mut self,
        access: &Access,
        instruction: Instruction,
        object: Found,
        offset: RegisterId,
    ) {
        let size = access.manner.size.min(WORD as u32);
        let starts = (0..access.manner.size).step_by(WORD as usize);
        let used =
            starts.filter(|&start| start < access.used.end && start + size > access.used.start);
        let piece = |start| Piece {
            object,
            offset: compute!(self.code, "add.s64", offset, start),
            start,
            size,
        };
        let pieces: Vec<_> = used.map(piece).collect();
        let is_load = access.manner.mode == AccessMode::Read;
        if is_load {
            self.push_original(instruction.clone());
        }
        self.note_touched(access, object, offset);
        pieces.iter().for_each(|piece| self.check_race(access, &instruction, piece));
        self.follow_states(access, &instruction, &pieces);
        if !is_load {
            self.push_original(instruction);
        }
    }

    pub(super) fn found_id(&mut self, object: Found) -> Operand {
        match object {
            Found::Known(place) => self.object_id(place).into(),
            Found::Record(record) => {
                compute!(self.code, "ld.u32", at(record, ObjectRecord::ID)).into()
            }
        }
    }

    pub(super) fn found_memory(&mut self, object: Found) -> Operand {
        match object {
            Found::Known(place) => (self.memory(place) as u32).into(),
            Found::Record(record) => {
                compute!(self.code, "ld.u32", at(record, ObjectRecord::MEMORY)).into()
            }
        }
    }

    fn note_touched(&mut self, access: &Access, object: Found, offset: RegisterId) {
        let touched = match object {
            Found::Known(place @ Place::Outer(index)) if self.shadows(place).touched => {
                self.field(Field::Touched(index))
            }
            Found::Record(record) if self.variant.records_touched => {
                compute!(self.code, "ld.u64", at(record, ObjectRecord::TOUCHED))
            }
            _ => return,
        };
        let Manner { mode, strength, .. } = access.manner;
        let mode = if strength == Strength::Plain { mode } else { AccessMode::Atomic };
        let first = compute!(self.code, "add.s64", offset, access.used.start);
        call!(self, "gpusan_touch", touched, mode as u32, first, access.used.len() as u32);
    }

    /// The bits of a piece, out of the elements that an access stores.
    pub(super) fn word_of(
        &mut self,
        elements: &[Operand],
        element: Type,
        piece: &Piece,
    ) -> RegisterId {
        let (size, bits) = (element.bytes(), element.bits());
        let first = (piece.start / size) as usize;
        let parts = elements.iter().skip(first).take(piece.size.div_ceil(size) as usize);
        let mut word = compute!(self.code, "mov.b32", 0);
        for (part, position) in parts.zip(0..).filter(|_| bits <= 64) {
            let mut value = self.code.stored(part, element, bits.max(32));
            if bits == 64 {
                let half = compute!(self.code, "shr.b64", value, piece.start % size * 8);
                value = self.code.resized(&half.into(), 32);
            }
            word = match bits {
                ..32 => compute!(self.code, "bfi.b32", value, word, position * bits, bits),
                _ => value,
            };
        }
        word
    }
}
