//! PTX text to the IR, in one pass.
//!
//! The parser knows the grammar and resolves names. It does not know which modifiers and operands
//! an instruction takes: a back end refuses an instruction that it cannot run, when it is reached.

mod body;
mod declaration;
mod expression;
mod initializer;
mod keywords;
mod lexer;
mod lines;
mod operand;
mod outline;
mod scope;

use rustc_hash::FxHashMap;

use self::lexer::{Cursor, Token};
pub use self::lines::unescape;
pub use self::outline::Outline;
pub(super) use self::outline::block_length;
use crate::syntax::ir::{FunctionId, Linkage, Module, NOTE_PREFIX, Symbol};
use crate::syntax::limits;

/// Why a text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    /// From 1.
    pub line: u32,
    pub message: String,
}

type Result<T> = std::result::Result<T, ParseError>;

/// Parses a module. As for the driver, the text ends at its first NUL.
pub fn parse(text: &str) -> Result<Module> {
    let mut parser = Parser::new(text)?;
    parser.directives()?;
    Ok(parser.finish())
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    module: Module,
    /// The names at module scope.
    symbols: FxHashMap<&'a str, Symbol>,
    /// The names in the function being parsed.
    locals: scope::Locals<'a>,
    lines: lines::LineTable<'a>,
    /// How many calls of [`Parser::nested`] are under way.
    depth: usize,
    initializer_bytes: u64,
    /// Set while bodies are passed over.
    deferred: Option<outline::BodyStarts>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Self> {
        let text = text.split('\0').next().unwrap_or_default().trim_start_matches('\u{feff}');
        if text.len() > limits::TEXT_BYTES {
            let message = format!("the module is larger than {} MiB", limits::TEXT_BYTES >> 20);
            return Err(ParseError { line: 1, message });
        }
        let last = text.lines().rev().take_while(|line| line.is_empty() || line.starts_with("//"));
        let notes = last.filter_map(|line| Some(line.strip_prefix(NOTE_PREFIX)?.into())).collect();
        let module = Module { notes, ..Module::default() };
        Ok(Self { module, ..Self::at(Cursor::at_line(text, 1)) })
    }

    fn at(cursor: Cursor<'a>) -> Self {
        Self {
            cursor,
            module: Module::default(),
            symbols: FxHashMap::default(),
            locals: scope::Locals::default(),
            lines: lines::LineTable::default(),
            depth: 0,
            initializer_bytes: 0,
            deferred: None,
        }
    }

    fn directives(&mut self) -> Result<()> {
        self.version()?;
        while self.cursor.token != Token::End {
            self.directive()?;
        }
        Ok(())
    }

    fn version(&mut self) -> Result<()> {
        if !self.cursor.eat(".version") {
            return Err(self.cursor.expected("`.version`, with which PTX starts"));
        }
        let parts = self.cursor.text.split_once('.');
        let version = parts.and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
        self.module.version = version.ok_or_else(|| self.cursor.expected("a version like 8.0"))?;
        self.cursor.advance();
        match self.cursor.text {
            ".target" => Ok(()),
            _ => Err(self.cursor.expected("`.target`")),
        }
    }

    fn directive(&mut self) -> Result<()> {
        match self.cursor.text {
            ".target" => self.target(),
            ".address_size" => self.address_size(),
            ".file" => self.file(),
            ".loc" => self.location(),
            ".section" => self.section(),
            ".alias" => self.alias(),
            ".pragma" => self.pragma().map(drop),
            ";" => self.cursor.expect(";"),
            _ => match (self.linkage(), self.cursor.text) {
                (linkage, ".entry" | ".func") => self.function(linkage),
                (linkage, _) => self.variables(linkage),
            },
        }
    }

    fn linkage(&mut self) -> Linkage {
        let linkage = match self.cursor.text {
            ".visible" => Linkage::Visible,
            ".extern" => Linkage::Extern,
            ".weak" => Linkage::Weak,
            ".common" => Linkage::Common,
            _ => return Linkage::Internal,
        };
        self.cursor.advance();
        linkage
    }

    fn target(&mut self) -> Result<()> {
        self.cursor.advance();
        self.module.target =
            self.separated(|parser| Ok(parser.cursor.take(Token::Name, "a target")?.to_owned()))?;
        Ok(())
    }

    fn address_size(&mut self) -> Result<()> {
        self.cursor.advance();
        match self.cursor.text {
            "32" => Err(self.cursor.error("32-bit addresses are not supported: compile with -m64")),
            _ => self.cursor.expect("64"),
        }
    }

    fn pragma(&mut self) -> Result<Vec<String>> {
        self.cursor.advance();
        let texts = self.separated(|parser| Ok(parser.cursor.string()?.to_owned()))?;
        self.cursor.expect(";")?;
        Ok(texts)
    }

    fn alias(&mut self) -> Result<()> {
        self.cursor.advance();
        let alias = self.function_name()?;
        self.cursor.expect(",")?;
        let target = self.function_name()?;
        self.module.aliases.push((alias, target));
        self.cursor.expect(";")
    }

    fn function_name(&mut self) -> Result<FunctionId> {
        let Some(&Symbol::Function(id)) = self.symbols.get(self.cursor.text) else {
            return Err(self.cursor.expected("a declared function"));
        };
        self.cursor.advance();
        Ok(id)
    }

    fn finish(mut self) -> Module {
        self.lines.finish(&mut self.module);
        self.module.resolve_aliases();
        self.module
    }

    /// One or more items with commas between them.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(4);
        loop {
            items.push(item(self)?);
            if !self.cursor.eat(",") {
                return Ok(items);
            }
        }
    }

    /// Any number of items with commas between them, and then `close`.
    fn separated_until<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = if self.cursor.text == close { Vec::new() } else { self.separated(item)? };
        self.cursor.expect(close)?;
        Ok(items)
    }

    /// Every recursion of the parser passes through here, which bounds its stack.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == limits::NESTING {
            return Err(self.cursor.error(format!("nested more than {} deep", limits::NESTING)));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }
}
