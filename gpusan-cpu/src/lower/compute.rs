//! Lowers the instructions that only compute, and builds others out of them.

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::RegisterId;

use super::body::Body;
use crate::address::{LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, window};
use crate::alu::{self, Operands, Semantics};
use crate::program::{Action, DataFlow, FlowRule, Refinement, Value, Width};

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

impl Body<'_> {
    pub fn compute(&mut self, instruction: &Instruction) -> Option<()> {
        let semantics = alu::select(instruction)?;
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
        self.emit_compute(instruction, &semantics, &results, &sources)?;
        // A register may be wider than the type that is written to it.
        match (registers[0], results.first()) {
            (Some(register), Some(&result)) if register != result => {
                let from = if semantics.results[0].is_signed() { Type::S32 } else { Type::U32 };
                self.synthesize(Opcode::Cvt, &[Type::U64, from], register, &[result])
            }
            _ => Some(()),
        }
    }

    fn refinement(&self, instruction: &Instruction) -> Option<Refinement> {
        let ty = instruction.types().next().filter(|ty| !ty.is_float())?;
        let is_stored_whole = |id: &RegisterId| self.stored_bits.get(id) == Some(&ty.bits());
        match instruction.opcode {
            Opcode::Shl | Opcode::Shr if instruction.written().iter().any(is_stored_whole) => {
                Some(Refinement::Scale)
            }
            Opcode::Setp if instruction.words().all(|word| matches!(word, "eq" | "ne")) => {
                Some(Refinement::Equality)
            }
            _ => None,
        }
    }

    fn emit_compute(
        &mut self,
        instruction: &Instruction,
        semantics: &Semantics,
        results: &[Value],
        sources: &[Value],
    ) -> Option<()> {
        let (rule, refinement) = (FlowRule::of(instruction), self.refinement(instruction));
        let mut flow = DataFlow { rule, refinement, results: Vec::new(), sources: Vec::new() };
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
        let mut operands = Operands { mode: semantics.mode, ..Operands::default() };
        operands
            .results
            .iter_mut()
            .zip(&flow.results)
            .for_each(|(slot, (value, _))| *slot = value.slot);
        operands
            .sources
            .iter_mut()
            .zip(&flow.sources)
            .for_each(|(slot, (value, _))| *slot = value.slot);
        self.emit(Action::Compute { compute: semantics.compute, operands, flow: Box::new(flow) });
        Some(())
    }

    fn synthesize_with(
        &mut self,
        opcode: Opcode,
        modifiers: Vec<Modifier>,
        result: Value,
        sources: &[Value],
    ) -> Option<()> {
        let operands = vec![Operand::Sink; sources.len() + 1];
        let instruction = Instruction {
            guard: None,
            opcode,
            modifiers,
            operands,
            location: None,
            ptx_line: 0,
            mark: 0,
        };
        self.emit_compute(&instruction, &alu::select(&instruction)?, &[result], sources)
    }

    /// Emits an instruction that the source does not hold.
    pub fn synthesize(
        &mut self,
        opcode: Opcode,
        types: &[Type],
        result: Value,
        sources: &[Value],
    ) -> Option<()> {
        self.synthesize_with(
            opcode,
            types.iter().copied().map(Modifier::Type).collect(),
            result,
            sources,
        )
    }

    /// The same, into a temporary.
    pub fn derive(&mut self, opcode: Opcode, ty: Type, sources: &[Value]) -> Option<Value> {
        let result = self.temporary(Width::of(ty));
        self.synthesize(opcode, &[ty], result, sources).map(|()| result)
    }

    pub fn compare(
        &mut self,
        test: &'static str,
        ty: Type,
        result: Value,
        sources: [Value; 2],
    ) -> Option<()> {
        self.synthesize_with(
            Opcode::Setp,
            vec![Modifier::Word(test.into()), Modifier::Type(ty)],
            result,
            &sources,
        )
    }

    pub fn multiply(&mut self, a: Value, b: Value) -> Option<Value> {
        let product = self.temporary(Width::Narrow);
        let modifiers = vec![Modifier::Word("lo".into()), Modifier::Type(Type::U32)];
        self.synthesize_with(Opcode::Mul, modifiers, product, &[a, b]).map(|()| product)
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

    pub fn mov(&mut self, instruction: &Instruction) -> Option<()> {
        let ty = instruction.types().next()?;
        match &instruction.operands[..] {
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

    pub fn convert_address(&mut self, instruction: &Instruction) -> Option<()> {
        let [to, from] = &instruction.operands[..] else { return None };
        let address = self.source(from, instruction.types().next()?)?;
        let Some(window) = window(instruction.space()?) else { return self.assign(to, address) };
        let sources = [self.resized(address, Width::Wide)?, self.wide(window)];
        let converted = self.derive(
            if instruction.has("to") { Opcode::Sub } else { Opcode::Add },
            Type::U64,
            &sources,
        )?;
        self.assign(to, converted)
    }

    pub fn test_space(&mut self, instruction: &Instruction) -> Option<()> {
        let [to, address] = &instruction.operands[..] else { return None };
        let (result, address) = (self.destination(to)??, self.source(address, Type::U64)?);
        let (test, bound) = match instruction.space()? {
            Space::Global => ("lt", SHARED_WINDOW),
            Space::Shared | Space::SharedCluster => ("eq", SHARED_WINDOW),
            Space::Local => ("eq", LOCAL_WINDOW),
            Space::Param => ("eq", PARAMETER_WINDOW),
            // Constant variables lie among the global ones, so the address does not tell.
            Space::Const => return None,
        };
        let high_half = self.wide(!u64::from(u32::MAX));
        let sources =
            [self.derive(Opcode::And, Type::B64, &[address, high_half])?, self.wide(bound)];
        self.compare(test, Type::U64, result, sources)
    }
}
