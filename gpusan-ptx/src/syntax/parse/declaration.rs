//! Declarations of variables, registers and functions.

use super::lexer::Token;
use super::outline::BodyStart;
use super::scope::{Binding, Local, Locals, RegisterShape, consecutive};
use super::{ParseError, Parser, Result, keywords};
use crate::syntax::instruction::{Modifier, Space, Type};
use crate::syntax::ir::{Function, FunctionId, Linkage, Parameter, Symbol, Variable, VariableId};
use crate::syntax::limits;

/// What stands before the names in a declaration.
#[derive(Clone, Copy)]
struct Qualifiers {
    /// `None` for registers.
    space: Option<Space>,
    shape: RegisterShape,
    alignment: Option<u32>,
    managed: bool,
    handle: Option<&'static str>,
}

impl<'a> Parser<'a> {
    /// A declaration of one or more variables or registers, in a function or outside.
    pub(super) fn variables(&mut self, linkage: Linkage) -> Result<()> {
        let qualifiers = self.qualifiers()?;
        self.separated(|parser| {
            let name = parser.cursor.take(Token::Name, "a name")?;
            let Some(space) = qualifiers.space else {
                return parser.register(name, qualifiers.shape);
            };
            let (id, dimensions) = parser.variable(name, space, qualifiers, linkage)?;
            if parser.locals.id.is_some() {
                parser.locals.function.variables.push(id);
            }
            if parser.cursor.eat("=") { parser.initializer(id, &dimensions) } else { Ok(()) }
        })?;
        self.cursor.expect(";")
    }

    fn qualifiers(&mut self) -> Result<Qualifiers> {
        let space = self.cursor.text.strip_prefix('.').and_then(space_named);
        if space.is_none() && self.cursor.text != ".reg" {
            return Err(self.cursor.expected("a declaration"));
        }
        self.cursor.advance();
        let (mut ty, mut elements, mut alignment, mut managed, mut handle) =
            (None, 1, None, false, None);
        while self.cursor.token == Token::Dotted {
            match &self.cursor.advance()[1..] {
                "align" => alignment = Some(self.alignment()?),
                "attribute" => managed |= self.attributes()?,
                "ptr" => self.pointee()?,
                word => {
                    if let Modifier::Vector(length) = Modifier::from_word(word) {
                        elements = length;
                    } else if let Some(kind) = keywords::handle(word) {
                        (ty, handle) = (ty.or(Some(Type::U64)), Some(kind));
                    } else {
                        let unknown = || self.cursor.error_behind(format!("`.{word}` is no type"));
                        ty = Some(Type::from_word(word).ok_or_else(unknown)?);
                    }
                }
            }
        }
        let ty = ty.ok_or_else(|| self.cursor.expected("a type"))?;
        Ok(Qualifiers { space, shape: RegisterShape { ty, elements }, alignment, managed, handle })
    }

    fn alignment(&mut self) -> Result<u32> {
        match self.count()? {
            alignment if alignment.is_power_of_two() => Ok(alignment),
            _ => Err(self.cursor.error_behind("an alignment must be a power of two")),
        }
    }

    /// Passes what `.ptr` says of the memory pointed to, which is only a hint to the optimiser.
    fn pointee(&mut self) -> Result<()> {
        if self.cursor.text.strip_prefix('.').and_then(space_named).is_some() {
            self.cursor.advance();
        }
        if self.cursor.eat(".align") {
            self.alignment()?;
        }
        Ok(())
    }

    /// The list after `.attribute`, and whether it holds `.managed`.
    fn attributes(&mut self) -> Result<bool> {
        self.cursor.expect("(")?;
        let names = self.separated_until(")", |parser| {
            let name = parser.cursor.take(Token::Dotted, "an attribute")?;
            if parser.cursor.eat("(") {
                parser.separated_until(")", Self::integer)?;
            }
            Ok(name)
        })?;
        Ok(names.contains(&".managed"))
    }

    fn register(&mut self, name: &'a str, shape: RegisterShape) -> Result<()> {
        if self.locals.id.is_none() {
            return Err(self.cursor.error_behind("a register must be declared in a function"));
        }
        let fresh = if self.cursor.eat("<") {
            let count = self.count()?;
            self.cursor.expect(">")?;
            self.locals.declare_range(name, shape, count)
        } else {
            self.locals.declare(name, Binding::Unused(shape))
        };
        if fresh { Ok(()) } else { Err(self.declared_twice(name)) }
    }

    /// Declares a variable. Gives its dimensions too: a vector is the last, and 0 is "not stated".
    fn variable(
        &mut self,
        name: &'a str,
        space: Space,
        qualifiers: Qualifiers,
        linkage: Linkage,
    ) -> Result<(VariableId, Vec<u64>)> {
        let RegisterShape { ty, elements } = qualifiers.shape;
        let mut dimensions = self.dimensions()?;
        dimensions.extend((elements > 1).then_some(u64::from(elements)));
        let size = dimensions.iter().try_fold(u64::from(ty.bytes()), |size, &length| {
            size.checked_mul(length.max(1)).filter(|&size| size <= limits::VARIABLE_BYTES)
        });
        let size =
            size.ok_or_else(|| self.cursor.error_behind(format!("`{name}` is too large")))?;
        let variable = Variable {
            name: name.to_owned(),
            space,
            linkage,
            element: ty,
            size: (!dimensions.contains(&0)).then_some(size),
            alignment: qualifiers.alignment.unwrap_or(ty.bytes() * u32::from(elements)),
            managed: qualifiers.managed,
            handle: qualifiers.handle,
            owner: self.locals.id,
            initializer: None,
        };
        let id = self.bind_variable(name, variable).ok_or_else(|| self.declared_twice(name))?;
        Ok((id, dimensions))
    }

