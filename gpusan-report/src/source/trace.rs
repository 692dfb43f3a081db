//! Traces a line of source that was compiled from a string back to where it is written.
//!
//! The string may be a whole file, a literal, several of them joined, or a filled-in template. So
//! the line is sought by its content: of all the written lines that resemble it, the one wins whose
//! neighbours agree best with its own. Too little agreement counts as none, since generated code
//! shares its commonest lines with every kernel.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::Workspace;
use super::literals::{self, LiteralPosition, WrittenLine};

/// How many lines to each side may suggest where a line came from.
const ANCHOR_DISTANCE: usize = 6;
/// Lines are indexed by this many characters of their start, which templates seldom change.
const KEY_CHARACTERS: usize = 14;
/// A comparison of neighbours ends after this many unlike lines in a row.
const MOST_MISSES: usize = 3;
/// This many agreeing characters are no accident, unless the string is far longer.
const TELLING_CHARACTERS: usize = 120;
const MOST_INDEXED_BYTES: usize = 64 << 20;

struct Document {
    file: String,
    lines: Vec<WrittenLine>,
}

/// An index of the workspace's text.
pub struct Tracer {
    documents: Vec<Document>,
    /// Documents and lines by [`key`].
    index: HashMap<String, Vec<(usize, usize)>>,
}

impl Tracer {
    pub fn new(workspace: &Workspace) -> Self {
        let (mut documents, mut bytes) = (Vec::new(), 0);
        for path in workspace.sources() {
            let Some(text) = workspace.read(path) else { continue };
            bytes += text.len();
            if bytes > MOST_INDEXED_BYTES {
                break;
            }
            documents.extend(Document::read(&path.to_string_lossy(), &text));
        }
        Self::index(documents)
    }

    fn index(documents: Vec<Document>) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (number, document) in documents.iter().enumerate() {
            for (at, line) in document.lines.iter().enumerate() {
                if let Some(key) = key(&line.text) {
                    index.entry(key).or_default().push((number, at));
                }
            }
        }
        Self { documents, index }
    }

    /// The file and position at which a position in `compiled` is written.
    ///
    /// Between equally good places, the one nearest to a file and line in `callers` wins.
    pub fn trace(
        &self,
        compiled: &[&str],
        (line, column): LiteralPosition,
        callers: &[(&str, u32)],
    ) -> Option<(&str, LiteralPosition)> {
        let at = (line as usize).checked_sub(1).filter(|&at| at < compiled.len())?;
        let whole: usize = compiled.iter().map(|line| weight(line)).sum();
        let scored =
            self.candidates(compiled, at).into_iter().filter_map(|(number, written_at)| {
                let document = &self.documents[number];
                let agreement = document.agreement(written_at, compiled, at)?;
                let is_telling = agreement.characters >= TELLING_CHARACTERS.max(whole / 8).min(400)
                    || agreement.characters * 2 >= whole
                    || agreement.has_function_head;
                is_telling.then_some((agreement.characters, document, &document.lines[written_at]))
            });
        let (_, document, written) = scored.min_by_key(|(characters, document, written)| {
            // A literal that is an argument starts on the line of its call.
            let first_line = written.position(0).0.saturating_sub(at as u32);
            (Reverse(*characters), distance(&document.file, first_line, callers))
        })?;
        let indent = |text: &str| text.chars().take_while(|c| c.is_whitespace()).count() as u32;
        let is_verbatim = written.text.trim() == compiled[at].trim();
        let into_text =
            column.saturating_sub(1 + indent(compiled[at])).min(written.text.len() as u32);
        let index = indent(&written.text) + if is_verbatim { into_text } else { 0 };
        Some((&document.file, written.position(index)))
    }

    /// The written lines that stand to some line like a neighbour's as line `at` does.
    fn candidates(&self, compiled: &[&str], at: usize) -> BTreeSet<(usize, usize)> {
        let anchors =
            at.saturating_sub(ANCHOR_DISTANCE)..compiled.len().min(at + ANCHOR_DISTANCE + 1);
        let mut candidates = BTreeSet::new();
        for anchor in anchors {
            let places = key(compiled[anchor]).and_then(|key| self.index.get(&key));
            for &(document, line) in places.into_iter().flatten() {
                candidates.extend((line + at).checked_sub(anchor).map(|line| (document, line)));
            }
        }
        candidates
    }
}

#[derive(Default)]
struct Agreement {
    characters: usize,
    /// Whether the agreeing lines reach up to the head of the function that holds the line.
    has_function_head: bool,
}

impl Document {
    fn read(file: &str, text: &str) -> Vec<Document> {
        let readings = if file.ends_with(".rs") {
            let mut readings = Vec::from(literals::readings(text));
            // Doctests hold kernels too.
            if text.contains("```") {
                readings.extend(literals::readings(&only_documentation(text)));
            }
            readings
        } else {
            vec![text.lines().zip(1..).map(|(text, at)| WrittenLine::verbatim(text, at)).collect()]
        };
        let mut documents: Vec<_> =
            readings.into_iter().map(|lines| Document { file: file.to_owned(), lines }).collect();
        documents
            .dedup_by_key(|it| (it.lines.len(), it.lines[..].first().map(|line| line.position(0))));
        documents
    }

