//! How each instruction passes tags from its operands to its results.
//!
//! A wrong "integer" or "unknown" costs precision, but a wrong object is a false alarm. So a
//! result keeps a pointer's tag only where it surely points into the same object.

use super::{Origin, Origins, Root, Rule, roots};
use crate::syntax::instruction::{Address, Base, Instruction, Opcode, Operand, Space, Type};
use crate::syntax::ir::{Function, Parameter, RegisterId, Symbol};

#[derive(Clone, Copy)]
pub enum Input {
    Integer,
    Unknown,
    Root(Root),
    Register(RegisterId),
}

#[derive(Clone, Copy)]
pub enum Flow {
    Sum(Input, Input),
    Difference(Input, Input),
    Select(RegisterId, Input, Input),
    /// An integer if both are, and else unknown.
    Doubtful(Input, Input),
    /// `xor`, which swizzles a pointer by an integer, or turns one pointer into another.
    Toggle(Input, Input),
    /// A product or a quotient of the first two, plus the third.
    Scaled(Input, Input, Input),
    Lookup,
}

pub struct Definition {
    pub statement: usize,
    pub register: RegisterId,
    pub flow: Flow,
}

const INTEGER: Flow = Flow::copy(Input::Integer);

impl Flow {
    const fn copy(input: Input) -> Flow {
        Flow::Sum(input, Input::Integer)
    }

    pub fn registers(&self) -> impl Iterator<Item = RegisterId> {
        let inputs = match *self {
            Flow::Sum(a, b)
            | Flow::Difference(a, b)
            | Flow::Select(_, a, b)
            | Flow::Doubtful(a, b)
            | Flow::Toggle(a, b) => [a, b, Input::Integer],
            Flow::Scaled(a, b, c) => [a, b, c],
            Flow::Lookup => [Input::Integer; 3],
        };
        inputs.into_iter().filter_map(|input| match input {
            Input::Register(id) => Some(id),
            _ => None,
        })
    }

    /// `None` while an input has no origin yet.
    pub fn rule(&self, origins: &Origins) -> Option<Rule> {
        let origin = |input| match input {
            Input::Integer => Some(Origin::INTEGER),
            Input::Unknown => Some(Origin::Unknown),
            Input::Root(root) => Some(Origin::Fixed(vec![root])),
            Input::Register(id) => origins[id].clone(),
        };
        Some(match *self {
            Flow::Sum(a, b) => Rule::Sum(origin(a)?, origin(b)?),
            Flow::Difference(a, b) => Rule::Difference(origin(a)?, origin(b)?),
            Flow::Select(predicate, a, b) => Rule::Select(predicate, origin(a)?, origin(b)?),
            Flow::Doubtful(a, b) => doubtful(origin(a)?, origin(b)?),
            Flow::Toggle(a, b) => match (origin(a)?, origin(b)?) {
                (a, b) if a == Origin::INTEGER || b == Origin::INTEGER => Rule::Sum(a, b),
                (a, b) => doubtful(a, b),
            },
            Flow::Scaled(a, b, c) => {
                Rule::Sum(roots::scaled([&origin(a)?, &origin(b)?]), origin(c)?)
            }
            Flow::Lookup => Rule::Lookup,
        })
    }
}

fn doubtful(a: Origin, b: Origin) -> Rule {
    match (a, b) {
        (Origin::Fixed(fixed), other) | (other, Origin::Fixed(fixed)) => {
            Rule::Difference(Origin::Fixed(roots::doubt(&fixed)), other)
        }
        _ => Rule::Copy(Origin::Unknown),
    }
}

/// Every write of a register in the function.
pub fn definitions(function: &Function) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for (statement, instruction) in function.instructions() {
        for register in instruction.written() {
            let flow = flow(function, instruction, register);
            definitions.push(Definition { statement, register, flow });
        }
    }
    definitions
}

fn input(operand: &Operand) -> Input {
    match *operand {
        Operand::Register(id) => Input::Register(id),
        Operand::Symbol(Symbol::Variable(id), _) => Input::Root(Root::Variable(id)),
        Operand::Opaque { .. } => Input::Unknown,
        _ => Input::Integer,
    }
}

