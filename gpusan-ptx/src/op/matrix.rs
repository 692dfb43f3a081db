//! The instructions that treat a warp's registers as matrices.

use arrayvec::ArrayVec;

use super::alu::Rounding;
use crate::syntax::instruction::{
    Address, Instruction, Modifier, Opcode, Operand, Space, Spelling, Type, keywords,
};

#[derive(Clone, Copy, Debug)]
pub enum MatrixOp<'a> {
    Access(MatrixAccess<'a>),
    Product(MatrixProduct),
    /// `mma.sp`, whose last two operands say where the elements of `A` lie, and which lanes say so.
    SparseProduct(MatrixProduct),
    /// `movmatrix`
    Transpose,
}

/// `ldmatrix`, `stmatrix`, `wmma.load` or `wmma.store`.
#[derive(Clone, Copy, Debug)]
pub struct MatrixAccess<'a> {
    pub is_store: bool,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub address: Address,
    /// The registers that hold a lane's part of the matrix.
    pub fragment: &'a [Operand],
    pub layout: MatrixLayout,
    /// The elements from one line's start to the next, if the instruction states them.
    pub stride: Option<&'a Operand>,
}

#[derive(Clone, Copy, Debug)]
pub enum MatrixLayout {
    /// So many matrices of 8 rows of 16 bytes. Row `n` starts at lane `n`'s address.
    Rows { matrices: u32, is_transposed: bool },
    /// One matrix of a product. Without a stride, its lines follow each other with no gap.
    Strided { shape: MatrixShape, role: MatrixRole, major: Major, element: MatrixElement },
}

/// `mma` or `wmma.mma`: `D = A * B + C`, with the operands in that order.
#[derive(Clone, Copy, Debug)]
pub struct MatrixProduct {
    pub is_wmma: bool,
    pub shape: MatrixShape,
    /// Of `D`, `A`, `B` and `C`.
    pub elements: [MatrixElement; 4],
    /// Of `A` and `B`.
    pub majors: [Major; 2],
    pub step: ProductStep,
}

/// How two factors join a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProductStep {
    Multiply,
    /// The same, and the whole sum is clamped to its type.
    MultiplySaturating,
    Fused(Rounding),
    /// `.xor.popc`
    CountDifferent,
}

/// `A` is `m` by `k`, and `B` is `k` by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl MatrixShape {
    /// Reads a word such as `m16n8k16`.
    pub(super) fn from_word(word: &str) -> Option<Self> {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let size = |digits: &str| digits.parse::<u16>().ok().map(usize::from);
        Some(Self { m: size(m)?, n: size(n)?, k: size(k)? })
    }

    /// The rows and columns of one of the matrices.
    pub fn size_of(self, role: MatrixRole) -> (usize, usize) {
        match role {
            MatrixRole::A => (self.m, self.k),
            MatrixRole::B => (self.k, self.n),
            MatrixRole::Accumulator => (self.m, self.n),
        }
    }
}

keywords! { MatrixRole { A = "a", B = "b", Accumulator = "c", } }

keywords! {
    /// The order of a matrix in memory.
    Major { Row = "row", Column = "col", }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixElement {
    Float(Type),
    Integer { bits: u32, is_signed: bool },
}

impl MatrixElement {
    pub const BIT: Self = Self::Integer { bits: 1, is_signed: false };
    pub const S32: Self = Self::Integer { bits: 32, is_signed: true };
    pub const F16: Self = Self::Float(Type::F16);
    pub const F32: Self = Self::Float(Type::F32);
    pub const F64: Self = Self::Float(Type::F64);

    pub(super) fn named_by(modifier: &Modifier) -> Option<Self> {
        use Type::*;
        Some(match modifier {
            &Modifier::Type(ty @ (E4m3 | E5m2 | F16 | Bf16 | Tf32 | F32 | F64)) => Self::Float(ty),
            Modifier::Type(ty @ (U8 | S8 | S32)) => {
                Self::Integer { bits: ty.bits(), is_signed: ty.is_signed() }
            }
            Modifier::Word(Spelling(word)) => match &**word {
                "b1" => Self::BIT,
                word @ ("u4" | "s4") => Self::Integer { bits: 4, is_signed: word == "s4" },
                _ => return None,
            },
            _ => return None,
        })
    }

    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::Float(ty) => ty.bits(),
            Self::Integer { bits, .. } => bits,
        }
    }

    #[inline]
    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1) as usize
    }
}

