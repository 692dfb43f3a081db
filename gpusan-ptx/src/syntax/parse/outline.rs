//! A large module, whose functions are parsed only when a kernel needs them.

use std::sync::Arc;

use memchr::memmem;
use rustc_hash::FxHashMap;

use super::lexer::Cursor;
use super::lines::{LineNames, LineTable};
use super::{Parser, Result, parse};
use crate::syntax::instruction::Opcode;
use crate::syntax::ir::{FunctionId, Linkage, Module, Symbol};

/// A shorter text is parsed at once, so that any error in it shows as it loads.
const SHORTEST_DEFERRED: usize = 256 << 10;
/// Each kernel takes a copy of the declarations, so after this many the whole is cheaper.
const MOST_KERNELS_APART: usize = 32;

/// Where a function's definition starts.
#[derive(Clone, Copy)]
pub struct BodyStart {
    pub offset: usize,
    pub line: u32,
    pub linkage: Linkage,
}

pub type BodyStarts = FxHashMap<FunctionId, BodyStart>;

struct UnparsedBodies {
    text: String,
    definitions: BodyStarts,
    names: LineNames,
    kernels_taken: usize,
}

/// A module's declarations, and its kernels on demand. Ids are the same in both.
pub struct Outline {
    module: Arc<Module>,
    /// `None` once the module has all its bodies.
    deferred: Option<UnparsedBodies>,
}

impl From<Module> for Outline {
    fn from(module: Module) -> Self {
        Self { module: Arc::new(module), deferred: None }
    }
}

impl Outline {
    pub fn read(text: &str) -> Result<Self> {
        // The full parser has the better message for a body that does not end.
        let outline = (text.len() >= SHORTEST_DEFERRED).then(|| Self::defer(text).ok()).flatten();
        outline.map_or_else(|| parse(text).map(Self::from), Ok)
    }

    fn defer(text: &str) -> Result<Self> {
        let mut parser = Parser::new(text)?;
        parser.deferred = Some(BodyStarts::default());
        parser.directives()?;
        let deferred = UnparsedBodies {
            text: parser.cursor.source().to_owned(),
            definitions: parser.deferred.take().unwrap_or_default(),
            names: std::mem::take(&mut parser.lines.names),
            kernels_taken: 0,
        };
        Ok(Self { module: Arc::new(parser.module), deferred: Some(deferred) })
    }

    /// Every function and every variable that needs memory of the device. Bodies may be missing.
    pub fn declarations(&self) -> &Module {
        &self.module
    }

    /// The kernels that it defines.
    pub fn kernels(&self) -> impl Iterator<Item = (String, FunctionId)> {
        let is_deferred = |id| {
            self.deferred.as_ref().is_some_and(|deferred| deferred.definitions.contains_key(&id))
        };
        let functions = self.module.functions.iter();
        functions
            .filter(move |(id, found)| {
                found.is_kernel && (found.body.is_some() || is_deferred(*id))
            })
            .map(|(id, kernel)| (kernel.name.clone(), id))
    }

    /// The module, with the bodies of this kernel and of all that it may call.
    pub fn with_kernel(&mut self, kernel: FunctionId) -> Result<Arc<Module>> {
        if let Some(deferred) = &mut self.deferred
            && deferred.kernels_taken < MOST_KERNELS_APART
        {
            deferred.kernels_taken += 1;
            if let Some(module) = deferred.parse_reached(&self.module, Some(kernel))? {
                return Ok(Arc::new(module));
            }
        }
        self.whole()
    }

    /// The module with every body.
    pub fn whole(&mut self) -> Result<Arc<Module>> {
        if let Some(deferred) = &self.deferred
            && let Some(module) = deferred.parse_reached(&self.module, None)?
        {
            *self = module.into();
        }
        Ok(self.module.clone())
    }

    pub fn into_whole(mut self) -> Result<Module> {
        self.whole()?;
        Ok(Arc::unwrap_or_clone(self.module))
    }
}

impl UnparsedBodies {
    /// Adds the bodies that a kernel reaches, or all. `None` if a kernel calls through a pointer,
    /// which any function may have made.
    fn parse_reached(
        &self,
        declared: &Module,
        kernel: Option<FunctionId>,
    ) -> Result<Option<Module>> {
        let mut parser = Parser::resume(declared, self.names.clone());
        let mut pending = match kernel {
            Some(kernel) => vec![kernel],
            None => declared.functions.keys().rev().collect(),
        };
        while let Some(id) = pending.pop() {
            let id = declared.aliases.iter().find(|(alias, _)| *alias == id).map_or(id, |it| it.1);
            let is_missing = parser.module.functions[id].body.is_none();
            let Some(definition) = self.definitions.get(&id).filter(|_| is_missing) else {
                continue;
            };
            parser.cursor = Cursor::at_line(&self.text[definition.offset..], definition.line);
            parser.function(definition.linkage)?;
            let instructions = parser.module.functions[id].instructions();
            for (_, call) in instructions.filter(|(_, found)| found.opcode == Opcode::Call) {
                let callee = call.callee();
                if callee.is_none() && kernel.is_some() {
                    return Ok(None);
                }
                pending.extend(callee);
            }
        }
        Ok(Some(parser.finish()))
    }
}

impl<'a> Parser<'a> {
    /// A parser that stands after all of a module's declarations.
    fn resume(declared: &'a Module, names: LineNames) -> Self {
        let functions =
            declared.functions.iter().map(|(id, found)| (&*found.name, Symbol::Function(id)));
        let variables = declared.variables.iter().filter(|(_, found)| found.owner.is_none());
        let variables = variables.map(|(id, found)| (&*found.name, Symbol::Variable(id)));
        Self {
            module: declared.clone(),
            symbols: functions.chain(variables).collect(),
            lines: LineTable::with_names(names),
            ..Self::at(Cursor::at_line("", 1))
        }
    }

    /// Passes a body. It is an error if something in it matters to the rest of the module.
    pub(super) fn skip_body(&mut self) -> Result<()> {
        let rest = self.cursor.remainder().as_bytes();
        let length = block_length(rest).filter(|&length| !declares_for_module(&rest[..length]));
        let length = length.ok_or_else(|| self.cursor.error("this body must be parsed"))?;
        self.cursor.skip(length);
        Ok(())
    }
}

/// The length of a block, up to and including its closing brace.
pub fn block_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 0);
    while depth > 0 {
        at += memchr::memchr3(b'{', b'}', b'/', &text[at..])? + 1;
        match text[at - 1..] {
            [b'{', ..] => depth += 1,
            [b'}', ..] => depth -= 1,
            [_, b'/', ..] => at += memchr::memchr(b'\n', &text[at..])?,
            [_, b'*', ..] => at += memmem::find(&text[at + 1..], b"*/")? + 3,
            _ => {}
        }
    }
    Some(at)
}

/// Whether a body declares a file, or a variable in global or constant memory.
fn declares_for_module(body: &[u8]) -> bool {
    let is_directive = |at: usize| !body[..at].last().is_some_and(u8::is_ascii_alphanumeric);
    [".file", ".global", ".const"]
        .iter()
        .any(|word| memmem::find_iter(body, word).any(is_directive))
}