fn flow(function: &Function, instruction: &Instruction, written: RegisterId) -> Flow {
    let register_bits = function.registers[written].ty.bits();
    let bits = instruction.types().next().map_or(register_bits, Type::bits).min(register_bits);
    if bits < 32 {
        return INTEGER;
    }
    let root = if bits == 64 { Flow::Lookup } else { INTEGER };
    let element = match &instruction.operands[0] {
        Operand::Vector(elements) => elements.iter().position(|e| *e == Operand::Register(written)),
        _ => None,
    };
    match (instruction.opcode, &instruction.operands[1..]) {
        (Opcode::Ld, [Operand::Address(address), ..]) if bits == 64 => {
            let parameter = kernel_parameter(function, instruction, address, element.unwrap_or(0));
            parameter.map_or(Flow::Lookup, |root| Flow::copy(Input::Root(root)))
        }
        (
            Opcode::Ld | Opcode::Ldu | Opcode::Atom | Opcode::Call | Opcode::Shfl | Opcode::Bfi,
            _,
        ) => root,
        (Opcode::Mov, [source]) => match (element, source) {
            (Some(index), Operand::Vector(sources)) => {
                sources.get(index).map_or(INTEGER, |source| Flow::copy(input(source)))
            }
            (Some(_), _) | (_, Operand::Vector(_)) => root,
            _ => Flow::copy(input(source)),
        },
        (Opcode::Selp, [a, b, condition]) => match *condition {
            Operand::Register(predicate) => Flow::Select(predicate, input(a), input(b)),
            Operand::Not(predicate) => Flow::Select(predicate, input(b), input(a)),
            _ => Flow::Doubtful(input(a), input(b)),
        },
        (Opcode::Alloca | Opcode::Stacksave | Opcode::Mapa | Opcode::Other, _) => {
            Flow::copy(Input::Unknown)
        }
        _ if instruction.types().any(|ty| ty.is_float() || ty.bits() < 32) => INTEGER,
        (_, sources) => arithmetic(instruction, sources, bits),
    }
}

/// The root that an element of a 64-bit load is, if that reads a fixed place in the parameters.
fn kernel_parameter(
    function: &Function,
    load: &Instruction,
    address: &Address,
    element: usize,
) -> Option<Root> {
    let Base::Variable(variable) = address.base else { return None };
    let offset = u32::try_from(address.offset).ok()?.checked_add(8 * element as u32)?;
    let is_parameter = function.is_kernel
        && load.space() == Some(Space::Param)
        && function.parameters.contains(&Parameter::Variable(variable));
    is_parameter.then_some(Root::Parameter { variable, offset })
}

fn arithmetic(instruction: &Instruction, sources: &[Operand], bits: u32) -> Flow {
    use Opcode::*;
    use Operand::Integer;
    match (instruction.opcode, sources) {
        (Cvt | Cvta, [a]) => Flow::copy(input(a)),
        (Add | Addc, [a, b]) => Flow::Sum(input(a), input(b)),
        (Sub | Subc, [a, b]) => Flow::Difference(input(a), input(b)),
        (Mad | Madc | Mad24, [a, b, c]) => multiply_add(instruction, a, b, input(c)),
        (Mul | Mul24, [a, b]) => multiply_add(instruction, a, b, Input::Integer),
        (Shl | Shr | Div, [a, _]) => Flow::Scaled(input(a), Input::Integer, Input::Integer),
        (And, [a, Integer(mask)] | [Integer(mask), a]) => {
            // The bits that tell objects apart: shared addresses have 24, and generic ones 47.
            let object_bits: i64 = if bits == 64 { 0x7fff_ff00_0000 } else { 0xff_0000 };
            if mask & object_bits == object_bits { Flow::copy(input(a)) } else { INTEGER }
        }
        (Or | Xor, [a, Integer(constant)] | [Integer(constant), a]) if !moves_little(*constant) => {
            Flow::Doubtful(input(a), Input::Integer)
        }
        (Or, [a, b]) => Flow::Sum(input(a), input(b)),
        (Xor, [a, b]) => Flow::Toggle(input(a), input(b)),
        (Neg | Not | Abs, [a]) => Flow::Doubtful(input(a), Input::Integer),
        (And | Min | Max | Slct, [a, b, ..]) => Flow::Doubtful(input(a), input(b)),
        _ => INTEGER,
    }
}

/// Whether setting or flipping these bits only swizzles an address, or marks its unused top.
fn moves_little(constant: i64) -> bool {
    constant & 0xffff_ffff_0000 == 0
}

fn multiply_add(instruction: &Instruction, a: &Operand, b: &Operand, addend: Input) -> Flow {
    match (a, b) {
        _ if instruction.has("hi") => Flow::copy(addend),
        // Strength reduction writes `b - a` as `a * -1 + b`.
        (x, Operand::Integer(-1)) | (Operand::Integer(-1), x) => Flow::Difference(addend, input(x)),
        (x, Operand::Integer(1)) | (Operand::Integer(1), x) => Flow::Sum(addend, input(x)),
        _ => Flow::Scaled(input(a), input(b), addend),
    }
}
