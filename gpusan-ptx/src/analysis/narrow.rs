//! Recognises atomics on one or two bytes that are done on the aligned word round them.
//!
//! Cards have few narrow atomics, so `cuda::atomic_ref<char>` and its hand-written kin work on a whole
//! word and leave its other bytes as they were. Those bytes may be unwritten, another thread's, or past
//! the object's end. Both back ends therefore run such an access as it stands, and check only its *field*.
//!
//! An access has a field if its address was rounded down, or if its value was shifted into place by
//! whole bytes. To take an ordinary access for a narrow one only makes its checks see fewer bytes.

use std::collections::HashMap;

use super::flow::Flow;
use super::idioms::{Definitions, Holder, Idioms};
use crate::op::{MemoryEffect, MemoryOp, MemoryOrder, Op, Update};
use crate::syntax::instruction::Operand::{self, Integer, Register};
use crate::syntax::instruction::{Base, Instruction, Opcode};
use crate::syntax::ir::{Function, RegisterId, Statement};

/// The bytes of its word that an access is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NarrowField {
    /// `None` for the word's first bytes.
    pub position: Option<FieldPosition>,
    pub width: u32,
    /// What the field held does not matter: a swap replaces it, or a load only seeds a swap.
    pub is_blind: bool,
}

/// The field's offset in the word is the low bits of `register >> shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldPosition {
    pub register: RegisterId,
    pub shift: u32,
}

/// Whether an access is of a sort that may have a field.
pub fn may_be_narrow(access: &MemoryOp, statement: usize, idioms: &Idioms) -> bool {
    use Update::*;
    let is_candidate = match access.effect {
        MemoryEffect::Load => {
            access.order != MemoryOrder::Weak || idioms.swap_seeds.contains(&statement)
        }
        MemoryEffect::Atomic(Add) => !access.element.is_float(),
        effect => matches!(effect, MemoryEffect::Atomic(CompareAndSwap | And | Or | Xor)),
    };
    is_candidate
        && matches!(access.size, 2 | 4)
        && access.size == access.element.bytes()
        && matches!(access.address.base, Base::Register(_))
}

/// The value whose low two bits an instruction drops or keeps, as rounding an address does.
pub fn rounded_value(instruction: &Instruction) -> Option<(RegisterId, i64)> {
    match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::And, &[_, Register(value), Integer(mask @ (-4 | -2 | 2 | 3))]) => {
            Some((value, mask))
        }
        _ => None,
    }
}

/// The accesses that have a field, by statement.
pub fn fields(
    function: &Function,
    flow: &Flow,
    definitions: &Definitions,
    idioms: &Idioms,
) -> HashMap<usize, NarrowField> {
    let (mut candidates, mut has_fence) = (Vec::new(), false);
    for (index, instruction) in function.instructions() {
        match instruction.op() {
            Op::Access(own) if may_be_narrow(&own, index, idioms) => candidates.push((index, own)),
            op => has_fence |= matches!(op, Op::Fence { .. }),
        }
    }
    let finder = Finder { function, flow, definitions };
    let (mut fields, mut swapped) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (index, access) in &candidates {
        let field = match access.effect {
            MemoryEffect::Load => continue,
            MemoryEffect::Atomic(Update::CompareAndSwap) => {
                let field = finder.of_swap(access, *index);
                swapped.entry(access.address).or_default().push((*index, field));
                field
            }
            // Flags that are set a byte at a time may be awaited as a word.
            _ if has_fence || access.order.releases() => finder.by_address(access, *index),
            _ => finder.by_operand(access, *index).or_else(|| finder.by_address(access, *index)),
        };
        fields.extend(field.map(|field| (*index, field)));
    }
    for (index, load) in candidates.iter().filter(|(_, own)| own.effect == MemoryEffect::Load) {
        // A load seeds the next swap of its word.
        let swaps = swapped.get(&load.address).filter(|_| idioms.swap_seeds.contains(index));
        let swap = swaps.and_then(|all| all.get(all.partition_point(|(at, _)| at < index))?.1);
        let field = match (finder.by_address(load, *index), swap) {
            (Some(own), Some(swap)) if !swap.is_blind => {
                Some(NarrowField { width: swap.width, ..own })
            }
            // The swap is checked in its place.
            (_, Some(_)) => Some(NarrowField { position: None, width: 1, is_blind: true }),
            (own, None) => own,
        };
        fields.extend(field.map(|field| (*index, field)));
    }
    fields.retain(|index, field| {
        let at = candidates.partition_point(|(own, _)| own < index);
        field.width < candidates[at].1.size
    });
    fields
}

struct Finder<'a> {
    function: &'a Function,
    flow: &'a Flow,
    definitions: &'a Definitions<'a>,
}

impl<'a> Finder<'a> {
    /// An idiom is a few instructions deep. This bounds the search through any other code.
    const DEEPEST: u32 = 6;

    /// The one instruction that gives an operand its value.
    fn writer(&self, operand: &Operand) -> Option<(usize, &'a Instruction)> {
        let &Register(id) = operand else { return None };
        let &[only] = self.definitions.writers(Holder::Register(id)) else { return None };
        Some(only)
    }

