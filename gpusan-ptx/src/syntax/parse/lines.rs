//! The line table: `.file`, `.loc`, and the names of inlined functions in `.debug_str`.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use super::lexer::Token;
use super::{Parser, Result};
use crate::syntax::ir::{FileId, Location, LocationId, Module};
use crate::syntax::limits;

const STRING_SECTION: &str = ".debug_str";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LinePosition {
    file: FileId,
    line: u32,
    column: u32,
}

/// A location whose function is not named yet, since the strings come last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PendingLocation<'a> {
    position: LinePosition,
    /// A label among the strings, and an offset from it.
    function: Option<(&'a str, i64)>,
    inlined_at: Option<LocationId>,
    depth: u32,
}

/// What locations refer to.
#[derive(Clone, Default)]
pub struct LineNames {
    files: FxHashMap<u32, FileId>,
    strings: Vec<u8>,
    string_labels: FxHashMap<String, usize>,
}

#[derive(Default)]
pub struct LineTable<'a> {
    pub current: Option<LocationId>,
    pub names: LineNames,
    locations: PrimaryMap<LocationId, PendingLocation<'a>>,
    ids: FxHashMap<PendingLocation<'a>, LocationId>,
    /// `inlined_at` gives only a position, and means the latest `.loc` that had it.
    latest: FxHashMap<LinePosition, LocationId>,
}

impl<'a> LineTable<'a> {
    pub fn with_names(names: LineNames) -> Self {
        Self { names, ..Self::default() }
    }

    pub fn enter_function(&mut self) {
        self.current = None;
    }

    fn intern(&mut self, location: PendingLocation<'a>) -> LocationId {
        *self.ids.entry(location).or_insert_with(|| self.locations.push(location))
    }

    fn caller_at(&mut self, position: LinePosition) -> LocationId {
        let outermost = PendingLocation { position, function: None, inlined_at: None, depth: 0 };
        self.latest.get(&position).copied().unwrap_or_else(|| self.intern(outermost))
    }

    fn string(&self, (label, offset): (&str, i64)) -> Option<String> {
        /// Longer names are cut, so that many locations cannot multiply one huge string.
        const LONGEST: usize = 4096;
        let start =
            if label == STRING_SECTION { 0 } else { *self.names.string_labels.get(label)? };
        let rest = self.names.strings.get(start.checked_add_signed(offset as isize)?..)?;
        let length = rest.iter().take(LONGEST).take_while(|&&byte| byte != 0).count();
        Some(String::from_utf8_lossy(&rest[..length]).into_owned())
    }

    pub fn finish(&self, module: &mut Module) {
        for pending in self.locations.values() {
            let LinePosition { file, line, column } = pending.position;
            let function = pending.function.and_then(|name| self.string(name));
            let inlined_at = pending.inlined_at;
            module.locations.push(Location { file, line, column, function, inlined_at });
        }
    }
}

/// Undoes the escapes that compilers write in paths: `\\`, `\"` and octal bytes.
pub fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl<'a> Parser<'a> {
    pub(super) fn file(&mut self) -> Result<()> {
        self.cursor.advance();
        let id = self.file_id()?;
        let mut path = unescape(self.cursor.string()?);
        // LLVM may give the directory and the name apart.
        if self.cursor.token == Token::String {
            let joined = std::path::Path::new(&path).join(unescape(self.cursor.string()?));
            path = joined.to_string_lossy().into_owned();
        }
        self.module.files[id] = path;
        // A timestamp and a size may follow.
        while self.cursor.eat(",") {
            self.integer()?;
        }
        Ok(())
    }

    fn file_id(&mut self) -> Result<FileId> {
        let number = self.count()?;
        let files = &mut self.module.files;
        Ok(*self
            .lines
            .names
            .files
            .entry(number)
            .or_insert_with(|| files.push(format!("<file {number}>"))))
    }

    fn position(&mut self) -> Result<LinePosition> {
        Ok(LinePosition { file: self.file_id()?, line: self.count()?, column: self.count()? })
    }

    pub(super) fn location(&mut self) -> Result<()> {
        self.cursor.advance();
        let position = self.position()?;
        let mut location = PendingLocation { position, function: None, inlined_at: None, depth: 0 };
        while self.cursor.eat(",") {
            if self.cursor.eat("function_name") {
                location.function = Some((self.cursor.advance(), self.offset()?));
            } else {
                self.cursor.expect("inlined_at")?;
                let call = self.position()?;
                let caller = self.lines.caller_at(call);
                location.inlined_at = Some(caller);
                location.depth = self.lines.locations[caller].depth + 1;
            }
        }
        // Recursion that was inlined at its own position can make a chain of any length.
        if location.depth > limits::INLINING_DEPTH {
            (location.inlined_at, location.depth) = (None, 0);
        }
        let id = self.lines.intern(location);
        self.lines.latest.insert(position, id);
        self.lines.current = Some(id);
        Ok(())
    }

    pub(super) fn section(&mut self) -> Result<()> {
        self.cursor.advance();
        if self.cursor.advance() != STRING_SECTION {
            return self.cursor.skip_block();
        }
        self.cursor.expect("{")?;
        while !self.cursor.eat("}") {
            if self.cursor.eat(".b8") {
                let bytes = self.separated(|parser| Ok(parser.integer()? as u8))?;
                self.lines.names.strings.extend(bytes);
            } else {
                let label = self.cursor.take(Token::Name, "a label or `.b8`")?;
                self.cursor.expect(":")?;
                let names = &mut self.lines.names;
                names.string_labels.insert(label.to_owned(), names.strings.len());
            }
        }
        Ok(())
    }
}
