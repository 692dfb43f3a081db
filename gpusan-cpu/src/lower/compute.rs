//! Lowers the instructions that only compute, and builds others out of them.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::op::orderings::{EQUAL, LESS};
use gpusan_ptx::op::{Alu, Qualifier};

use super::body::Lowering;
use crate::address::{LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, window};
use crate::alu::{self, Operands, Semantics};
use crate::program::{DataFlow, FloatRisk, FlowRule, OpKind, Rare, Refinement, Value, Width};

pub fn bits_type(width: Width) -> Type {
    match width {
        Width::Predicate => Type::Pred,
        Width::Narrow => Type::B32,
        Width::Wide => Type::B64,
    }
}

pub fn unsigned(bits: u32) -> Option<Type> {
    [Type::U8, Type::U16, Type::U32, Type::U64].into_iter().find(|ty| ty.bits() == bits)
}

impl Lowering<'_> {
    pub fn compute(&mut self, instruction: &Instruction, alu: Alu) -> Option<()> {
        let semantics = alu::select(&alu, self.builder.program.vectors)?;
        let (first, rest) = instruction.operands.split_first()?;
        if rest.len() != semantics.sources.len() {
            return None;
        }
        let sources =
            rest.iter().zip(&semantics.sources).map(|(operand, &ty)| self.source(operand, ty));
        let sources: Vec<Value> = sources.collect::<Option<_>>()?;
        let registers = self.destinations(first)?;
        let results: Vec<Value> = (semantics.results.iter().zip(registers))
            .map(|(&ty, register)| {
                register
                    .filter(|own| own.width == Width::of(ty))
                    .unwrap_or_else(|| self.temporary(Width::of(ty)))
            })
            .collect();
        let rules = self.shadow_rules.rule(instruction)?;
        self.emit_compute(alu, rules, &semantics, &results, &sources)?;
        // A register may be wider than the type that is written to it.
        match (registers[0], results.first()) {
            (Some(register), Some(&result)) if register != result => {
                let from = if semantics.results[0].is_signed() { Type::S32 } else { Type::U32 };
                self.synthesize(Opcode::Cvt, &[Type::U64, from], register, &[result])
            }
            _ => Some(()),
        }
    }

    fn emit_compute(
        &mut self,
        alu: Alu,
        (rule, refinement): (FlowRule, Option<Refinement>),
        semantics: &Semantics,
        results: &[Value],
        sources: &[Value],
    ) -> Option<()> {
        let mut flow = DataFlow { alu: Some(alu), rule, refinement, ..DataFlow::default() };
        let sides = [
            (&mut flow.results, results, &semantics.results, semantics.writes_carry),
            (&mut flow.sources, sources, &semantics.sources, semantics.reads_carry),
        ];
        for (typed, values, types, with_carry) in sides {
            if !values.iter().map(|value| value.width).eq(types.iter().map(|&ty| Width::of(ty))) {
                return None;
            }
            typed.extend(values.iter().copied().zip(types.iter().copied()));
            if with_carry {
                let flag = self
                    .carry_flag
                    .get_or_insert_with(|| self.slots.fresh(self.builder, Width::Predicate));
                typed.push((*flag, Type::Pred));
            }
        }
        flow.float_risk = FloatRisk::of(&flow);
        flow.singles = flow.single_sources();
        flow.is_in_place = results.first().is_some_and(|result| sources.contains(result));
        let mut operands = Operands { mode: semantics.mode, ..Operands::default() };
        for (slots, typed) in
            [(&mut operands.results[..], &flow.results), (&mut operands.sources[..], &flow.sources)]
        {
            slots.iter_mut().zip(typed).for_each(|(slot, (value, _))| *slot = value.slot);
        }
        self.emit(OpKind::Compute { compute: semantics.compute, operands, flow: Box::new(flow) });
        Some(())
    }

    pub fn synthesize_alu(&mut self, alu: Alu, result: Value, sources: &[Value]) -> Option<()> {
        let semantics = alu::select(&alu, self.builder.program.vectors)?;
        let rule = FlowRule::of_alu(&alu);
        self.emit_compute(alu, (rule, None), &semantics, &[result], sources)
    }

    /// Emits a helper operation that is not in the PTX.
    pub fn synthesize(
        &mut self,
        opcode: Opcode,
        types: &[Type],
        result: Value,
        sources: &[Value],
    ) -> Option<()> {
        self.synthesize_alu(Alu::new(opcode, types, &[]), result, sources)
    }

    /// The same, into a temporary.
    pub fn derive(&mut self, opcode: Opcode, ty: Type, sources: &[Value]) -> Option<Value> {
        let result = self.temporary(Width::of(ty));
        self.synthesize(opcode, &[ty], result, sources).map(|()| result)
    }

    /// Tests whether two values relate by one of the `orderings`.
    pub fn compare(
        &mut self,
        orderings: u8,
        ty: Type,
        result: Value,
        of: [Value; 2],
    ) -> Option<()> {
        let alu = Alu::new(Opcode::Setp, &[ty], &[Qualifier::Compare(orderings)]);
        self.synthesize_alu(alu, result, &of)
    }

    pub fn multiply(&mut self, a: Value, b: Value) -> Option<Value> {
        let product = self.temporary(Width::Narrow);
        let alu = Alu::new(Opcode::Mul, &[Type::U32], &[Qualifier::Low]);
        self.synthesize_alu(alu, product, &[a, b]).map(|()| product)
    }

    /// A value cut or zero-extended to a width.
    pub fn resized(&mut self, value: Value, width: Width) -> Option<Value> {
        let types = match (value.width, width) {
            (from, to) if from == to => return Some(value),
            (Width::Wide, Width::Narrow) => [Type::U32, Type::U64],
            (Width::Narrow, Width::Wide) => [Type::U64, Type::U32],
            _ => return None,
        };
        let result = self.temporary(width);
        self.synthesize(Opcode::Cvt, &types, result, &[value]).map(|()| result)
    }

    /// Copies a value to a destination operand, at no cost where the value never changes.
    pub fn assign(&mut self, destination: &Operand, value: Value) -> Option<()> {
        let &Operand::Register(id) = destination else {
            return (*destination == Operand::Sink).then_some(());
        };
        let ty = self.function.registers[id].ty;
        let value = self.resized(value, Width::of(ty))?;
        let is_coordinate =
            self.builder.program.coordinates.iter().any(|(slot, _)| *slot == value.slot);
        let is_invariant = value.slot.is_constant() || is_coordinate;
        if is_invariant
            && self.guard.is_none()
            && ty != Type::B128
            && self.slots.try_alias(id, value)
        {
            return Some(());
        }
        let register = self.register(id);
        self.synthesize(Opcode::Mov, &[bits_type(value.width)], register, &[value])
    }

    pub fn mov(&mut self, operands: &[Operand], ty: Type) -> Option<()> {
        match operands {
            [Operand::Vector(to), Operand::Vector(from)] if to.len() == from.len() => {
                // The two vectors may share registers, so all are read before any is written.
                let copy = |from| {
                    self.source(from, ty)
                        .and_then(|v| self.derive(Opcode::Mov, bits_type(v.width), &[v]))
                };
                let copies: Vec<Value> = from.iter().map(copy).collect::<Option<_>>()?;
                to.iter().zip(copies).try_for_each(|(to, copy)| self.assign(to, copy))
            }
            [to, from] if ty == Type::B128 => self.move_quadword(to, from),
            [Operand::Vector(parts), whole] => {
                let whole = self.source(whole, ty)?;
                self.unpack(parts, whole, ty)
            }
            [to, Operand::Vector(parts)] => {
                let whole = self.pack(parts, ty)?;
                self.assign(to, whole)
            }
            [to, from] => {
                let value = self.source(from, ty)?;
                self.assign(to, value)
            }
            _ => None,
        }
    }

    fn move_quadword(&mut self, to: &Operand, from: &Operand) -> Option<()> {
        let halves = match from {
            Operand::Vector(parts) => {
                let (low, high) = parts.split_at(parts.len() / 2);
                [self.pack(low, Type::B64)?, self.pack(high, Type::B64)?]
            }
            _ => self.halves(from)?,
        };
        if let Operand::Vector(parts) = to {
            let (low, high) = parts.split_at(parts.len() / 2);
            return self
                .unpack(low, halves[0], Type::B64)
                .and_then(|()| self.unpack(high, halves[1], Type::B64));
        }
        let targets = self.halves(to)?;
        targets
            .into_iter()
            .zip(halves)
            .try_for_each(|(to, half)| self.synthesize(Opcode::Mov, &[Type::B64], to, &[half]))
    }

    fn pack(&mut self, parts: &[Operand], ty: Type) -> Option<Value> {
        let part_type = unsigned(ty.bits().checked_div(parts.len() as u32)?)?;
        let width = Width::of(ty);
        let mut whole = None;
        for (part, number) in parts.iter().zip(0..) {
            let part = self.source(part, part_type)?;
            let mut placed = self.temporary(width);
            self.synthesize(
                Opcode::Cvt,
                &[unsigned(width.rows() * 32)?, part_type],
                placed,
                &[part],
            )?;
            if let Some(lower) = whole {
                let shift = self.narrow(number * part_type.bits());
                placed = self.derive(Opcode::Shl, bits_type(width), &[placed, shift])?;
                placed = self.derive(Opcode::Or, bits_type(width), &[lower, placed])?;
            }
            whole = Some(placed);
        }
        whole
    }

    fn unpack(&mut self, parts: &[Operand], whole: Value, ty: Type) -> Option<()> {
        let part_bits = ty.bits().checked_div(parts.len() as u32)?;
        for (part, number) in parts.iter().zip(0..).filter(|(part, _)| **part != Operand::Sink) {
            let shift = self.narrow(number * part_bits);
            let shifted = if number == 0 {
                whole
            } else {
                self.derive(Opcode::Shr, bits_type(whole.width), &[whole, shift])?
            };
            self.assign(part, shifted)?;
        }
        Some(())
    }

    pub fn convert_address(
        &mut self,
        operands: &[Operand],
        ty: Type,
        space: Space,
        to_generic: bool,
    ) -> Option<()> {
        let [to, from] = operands else { return None };
        let address = self.source(from, ty)?;
        let Some(window) = window(space) else { return self.assign(to, address) };
        let sources = [self.resized(address, Width::Wide)?, self.wide(window)];
        let opcode = if to_generic { Opcode::Add } else { Opcode::Sub };
        let converted = self.derive(opcode, Type::U64, &sources)?;
        self.assign(to, converted)
    }

    pub fn test_space(&mut self, operands: &[Operand], space: Space) -> Option<()> {
        let [to, address] = operands else { return None };
        let (result, address) = (self.destination(to)??, self.source(address, Type::U64)?);
        let (test, bound) = match space {
            Space::Global => (LESS, SHARED_WINDOW),
            Space::Shared | Space::SharedCluster => (EQUAL, SHARED_WINDOW),
            Space::Local => (EQUAL, LOCAL_WINDOW),
            Space::Param => (EQUAL, PARAMETER_WINDOW),
            Space::Const => {
                self.emit_rare(Rare::TestConstant { result, address });
                return Some(());
            }
        };
        let high_half = self.wide(!u64::from(u32::MAX));
        let sources =
            [self.derive(Opcode::And, Type::B64, &[address, high_half])?, self.wide(bound)];
        self.compare(test, Type::U64, result, sources)?;
        let has_clusters = self.module.architecture().number >= 90;
        if space == Space::Shared && has_clusters {
            self.keep_if_own(result, address)
        } else {
            Some(())
        }
    }
}
