//! `wgmma`, the matrix product that four warps make together, and `setmaxnreg`.

use super::matrix::{MatrixElement, MatrixShape};
use crate::syntax::instruction::{Instruction, Opcode, Operand, Type};

#[derive(Clone, Copy, Debug)]
pub enum WarpgroupOp<'a> {
    Product(WarpgroupProduct<'a>),
    /// `wgmma.fence`
    Fence,
    /// Makes a group of the products since the last one.
    Commit,
    /// Waits until at most this many groups are under way.
    Wait(u32),
    /// `setmaxnreg`
    SetRegisters {
        count: u32,
        is_increase: bool,
    },
}

/// `wgmma.mma_async`: `D = A * B + D`.
#[derive(Clone, Copy, Debug)]
pub struct WarpgroupProduct<'a> {
    pub shape: MatrixShape,
    /// Of `D`, `A` and `B`.
    pub elements: [MatrixElement; 3],
    pub sums: &'a [Operand],
    /// A vector of registers, or else the descriptor of a matrix in shared memory, as `b` always is.
    pub a: &'a Operand,
    pub b: &'a Operand,
    /// Set if `A` is sparse: where its elements lie, and which lanes of a quad say so.
    pub sparsity: Option<(&'a Operand, u32)>,
    /// A predicate: whether the old `D` counts.
    pub accumulates: &'a Operand,
    /// Whether just one of the factors is negated.
    pub negates: bool,
    /// For `A` and `B`, whether neighbours in memory differ in `m` or `n`, and not in `k`.
    pub transposes: [bool; 2],
    pub saturates: bool,
}

impl<'a> WarpgroupOp<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        Some(match instruction.operands[..] {
            [Operand::Integer(count)] if instruction.opcode == Opcode::Setmaxnreg => {
                let (count, is_increase) = (count.try_into().ok()?, instruction.has("inc"));
                Self::SetRegisters { count, is_increase }
            }
            [] if instruction.has("fence") => Self::Fence,
            [] if instruction.has("commit_group") => Self::Commit,
            [Operand::Integer(pending)] if instruction.has("wait_group") => {
                Self::Wait(pending.try_into().ok()?)
            }
            _ if instruction.has("mma_async") => {
                Self::Product(WarpgroupProduct::decode(instruction)?)
            }
            _ => return None,
        })
    }
}

impl<'a> WarpgroupProduct<'a> {
    fn decode(instruction: &'a Instruction) -> Option<Self> {
        let mut named = instruction.modifiers.iter().filter_map(MatrixElement::named_by);
        let elements = [named.next()?, named.next()?, named.next()?];
        let [sums, a, b, rest @ ..] = &instruction.operands[..] else { return None };
        let (sparsity, rest) = match (instruction.has("sp"), rest) {
            (false, _) => (None, rest),
            (true, [places, Operand::Integer(selector @ 0..4), rest @ ..]) => {
                (Some((places, *selector as u32)), rest)
            }
            _ => return None,
        };
        let (accumulates, options) = rest.split_first()?;
        let is_16_bit = matches!(elements[1], MatrixElement::Float(Type::F16 | Type::Bf16));
        let is = |operand: &Operand, value| *operand == Operand::Integer(value);
        let transposes = match options {
            [] | [_, _] => [false; 2],
            [_, _, b] if is_16_bit => [false, is(b, 1)],
            [_, _, a, b] if is_16_bit => [is(a, 1), is(b, 1)],
            _ => return None,
        };
        Some(Self {
            shape: instruction.words().find_map(MatrixShape::from_word)?,
            elements,
            sums: sums.elements(),
            a,
            b,
            sparsity,
            accumulates,
            negates: options.iter().take(2).filter(|scale| is(scale, -1)).count() == 1,
            transposes,
            saturates: instruction.has("satfinite"),
        })
    }
}
