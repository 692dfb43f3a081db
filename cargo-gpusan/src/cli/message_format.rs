//! `--message-format`, which takes cargo's values and two more.

use clap::ValueEnum;

use crate::error::{Error, Result};

/// What findings are printed as, besides text for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum MessageFormat {
    /// `github` in GitHub Actions, else `human`
    Auto,
    /// Only text for people
    Human,
    /// The same, with the compiler's messages on one line each
    Short,
    /// Also GitHub's annotations
    Github,
    /// Cargo's JSON messages on standard output, with findings as diagnostics
    Json,
    /// The same, with one line as each diagnostic's rendered text
    JsonDiagnosticShort,
    /// The same, with colour in the rendered text
    JsonDiagnosticRenderedAnsi,
    /// Cargo's JSON messages, with diagnostics as text on standard error
    JsonRenderDiagnostics,
}

/// All the values that were given, which combine as cargo's do.
pub struct MessageFormats(Vec<MessageFormat>);

impl MessageFormats {
    pub fn new(given: Vec<MessageFormat>) -> Result<Self> {
        let formats = Self(given);
        let is_text = formats.has(MessageFormat::Human) || formats.has(MessageFormat::Short);
        if is_text && formats.is_json() {
            return Err(Error::Usage("`--message-format` cannot be both text and JSON".into()));
        }
        Ok(formats)
    }

    pub fn has(&self, format: MessageFormat) -> bool {
        self.0.contains(&format)
    }

    pub fn is_json(&self) -> bool {
        use MessageFormat::*;
        self.0.iter().any(|format| !matches!(format, Auto | Human | Short | Github))
    }

    /// Whether diagnostics are among the JSON messages.
    pub fn has_json_diagnostics(&self) -> bool {
        self.is_json() && !self.has(MessageFormat::JsonRenderDiagnostics)
    }

    /// The value for cargo, which always has to give JSON, since that names the executables.
    pub fn for_cargo(&self) -> String {
        use MessageFormat::*;
        let modifiers = [
            ("json-render-diagnostics", !self.has_json_diagnostics()),
            ("json-diagnostic-short", self.has(Short) || self.has(JsonDiagnosticShort)),
            ("json-diagnostic-rendered-ansi", self.has(JsonDiagnosticRenderedAnsi)),
        ];
        let wanted = modifiers.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name);
        ["json"].into_iter().chain(wanted).collect::<Vec<_>>().join(",")
    }
}
