//! Lowers the rare forms that are made of a common one and a few steps round it.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};
use gpusan_ptx::op::orderings::{EQUAL, UNEQUAL};
use gpusan_ptx::op::{Alu, Qualifier, Selection, Update};

use super::body::Lowering;
use crate::memory::tensor_box::NAN_FILL;
use crate::program::{Value, Width, ZERO};

pub fn is_composed(instruction: &Instruction, alu: &Alu) -> bool {
    let is_selected = |operand: &Operand| matches!(operand, Operand::Opaque { .. });
    (alu.opcode == Opcode::Lop3 && alu.has_pair)
        || alu.has(Qualifier::ZeroOutside)
        || (alu.opcode.word().starts_with('v') && instruction.operands.iter().any(is_selected))
}

impl Lowering<'_> {
    pub fn composed(&mut self, operands: &[Operand], alu: Alu) -> Option<()> {
        match alu.opcode {
            Opcode::Lop3 => self.logic_with_test(operands, alu),
            Opcode::Fma => self.product_within_tensor(operands, alu),
            _ => self.selected(operands, alu),
        }
    }

    fn word_from(&mut self, alu: Alu, sources: &[Value]) -> Option<Value> {
        let result = self.temporary(Width::Narrow);
        self.synthesize_alu(alu, result, sources).map(|()| result)
    }

    /// `lop3.or d|p, a, b, c, table, q`
    fn logic_with_test(&mut self, operands: &[Operand], alu: Alu) -> Option<()> {
        let [Operand::Pair(results), words @ .., other] = operands else { return None };
        let (sources, other) = (self.words(words)?, self.source(other, Type::Pred)?);
        let word = self.derive(Opcode::Lop3, Type::B32, &sources)?;
        let qualifiers = [Qualifier::Compare(UNEQUAL), *alu.qualifiers.first()?];
        let (test, outcome) =
            (Alu::new(Opcode::Setp, &[Type::B32], &qualifiers), self.destination(&results[1])??);
        self.synthesize_alu(test, outcome, &[word, ZERO, other])?;
        self.assign(&results[0], word)
    }

    /// `fma.oob` gives zero where a factor is the NaN with which a tensor copy fills.
    fn product_within_tensor(&mut self, operands: &[Operand], mut alu: Alu) -> Option<()> {
        let (result, sources) = operands.split_first()?;
        let sources = self.words(sources)?;
        alu.qualifiers.retain(|it| *it != Qualifier::ZeroOutside);
        let mut value = self.word_from(alu, &sources)?;
        let [fill, unsigned, half] =
            [NAN_FILL as u32, 0x7fff_7fff, 0xffff].map(|it| self.narrow(it));
        for &factor in &sources[..2] {
            let size = self.derive(Opcode::And, Type::B32, &[factor, unsigned])?;
            let test = Alu::new(Opcode::Vset2, &[Type::U32; 2], &[Qualifier::Compare(EQUAL)]);
            let is_outside = self.word_from(test, &[size, fill, ZERO])?;
            let outside = self.multiply(is_outside, half)?;
            value = self.merge(value, ZERO, outside)?;
        }
        self.assign(result, value)
    }

    /// The bits of `chosen` where `mask` is set, and those of `rest` elsewhere.
    fn merge(&mut self, rest: Value, chosen: Value, mask: Value) -> Option<Value> {
        let table = self.narrow(0xca);
        self.derive(Opcode::Lop3, Type::B32, &[mask, chosen, rest, table])
    }

    /// A video instruction with selectors or signs.
    fn selected(&mut self, operands: &[Operand], alu: Alu) -> Option<()> {
        let all: Vec<_> = operands.iter().map(Selection::of).collect::<Option<_>>()?;
        let (result, given) = all.split_first().filter(|(_, given)| given.len() >= 2)?;
        let values =
            given.iter().map(|it| self.source(it.operand, Type::B32)).collect::<Option<_>>()?;
        let value = match alu.opcode.word().ends_with(['2', '4']) {
            true => self.on_parts(alu, result, given, values)?,
            false => self.on_one_part(alu, result, given, values)?,
        };
        self.assign(result.operand, value)
    }

    /// The position and the length in bits of the one part that a selector names.
    fn field(&mut self, selection: &Selection) -> Option<[Value; 2]> {
        let bits = selection.part_bytes * 8;
        Some([*selection.parts.first()? * bits, bits].map(|it| self.narrow(it)))
    }

    fn on_one_part(
        &mut self,
        mut alu: Alu,
        result: &Selection,
        given: &[Selection],
        mut values: Vec<Value>,
    ) -> Option<Value> {
        for (source, &ty) in alu.types.last_chunk::<2>()?.iter().enumerate() {
            if let Some([start, bits]) = self.field(&given[source]) {
                values[source] = self.derive(Opcode::Bfe, ty, &[values[source], start, bits])?;
            }
        }
        if given[0].is_negated != given[1].is_negated {
            alu.qualifiers.try_push(Qualifier::NegateProduct).ok()?;
        }
        if given.get(2).is_some_and(|addend| addend.is_negated) {
            alu.qualifiers.try_push(Qualifier::NegateAddend).ok()?;
        }
        let Some([start, bits]) = self.field(result) else { return self.word_from(alu, &values) };
        let (rest, part) = (values.pop()?, self.word_from(alu, &values)?);
        // For `.h1` a card keeps the result's upper half, where the ISA moves its lower half up.
        if (result.part_bytes, result.parts[0]) == (2, 1) {
            let upper = self.narrow(0xffff_0000);
            return self.merge(rest, part, upper);
        }
        self.derive(Opcode::Bfi, Type::B32, &[part, rest, start, bits])
    }

    fn on_parts(
        &mut self,
        alu: Alu,
        result: &Selection,
        given: &[Selection],
        values: Vec<Value>,
    ) -> Option<Value> {
        let bytes_of = |it: &Selection| {
            let size = it.part_bytes;
            Vec::from_iter(it.parts.iter().flat_map(|part| (part * size..(part + 1) * size).rev()))
        };
        let mut sources = <[Value; 3]>::try_from(values).ok()?;
        let [a, b, rest] = sources;
        for source in (0..2).filter(|&source| !given[source].parts.is_empty()) {
            let order =
                self.narrow(bytes_of(&given[source]).iter().fold(0, |all, byte| all << 4 | byte));
            sources[source] = self.derive(Opcode::Prmt, Type::B32, &[a, b, order])?;
        }
        if result.parts.is_empty() {
            return self.word_from(alu, &sources);
        }
        let mask =
            self.narrow(bytes_of(result).iter().fold(0, |all, byte| all | 0xff << (byte % 4 * 8)));
        if !alu.has(Qualifier::Combine(Update::Add)) {
            let whole = self.word_from(alu, &sources)?;
            return self.merge(rest, whole, mask);
        }
        // Zeros add nothing to the sum, unless they are compared. Then the outcomes are what is summed.
        let mut alu = alu;
        if matches!(alu.opcode, Opcode::Vset2 | Opcode::Vset4) {
            let sum = if alu.opcode == Opcode::Vset2 { Opcode::Vadd2 } else { Opcode::Vadd4 };
            let accumulates = alu.qualifiers.pop()?;
            (sources[0], sources[1]) = (self.word_from(alu, &sources)?, ZERO);
            alu = Alu::new(sum, &[Type::U32; 3], &[accumulates]);
        }
        for source in &mut sources[..2] {
            *source = self.derive(Opcode::And, Type::B32, &[*source, mask])?;
        }
        self.word_from(alu, &sources)
    }
}