    fn constant(&self, operand: &Operand) -> Option<i64> {
        let moved = self.writer(operand).filter(|(_, writer)| writer.opcode == Opcode::Mov);
        match moved.map_or(operand, |(_, writer)| &writer.operands[1]) {
            &Integer(value) => Some(value),
            _ => None,
        }
    }

    /// The first answer of `test` among the instructions that lead to an operand by way of `through`.
    fn search<T>(
        &self,
        operand: &Operand,
        through: &[Opcode],
        depth: u32,
        test: &impl Fn(usize, &Instruction) -> Option<T>,
    ) -> Option<T> {
        let (index, writer) = self.writer(operand).filter(|_| depth < Self::DEEPEST)?;
        let sources = writer.operands[1..].iter().filter(|_| through.contains(&writer.opcode));
        let mut found = sources.filter_map(|source| self.search(source, through, depth + 1, test));
        test(index, writer).or_else(|| found.next())
    }

    /// `None` unless the register still holds at the access what the statement `read` found there.
    fn field(
        &self,
        position: FieldPosition,
        width: u32,
        read: usize,
        at: usize,
    ) -> Option<NarrowField> {
        let writers = self.definitions.writers(Holder::Register(position.register));
        let is_intact = read < at && writers.iter().all(|(own, _)| !(read..at).contains(own));
        is_intact.then_some(NarrowField { position: Some(position), width, is_blind: false })
    }

    /// `p & ~3`, or `p - (p & 3)`. A rounded number that is added to a pointer is only an index, as
    /// `words[i / 4]` has.
    fn by_address(&self, access: &MemoryOp, at: usize) -> Option<NarrowField> {
        use Opcode::{Add, Cvta, Mov, Sub};
        let Base::Register(base) = access.address.base else { return None };
        let field = |register, width, read| {
            self.field(FieldPosition { register, shift: 0 }, width, read, at)
        };
        let drops_low_bits = |index, instruction: &Instruction| {
            let (pointer, mask) = rounded_value(instruction)?;
            field(pointer, 1, index).filter(|_| -mask == i64::from(access.size))
        };
        let subtracts_them = |_, instruction: &Instruction| {
            let low = instruction.operands.get(2).filter(|_| instruction.opcode == Sub)?;
            let (read, writer) = self.writer(low).filter(|_| access.size == 4)?;
            let (pointer, mask) = rounded_value(writer).filter(|&(_, mask)| mask > 0)?;
            field(pointer, if mask == 2 { 2 } else { 1 }, read)
        };
        (self.search(&Register(base), &[Mov, Cvta], 0, &drops_low_bits))
            .or_else(|| self.search(&Register(base), &[Add, Mov, Cvta], 0, &subtracts_them))
    }

    /// `value << 8 * k`, or its complement.
    fn by_operand(&self, access: &MemoryOp, at: usize) -> Option<NarrowField> {
        let shifts = |index, instruction: &Instruction| {
            let (Opcode::Shl, [_, _, count @ Register(register)]) =
                (instruction.opcode, &instruction.operands[..])
            else {
                return None;
            };
            let (_, scaling) = self.writer(count)?;
            let zero_bits = match (scaling.opcode, self.constant(scaling.operands.get(2)?)?) {
                (Opcode::Shl, bits) => bits as u32,
                (Opcode::And | Opcode::Mul, factor) => factor.trailing_zeros(),
                _ => return None,
            };
            let width = 1 << zero_bits.checked_sub(3).filter(|&log| log < 2)?;
            self.field(FieldPosition { register: *register, shift: 3 }, width, index, at)
        };
        self.search(access.values.first()?, &[Opcode::Not, Opcode::Xor, Opcode::Mov], 0, &shifts)
    }

    /// A swap that merges its field in under `0xff << k`, or else one whose address was rounded.
    fn of_swap(&self, swap: &MemoryOp, at: usize) -> Option<NarrowField> {
        use Opcode::*;
        let masks = |index, instruction: &Instruction| {
            let (Shl, [_, mask, Register(count)]) = (instruction.opcode, &instruction.operands[..])
            else {
                return None;
            };
            let width = match self.constant(mask)? {
                0xff => 1,
                0xffff => 2,
                _ => return None,
            };
            self.field(FieldPosition { register: *count, shift: 3 }, width, index, at)
        };
        match self.search(swap.replacement?, &[Or, And, Not, Xor, Mov], 0, &masks) {
            Some(field) => Some(NarrowField { is_blind: self.only_replaces(swap, at), ..field }),
            None => self.by_address(swap, at),
        }
    }

    /// Whether the swap's loop is one block that does nothing with the old word but mask it once.
    fn only_replaces(&self, swap: &MemoryOp, at: usize) -> bool {
        let (block, body) = (self.flow.block_of(at), self.function.body.as_deref());
        let statements = &body.unwrap_or_default()[block.statements.clone()];
        let readers = statements.iter().filter_map(|statement| match statement {
            Statement::Instruction(own) if own.opcode != Opcode::Atom => Some(own),
            _ => None,
        });
        let reads_word =
            |own: &&Instruction| own.operands.iter().any(|it| swap.values.contains(it));
        let uses = readers.filter(reads_word).map(|own| own.opcode);
        let is_loop = |&next: &usize| self.flow.blocks[next].statements == block.statements;
        block.successors.iter().any(is_loop)
            && uses.filter(|own| !matches!(own, Opcode::Mov | Opcode::Setp)).eq([Opcode::And])
    }
}
