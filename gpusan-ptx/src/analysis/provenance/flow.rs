//! How each instruction passes tags from its operands to its results.
//!
//! A wrong "integer" or "unknown" costs precision, but a wrong object is a false alarm. So a
//! result keeps a pointer's tag only where it surely points into the same object.

use super::{Origins, Root, TagOrigin, TagRule, roots};
use crate::analysis::frame::local_arrays;
use crate::op::{Exchange, MemoryEffect, MemoryOp, Op, Qualifier, StackOp};
use crate::syntax::instruction::{Base, Instruction, Opcode, Operand, Space, Type};
use crate::syntax::ir::{Function, Parameter, RegisterId, Symbol};

#[derive(Clone, Copy)]
pub enum TagInput {
    Integer,
    Unknown,
    Root(Root),
    Register(RegisterId),
}

#[derive(Clone, Copy)]
pub enum TagFlow {
    Sum(TagInput, TagInput),
    Difference(TagInput, TagInput),
    Select(RegisterId, TagInput, TagInput),
    /// An integer if both are, and else unknown.
    Doubtful(TagInput, TagInput),
    /// `xor`, which swizzles a pointer by an integer, or turns one pointer into another.
    Toggle(TagInput, TagInput),
    /// A product or a quotient of the first two, plus the third.
    Scaled(TagInput, TagInput, TagInput),
    Lookup,
}

pub struct Assignment {
    pub statement: usize,
    pub register: RegisterId,
    pub flow: TagFlow,
}

const INTEGER: TagFlow = TagFlow::copy(TagInput::Integer);

impl TagFlow {
    const fn copy(input: TagInput) -> TagFlow {
        TagFlow::Sum(input, TagInput::Integer)
    }

    pub fn registers(&self) -> impl Iterator<Item = RegisterId> {
        let inputs = match *self {
            TagFlow::Sum(a, b)
            | TagFlow::Difference(a, b)
            | TagFlow::Select(_, a, b)
            | TagFlow::Doubtful(a, b)
            | TagFlow::Toggle(a, b) => [a, b, TagInput::Integer],
            TagFlow::Scaled(a, b, c) => [a, b, c],
            TagFlow::Lookup => [TagInput::Integer; 3],
        };
        inputs.into_iter().filter_map(|input| match input {
            TagInput::Register(id) => Some(id),
            _ => None,
        })
    }

    /// `None` while an input has no origin yet.
    pub fn rule(&self, origins: &Origins) -> Option<TagRule> {
        let origin = |input| match input {
            TagInput::Integer => Some(TagOrigin::INTEGER),
            TagInput::Unknown => Some(TagOrigin::Unknown),
            TagInput::Root(root) => Some(TagOrigin::Fixed(vec![root])),
            TagInput::Register(id) => origins[id].clone(),
        };
        Some(match *self {
            TagFlow::Sum(a, b) => TagRule::Sum(origin(a)?, origin(b)?),
            TagFlow::Difference(a, b) => TagRule::Difference(origin(a)?, origin(b)?),
            TagFlow::Select(predicate, a, b) => TagRule::Select(predicate, origin(a)?, origin(b)?),
            TagFlow::Doubtful(a, b) => doubtful(origin(a)?, origin(b)?),
            TagFlow::Toggle(a, b) => match (origin(a)?, origin(b)?) {
                (a, b) if a == TagOrigin::INTEGER || b == TagOrigin::INTEGER => TagRule::Sum(a, b),
                (a, b) => doubtful(a, b),
            },
            TagFlow::Scaled(a, b, c) => {
                TagRule::Sum(roots::scaled([&origin(a)?, &origin(b)?]), origin(c)?)
            }
            TagFlow::Lookup => TagRule::Lookup,
        })
    }
}

fn doubtful(a: TagOrigin, b: TagOrigin) -> TagRule {
    match (a, b) {
        (TagOrigin::Fixed(fixed), other) | (other, TagOrigin::Fixed(fixed)) => {
            TagRule::Difference(TagOrigin::Fixed(roots::doubt(&fixed)), other)
        }
        _ => TagRule::Copy(TagOrigin::Unknown),
    }
}

/// Every write of a register in the function.
pub fn assignments(function: &Function) -> Vec<Assignment> {
    let (mut assignments, arrays) = (Vec::new(), local_arrays(function));
    for (statement, instruction) in function.instructions() {
        for register in instruction.written() {
            let flow = match arrays.get(&statement) {
                Some(&array) => TagFlow::copy(TagInput::Root(Root::Array(array))),
                None => flow(function, instruction, register),
            };
            assignments.push(Assignment { statement, register, flow });
        }
    }
    assignments
}

fn input(operand: &Operand) -> TagInput {
    match *operand {
        Operand::Register(id) => TagInput::Register(id),
        Operand::Symbol(Symbol::Variable(id), _) => TagInput::Root(Root::Variable(id)),
        Operand::Opaque { .. } => TagInput::Unknown,
        _ => TagInput::Integer,
    }
}

