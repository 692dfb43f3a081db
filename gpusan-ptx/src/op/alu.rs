//! The instructions that only compute, lane by lane.

use arrayvec::ArrayVec;

use super::memory::Update;
use crate::syntax::instruction::{
    Instruction, Modifier, Opcode, Operand, Spelling, Type, keywords,
};

/// The instruction's first operand takes the result, and the others are the sources.
#[derive(Clone, Debug)]
pub struct Alu {
    pub opcode: Opcode,
    /// The result's comes first, where they differ.
    pub types: ArrayVec<Type, 3>,
    /// In the order written.
    pub qualifiers: ArrayVec<Qualifier, 6>,
    /// Whether the destination is `p|q`.
    pub has_pair: bool,
}

/// A choice in how an [`Alu`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qualifier {
    Round(Rounding),
    RoundToInteger(Rounding),
    RoundTiesAway,
    Approx,
    /// An approximate division over the full range.
    Full,
    /// Subnormal numbers count as zero.
    Ftz,
    Sat,
    SatFinite,
    Relu,
    SetCarry,
    /// The part of a product that is kept.
    Low,
    High,
    Wide,
    /// The direction of a funnel shift.
    Left,
    Right,
    /// A count of bits is clamped to the width; if false, it wraps round.
    Clamp(bool),
    /// `bfind` gives a bit's distance from the top.
    ShiftAmount,
    /// The set of [`orderings`] for which a comparison holds.
    Compare(u8),
    /// How the outcome joins one more source.
    Combine(Update),
    Permute(Permutation),
    Class(FloatClass),
    /// `min` and `max` give NaN if either source is one.
    KeepNan,
    XorSign,
    Magnitude,
    /// `cvt.pack`, and the width and signedness of fields that are narrower than any [`Type`].
    Pack,
    Field(u8, bool),
    /// `fma.oob`
    ZeroOutside,
    /// What `vmad` does to its sum. The signs stand on its operands, so no modifier gives those two.
    PlusOne,
    ScaleDown(u8),
    NegateProduct,
    NegateAddend,
    /// A modifier that means nothing here. The data flow is still the opcode's.
    Unknown,
}

keywords! {
    /// With `Nearest`, ties go to the even neighbour.
    Rounding { Nearest = "rn", Zero = "rz", Down = "rm", Up = "rp", }
}

keywords! {
    /// The named modes of `prmt`.
    Permutation { F4e = "f4e", B4e = "b4e", Rc8 = "rc8", Ecl = "ecl", Ecr = "ecr", Rc16 = "rc16", }
}

keywords! {
    /// What `testp` asks.
    FloatClass {
        Finite = "finite", Infinite = "infinite", Number = "number", Nan = "notanumber",
        Normal = "normal", Subnormal = "subnormal",
    }
}

/// How two numbers may relate, as the members of a set.
pub mod orderings {
    pub const LESS: u8 = 1;
    pub const EQUAL: u8 = 2;
    pub const GREATER: u8 = 4;
    pub const UNORDERED: u8 = 8;
    pub const AT_MOST: u8 = LESS | EQUAL;
    pub const AT_LEAST: u8 = GREATER | EQUAL;
    pub const UNEQUAL: u8 = LESS | GREATER;
}

impl Alu {
    /// An operation that no instruction holds. It panics on more than an instruction may have.
    pub fn new(opcode: Opcode, types: &[Type], qualifiers: &[Qualifier]) -> Self {
        let (types, qualifiers) = (types.iter().copied(), qualifiers.iter().copied());
        Self { opcode, types: types.collect(), qualifiers: qualifiers.collect(), has_pair: false }
    }

    pub fn has(&self, qualifier: Qualifier) -> bool {
        self.qualifiers.contains(&qualifier)
    }

    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let has_pair = matches!(instruction.operands.first(), Some(Operand::Pair(_)));
        let mut alu = Self { has_pair, ..Self::new(instruction.opcode, &[], &[]) };
        for modifier in &instruction.modifiers {
            match modifier {
                Modifier::Type(ty) => alu.types.try_push(*ty).ok()?,
                Modifier::Word(Spelling(word)) => {
                    alu.qualifiers.try_push(qualifier(instruction, word)).ok()?
                }
                _ => alu.qualifiers.try_push(Qualifier::Unknown).ok()?,
            }
        }
        Some(alu)
    }
}

fn qualifier(instruction: &Instruction, word: &str) -> Qualifier {
    use Qualifier::*;
    let compares = matches!(instruction.opcode, Opcode::Set | Opcode::Setp);
    match word {
        "rna" => RoundTiesAway,
        "approx" => Approx,
        "full" => Full,
        "ftz" => Ftz,
        "sat" => Sat,
        "satfinite" => SatFinite,
        "relu" => Relu,
        "cc" => SetCarry,
        "lo" if !compares => Low,
        "hi" if !compares => High,
        "wide" => Wide,
        "l" => Left,
        "r" => Right,
        "wrap" | "clamp" => Clamp(word == "clamp"),
        "shiftamt" => ShiftAmount,
        "NaN" => KeepNan,
        "xorsign" => XorSign,
        "abs" => Magnitude,
        "pack" => Pack,
        "oob" => ZeroOutside,
        "po" => PlusOne,
        "shr7" => ScaleDown(7),
        "shr15" => ScaleDown(15),
        "u2" | "s2" => Field(2, word == "s2"),
        "u4" | "s4" => Field(4, word == "s4"),
        _ => (Rounding::from_word(word).map(Round))
            .or_else(|| comparison(word, instruction.types().last()?).map(Compare))
            .or_else(|| Rounding::from_word(word.strip_suffix('i')?).map(RoundToInteger))
            .or_else(|| Update::from_word(word).map(Combine))
            .or_else(|| Permutation::from_word(word).map(Permute))
            .or_else(|| FloatClass::from_word(word).map(Class))
            .unwrap_or(Unknown),
    }
}

fn comparison(word: &str, ty: Type) -> Option<u8> {
    use orderings::*;
    let is_unsigned = matches!(ty, Type::U16 | Type::U32 | Type::U64);
    Some(match (word, is_unsigned) {
        ("eq", _) => EQUAL,
        ("ne", _) => UNEQUAL,
        ("lt", _) | ("lo", true) => LESS,
        ("le", _) | ("ls", true) => AT_MOST,
        ("gt", _) | ("hi", true) => GREATER,
        ("ge", _) | ("hs", true) => AT_LEAST,
        _ if !ty.is_float() => return None,
        ("num", _) => LESS | EQUAL | GREATER,
        ("nan", _) => UNORDERED,
        ("equ" | "neu" | "ltu" | "leu" | "gtu" | "geu", _) => {
            UNORDERED | comparison(&word[..2], ty)?
        }
        _ => return None,
    })
}
