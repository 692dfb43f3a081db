//! Tokens, and a cursor over them that knows its line.

use logos::{FilterResult, Lexer, Logos};

use super::{ParseError, Result};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0b\x0c\x1a]+")]
pub enum Token {
    #[regex(r"[a-zA-Z_$][a-zA-Z0-9_$]*|%[a-zA-Z0-9_$]+")]
    Name,
    /// A directive, a modifier or a selector, with its dot.
    #[regex(r"\.[a-zA-Z0-9_]+(::[a-zA-Z0-9_]+)*")]
    Dotted,
    /// An integer in any base, or a float given by its bits.
    #[regex(r"[0-9][0-9a-zA-Z]*", priority = 2)]
    Number,
    #[regex(r"[0-9]+\.[0-9]*([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+", priority = 3)]
    Decimal,
    #[token("\"", string)]
    String,
    #[regex(r"[-+*/%&|^~!?:;,=<>@(){}\[\]]|<<|>>|<=|>=|==|!=|&&|\|\|")]
    Punctuation,
    #[token("//", line_comment)]
    #[token("#", line_comment)]
    #[token("@@DWARF", line_comment)]
    #[token("/*", block_comment)]
    Invalid,
    End,
}

fn line_comment(lexer: &mut Lexer<Token>) -> logos::Skip {
    let rest = lexer.remainder();
    lexer.bump(rest.find('\n').unwrap_or(rest.len()));
    logos::Skip
}

fn block_comment(lexer: &mut Lexer<Token>) -> FilterResult<(), ()> {
    let Some(end) = lexer.remainder().find("*/") else { return FilterResult::Error(()) };
    lexer.bump(end + 2);
    FilterResult::Skip
}

fn string(lexer: &mut Lexer<Token>) -> bool {
    let mut escaped = false;
    let line = lexer.remainder().bytes().take_while(|&byte| byte != b'\n');
    let end = line.enumerate().find(|&(_, byte)| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    end.map(|(end, _)| lexer.bump(end + 1)).is_some()
}

pub struct Cursor<'a> {
    lexer: Lexer<'a, Token>,
    pub token: Token,
    pub text: &'a str,
    /// The line of the current token.
    pub line: u32,
    /// The line of the token before it.
    previous_line: u32,
}

impl<'a> Cursor<'a> {
    /// `line` is the number of the source's first line.
    pub fn at_line(source: &'a str, line: u32) -> Self {
        let lexer = Token::lexer(source);
        let mut cursor = Self { lexer, token: Token::End, text: "", line, previous_line: line };
        cursor.advance();
        cursor
    }

    pub fn source(&self) -> &'a str {
        self.lexer.source()
    }

    /// Where the current token starts.
    pub fn offset(&self) -> usize {
        self.lexer.span().start
    }

    /// What follows the current token.
    pub fn remainder(&self) -> &'a str {
        self.lexer.remainder()
    }

    /// Passes the current token and that many bytes after it.
    pub fn skip(&mut self, bytes: usize) {
        self.lexer.bump(bytes);
        self.advance();
    }

    /// Moves on, and gives the text of the token that was current.
    pub fn advance(&mut self) -> &'a str {
        let (text, from) = (self.text, self.lexer.span().start);
        self.previous_line = self.line;
        let Some(token) = self.lexer.next() else {
            (self.token, self.text) = (Token::End, "");
            return text;
        };
        self.token = token.unwrap_or(Token::Invalid);
        let (source, span) = (self.lexer.source(), self.lexer.span());
        self.text = source.get(span.clone()).unwrap_or("\u{fffd}");
        let passed = &source.as_bytes()[from..span.start];
        self.line += match passed.len() {
            ..64 => passed.iter().filter(|&&byte| byte == b'\n').count(),
            _ => memchr::memchr_iter(b'\n', passed).count(),
        } as u32;
        text
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.text == text;
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            return Ok(());
        }
        let error = self.expected(&format!("`{text}`"));
        // A missing terminator belongs to the statement that lacks it.
        Err(if text == ";" { ParseError { line: self.previous_line, ..error } } else { error })
    }

    pub fn take(&mut self, token: Token, what: &str) -> Result<&'a str> {
        if self.token == token { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    /// A string's text, without its quotes and with its escapes as written.
    pub fn string(&mut self) -> Result<&'a str> {
        let quoted = self.take(Token::String, "a string")?;
        Ok(&quoted[1..quoted.len() - 1])
    }

    /// The source from the current token up to `end`, which is consumed.
    pub fn text_until(&mut self, end: &str) -> Result<String> {
        let mut words = Vec::new();
        while self.text != end && !matches!(self.token, Token::End | Token::Invalid) {
            words.push(self.advance());
        }
        self.expect(end)?;
        Ok(words.join(" "))
    }

    /// Passes a `{}` block that holds no other, without lexing it: DWARF is most of a `-G` module.
    pub fn skip_block(&mut self) -> Result<()> {
        if self.text != "{" {
            return Err(self.expected("`{`"));
        }
        let rest = self.lexer.remainder();
        let mut from = 0;
        while let Some(found) = rest[from..].find('}') {
            let brace = from + found;
            let line = rest[from..brace].rsplit('\n').next().unwrap_or_default();
            if !line.contains("//") {
                self.skip(brace + 1);
                return Ok(());
            }
            from = rest[brace..].find('\n').map_or(rest.len(), |end| brace + end);
        }
        Err(self.error("this section has no closing `}`"))
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        ParseError { line: self.line, message: message.into() }
    }

    /// An error in the token that was just consumed.
    pub fn error_behind(&self, message: impl Into<String>) -> ParseError {
        ParseError { line: self.previous_line, message: message.into() }
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let shown: String = self.text.chars().take(40).flat_map(char::escape_debug).collect();
        match self.token {
            Token::End => self.error(format!("expected {what}, found the end of the text")),
            _ => self.error(format!("expected {what}, found `{shown}`")),
        }
    }
}
