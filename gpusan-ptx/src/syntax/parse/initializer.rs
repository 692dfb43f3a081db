//! The values after a variable's `=`, flattened to bytes and relocations.

use super::expression::Constant;
use super::lexer::Token;
use super::scope::Local;
use super::{Parser, Result};
use crate::syntax::instruction::Type;
use crate::syntax::ir::{Initializer, Relocation, Symbol, VariableId};
use crate::syntax::limits;

fn encode(value: Constant, element: Type) -> u64 {
    match (value, element) {
        (Constant::Single(bits), _) if element != Type::F64 => bits.into(),
        (_, Type::F32) | (Constant::Double(_), Type::B32) => {
            (value.float() as f32).to_bits().into()
        }
        (_, Type::F64) => value.float().to_bits(),
        _ => value.integer().map_or(value.float().to_bits(), |integer| integer as u64),
    }
}

/// The bytes of one item of an array with these dimensions.
fn stride(element: Type, dimensions: &[u64]) -> u64 {
    let items: u64 = dimensions.iter().skip(1).map(|&length| length.max(1)).product();
    items * u64::from(element.bytes())
}

impl Parser<'_> {
    pub(super) fn initializer(&mut self, id: VariableId, dimensions: &[u64]) -> Result<()> {
        if self.module.variables[id].handle.is_some() {
            return Err(self.cursor.error("initialisers of texture handles are not supported"));
        }
        let element = self.module.variables[id].element;
        let mut initializer = Initializer::default();
        let end = self.items(&mut initializer, 0, element, dimensions)?;
        let variable = &mut self.module.variables[id];
        let size = *variable.size.get_or_insert(end.next_multiple_of(stride(element, dimensions)));
        if end > size {
            let message = format!("`{}` has more values than it holds", variable.name);
            return Err(self.cursor.error_behind(message));
        }
        self.initializer_bytes += initializer.bytes.len() as u64;
        variable.initializer = Some(initializer);
        Ok(())
    }

    /// A value or a braced list that starts at `offset`. Gives the offset after its last value.
    fn items(
        &mut self,
        into: &mut Initializer,
        mut offset: u64,
        element: Type,
        dimensions: &[u64],
    ) -> Result<u64> {
        if offset + self.initializer_bytes >= limits::INITIALIZER_BYTES {
            let limit = limits::INITIALIZER_BYTES >> 20;
            return Err(self.cursor.error(format!("the initialisers fill more than {limit} MiB")));
        }
        if !self.cursor.eat("{") {
            let bits = u128::from(self.item(into, offset, element)?);
            into.bytes.resize(offset as usize, 0);
            into.bytes.extend(&bits.to_le_bytes()[..element.bytes() as usize]);
            return Ok(into.bytes.len() as u64);
        }
        let inner = dimensions.get(1..).unwrap_or_default();
        self.separated_until("}", |parser| {
            // An inner list that is short leaves the rest of its row zero.
            let least = if parser.cursor.text == "{" { stride(element, dimensions) } else { 0 };
            let end = parser.nested(|parser| parser.items(into, offset, element, inner))?;
            offset = end.max(offset + least);
            Ok(())
        })?;
        Ok(offset)
    }

    /// The bits of one value, which are zero for an address.
    fn item(&mut self, into: &mut Initializer, offset: u64, element: Type) -> Result<u64> {
        if self.at_name() {
            let whole = self.relocation(offset)?;
            match element.bytes() {
                8.. => into.relocations.push(whole),
                bytes => into.relocations.extend((0..bytes as u8).map(|byte| Relocation {
                    offset: offset + u64::from(byte),
                    byte: Some(byte),
                    ..whole
                })),
            }
            return Ok(0);
        }
        let first = self.unary()?;
        if !self.cursor.eat("(") {
            return Ok(encode(self.constant_from(first)?, element));
        }
        let mask = self.as_integer(first)? as u64;
        let byte = (0..8u8).find(|byte| mask == 0xff << (8 * byte));
        let byte = byte.ok_or_else(|| self.cursor.error_behind("a mask must select one byte"))?;
        let bits = if self.at_name() {
            into.relocations.push(Relocation { byte: Some(byte), ..self.relocation(offset)? });
            0
        } else {
            (self.integer()? as u64 & mask) >> (8 * byte)
        };
        self.cursor.expect(")")?;
        Ok(bits)
    }

    fn relocation(&mut self, offset: u64) -> Result<Relocation> {
        let mut name = self.cursor.advance();
        let generic = name == "generic" && self.cursor.eat("(");
        if generic {
            name = self.cursor.take(Token::Name, "a variable")?;
        }
        let symbol = match self.locals.resolve(name) {
            Some(Local::Variable(id)) => Some(Symbol::Variable(id)),
            _ => self.symbols.get(name).copied(),
        };
        let symbol =
            symbol.ok_or_else(|| self.cursor.error_behind(format!("`{name}` is not declared")))?;
        if generic {
            self.cursor.expect(")")?;
        }
        Ok(Relocation { offset, symbol, addend: self.offset()?, generic, byte: None })
    }
}
