//! A `[[suppress]]` table.

use std::fmt;

use gpusan_core::Kind;
pub use gpusan_core::pattern::Pattern;

use crate::{Finding, names};

/// What a rule can ask of a finding, besides its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Kernel,
    File,
    Function,
    Call,
    Crate,
    Test,
}

impl Field {
    fn key(self) -> &'static str {
        match self {
            Field::Kernel => "kernel",
            Field::File => "file",
            Field::Function => "function",
            Field::Call => "call",
            Field::Crate => "crate",
            Field::Test => "test",
        }
    }

    /// What the finding has for this field; any one of them may match.
    fn values<'a>(self, finding: &'a Finding, test: &'a str) -> Vec<&'a str> {
        let frames = finding.stack.iter();
        let mut values: Vec<&str> = match self {
            Field::Kernel => finding.kernel.iter().map(String::as_str).collect(),
            Field::File => {
                finding.sites().flat_map(|site| [site.portable_file(), &site.file]).collect()
            }
            Field::Function => frames.map(|frame| frame.function.as_str()).collect(),
            Field::Call => vec![&finding.call],
            Field::Crate => frames.filter_map(|frame| frame.crate_name.as_deref()).collect(),
            Field::Test => vec![test],
        };
        values.retain(|value| !value.is_empty());
        values.dedup();
        values
    }

    fn matches(self, pattern: &Pattern, value: &str) -> bool {
        pattern.matches(value)
            || match self {
                Field::Kernel | Field::Function => pattern.matches_function(value),
                Field::Crate => {
                    pattern.as_str().replace('-', "_") == value
                        || pattern.matches(&value.replace('_', "-"))
                }
                Field::Call => names::call(pattern.as_str()) == value,
                Field::File | Field::Test => false,
            }
    }
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub kind: Kind,
    pub conditions: Vec<(Field, Pattern)>,
    pub reason: String,
    /// Where it is written, as `FILE:LINE`.
    pub origin: String,
}

impl Rule {
    /// A rule that silences this finding, and little else.
    pub fn silencing(finding: &Finding, test: &str) -> Self {
        let first =
            |field: Field| Some((field, Pattern::literal(field.values(finding, test).first()?)?));
        let actor = first(Field::Kernel).or_else(|| first(Field::Call));
        let place = first(Field::File).or_else(|| first(Field::Test));
        Self {
            kind: finding.kind,
            conditions: actor.into_iter().chain(place).collect(),
            reason: "TODO: say why this is acceptable".to_owned(),
            origin: String::new(),
        }
    }

    pub fn matches(&self, finding: &Finding, test: &str) -> bool {
        self.kind == finding.kind && self.unmet(finding, test).next().is_none()
    }

    fn unmet<'a>(
        &'a self,
        finding: &'a Finding,
        test: &'a str,
    ) -> impl Iterator<Item = &'a (Field, Pattern)> {
        self.conditions.iter().filter(move |(field, pattern)| {
            !field.values(finding, test).iter().any(|value| field.matches(pattern, value))
        })
    }

    /// Names the nearest finding, and the fields in which it differs.
    pub(super) fn why_unused<'a>(
        &self,
        findings: impl Iterator<Item = (&'a str, &'a Finding)>,
    ) -> String {
        let compared =
            findings.map(|(test, finding)| (self.differences(finding, test), test, finding));
        let distance =
            |differences: &[(f64, String)]| differences.iter().map(|(far, _)| far).sum::<f64>();
        let nearest = compared.min_by(|a, b| distance(&a.0).total_cmp(&distance(&b.0)));
        let Some((differences, test, finding)) = nearest else {
            return "the run had no findings, so it may no longer be needed".to_owned();
        };
        let place = finding.location.as_ref().map(|it| format!(" at {}:{}", it.file, it.line));
        let differences: Vec<String> = differences.into_iter().map(|(_, text)| text).collect();
        format!(
            "the nearest finding is {}{} in `{test}`, where {}",
            finding.kind,
            place.unwrap_or_default(),
            differences.join(", and ")
        )
    }

    /// Each with a distance between 1 and 2.
    fn differences(&self, finding: &Finding, test: &str) -> Vec<(f64, String)> {
        let kind = (self.kind != finding.kind)
            .then(|| (1.9, format!("`kind` is \"{}\", not \"{}\"", finding.kind, self.kind)));
        let fields = self.unmet(finding, test).map(|(field, pattern)| {
            let (key, wanted) = (field.key(), pattern.as_str());
            let values = field.values(finding, test).into_iter();
            let scored = values.map(|value| (2.0 - strsim::jaro(value, wanted), value));
            match scored.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((distance, value)) => {
                    (distance, format!("`{key}` is \"{value}\", not \"{wanted}\""))
                }
                None => (2.0, format!("there is no `{key}` to match \"{wanted}\"")),
            }
        });
        kind.into_iter().chain(fields).collect()
    }
}

/// As a table for `gpusan.toml`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "[[suppress]]\nkind = \"{}\"", self.kind)?;
        for (field, pattern) in &self.conditions {
            writeln!(f, "{} = {}", field.key(), quoted(pattern.as_str()))?;
        }
        writeln!(f, "reason = {}", quoted(&self.reason))
    }
}

/// A TOML string that is on one line and steers no terminal.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
