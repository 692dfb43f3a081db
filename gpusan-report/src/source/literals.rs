//! Reads the string literals of a Rust file as the text that they stand for.

use std::iter::Peekable;
use std::str::Chars;

/// A line and a column, both from 1.
pub type LiteralPosition = (u32, u32);

/// One line of text, and where it is written.
#[derive(Clone, Debug, Default)]
pub struct WrittenLine {
    pub text: String,
    /// Each unbroken stretch: its first character's index in `text`, and its position.
    stretches: Vec<(u32, LiteralPosition)>,
    length: u32,
}

impl WrittenLine {
    pub fn verbatim(text: &str, line: u32) -> Self {
        let length = text.chars().count() as u32;
        Self { text: text.to_owned(), stretches: vec![(0, (line, 1))], length }
    }

    /// Where the character with this index is written.
    pub fn position(&self, index: u32) -> LiteralPosition {
        let stretch = self.stretches.iter().rfind(|(start, _)| *start <= index);
        stretch.map_or((0, 0), |&(start, (line, column))| (line, column + index - start))
    }

    fn push(&mut self, character: char, position: LiteralPosition) {
        if self.position(self.length) != position {
            self.stretches.push((self.length, position));
        }
        self.text.push(character);
        self.length += 1;
    }
}

struct Literal {
    characters: Vec<(char, LiteralPosition)>,
    /// Whether nothing but a comma stands between it and the literal before.
    follows_literal: bool,
}

/// The lines of all the literals, in two readings, since neighbours in a list may be joined by line
/// breaks or, as `concat!` does, by nothing.
pub fn readings(source: &str) -> [Vec<WrittenLine>; 2] {
    let literals = Lexer { rest: source.chars().peekable(), position: (1, 1) }.literals();
    [false, true].map(|glued| {
        let mut lines = vec![WrittenLine::default()];
        for literal in &literals {
            let is_mid_line = lines.last().is_some_and(|line| !line.text.is_empty());
            if is_mid_line && !(glued && literal.follows_literal) {
                lines.push(WrittenLine::default());
            }
            for &(character, position) in &literal.characters {
                match (character, lines.last_mut()) {
                    ('\r', _) => {}
                    ('\n', _) | (_, None) => lines.push(WrittenLine::default()),
                    (_, Some(line)) => line.push(character, position),
                }
            }
        }
        lines
    })
}

#[derive(Clone)]
struct Lexer<'a> {
    rest: Peekable<Chars<'a>>,
    position: LiteralPosition,
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<(char, LiteralPosition)> {
        let (character, (line, column)) = (self.rest.next()?, self.position);
        self.position = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        Some((character, (line, column)))
    }

    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let character = self.rest.peek().copied().filter(|&character| wanted(character))?;
        self.next();
        Some(character)
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.next_if(|character| character == wanted).is_some()
    }

    fn literals(mut self) -> Vec<Literal> {
        let (mut literals, mut follows_literal) = (Vec::new(), false);
        while let Some((character, _)) = self.next() {
            let characters = match character {
                '"' => Some(self.escaped()),
                'r' => self.raw(),
                '\'' => {
                    self.skip_character_literal();
                    None
                }
                '/' if self.skip_comment() => continue,
                _ if character == ',' || character.is_whitespace() => continue,
                _ => None,
            };
            let is_literal = characters.is_some();
            literals.extend(characters.map(|characters| Literal { characters, follows_literal }));
            follows_literal = is_literal;
        }
        literals
    }

    /// Called after a slash.
    fn skip_comment(&mut self) -> bool {
        if self.eat('/') {
            while self.next_if(|character| character != '\n').is_some() {}
            return true;
        }
        let is_comment = self.eat('*');
        let mut depth = usize::from(is_comment);
        while depth > 0 {
            match self.next() {
                Some(('/', _)) if self.eat('*') => depth += 1,
                Some(('*', _)) if self.eat('/') => depth -= 1,
                Some(_) => {}
                None => break,
            }
        }
        is_comment
    }

    /// Called after an apostrophe, which may also start a lifetime.
    fn skip_character_literal(&mut self) {
        let mut ahead = self.clone();
        if let Some(('\\', _)) = ahead.next() {
            ahead.next();
            while ahead.next_if(|character| character != '\'').is_some() {}
        }
        if ahead.eat('\'') {
            *self = ahead;
        }
    }

    /// Called after an `r`, which may also be part of a name.
    fn raw(&mut self) -> Option<Vec<(char, LiteralPosition)>> {
        let hashes = std::iter::from_fn(|| self.eat('#').then_some(())).count();
        self.eat('"').then_some(())?;
        let mut characters = Vec::new();
        while let Some((character, position)) = self.next() {
            let mut ahead = self.clone();
            if character == '"' && (0..hashes).all(|_| ahead.eat('#')) {
                *self = ahead;
                break;
            }
            characters.push((character, position));
        }
        Some(characters)
    }

    fn escaped(&mut self) -> Vec<(char, LiteralPosition)> {
        let mut characters = Vec::new();
        while let Some((character, position)) = self.next() {
            match character {
                '"' => break,
                '\\' => characters.extend(self.escape().map(|meant| (meant, position))),
                _ => characters.push((character, position)),
            }
        }
        characters
    }

    fn escape(&mut self) -> Option<char> {
        let code = |digits: String| char::from_u32(u32::from_str_radix(&digits, 16).ok()?);
        match self.next()?.0 {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '0' => None,
            'x' => code((0..2).filter_map(|_| self.next_if(|c| c.is_ascii_hexdigit())).collect()),
            'u' => {
                self.eat('{');
                let digits =
                    std::iter::from_fn(|| self.next_if(|c| c.is_ascii_hexdigit())).collect();
                self.eat('}');
                code(digits)
            }
            '\r' | '\n' => {
                while self.next_if(char::is_whitespace).is_some() {}
                None
            }
            other => Some(other),
        }
    }
}
