//! An instruction's operands.

use super::expression::Constant;
use super::lexer::Token;
use super::scope::{Local, consecutive};
use super::{Parser, Result, keywords};
use crate::syntax::instruction::{Address, Base, Operand};
use crate::syntax::ir::{Symbol, VariableId};

impl From<Constant> for Operand {
    fn from(value: Constant) -> Self {
        match value {
            Constant::Signed(value) => Operand::Integer(value),
            Constant::Unsigned(value) => Operand::Integer(value as i64),
            Constant::Single(bits) => Operand::F32(bits),
            Constant::Double(value) => Operand::F64(value.to_bits()),
        }
    }
}

fn opaque(before: &str, operands: Vec<Operand>, between: &str, after: &str) -> Operand {
    let mut text = vec![before.to_owned()];
    text.resize(operands.len().max(1), between.to_owned());
    text.push(after.to_owned());
    Operand::Opaque { text, operands }
}

impl<'a> Parser<'a> {
    pub(super) fn operand(&mut self) -> Result<Operand> {
        let first = self.single_operand()?;
        if !self.cursor.eat("|") {
            return Ok(first);
        }
        Ok(Operand::Pair(Box::new([first, self.single_operand()?])))
    }

    /// A call's results or arguments. A vector register is its elements, as it is for the callee.
    pub(super) fn argument_list(&mut self) -> Result<Operand> {
        self.cursor.advance();
        let arguments = self.separated_until(")", Self::operand)?;
        let scalars = arguments.into_iter().flat_map(|argument| match argument {
            Operand::Vector(elements) => elements,
            scalar => vec![scalar],
        });
        Ok(Operand::List(scalars.collect()))
    }

    fn single_operand(&mut self) -> Result<Operand> {
        if self.at_name() {
            let named = self.named()?;
            return Ok(match (named, self.offset()?) {
                (Operand::Symbol(symbol, at), by) => Operand::Symbol(symbol, at.wrapping_add(by)),
                (named, 0) => named,
                (named, offset) => opaque("", vec![named], "", &format!("+{offset}")),
            });
        }
        match self.cursor.text {
            "[" => self.nested(Self::bracketed),
            "{" => {
                self.cursor.advance();
                let elements = self.nested(|parser| parser.separated(Self::single_operand))?;
                self.cursor.expect("}")?;
                Ok(Operand::Vector(elements))
            }
            "!" | "-" => self.negated(),
            _ => Ok(self.constant()?.into()),
        }
    }

    pub(super) fn at_name(&self) -> bool {
        self.cursor.token == Token::Name && self.cursor.text != "WARP_SZ"
    }

    fn negated(&mut self) -> Result<Operand> {
        let operator = self.cursor.advance();
        if !self.at_name() {
            let first = self.prefixed(operator)?;
            return Ok(self.constant_from(first)?.into());
        }
        Ok(match (operator, self.named()?) {
            ("!", Operand::Register(predicate)) => Operand::Not(predicate),
            (_, named) => opaque(operator, vec![named], "", ""),
        })
    }

    /// The register or variable of the current function that has this name.
    pub(super) fn local(&mut self, name: &'a str) -> Option<Operand> {
        Some(match self.locals.resolve(name)? {
            Local::Registers { first, elements: 1 } => Operand::Register(first),
            Local::Registers { first, elements } => {
                Operand::Vector(consecutive(first, elements).map(Operand::Register).collect())
            }
            Local::Variable(id) => Operand::Symbol(Symbol::Variable(id), 0),
        })
    }

    /// A name with the selectors or the index that follow it.
    fn named(&mut self) -> Result<Operand> {
        let line = self.cursor.line;
        let name = self.cursor.advance();
        if name == "_" {
            return Ok(Operand::Sink);
        }
        let declared =
            self.local(name).or_else(|| Some(Operand::Symbol(*self.symbols.get(name)?, 0)));
        let Some(operand) = declared else {
            return Ok(match name.strip_prefix('%').filter(|name| keywords::is_special(name)) {
                Some(special) => Operand::Special(keywords::special(special, self.selector(line))),
                None => Operand::Label(self.locals.use_label(name, line)),
            });
        };
        match (operand, self.selector(line)) {
            (Operand::Symbol(Symbol::Variable(id), _), "") if self.cursor.text == "[" => {
                self.nested(|parser| parser.array_element(id))
            }
            (operand, "") => Ok(operand),
            (Operand::Vector(elements), selector) => keywords::element_index(selector)
                .and_then(|index| elements.get(index).cloned())
                .ok_or_else(|| self.cursor.error_behind(format!("`{name}` has no `{selector}`"))),
            (operand, selector) => Ok(opaque("", vec![operand], "", selector)),
        }
    }

    /// The `.x` or `.b0` after an operand on `line`, or nothing.
    fn selector(&mut self, line: u32) -> &'a str {
        let follows = self.cursor.token == Token::Dotted && self.cursor.line == line;
        if follows { self.cursor.advance() } else { "" }
    }

    /// `array[index]`
    fn array_element(&mut self, array: VariableId) -> Result<Operand> {
        self.cursor.advance();
        let index = self.single_operand()?;
        self.cursor.expect("]")?;
        let symbol = Symbol::Variable(array);
        let stride = i64::from(self.module.variables[array].element.bytes());
        Ok(match index {
            Operand::Integer(index) => Operand::Symbol(symbol, index.wrapping_mul(stride)),
            _ => opaque("", vec![Operand::Symbol(symbol, 0), index], "[", "]"),
        })
    }

    /// An address, or a texture with its coordinates.
    fn bracketed(&mut self) -> Result<Operand> {
        let line = self.cursor.line;
        self.cursor.advance();
        let first = if self.at_name() { self.named()? } else { self.constant()?.into() };
        let offset = self.offset()?;
        let base = match first {
            Operand::Register(id) => Some((Base::Register(id), 0)),
            Operand::Symbol(Symbol::Variable(id), at) => Some((Base::Variable(id), at)),
            Operand::Integer(at) => Some((Base::Absolute, at)),
            _ => None,
        };
        if let Some((base, at)) = base
            && self.cursor.eat("]")
        {
            // `.unified` only says where the address came from.
            self.selector(line);
            return Ok(Operand::Address(Address { base, offset: at.wrapping_add(offset) }));
        }
        let mut operands = vec![match offset {
            0 => first,
            _ => opaque("", vec![first], "", &format!("+{offset}")),
        }];
        if self.cursor.eat(",") {
            operands.extend(self.separated(Self::single_operand)?);
        }
        self.cursor.expect("]")?;
        Ok(opaque("[", operands, ", ", "]"))
    }
}
