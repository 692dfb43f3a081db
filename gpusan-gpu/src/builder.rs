//! Builds a function's statements, for the passes of `normalize` and for `emit`.

use gpusan_ptx::instruction::{Address, Base, Guard, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{
    Function, Label, LabelId, Linkage, LocationId, Register, RegisterId, Statement, Symbol,
    Variable, VariableId,
};
use gpusan_ptx::op::{Op, Qualifier};

/// Emits an instruction, such as `emit!(code, "mov.b{bits}", x, 0)`. The mnemonic is a format string.
macro_rules! emit {
    ($code:expr, $mnemonic:literal $(, $operand:expr)* $(,)?) => {{
        let operands = vec![$(gpusan_ptx::instruction::Operand::from($operand)),*];
        $code.push(gpusan_ptx::instruction::Instruction::new(&format!($mnemonic), operands))
    }};
}

/// Emits an instruction whose result is a new register, and gives that register.
macro_rules! compute {
    ($code:expr, $mnemonic:literal $(, $operand:expr)* $(,)?) => {{
        let sources = vec![$(gpusan_ptx::instruction::Operand::from($operand)),*];
        $code.compute(&format!($mnemonic), sources)
    }};
}

pub(crate) use {compute, emit};

/// `[base + offset]`
pub fn at(base: RegisterId, offset: i64) -> Operand {
    Operand::Address(Address { base: Base::Register(base), offset })
}

/// A variable's address.
pub fn symbol(variable: VariableId) -> Operand {
    Operand::Symbol(Symbol::Variable(variable), 0)
}

/// A special register, such as `tid.x`.
pub fn special(name: &str) -> Operand {
    Operand::Special(name.to_owned().into())
}

/// `{a, b}`
pub fn pair(low: RegisterId, high: RegisterId) -> Operand {
    Operand::Vector(vec![low.into(), high.into()])
}

/// The operand for elements of this width, with the modifiers that a load or store of it takes.
pub fn vector(mut elements: Vec<Operand>, bits: u32) -> (String, Operand) {
    match elements.len() {
        1 => (format!("b{bits}"), elements.remove(0)),
        count => (format!("v{count}.b{bits}"), Operand::Vector(elements)),
    }
}

pub fn when(predicate: RegisterId) -> Guard {
    Guard { predicate, negated: false }
}

pub fn unless(predicate: RegisterId) -> Guard {
    Guard { predicate, negated: true }
}

/// Without a size it is dynamic shared memory.
pub fn bytes_variable(name: &str, space: Space, size: Option<u64>) -> Variable {
    Variable {
        name: name.to_owned(),
        space,
        linkage: if size.is_some() { Linkage::Internal } else { Linkage::Extern },
        element: Type::B8,
        size,
        alignment: 8,
        managed: false,
        handle: None,
        owner: None,
        initializer: None,
    }
}

/// A source location, if there is one, and a line of the original PTX.
pub type SourcePosition = (Option<LocationId>, u32);

pub struct Builder {
    /// Without its body.
    pub function: Function,
    pub statements: Vec<Statement>,
    /// Given to the instructions that have no position of their own.
    pub position: SourcePosition,
}

impl Builder {
    /// Starts on a new body for the function, and gives the old one.
    pub fn replacing(mut function: Function) -> (Self, Vec<Statement>) {
        let old = function.body.take().unwrap_or_default();
        (Self { function, statements: Vec::new(), position: (None, 0) }, old)
    }

    /// Gives the function with each instruction replaced by what `replace` builds for it.
    pub fn expand(function: Function, mut replace: impl FnMut(&mut Self, Instruction)) -> Function {
        let (mut code, body) = Self::replacing(function);
        for statement in body {
            match statement {
                Statement::Instruction(instruction) => {
                    code.move_to(&instruction);
                    replace(&mut code, instruction);
                }
                other => code.statements.push(other),
            }
        }
        code.finish()
    }

    pub fn move_to(&mut self, instruction: &Instruction) {
        self.position = (instruction.location, instruction.ptx_line);
    }

    pub fn finish(self) -> Function {
        Function { body: Some(self.statements), ..self.function }
    }

    pub fn register(&mut self, ty: Type) -> RegisterId {
        self.function.registers.push(Register { name: String::new(), ty })
    }

    pub fn bits(&self, register: RegisterId) -> u32 {
        self.function.registers[register].ty.bits()
    }

    pub fn label(&mut self) -> LabelId {
        self.function.labels.push(Label::Code)
    }

    pub fn put(&mut self, label: LabelId) {
        self.statements.push(Statement::Label(label));
    }

    pub fn push(&mut self, mut instruction: Instruction) {
        if instruction.ptx_line == 0 {
            (instruction.location, instruction.ptx_line) = self.position;
        }
        self.statements.push(Statement::Instruction(instruction));
    }

    pub fn compute(&mut self, mnemonic: &str, mut operands: Vec<Operand>) -> RegisterId {
        let mut instruction = Instruction::new(mnemonic, Vec::new());
        let result = self.register(match (instruction.opcode, instruction.types().next()) {
            (Opcode::Setp, _) | (_, None) => Type::Pred,
            _ if matches!(instruction.op(), Op::Alu(alu) if alu.has(Qualifier::Wide)) => Type::U64,
            // Registers of single bytes work in few instructions.
            (_, Some(ty)) if ty.bits() == 8 => Type::B32,
            (_, Some(ty)) => ty,
        });
        operands.insert(0, result.into());
        instruction.operands = operands;
        self.push(instruction);
        result
    }

    /// Copies a value of any type into a new register.
    pub fn copy(&mut self, ty: Type, value: &Operand) -> RegisterId {
        self.compute(&format!("mov.{}", ty.word()), vec![value.clone()])
    }

    /// Turns an address in a space into a generic one.
    pub fn generic(&mut self, address: impl Into<Operand>, space: Space) -> RegisterId {
        let wide = match address.into() {
            register @ Operand::Register(_) => self.resized(&register, 64).into(),
            symbol => symbol,
        };
        self.compute(&format!("cvta.{}.u64", space.word()), vec![wide])
    }

    pub fn branch(&mut self, guard: Option<Guard>, to: LabelId) {
        self.push(Instruction { guard, ..Instruction::new("bra", vec![Operand::Label(to)]) });
    }

    /// Starts code that runs only under the guard, if there is one. [`Builder::close`] ends it.
    pub fn open(&mut self, guard: impl Into<Option<Guard>>) -> Option<LabelId> {
        let guard = guard.into()?;
        let end = self.label();
        self.branch(Some(Guard { negated: !guard.negated, ..guard }), end);
        Some(end)
    }

    pub fn close(&mut self, end: Option<LabelId>) {
        end.into_iter().for_each(|end| self.put(end));
    }

    /// A value of any integer or float type as exactly `bits` bits, cut or zero-extended.
    pub fn resized(&mut self, value: &Operand, bits: u32) -> RegisterId {
        let &Operand::Register(register) = value else {
            return compute!(self, "mov.b{bits}", value.clone());
        };
        let own = self.bits(register);
        let is_float = self.function.registers[register].ty.is_float();
        let raw = if is_float { compute!(self, "mov.b{own}", register) } else { register };
        if own == bits { raw } else { compute!(self, "cvt.u{bits}.u{own}", raw) }
    }

    /// The same for what a store of `ty` is given, where a literal takes that type first.
    pub fn stored(&mut self, value: &Operand, ty: Type, bits: u32) -> RegisterId {
        match (value, ty) {
            (Operand::Register(_), _) | (Operand::Integer(_), _) => self.resized(value, bits),
            _ => {
                let typed = self.copy(ty, value);
                self.resized(&typed.into(), bits)
            }
        }
    }

    /// Sets a register from the low bits of another, extended as a load of `ty` would.
    pub fn assign(&mut self, to: RegisterId, from: RegisterId, ty: Type) {
        let (bits, sign) = (self.bits(to), if ty.is_signed() { 's' } else { 'u' });
        let (to_bits, from_bits) = (bits.max(16), ty.bits());
        let value = match bits == from_bits && bits == self.bits(from) {
            true => from,
            false => compute!(self, "cvt.{sign}{to_bits}.{sign}{from_bits}", from),
        };
        match bits {
            8 => emit!(self, "cvt.u8.u16", to, self.resized(&value.into(), 16)),
            _ => emit!(self, "mov.b{bits}", to, value),
        }
    }
}
