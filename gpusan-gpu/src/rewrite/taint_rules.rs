//! How each computing instruction passes undefined bits from its operands to its results.

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand, Type};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::taint::{FlowRule, is_packed};

use super::Rewriter;
use crate::code::{compute, emit};
use crate::layout::COMPUTED;
use crate::program::marks::PROBE;

/// If not, its results count as defined.
pub fn passes_taint(instruction: &Instruction) -> bool {
    use Opcode::*;
    let is_opaque = matches!(instruction.opcode, Call | Movmatrix | Mma | Wmma | Slct | Other)
        || instruction.has(PROBE);
    !is_opaque && !matches!(instruction.opcode, Ld | Ldu | St | Atom | Red | Mbarrier | Ldmatrix)
}

impl Rewriter<'_> {
    /// Sets the taints of an instruction's results. It comes first, while the sources are intact.
    pub(super) fn propagate(&mut self, instruction: &Instruction) {
        let results = instruction.written();
        let is_reached = passes_taint(instruction) && self.reads_taint(instruction);
        let Some(&result) = results.first().filter(|_| is_reached) else {
            return self.make_defined(instruction);
        };
        let rule = FlowRule::of(instruction);
        let has_halves =
            instruction.types().next().is_some_and(is_packed) && self.code.bits(result) == 32;
        let sources = &instruction.operands[1..];
        let tainted = instruction
            .read()
            .into_iter()
            .chain(results.iter().copied())
            .filter_map(|id| self.taints.of[id]);
        let has_bits = tainted.into_iter().all(|taint| taint.bits.is_some());
        match rule {
            FlowRule::Rearrange { .. }
                if instruction.opcode == Opcode::Selp && self.code.bits(result) <= 64 =>
            {
                self.select(instruction, result, sources);
            }
            FlowRule::Rearrange { data } | FlowRule::Shift { data } if has_bits => {
                self.rearrange(instruction, rule, data)
            }
            FlowRule::And | FlowRule::Or if let [a, b] = sources => {
                self.mask(instruction.opcode, result, [a, b])
            }
            FlowRule::Carry | FlowRule::Multiply | FlowRule::Xor if has_bits => {
                self.arithmetic(rule, result, sources)
            }
            FlowRule::Mix if has_bits && has_halves => self.halves(instruction, result),
            _ => {
                let origin = self.origin_of_used_bits(instruction);
                results.into_iter().for_each(|result| self.set_whole(result, origin));
            }
        }
    }

    /// A conversion may read only the low part of a register, and one defined bit that differs
    /// settles an equality.
    fn origin_of_used_bits(&mut self, instruction: &Instruction) -> RegisterId {
        let sources = &instruction.operands[1..];
        let origin = self.merged_origin(sources);
        let bits = sources.first().and_then(|source| self.taint_of(source)?.bits);
        let is_equality = instruction.words().all(|word| matches!(word, "eq" | "ne"));
        let matters = match (instruction.opcode, instruction.types().last(), sources) {
            (Opcode::Cvt, Some(from), _)
                if let Some(bits) = bits.filter(|&bits| from.bits() < self.code.bits(bits)) =>
            {
                let width = self.code.bits(bits);
                let used =
                    compute!(self.code, &format!("and.b{width}"), bits, (1u64 << from.bits()) - 1);
                compute!(self.code, &format!("setp.ne.b{width}"), used, 0)
            }
            (Opcode::Setp, Some(ty), [a, b]) if is_equality && !ty.is_float() => {
                let (width, [differing, undefined]) = (ty.bits(), self.compare_bits(a, b, ty));
                let defined = compute!(self.code, &format!("not.b{width}"), undefined);
                let settling = compute!(self.code, &format!("and.b{width}"), differing, defined);
                compute!(self.code, &format!("setp.eq.b{width}"), settling, 0)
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
            compute!(self.code, &format!("xor.b{width}"), first, second),
            compute!(self.code, &format!("or.b{width}"), self.bits_of(a), self.bits_of(b)),
        ]
    }

    pub(super) fn bits_of(&self, operand: &Operand) -> Operand {
        self.taint_of(operand).and_then(|taint| taint.bits).map_or(0.into(), Operand::from)
    }

    pub(super) fn computed(&mut self, origin: RegisterId) -> RegisterId {
        compute!(self.code, "or.b32", origin, COMPUTED)
    }

    /// Spoils a whole result if the operands that directed it are undefined.
    pub(super) fn directed_by(&mut self, result: RegisterId, directing: RegisterId) {
        let Some(taint) = self.taints.of[result] else { return };
        let (undefined, origin) = (self.has_origin(directing), self.computed(directing));
        emit!(self.code, "selp.u32", taint.origin, origin, taint.origin, undefined);
        if let Some(bits) = taint.bits {
            emit!(self.code, &format!("selp.b{}", self.code.bits(bits)), bits, -1, bits, undefined);
        }
    }

    /// Whichever side an undefined condition takes, the bits on which both agree are defined.
    fn select(&mut self, instruction: &Instruction, result: RegisterId, sources: &[Operand]) {
        let (Some(ty), [a, b, condition]) = (instruction.types().next(), sources) else { return };
        let select = format!("selp.b{}", ty.bits());
        let [first, second] = [a, b].map(|source| self.merged_origin([source]));
        let mut origin = compute!(self.code, "selp.u32", first, second, condition.clone());
        let mut bits =
            compute!(self.code, &select, self.bits_of(a), self.bits_of(b), condition.clone());
        if let Some(directing) = self.taint_of(condition) {
            let [differing, undefined] = self.compare_bits(a, b, ty);
            let either = compute!(self.code, &format!("or.b{}", ty.bits()), differing, undefined);
            let is_unsure = self.has_origin(directing.origin);
            origin =
                compute!(self.code, "selp.u32", self.computed(directing.origin), origin, is_unsure);
            bits = compute!(self.code, &select, either, bits, is_unsure);
        }
        self.set_bits(result, origin, bits);
    }

    /// Whether a shift is arithmetic, as [`COMPUTED`] or zero: it splits bytes, or is stored whole.
    fn scales(&mut self, shift: &Instruction, amounts: &[Operand]) -> RegisterId {
        let width = shift.types().next().map(Type::bits);
        let is_stored = |id| self.taints.stored_bits.get(id).copied() == width;
        let is_scale = matches!(shift.opcode, Opcode::Shl | Opcode::Shr)
            && shift.written().iter().any(is_stored);
        let all = compute!(self.code, "mov.b32", u32::from(is_scale));
        let all =
            amounts.iter().fold(all, |all, own| compute!(self.code, "or.b32", all, own.clone()));
        compute!(self.code, "min.u32", compute!(self.code, "and.b32", all, 7), COMPUTED)
    }

    /// Runs the instruction itself on the undefined bits, to see where they end up.
    fn rearrange(&mut self, instruction: &Instruction, rule: FlowRule, data: usize) {
        let (moved, directions) =
            instruction.operands[1..].split_at(data.min(instruction.operands.len() - 1));
        let mut origin = self.merged_origin(moved);
        let directing = compute!(self.code, "mov.u32", self.merged_origin(directions));
        origin = match rule {
            FlowRule::Shift { .. } => {
                compute!(self.code, "or.b32", origin, self.scales(instruction, directions))
            }
            _ => compute!(self.code, "mov.u32", origin),
        };
        let (mut twin, mut results) = (instruction.clone(), Vec::new());
        for modifier in &mut twin.modifiers {
            if let Modifier::Type(ty) = modifier
                && ty.is_float()
            {
                *ty = Type::from_word(&format!("b{}", ty.bits())).unwrap_or(*ty);
            }
        }
        for (position, operand) in twin.operands.iter_mut().enumerate().take(1 + data) {
            operand.for_each_leaf(&mut |leaf| {
                *leaf = match *leaf {
                    Operand::Register(id) if position == 0 || self.taints.of[id].is_none() => {
                        let fresh =
                            compute!(self.code, &format!("mov.b{}", self.code.bits(id).max(16)), 0);
                        results.extend((position == 0).then_some((id, fresh)));
                        fresh.into()
                    }
                    Operand::Sink => Operand::Sink,
                    _ => self.bits_of(leaf),
                };
            });
        }
        self.code.push(twin);
        for (result, bits) in results {
            self.set_bits(result, origin, bits);
            if directions.iter().any(|direction| self.taint_of(direction).is_some()) {
                self.directed_by(result, directing);
            }
        }
    }

    fn arithmetic(&mut self, rule: FlowRule, result: RegisterId, sources: &[Operand]) {
        let width = self.code.bits(result);
        let mut undefined = compute!(self.code, &format!("mov.b{width}"), 0);
        for (position, source) in sources.iter().enumerate() {
            let mut bits = self.bits_of(source);
            if rule == FlowRule::Multiply && position < 2 && self.taint_of(source).is_some() {
                let other = &sources[1 - position];
                let either = compute!(
                    self.code,
                    &format!("or.b{width}"),
                    other.clone(),
                    self.bits_of(other)
                );
                let is_zero = compute!(self.code, &format!("setp.eq.b{width}"), either, 0);
                bits = compute!(self.code, &format!("selp.b{width}"), 0, bits, is_zero).into();
            }
            undefined = compute!(self.code, &format!("or.b{width}"), undefined, bits);
        }
        if rule != FlowRule::Xor {
            let above = compute!(self.code, &format!("neg.s{width}"), undefined);
            undefined = compute!(self.code, &format!("or.b{width}"), undefined, above);
        }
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
                let any = compute!(
                    self.code,
                    "setp.ne.b32",
                    compute!(self.code, "and.b32", bits, read),
                    0
                );
                undefined = compute!(
                    self.code,
                    "or.b32",
                    undefined,
                    compute!(self.code, "selp.b32", spoilt, 0, any)
                );
            }
        }
        let origin = self.merged_origin(sources);
        let origin = self.computed(origin);
        self.set_bits(result, origin, undefined);
    }
}