impl<'a> MatrixOp<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let mut shape = None;
        let mut elements = ArrayVec::<_, 4>::new();
        let mut majors = ArrayVec::<_, 2>::new();
        let mut options = ArrayVec::<_, 4>::new();
        for modifier in &instruction.modifiers {
            match (MatrixElement::named_by(modifier), modifier) {
                (Some(element), _) => elements.try_push(element).ok()?,
                (_, Modifier::Word(Spelling(word))) => match &**word {
                    "sync" | "aligned" => {}
                    word if let Some(major) = Major::from_word(word) => {
                        majors.try_push(major).ok()?
                    }
                    word if let Some(named) = MatrixShape::from_word(word) => shape = Some(named),
                    word => options.try_push(word).ok()?,
                },
                (_, Modifier::Type(Type::B16)) => options.try_push("b16").ok()?,
                (_, Modifier::Space(_)) => {}
                _ => return None,
            }
        }
        // PTX takes modifiers in any order.
        options.sort_unstable();
        let rows = |count: &str, is_transposed| {
            let matrices = 1 << ["x1", "x2", "x4"].iter().position(|&word| word == count)?;
            Some(MatrixLayout::Rows { matrices, is_transposed })
        };
        let strided = |role| match (&majors[..], &elements[..]) {
            (&[major], &[element]) => {
                Some(MatrixLayout::Strided { shape: shape?, role, major, element })
            }
            _ => None,
        };
        use Opcode::*;
        let layout = match (instruction.opcode, &options[..]) {
            (Movmatrix, ["b16", "m8n8", "trans"]) => return Some(Self::Transpose),
            (Ldmatrix | Stmatrix, ["b16", "m8n8", count]) => rows(count, false)?,
            (Ldmatrix | Stmatrix, ["b16", "m8n8", "trans", count]) => rows(count, true)?,
            (Wmma, [role, "load"]) => strided(MatrixRole::from_word(role)?)?,
            (Wmma, ["d", "store"]) => strided(MatrixRole::Accumulator)?,
            (Mma | Wmma, _) => {
                let is_wmma = instruction.opcode == Wmma;
                if is_wmma {
                    options.remove(options.iter().position(|&word| word == "mma")?);
                }
                let sparse =
                    options.iter().position(|&it| matches!(it, "sp" | "sp::ordered_metadata"));
                let kind = if sparse.is_some() { Self::SparseProduct } else { Self::Product };
                sparse.into_iter().for_each(|position| _ = options.remove(position));
                let elements = match elements[..] {
                    [d, c] if is_wmma => [d, MatrixElement::F16, MatrixElement::F16, c],
                    _ => elements.into_inner().ok()?,
                };
                let (shape, majors) = (shape?, majors.into_inner().ok()?);
                let step = product_step(elements[1], &options)?;
                return Some(kind(MatrixProduct { is_wmma, shape, elements, majors, step }));
            }
            _ => return None,
        };
        let is_store = instruction.opcode == Stmatrix || instruction.has("store");
        let (address, fragment, stride) = match (is_store, &instruction.operands[..]) {
            (true, [Operand::Address(address), fragment, rest @ ..])
            | (false, [fragment, Operand::Address(address), rest @ ..]) => {
                (*address, fragment.elements(), rest.first())
            }
            _ => return None,
        };
        let space = instruction.space();
        Some(Self::Access(MatrixAccess { is_store, space, address, fragment, layout, stride }))
    }
}

fn product_step(factor: MatrixElement, options: &[&str]) -> Option<ProductStep> {
    Some(match (factor, options) {
        (MatrixElement::BIT, ["and", "popc"]) => ProductStep::Multiply,
        (MatrixElement::BIT, ["popc", "xor"]) => ProductStep::CountDifferent,
        (MatrixElement::BIT, _) => return None,
        (MatrixElement::F64, []) => ProductStep::Fused(Rounding::Nearest),
        (MatrixElement::F64, [rounding]) => ProductStep::Fused(Rounding::from_word(rounding)?),
        (MatrixElement::Integer { .. }, ["satfinite"]) => ProductStep::MultiplySaturating,
        (_, []) => ProductStep::Multiply,
        _ => return None,
    })
}