    /// `None` if the two lines themselves are unlike.
    fn agreement(&self, written_at: usize, compiled: &[&str], at: usize) -> Option<Agreement> {
        let own = &self.lines.get(written_at)?.text;
        likeness(own, compiled[at]).filter(|_| could_become(own, compiled[at]))?;
        let mut agreement = Agreement::default();
        let upwards = self.lines[..=written_at].iter().rev().zip(compiled[..=at].iter().rev());
        let downwards = self.lines[written_at + 1..].iter().zip(&compiled[at + 1..]);
        let is_head = |line: &str| line.contains("__global__") || line.contains("__device__");
        for (pairs, is_upwards) in
            [(upwards.collect::<Vec<_>>(), true), (downwards.collect(), false)]
        {
            let (mut misses, mut is_unbroken) = (0, is_upwards);
            for (written, compiled) in pairs {
                let Some(shared) = likeness(&written.text, compiled) else {
                    (misses, is_unbroken) = (misses + 1, false);
                    if misses == MOST_MISSES {
                        break;
                    }
                    continue;
                };
                misses = 0;
                agreement.characters += shared;
                agreement.has_function_head |=
                    is_unbroken && is_head(compiled) && shared * 5 >= weight(compiled) * 4;
            }
        }
        Some(agreement)
    }
}

/// The code blocks of a file's doc comments, each character in its place.
fn only_documentation(rust: &str) -> String {
    let mut is_code = false;
    let lines = rust.lines().map(|line| {
        let marker = ["///", "//!"].into_iter().find(|it| line.trim_start().starts_with(it));
        let is_fence = line.contains("```");
        is_code = marker.is_some() && is_code != is_fence;
        match marker {
            Some(marker) if is_code && !is_fence => line.replacen(marker, "   ", 1) + "\n",
            _ => "\n".to_owned(),
        }
    });
    lines.collect()
}

fn weight(line: &str) -> usize {
    line.bytes().filter(|byte| !byte.is_ascii_whitespace()).count()
}

fn key(line: &str) -> Option<String> {
    // Format strings double their braces.
    let telling = line.chars().filter(|c| !c.is_whitespace() && !matches!(c, '{' | '}'));
    Some(telling.take(KEY_CHARACTERS).collect::<String>()).filter(|key| key.len() > 2)
}

/// How many characters of a compiled line a written one accounts for, if it is at least half.
fn likeness(written: &str, compiled: &str) -> Option<usize> {
    let whole = weight(compiled);
    if written.trim() == compiled.trim() {
        return Some(whole);
    }
    if fills_template(written, compiled) {
        return Some(whole.saturating_sub(1));
    }
    let mut unused: HashMap<&str, usize> = HashMap::new();
    tokens(written).for_each(|token| *unused.entry(token).or_default() += 1);
    let mut take =
        |token: &&str| unused.get_mut(*token).filter(|left| **left > 0).map(|left| *left -= 1);
    let shared: usize = tokens(compiled).filter(|token| take(token).is_some()).map(str::len).sum();
    // An exact copy is to win over a line with the same tokens in another order.
    (shared * 2 >= whole.max(1) && shared * 4 >= weight(written)).then(|| shared.saturating_sub(2))
}

/// Whether a compiled line is a written one with the holes of `format!` filled in.
fn fills_template(written: &str, compiled: &str) -> bool {
    let (mut fixed, mut rest) = (vec![String::new()], written.trim().chars().peekable());
    while let Some(character) = rest.next() {
        if character == '{' && rest.next_if_eq(&'{').is_none() {
            if rest.find(|&inside| inside == '}' || inside.is_whitespace()) != Some('}') {
                return false;
            }
            fixed.push(String::new());
        } else if character != '}' || rest.next_if_eq(&'}').is_some() {
            fixed.last_mut().into_iter().for_each(|text| text.push(character));
        }
    }
    let Some((first, others)) = fixed.split_first().filter(|_| weight(&fixed.concat()) > 2) else {
        return false;
    };
    let after = |rest: &str, text: &String| rest.find(text.as_str()).map(|at| at + text.len());
    let start = compiled.trim().strip_prefix(first.as_str());
    let end = others
        .iter()
        .fold(start, |rest, text| rest.and_then(|rest| Some(&rest[after(rest, text)?..])));
    end.is_some_and(|end| end.is_empty() || !others.is_empty())
}

/// Whether filling in names could turn one line into a part of the other. Only a name that is gone
/// can have been filled in; any other difference makes the written line another kernel's.
fn could_become(written: &str, compiled: &str) -> bool {
    let own: Vec<&str> = tokens(compiled).collect();
    let present: BTreeSet<&str> = own.iter().copied().collect();
    let is_hole = |token: &&str| {
        token.starts_with(['{', '}', '$', '@', '%', '#'])
            || token.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && !present.contains(token)
    };
    let pattern: Vec<&str> = tokens(written).collect();
    let mut fixed = pattern.split(is_hole).filter(|stretch| !stretch.is_empty());
    let rest = fixed.try_fold(&own[..], |rest, stretch| {
        let at = rest.windows(stretch.len()).position(|window| window == stretch)?;
        Some(&rest[at + stretch.len()..])
    });
    rest.is_some() || fills_template(written, compiled)
}

fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut rest = line;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let word = rest.find(|character| !is_word(character)).unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(word.max(rest.chars().next()?.len_utf8()));
        Some(token)
    })
}

/// Small for a place shortly before a caller, and next for a file whose path is like a caller's.
fn distance(file: &str, line: u32, callers: &[(&str, u32)]) -> impl Ord + use<> {
    let to_caller = |&(caller, caller_line): &(&str, u32)| {
        let shared = file.split('/').zip(caller.split('/')).take_while(|(a, b)| a == b).count();
        let lines = (file == caller).then(|| (line > caller_line, line.abs_diff(caller_line)));
        (lines.is_none(), lines, Reverse(shared))
    };
    callers.iter().map(to_caller).min()
}

#[cfg(test)]
mod tests;
