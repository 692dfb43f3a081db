//! The selectors and signs on the operands of video instructions.

use arrayvec::ArrayVec;

use crate::syntax::instruction::Operand;

/// An operand such as `-a.b0` or `d.h10`.
#[derive(Clone, Debug)]
pub struct Selection<'a> {
    pub operand: &'a Operand,
    pub is_negated: bool,
    /// The size of a part, and the parts that it names, highest first. With no selector there are none.
    pub part_bytes: u32,
    pub parts: ArrayVec<u32, 4>,
}

impl<'a> Selection<'a> {
    pub fn of(operand: &'a Operand) -> Option<Self> {
        let Operand::Opaque { text, operands } = operand else {
            return Some(Self {
                operand,
                is_negated: false,
                part_bytes: 4,
                parts: ArrayVec::new(),
            });
        };
        let ([before, after], [inner]) = (&text[..], &operands[..]) else { return None };
        let mut own = Self::of(inner)?;
        if before == "-" {
            return Some(Self { is_negated: true, ..own });
        }
        let (size, digits) = after.split_at_checked(2)?;
        own.part_bytes = [".b", ".h"].iter().position(|&it| it == size)? as u32 + 1;
        for digit in digits.chars() {
            own.parts.try_push(digit.to_digit(8 / own.part_bytes)?).ok()?;
        }
        Some(own)
    }
}
