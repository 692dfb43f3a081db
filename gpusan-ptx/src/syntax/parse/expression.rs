//! Constant expressions, which have C's operators over 64-bit integers and doubles.

use super::lexer::Token;
use super::{Parser, Result};

#[derive(Clone, Copy, Debug)]
pub enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal, which stay exact.
    Single(u32),
    Double(f64),
}

use Constant::{Double, Signed, Single, Unsigned};

impl Constant {
    pub fn integer(self) -> Option<i64> {
        match self {
            Signed(value) => Some(value),
            Unsigned(value) => Some(value as i64),
            Single(_) | Double(_) => None,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Signed(value) => value as f64,
            Unsigned(value) => value as f64,
            Single(bits) => f32::from_bits(bits).into(),
            Double(value) => value,
        }
    }
}

fn literal(text: &str) -> Option<Constant> {
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'f' | b'F', bits @ ..] if bits.len() == 8 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Single);
        }
        [b'0', b'd' | b'D', bits @ ..] if bits.len() == 16 => {
            return u64::from_str_radix(&text[2..], 16).ok().map(f64::from_bits).map(Double);
        }
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        [b'0', ..] => (8, text),
        _ => (10, text),
    };
    let value = u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()?;
    Some(match i64::try_from(value) {
        Ok(signed) if !digits.ends_with('U') => Signed(signed),
        _ => Unsigned(value),
    })
}

fn precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "*" | "/" | "%" => 10,
        "+" | "-" => 9,
        "<<" | ">>" => 8,
        "<" | ">" | "<=" | ">=" => 7,
        "==" | "!=" => 6,
        "&" => 5,
        "^" => 4,
        "|" => 3,
        "&&" => 2,
        "||" => 1,
        _ => return None,
    })
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Constant> {
    let holds = match operator {
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        "==" => a == b,
        "!=" => a != b,
        _ => return None,
    };
    Some(Signed(holds.into()))
}

fn apply(operator: &str, left: Constant, right: Constant) -> Option<Constant> {
    let (Some(a), Some(b)) = (left.integer(), right.integer()) else {
        let (a, b) = (left.float(), right.float());
        return match operator {
            "+" => Some(Double(a + b)),
            "-" => Some(Double(a - b)),
            "*" => Some(Double(a * b)),
            "/" => Some(Double(a / b)),
            _ => compare(operator, a, b),
        };
    };
    let unsigned = match operator {
        "<<" | ">>" => matches!(left, Unsigned(_)),
        _ => matches!(left, Unsigned(_)) || matches!(right, Unsigned(_)),
    };
    let bits = match operator {
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" if unsigned => (a as u64).checked_div(b as u64)? as i64,
        "/" => a.checked_div(b)?,
        "%" => (a as u64).checked_rem(b as u64)? as i64,
        "<<" => a.wrapping_shl(b as u32),
        ">>" if unsigned => (a as u64).wrapping_shr(b as u32) as i64,
        ">>" => a.wrapping_shr(b as u32),
        "&" => a & b,
        "^" => a ^ b,
        "|" => a | b,
        "&&" => return Some(Signed((a != 0 && b != 0).into())),
        "||" => return Some(Signed((a != 0 || b != 0).into())),
        _ if unsigned => return compare(operator, a as u64, b as u64),
        _ => return compare(operator, a, b),
    };
    Some(if unsigned { Unsigned(bits as u64) } else { Signed(bits) })
}

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        let first = self.unary()?;
        self.constant_from(first)
    }

    /// The rest of an expression whose first operand has been read.
    pub(super) fn constant_from(&mut self, first: Constant) -> Result<Constant> {
        let condition = self.binary(first, 0)?;
        if !self.cursor.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::constant)?;
        self.cursor.expect(":")?;
        let otherwise = self.nested(Self::constant)?;
        Ok(if self.as_integer(condition)? != 0 { then } else { otherwise })
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let value = self.constant()?;
        self.as_integer(value)
    }

    /// The `+ 4` or `- 4` after a name, or 0 if there is none.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if !matches!(self.cursor.text, "+" | "-") {
            return Ok(0);
        }
        self.integer()
    }

    /// A lone literal, where an operator that follows is not part of it.
    pub(super) fn count(&mut self) -> Result<u32> {
        let value = literal(self.cursor.text).and_then(Constant::integer);
        let count = value.and_then(|value| u32::try_from(value).ok());
        let count = count.ok_or_else(|| self.cursor.expected("a number below 2^32"))?;
        self.cursor.advance();
        Ok(count)
    }

    pub(super) fn as_integer(&self, value: Constant) -> Result<i64> {
        value.integer().ok_or_else(|| self.cursor.error_behind("expected an integer, not a float"))
    }

    fn binary(&mut self, mut left: Constant, above: u8) -> Result<Constant> {
        while let Some(level) = precedence(self.cursor.text).filter(|&level| level > above) {
            let operator = self.cursor.advance();
            let right = self.unary()?;
            let right = self.nested(|parser| parser.binary(right, level))?;
            left = apply(operator, left, right).ok_or_else(|| {
                self.cursor.error_behind(format!("`{operator}` has no value for these operands"))
            })?;
        }
        Ok(left)
    }

    pub(super) fn unary(&mut self) -> Result<Constant> {
        let text = self.cursor.text;
        let value = match self.cursor.token {
            Token::Number => literal(text),
            Token::Decimal | Token::Dotted => text.parse().ok().map(Double),
            Token::Name if text == "WARP_SZ" => Some(Signed(32)),
            Token::Punctuation if matches!(text, "+" | "-" | "!" | "~" | "(") => {
                self.cursor.advance();
                return self.nested(|parser| parser.prefixed(text));
            }
            _ => None,
        };
        let value = value.ok_or_else(|| self.cursor.expected("a value"))?;
        self.cursor.advance();
        Ok(value)
    }

    /// The operand of a prefix operator that has been read, with the operator applied.
    pub(super) fn prefixed(&mut self, operator: &str) -> Result<Constant> {
        if operator == "(" {
            return self.parenthesised();
        }
        Ok(match (operator, self.unary()?) {
            ("-", Signed(value)) => Signed(value.wrapping_neg()),
            ("-", Unsigned(value)) => Unsigned(value.wrapping_neg()),
            ("-", Single(bits)) => Single(bits ^ (1 << 31)),
            ("-", Double(value)) => Double(-value),
            ("!", value) => Signed((self.as_integer(value)? == 0).into()),
            ("~", value) => Unsigned(!self.as_integer(value)? as u64),
            (_, value) => value,
        })
    }

    fn parenthesised(&mut self) -> Result<Constant> {
        if !matches!(self.cursor.text, ".s64" | ".u64") {
            let value = self.constant()?;
            self.cursor.expect(")")?;
            return Ok(value);
        }
        let signed = self.cursor.advance() == ".s64";
        self.cursor.expect(")")?;
        let value = self.unary()?;
        let bits = self.as_integer(value)?;
        Ok(if signed { Signed(bits) } else { Unsigned(bits as u64) })
    }
}
