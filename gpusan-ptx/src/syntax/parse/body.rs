//! A function's statements.

use super::lexer::Token;
use super::{Parser, Result};
use crate::syntax::instruction::{
    Address, Base, Guard, Instruction, Modifier, Opcode, Operand, Spelling,
};
use crate::syntax::ir::{Label, Statement, Symbol};
use crate::syntax::limits;

impl<'a> Parser<'a> {
    pub(super) fn body(&mut self) -> Result<Vec<Statement>> {
        self.lines.enter_function();
        let mut statements = Vec::new();
        self.block(&mut statements)?;
        Ok(statements)
    }

    fn block(&mut self, statements: &mut Vec<Statement>) -> Result<()> {
        self.cursor.expect("{")?;
        self.locals.open_scope();
        while !self.cursor.eat("}") {
            self.statement(statements)?;
        }
        self.locals.close_scope();
        Ok(())
    }

    fn statement(&mut self, statements: &mut Vec<Statement>) -> Result<()> {
        let line = self.cursor.line;
        match (self.cursor.token, self.cursor.text) {
            (Token::Name, name) => {
                self.cursor.advance();
                if self.cursor.eat(":") {
                    statements.extend(self.label(name)?);
                } else {
                    statements.push(self.instruction(None, name, line)?);
                }
            }
            (_, "@") => {
                let guard = self.guard()?;
                let name = self.cursor.take(Token::Name, "an instruction")?;
                statements.push(self.instruction(Some(guard), name, line)?);
            }
            (_, ".loc") => self.location()?,
            (_, ".file") => self.file()?,
            (_, ".pragma") => statements.extend(self.pragma()?.into_iter().map(Statement::Pragma)),
            (Token::Dotted, _) => {
                let linkage = self.linkage();
                self.variables(linkage)?;
            }
            (_, "{") => self.nested(|parser| parser.block(statements))?,
            (_, ";") => self.cursor.expect(";")?,
            _ => return Err(self.cursor.expected("a statement or `}`")),
        }
        Ok(())
    }

    /// What follows `name:`. Only a label of code is a statement.
    fn label(&mut self, name: &'a str) -> Result<Option<Statement>> {
        let label = match self.cursor.text {
            ".callprototype" | ".calltargets" => Label::CallSignature(self.cursor.text_until(";")?),
            ".branchtargets" => {
                self.cursor.advance();
                Label::BranchTargets(self.separated_until(";", |parser| {
                    let line = parser.cursor.line;
                    Ok(parser.locals.use_label(parser.cursor.take(Token::Name, "a label")?, line))
                })?)
            }
            _ => Label::Code,
        };
        let is_code = label == Label::Code;
        let id = self.locals.define_label(name, label).ok_or_else(|| self.declared_twice(name))?;
        Ok(is_code.then_some(Statement::Label(id)))
    }

    fn guard(&mut self) -> Result<Guard> {
        self.cursor.advance();
        let negated = self.cursor.eat("!");
        let name = self.cursor.take(Token::Name, "a predicate")?;
        match self.local(name) {
            Some(Operand::Register(predicate)) => Ok(Guard { predicate, negated }),
            _ => Err(self.cursor.error_behind(format!("`{name}` is not a declared predicate"))),
        }
    }

    fn instruction(&mut self, guard: Option<Guard>, name: &str, line: u32) -> Result<Statement> {
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(self.cursor.error_behind(format!("`{name}` is not an instruction")));
        }
        let opcode = Opcode::from_word(name).unwrap_or(Opcode::Other);
        let mut modifiers = Vec::new();
        if opcode == Opcode::Other {
            modifiers.push(Modifier::Word(Spelling(name.to_owned().into())));
        }
        while self.cursor.token == Token::Dotted {
            modifiers.push(Modifier::from_word(&self.cursor.advance()[1..]));
        }
        let mut operands = self.separated_until(";", |parser| match parser.cursor.text {
            "(" if opcode == Opcode::Call => parser.argument_list(),
            _ => parser.operand(),
        })?;
        // `ld.global.u32 a, array[1]` needs no brackets.
        let address = operands.get_mut(usize::from(opcode != Opcode::St));
        if let (Opcode::Ld | Opcode::Ldu | Opcode::St, Some(operand)) = (opcode, address)
            && let Operand::Symbol(Symbol::Variable(id), offset) = *operand
        {
            *operand = Operand::Address(Address { base: Base::Variable(id), offset });
        }
        if self.locals.function.registers.len() > limits::REGISTERS {
            let message = format!("the function uses more than {} registers", limits::REGISTERS);
            return Err(self.cursor.error_behind(message));
        }
        let location = self.lines.current;
        let instruction =
            Instruction { guard, opcode, modifiers, operands, location, ptx_line: line, mark: 0 };
        Ok(Statement::Instruction(instruction))
    }
}