fn flow(function: &Function, instruction: &Instruction, written: RegisterId) -> TagFlow {
    let register_bits = function.registers[written].ty.bits();
    let bits = instruction.types().next().map_or(register_bits, Type::bits).min(register_bits);
    if bits < 32 {
        return INTEGER;
    }
    let root = if bits == 64 { TagFlow::Lookup } else { INTEGER };
    let element = match &instruction.operands[0] {
        Operand::Vector(elements) => elements.iter().position(|e| *e == Operand::Register(written)),
        _ => None,
    };
    let sources = &instruction.operands[1..];
    let alu = match instruction.op() {
        Op::Alu(alu) => alu,
        Op::Access(load) if load.effect == MemoryEffect::Load && bits == 64 => {
            let parameter = kernel_parameter(function, &load, element.unwrap_or(0));
            return parameter.map_or(TagFlow::Lookup, |root| TagFlow::copy(TagInput::Root(root)));
        }
        Op::Access(_) | Op::Call { .. } => return root,
        Op::Collective(own) if matches!(own.exchange, Exchange::Shuffle(_)) => return root,
        Op::ConvertAddress { .. } if let [address] = sources => {
            return TagFlow::copy(input(address));
        }
        Op::PeerAddress(own) if own.rank.is_some() => return TagFlow::copy(input(own.address)),
        Op::Stack(StackOp::Allocate { .. }) if bits == 64 => return root,
        Op::Image(_) | Op::Stack(_) | Op::Unknown { .. } => {
            return TagFlow::copy(TagInput::Unknown);
        }
        _ => return INTEGER,
    };
    match (alu.opcode, sources) {
        (Opcode::Bfi, _) => root,
        (Opcode::Mov, [source]) => match (element, source) {
            (Some(index), Operand::Vector(sources)) => {
                sources.get(index).map_or(INTEGER, |source| TagFlow::copy(input(source)))
            }
            (Some(_), _) | (_, Operand::Vector(_)) => root,
            _ => TagFlow::copy(input(source)),
        },
        (Opcode::Selp, [a, b, condition]) => match *condition {
            Operand::Register(predicate) => TagFlow::Select(predicate, input(a), input(b)),
            Operand::Not(predicate) => TagFlow::Select(predicate, input(b), input(a)),
            _ => TagFlow::Doubtful(input(a), input(b)),
        },
        _ if alu.types.iter().any(|ty| ty.is_float() || ty.bits() < 32) => INTEGER,
        // The high half of a product is no part of an address.
        (_, [_, _, addend @ ..]) if alu.has(Qualifier::High) && alu.opcode != Opcode::Dp2a => {
            TagFlow::copy(addend.first().map_or(TagInput::Integer, input))
        }
        _ => arithmetic(alu.opcode, sources, bits),
    }
}

/// The root that an element of a 64-bit load is, if that reads a fixed place in the parameters.
fn kernel_parameter(function: &Function, load: &MemoryOp, element: usize) -> Option<Root> {
    let Base::Variable(variable) = load.address.base else { return None };
    let offset = u32::try_from(load.address.offset).ok()?.checked_add(8 * element as u32)?;
    let is_parameter = function.is_kernel
        && load.space == Some(Space::Param)
        && function.parameters.contains(&Parameter::Variable(variable));
    is_parameter.then_some(Root::Parameter { variable, offset })
}

fn arithmetic(opcode: Opcode, sources: &[Operand], bits: u32) -> TagFlow {
    use Opcode::*;
    use Operand::Integer;
    match (opcode, sources) {
        (Cvt, [a]) => TagFlow::copy(input(a)),
        (Add | Addc, [a, b]) => TagFlow::Sum(input(a), input(b)),
        (Sub | Subc, [a, b]) => TagFlow::Difference(input(a), input(b)),
        (Mad | Madc | Mad24, [a, b, c]) => multiply_add(a, b, input(c)),
        (Mul | Mul24, [a, b]) => multiply_add(a, b, TagInput::Integer),
        (Shl | Shr | Div, [a, _]) => {
            TagFlow::Scaled(input(a), TagInput::Integer, TagInput::Integer)
        }
        (And, [a, Integer(mask)] | [Integer(mask), a]) => {
            // The bits that tell objects apart: shared addresses have 24, and generic ones 47.
            let object_bits: i64 = if bits == 64 { 0x7fff_ff00_0000 } else { 0xff_0000 };
            if mask & object_bits == object_bits { TagFlow::copy(input(a)) } else { INTEGER }
        }
        (Or | Xor, [a, Integer(constant)] | [Integer(constant), a]) if !moves_little(*constant) => {
            TagFlow::Doubtful(input(a), TagInput::Integer)
        }
        (Or, [a, b]) => TagFlow::Sum(input(a), input(b)),
        (Xor, [a, b]) => TagFlow::Toggle(input(a), input(b)),
        (Neg | Not | Abs, [a]) => TagFlow::Doubtful(input(a), TagInput::Integer),
        (And | Min | Max | Slct, [a, b, ..]) => TagFlow::Doubtful(input(a), input(b)),
        _ => INTEGER,
    }
}

/// Whether setting or flipping these bits only swizzles an address, or marks its unused top.
fn moves_little(constant: i64) -> bool {
    constant & 0xffff_ffff_0000 == 0
}

fn multiply_add(a: &Operand, b: &Operand, addend: TagInput) -> TagFlow {
    match (a, b) {
        // Strength reduction writes `b - a` as `a * -1 + b`.
        (x, Operand::Integer(-1)) | (Operand::Integer(-1), x) => {
            TagFlow::Difference(addend, input(x))
        }
        (x, Operand::Integer(1)) | (Operand::Integer(1), x) => TagFlow::Sum(addend, input(x)),
        _ => TagFlow::Scaled(input(a), input(b), addend),
    }
}
