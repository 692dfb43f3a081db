//! How each computing instruction passes undefined bits from its operands to its results.

use gpusan_ptx::analysis::shadow::{FlowRule, Refinement};
use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::Emitter;
use crate::abi::memory::COMPUTED;
use crate::builder::compute;

impl Emitter<'_> {
    /// Sets the shadows of an instruction's results. It comes first, while the sources are intact.
    pub(super) fn propagate(
        &mut self,
        instruction: &Instruction,
        rule: FlowRule,
        refinement: Option<Refinement>,
        is_stored: bool,
    ) {
        let (results, sources) = (instruction.written(), &instruction.operands[1..]);
        let (result, width) = (results[0], self.code.bits(results[0]));
        let has_halves = instruction.types().next().is_some_and(Type::is_packed) && width == 32;
        let registers = instruction.read().into_iter().chain(results.iter().copied());
        let has_bits = registers.filter_map(|id| self.shadows.of[id]).all(|own| own.bits.is_some());
        match rule {
            FlowRule::Rearrange { .. } if instruction.opcode == Opcode::Selp && width <= 64 => {
                self.select(instruction, result, sources);
            }
            FlowRule::Rearrange { data } if has_bits => self.rearrange(instruction, data, None),
            FlowRule::Shift { data } if has_bits => {
                self.rearrange(instruction, data, Some(refinement == Some(Refinement::Scale)));
            }
            FlowRule::And | FlowRule::Or if let [a, b] = sources => {
                self.mask(rule, result, [a, b], is_stored)
            }
            FlowRule::Carry | FlowRule::Multiply | FlowRule::Xor if has_bits => {
                self.arithmetic(rule, result, sources)
            }
            FlowRule::Mix if has_bits && has_halves => self.halves(instruction, result),
            _ => {
                let origin = self.origin_of_used_bits(instruction, refinement);
                results.into_iter().for_each(|result| self.set_whole(result, origin));
            }
        }
    }

    /// A conversion may read only the low part of a register, and one defined bit that differs
    /// settles an equality.
    fn origin_of_used_bits(
        &mut self,
        instruction: &Instruction,
        refinement: Option<Refinement>,
    ) -> RegisterId {
        let sources = &instruction.operands[1..];
        let origin = self.merged_origin(sources);
        let bits = sources.first().and_then(|source| self.shadow_of(source)?.bits);
        let matters = match (instruction.opcode, instruction.types().last(), sources) {
            (Opcode::Cvt, Some(from), _)
                if let Some(bits) = bits.filter(|&bits| from.bits() < self.code.bits(bits)) =>
            {
                let width = self.code.bits(bits);
                let used = compute!(self.code, "and.b{width}", bits, (1u64 << from.bits()) - 1);
                compute!(self.code, "setp.ne.b{width}", used, 0)
            }
            (_, Some(ty), [a, b]) if refinement == Some(Refinement::Equality) => {
                let (width, [differing, undefined]) = (ty.bits(), self.compare_bits(a, b, ty));
                let defined = compute!(self.code, "not.b{width}", undefined);
                let settling = compute!(self.code, "and.b{width}", differing, defined);
                compute!(self.code, "setp.eq.b{width}", settling, 0)
            }
            _ => return origin,
        };
        compute!(self.code, "selp.u32", origin, 0, matters)
    }

    /// The bits in which two operands differ, and those that are undefined in either.
    fn compare_bits(&mut self, a: &Operand, b: &Operand, ty: Type) -> [RegisterId; 2] {
        let width = ty.bits();
        let [first, second] = [a, b].map(|source| match source {
            Operand::Symbol(..) | Operand::Special(_) => {
                let own = self.code.register(ty);
                let mnemonic = format!("mov.{}", ty.word());
                self.push_original(Instruction::new(&mnemonic, vec![own.into(), source.clone()]));
                own
            }
            _ => self.code.stored(source, ty, width),
        });
        [
            compute!(self.code, "xor.b{width}", first, second),
            compute!(self.code, "or.b{width}", self.bits_of(a), self.bits_of(b)),
        ]
    }

    /// Whichever side an undefined condition takes, the bits on which both agree are defined.
    fn select(&mut self, instruction: &Instruction, result: RegisterId, sources: &[Operand]) {
        let (Some(ty), [a, b, condition]) = (instruction.types().next(), sources) else { return };
        let width = ty.bits();
        let [first, second] = [a, b].map(|source| self.merged_origin([source]));
        let mut origin = compute!(self.code, "selp.u32", first, second, condition.clone());
        let mut bits = compute!(
            self.code,
            "selp.b{width}",
            self.bits_of(a),
            self.bits_of(b),
            condition.clone()
        );
        if let Some(directing) = self.shadow_of(condition) {
            let [differing, undefined] = self.compare_bits(a, b, ty);
            let either = compute!(self.code, "or.b{width}", differing, undefined);
            let is_unsure = self.has_origin(directing.origin);
            origin =
                compute!(self.code, "selp.u32", self.computed(directing.origin), origin, is_unsure);
            bits = compute!(self.code, "selp.b{width}", either, bits, is_unsure);
        }
        self.set_bits(result, origin, bits);
    }

    /// Runs the instruction itself on the undefined bits, to see where they end up.
    ///
    /// For a shift, `is_scale` says whether it is arithmetic even if it moves whole bytes.
    fn rearrange(&mut self, instruction: &Instruction, data: usize, is_scale: Option<bool>) {
        let (moved, directions) =
            instruction.operands[1..].split_at(data.min(instruction.operands.len() - 1));
        let origin = self.merged_origin(moved);
        let directing = compute!(self.code, "mov.u32", self.merged_origin(directions));
        let origin = match is_scale {
            Some(is_scale) => {
                let code = &mut self.code;
                let all = compute!(code, "mov.b32", u32::from(is_scale));
                let all = directions
                    .iter()
                    .fold(all, |all, own| compute!(code, "or.b32", all, own.clone()));
                let splits_bytes =
                    compute!(code, "min.u32", compute!(code, "and.b32", all, 7), COMPUTED);
                compute!(code, "or.b32", origin, splits_bytes)
            }
            None => compute!(self.code, "mov.u32", origin),
        };
        // Only the first type is that of the data. A second one is `slct`'s for its condition.
        let (mut copy, mut results) = (instruction.clone(), Vec::new());
        if let Some(Modifier::Type(ty)) =
            copy.modifiers.iter_mut().find(|own| matches!(own, Modifier::Type(_)))
            && ty.is_float()
        {
            *ty = Type::from_word(&format!("b{}", ty.bits())).unwrap_or(*ty);
        }
        for (position, operand) in copy.operands.iter_mut().enumerate().take(1 + data) {
            operand.for_each_leaf(&mut |leaf| {
                *leaf = match *leaf {
                    Operand::Register(id) if position == 0 || self.shadows.of[id].is_none() => {
                        let fresh = self.code.resized(&0.into(), self.code.bits(id).max(16));
                        results.extend((position == 0).then_some((id, fresh)));
                        fresh.into()
                    }
                    Operand::Sink => Operand::Sink,
                    _ => self.bits_of(leaf),
                };
            });
        }
        self.code.push(copy);
        for (result, bits) in results {
            self.set_bits(result, origin, bits);
            if directions.iter().any(|direction| self.shadow_of(direction).is_some()) {
                self.directed_by(result, directing);
            }
        }
    }

    fn arithmetic(&mut self, rule: FlowRule, result: RegisterId, sources: &[Operand]) {
        let width = self.code.bits(result);
        let mut undefined = compute!(self.code, "mov.b{width}", 0);
        for (position, source) in sources.iter().enumerate() {
            let mut bits = self.bits_of(source);
            if rule == FlowRule::Multiply && position < 2 && self.shadow_of(source).is_some() {
                let other = &sources[1 - position];
                let either = compute!(self.code, "or.b{width}", other.clone(), self.bits_of(other));
                let is_zero = compute!(self.code, "setp.eq.b{width}", either, 0);
                bits = compute!(self.code, "selp.b{width}", 0, bits, is_zero).into();
            }
            undefined = compute!(self.code, "or.b{width}", undefined, bits);
        }
        if rule != FlowRule::Xor {
            let above = compute!(self.code, "neg.s{width}", undefined);
            undefined = compute!(self.code, "or.b{width}", undefined, above);
        }
        self.set_computed(result, sources, undefined);
    }

    fn set_computed(&mut self, result: RegisterId, sources: &[Operand], undefined: RegisterId) {
        let origin = self.merged_origin(sources);
        let origin = self.computed(origin);
        self.set_bits(result, origin, undefined);
    }

    fn halves(&mut self, instruction: &Instruction, result: RegisterId) {
        const HALVES: [u32; 2] = [0xffff_0000, 0xffff];
        let sources = &instruction.operands[1..];
        let mut undefined = compute!(self.code, "mov.b32", 0);
        for (position, source) in sources.iter().enumerate() {
            let bits = self.bits_of(source);
            let bits = self.code.resized(&bits, 32);
            // A conversion makes each half out of one whole operand.
            let spoils = match instruction.opcode {
                Opcode::Cvt => {
                    vec![(u32::MAX, if sources.len() == 2 { HALVES[position] } else { u32::MAX })]
                }
                _ => HALVES.map(|half| (half, half)).to_vec(),
            };
            for (read, spoilt) in spoils {
                let code = &mut self.code;
                let any = compute!(code, "setp.ne.b32", compute!(code, "and.b32", bits, read), 0);
                undefined =
                    compute!(code, "or.b32", undefined, compute!(code, "selp.b32", spoilt, 0, any));
            }
        }
        self.set_computed(result, sources, undefined);
    }
}
