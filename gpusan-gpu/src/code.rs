//! Builds a function's statements.

use gpusan_ptx::instruction::{Address, Base, Guard, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{
    Function, Label, LabelId, Linkage, LocationId, Register, RegisterId, Statement, Symbol,
    Variable, VariableId,
};

/// Emits an instruction, such as `emit!(code, "mov.b32", x, 0)`.
macro_rules! emit {
    ($code:expr, $mnemonic:expr $(, $operand:expr)* $(,)?) => {{
        let operands = vec![$(gpusan_ptx::instruction::Operand::from($operand)),*];
        $code.push(gpusan_ptx::instruction::Instruction::new($mnemonic, operands))
    }};
}

/// Emits an instruction whose result is a new register, and gives that register.
macro_rules! compute {
    ($code:expr, $mnemonic:expr $(, $operand:expr)* $(,)?) => {{
        let sources = vec![$(gpusan_ptx::instruction::Operand::from($operand)),*];
        $code.compute($mnemonic, sources)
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

pub struct Code {
    /// Without its body.
    pub function: Function,
    pub statements: Vec<Statement>,
    /// Given to the instructions that have no place of their own.
    pub place: (Option<LocationId>, u32),
}

impl Code {
    /// Starts on a new body for the function, and gives the old one.
    pub fn replacing(mut function: Function) -> (Self, Vec<Statement>) {
        let old = function.body.take().unwrap_or_default();
        (Self { function, statements: Vec::new(), place: (None, 0) }, old)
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
            (instruction.location, instruction.ptx_line) = self.place;
        }
        self.statements.push(Statement::Instruction(instruction));
    }

    pub fn compute(&mut self, mnemonic: &str, mut operands: Vec<Operand>) -> RegisterId {
        let mut instruction = Instruction::new(mnemonic, Vec::new());
        let result = self.register(match (instruction.opcode, instruction.types().next()) {
            (Opcode::Setp, _) | (_, None) => Type::Pred,
            _ if instruction.has("wide") => Type::U64,
            // Registers of single bytes work in few instructions.
            (_, Some(ty)) if ty.bits() == 8 => Type::B32,
            (_, Some(ty)) => ty,
        });
        operands.insert(0, result.into());
        instruction.operands = operands;
        self.push(instruction);
        result
    }

    pub fn branch(&mut self, guard: Option<Guard>, to: LabelId) {
        self.push(Instruction { guard, ..Instruction::new("bra", vec![Operand::Label(to)]) });
    }

    /// Starts code that runs only under the guard, if there is one. [`Code::close`] ends it.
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
            return compute!(self, &format!("mov.b{bits}"), value.clone());
        };
        let own = self.bits(register);
        let is_float = self.function.registers[register].ty.is_float();
        let raw =
            if is_float { compute!(self, &format!("mov.b{own}"), register) } else { register };
        if own == bits { raw } else { compute!(self, &format!("cvt.u{bits}.u{own}"), raw) }
    }

    /// The same for what a store of `ty` is given, where a literal takes that type first.
    pub fn stored(&mut self, value: &Operand, ty: Type, bits: u32) -> RegisterId {
        match (value, ty) {
            (Operand::Register(_), _) | (Operand::Integer(_), _) => self.resized(value, bits),
            _ => {
                let typed = compute!(self, &format!("mov.{}", ty.word()), value.clone());
                self.resized(&typed.into(), bits)
            }
        }
    }

    /// Sets a register from the low bits of another, extended as a load of `ty` would.
    pub fn assign(&mut self, to: RegisterId, from: RegisterId, ty: Type) {
        let (bits, sign) = (self.bits(to), if ty.is_signed() { 's' } else { 'u' });
        let value = match bits == ty.bits() && bits == self.bits(from) {
            true => from,
            false => {
                compute!(self, &format!("cvt.{sign}{}.{sign}{}", bits.max(16), ty.bits()), from)
            }
        };
        match bits {
            8 => emit!(self, "cvt.u8.u16", to, self.resized(&value.into(), 16)),
            _ => emit!(self, &format!("mov.b{bits}"), to, value),
        }
    }
}