    fn dimensions(&mut self) -> Result<Vec<u64>> {
        let mut dimensions = Vec::new();
        while self.cursor.eat("[") {
            dimensions.push(if self.cursor.text == "]" { 0 } else { self.integer()? as u64 });
            self.cursor.expect("]")?;
        }
        Ok(dimensions)
    }

    /// `None` if the name is taken.
    fn bind_variable(&mut self, name: &'a str, variable: Variable) -> Option<VariableId> {
        let variables = &mut self.module.variables;
        if variable.owner.is_some() {
            let id = variables.push(variable);
            return self.locals.declare(name, Binding::Used(Local::Variable(id))).then_some(id);
        }
        let id = match self.symbols.get(name) {
            None => variables.push(variable),
            Some(&Symbol::Variable(id)) if variable.linkage == Linkage::Extern => id,
            Some(&Symbol::Variable(id)) if variables[id].linkage == Linkage::Extern => {
                variables[id] = variable;
                id
            }
            Some(_) => return None,
        };
        self.symbols.insert(name, Symbol::Variable(id));
        Some(id)
    }

    pub(super) fn declared_twice(&self, name: &str) -> ParseError {
        self.cursor.error_behind(format!("`{name}` is declared twice"))
    }

    pub(super) fn function(&mut self, linkage: Linkage) -> Result<()> {
        let (ptx_line, offset) = (self.cursor.line, self.cursor.offset());
        let is_kernel = self.cursor.advance() == ".entry";
        if self.cursor.eat(".attribute") {
            self.attributes()?;
        }
        // The results come before the name, so their owner is put right once that is known.
        let first_result = self.module.variables.len();
        self.locals.id = Some(self.module.functions.next_key());
        self.locals.open_scope();
        let results = self.parameters()?;
        let name = self.cursor.take(Token::Name, "the function's name")?;
        let id = self.bind_function(name)?;
        self.locals.id = Some(id);
        for result in self.module.variables.values_mut().skip(first_result) {
            result.owner = Some(id);
        }
        let parameters = self.parameters()?;
        let directives = self.function_directives()?;

        let defined_before = self.module.functions[id].body.is_some()
            || self.deferred.as_ref().is_some_and(|deferred| deferred.contains_key(&id));
        let body = match self.cursor.text {
            "{" if defined_before => return Err(self.declared_twice(name)),
            "{" => match &mut self.deferred {
                Some(deferred) => {
                    deferred.insert(id, BodyStart { offset, line: ptx_line, linkage });
                    self.skip_body().map(|()| None)?
                }
                None => Some(self.body()?),
            },
            _ => self.cursor.expect(";").map(|()| None)?,
        };
        self.locals.function.body = body;
        let function = Locals::finish(std::mem::take(&mut self.locals))?;
        if !defined_before {
            let name = name.to_owned();
            self.module.functions[id] = Function {
                name,
                is_kernel,
                linkage,
                parameters,
                results,
                directives,
                ptx_line,
                ..function
            };
        }
        Ok(())
    }

    fn bind_function(&mut self, name: &'a str) -> Result<FunctionId> {
        let functions = &mut self.module.functions;
        let declare = || Symbol::Function(functions.push(Function::default()));
        match *self.symbols.entry(name).or_insert_with(declare) {
            Symbol::Function(id) => Ok(id),
            Symbol::Variable(_) => Err(self.declared_twice(name)),
        }
    }

    fn parameters(&mut self) -> Result<Vec<Parameter>> {
        let mut parameters = Vec::new();
        if !self.cursor.eat("(") {
            return Ok(parameters);
        }
        self.separated_until(")", |parser| {
            let qualifiers = parser.qualifiers()?;
            let name = parser.cursor.take(Token::Name, "a parameter's name")?;
            if let Some(space) = qualifiers.space {
                let (id, _) = parser.variable(name, space, qualifiers, Linkage::Internal)?;
                parameters.push(Parameter::Variable(id));
            } else {
                parser.register(name, qualifiers.shape)?;
                if let Some(Local::Registers { first, elements }) = parser.locals.resolve(name) {
                    parameters.extend(consecutive(first, elements).map(Parameter::Register));
                }
            }
            Ok(())
        })?;
        Ok(parameters)
    }

    fn function_directives(&mut self) -> Result<Vec<(String, Vec<u32>)>> {
        let mut directives = Vec::new();
        while self.cursor.token == Token::Dotted {
            if self.cursor.text == ".pragma" {
                self.pragma()?;
                continue;
            }
            let name = self.cursor.advance()[1..].to_owned();
            let has_values = self.cursor.token == Token::Number;
            let values = if has_values { self.separated(Self::count)? } else { Vec::new() };
            directives.push((name, values));
        }
        Ok(directives)
    }
}

fn space_named(word: &str) -> Option<Space> {
    if let Modifier::Space(space) = Modifier::from_word(word) { Some(space) } else { None }
}
