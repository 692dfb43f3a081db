//! Lowers the accesses that are checked as one field of their word. See [`gpusan_ptx::analysis::narrow`].
//!
//! A debug build rounds the address in one function and makes the access in another. There each
//! thread remembers the address that it last rounded, and an access to that word has that field.

use gpusan_ptx::analysis::narrow::{NarrowField, may_be_narrow, rounded_value};
use gpusan_ptx::instruction::{Base, Instruction, Opcode, Type};
use gpusan_ptx::ir::{Function, RegisterId};
use gpusan_ptx::op::{self, MemoryEffect, orderings};

use super::body::Lowering;
use super::compute::{bits_type, unsigned};
use crate::alu::Operands;
use crate::program::{
    FieldLoad, LoweredAccess, LoweredGuard, OpKind, Rare, Transfer, Value, Width,
};
use crate::registers::{ALL_LANES, LaneMask, Registers};

/// A [`NarrowField`] whose offset in the word is in a register.
#[derive(Clone, Copy)]
pub struct LoweredField {
    offset: Value,
    width: u32,
    is_blind: bool,
}

/// The 64-bit register that an instruction rounds as it would an address.
pub fn rounded_address(function: &Function, instruction: &Instruction) -> Option<RegisterId> {
    let (register, _) = rounded_value(instruction)?;
    (function.registers[register].ty.bits() == 64).then_some(register)
}

fn copy_wide(registers: &mut Registers, operands: &Operands, lanes: LaneMask) {
    registers.set(operands.results[0], *registers.get::<u64>(operands.sources[0]), lanes);
}

impl Lowering<'_> {
    /// A thread starts with none, whatever the last block left in its registers.
    pub fn forget_rounding(&mut self) {
        if self.function.is_kernel && self.builder.last_rounded.is_some() {
            let null = self.wide(0);
            self.set_last_rounded(null);
        }
    }

    pub fn remember_rounding(&mut self, instruction: &Instruction) {
        if self.builder.last_rounded.is_some()
            && let Some(register) = rounded_address(self.function, instruction)
        {
            let address = self.register(register);
            self.set_last_rounded(address);
        }
    }

    /// Copies the address without its taint, since it may be no address at all.
    fn set_last_rounded(&mut self, address: Value) {
        let Some(last) = self.builder.last_rounded else { return };
        let operands = Operands { results: [last.slot; 2], sources: [address.slot; 4], mode: 0 };
        self.emit(OpKind::Compute { compute: copy_wide, operands, flow: Box::default() });
    }

    /// Has `lower` emit the access: with its field, with none, or in both ways for different lanes.
    pub fn with_field(
        &mut self,
        access: &op::MemoryOp,
        mut lower: impl FnMut(&mut Self, Option<LoweredField>) -> Option<()>,
    ) -> Option<()> {
        if let Some(&NarrowField { position, width, is_blind }) = self.fields.get(&self.statement) {
            let mut offset = self.narrow(0);
            if let Some(position) = position {
                let (register, shift) = (self.register(position.register), position.shift);
                let sources = [self.resized(register, Width::Narrow)?, self.narrow(shift)];
                offset = self.derive(Opcode::Shr, Type::U32, &sources)?;
            }
            let sources = [offset, self.narrow(access.size - width)];
            let offset = self.derive(Opcode::And, Type::B32, &sources)?;
            return lower(self, Some(LoweredField { offset, width, is_blind }));
        }
        let is_plain_update =
            matches!(access.effect, MemoryEffect::Atomic(_) if access.replacement.is_none());
        let is_candidate = may_be_narrow(access, self.statement, &self.idioms) && !is_plain_update;
        let last = self.builder.last_rounded.filter(|_| is_candidate && self.guard.is_none());
        let (Some(last), Base::Register(base)) = (last, access.address.base) else {
            return lower(self, None);
        };
        let (base, is_narrow) = (self.register(base), self.temporary(Width::Predicate));
        let sources = [last, self.wide(!u64::from(access.size - 1))];
        let word = self.derive(Opcode::And, Type::B64, &sources)?;
        let sources = [word, self.wide(access.address.offset as u64)];
        let word = self.derive(Opcode::Sub, Type::U64, &sources)?;
        let base = self.resized(base, Width::Wide)?;
        self.compare(orderings::EQUAL, Type::U64, is_narrow, [word, base])?;
        let sources = [self.resized(last, Width::Narrow)?, self.narrow(access.size - 1)];
        let offset = self.derive(Opcode::And, Type::B32, &sources)?;
        let field = LoweredField { offset, width: 1, is_blind: false };
        for (inverted, field) in [(0, Some(field)), (ALL_LANES, None)] {
            self.guard = Some(LoweredGuard { predicate: is_narrow.slot, inverted });
            lower(self, field)?;
        }
        self.guard = None;
        Some(())
    }

    /// The access to a field of the word that `word` reaches.
    pub fn field_of(&mut self, word: LoweredAccess, field: LoweredField) -> Option<LoweredAccess> {
        self.emit_rare(Rare::CheckAlignment(word));
        let sources = [word.base, self.resized(field.offset, word.base.width)?];
        let base = self.derive(Opcode::Add, unsigned(word.base.width.rows() * 32)?, &sources)?;
        Some(LoweredAccess { base, size: field.width as u8, is_blind: field.is_blind, ..word })
    }

    /// Loads a word whose other bytes count as defined.
    pub fn load_field(
        &mut self,
        word: LoweredAccess,
        field: LoweredField,
        result: Value,
    ) -> Option<()> {
        let access = self.field_of(word, field)?;
        let [own, whole] = [(); 2].map(|()| self.temporary(Width::Narrow));
        let transfer =
            Transfer { access, element: unsigned(field.width * 8)?, parts: vec![Some(own)] };
        let load = FieldLoad { transfer, word: whole, word_size: word.size };
        self.emit_rare(Rare::LoadField(Box::new(load)));
        if field.is_blind {
            return self.synthesize(Opcode::Mov, &[bits_type(result.width)], result, &[whole]);
        }
        let eight = self.narrow(8);
        let sources =
            [own, whole, self.multiply(field.offset, eight)?, self.narrow(field.width * 8)];
        self.synthesize(Opcode::Bfi, &[Type::B32], result, &sources)
    }
}
