//! Reads the text of `gpusan.toml`. Every mistake is reported with its line.

use std::path::PathBuf;
use std::time::Duration;

use gpusan_core::Kind;
use gpusan_report::suppress::{Field, Pattern, Rule, Suppressions};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{Config, FILE_NAME, Override};
use crate::backend;
use crate::cli::CheckOptions;
use crate::cli::values::{self, CheckName};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    backend: Option<backend::Choice>,
    arch: Option<Arch>,
    devices: Option<Devices>,
    timeout: Option<Timeout>,
    checks: Option<Vec<CheckName>>,
    kernels: Option<Vec<Kernels>>,
    deny: Option<Vec<KindName>>,
    seed: Option<u64>,
    deep: Option<bool>,
    require_launch: Option<bool>,
    only_annotated: Option<bool>,
    baseline: Option<PathBuf>,
    r#override: Vec<Spanned<OverrideTable>>,
    suppress: Vec<Spanned<SuppressTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct OverrideTable {
    test: Option<Glob>,
    package: Option<Glob>,
    arch: Option<Arch>,
    devices: Option<Devices>,
    timeout: Option<Timeout>,
    checks: Option<Vec<CheckName>>,
    kernels: Option<Vec<Kernels>>,
    deny: Option<Vec<KindName>>,
    allow: Option<Vec<KindName>>,
    needs_gpu: Option<bool>,
    seed: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SuppressTable {
    kind: KindName,
    kernel: Option<Glob>,
    file: Option<Glob>,
    function: Option<Glob>,
    call: Option<Glob>,
    #[serde(rename = "crate")]
    crate_name: Option<Glob>,
    test: Option<Glob>,
    reason: String,
}

/// Declares a value that is read as the flag of the same meaning is.
macro_rules! parsed {
    ($name:ident($type:ty) by $parse:expr) => {
        struct $name($type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = match toml::Value::deserialize(deserializer)? {
                    toml::Value::String(text) => text,
                    toml::Value::Integer(number) => number.to_string(),
                    toml::Value::Float(number) => number.to_string(),
                    other => {
                        return Err(D::Error::custom(format!(
                            "expected a string, not {}",
                            other.type_str()
                        )));
                    }
                };
                $parse(&text).map(Self).map_err(D::Error::custom)
            }
        }
    };
}

parsed!(Arch(u32) by values::arch);
parsed!(Devices(u32) by values::devices);
parsed!(Timeout(Duration) by values::duration);
parsed!(KindName(Kind) by values::kind);
parsed!(Kernels(String) by values::kernels);
parsed!(Glob(Pattern) by Pattern::new);

fn kinds(names: Option<Vec<KindName>>) -> Option<Vec<Kind>> {
    names.map(|names| names.into_iter().map(|name| name.0).collect())
}

fn kernels(lists: Option<Vec<Kernels>>) -> Option<Vec<String>> {
    lists.map(|lists| lists.into_iter().map(|list| list.0).collect())
}

pub fn parse(text: &str) -> Result<Config, String> {
    let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let place = |offset: usize| {
        format!("{FILE_NAME}:{}", line_starts.partition_point(|&it| it <= offset) + 1)
    };
    let file: File = toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_starts.partition_point(|&start| start <= offset));
        let lookalike = line.and_then(lookalike).unwrap_or_default();
        format!("{}: {}{lookalike}", place(offset), reworded(error.message()))
    })?;

    let overrides =
        file.r#override.into_iter().map(|table| (place(table.span().start), table.into_inner()));
    let overrides = overrides.map(|(origin, table)| table.read(&origin));
    let rules =
        file.suppress.into_iter().map(|table| (place(table.span().start), table.into_inner()));
    let rules = rules.map(|(origin, table)| table.read(origin));
    Ok(Config {
        overrides: overrides.collect::<Result<_, _>>()?,
        suppressions: Suppressions {
            rules: rules.collect::<Result<_, _>>()?,
            ..Suppressions::default()
        },
        defaults: CheckOptions {
            backend: file.backend,
            arch: file.arch.map(|arch| arch.0),
            devices: file.devices.map(|devices| devices.0),
            timeout: file.timeout.map(|timeout| timeout.0),
            checks: file.checks,
            kernels: kernels(file.kernels),
            deny: kinds(file.deny),
            seed: file.seed,
            deep: file.deep,
            require_launch: file.require_launch,
            only_annotated: file.only_annotated,
            baseline: file.baseline,
            ..CheckOptions::default()
        },
        given: CheckOptions::default(),
    })
}

impl OverrideTable {
    fn read(self, origin: &str) -> Result<Override, String> {
        if self.test.is_none() && self.package.is_none() {
            return Err(format!("{origin}: an override needs a `test` or a `package` to apply to"));
        }
        let options = CheckOptions {
            arch: self.arch.map(|arch| arch.0),
            devices: self.devices.map(|devices| devices.0),
            timeout: self.timeout.map(|timeout| timeout.0),
            checks: self.checks,
            kernels: kernels(self.kernels),
            deny: kinds(self.deny),
            allow: kinds(self.allow),
            needs_gpu: self.needs_gpu,
            seed: self.seed,
            ..CheckOptions::default()
        };
        Ok(Override {
            test: self.test.map(|it| it.0),
            package: self.package.map(|it| it.0),
            options,
        })
    }
}

impl SuppressTable {
    fn read(self, origin: String) -> Result<Rule, String> {
        if self.reason.trim().is_empty() {
            return Err(format!(
                "{origin}: the `reason` is empty; say why the finding is acceptable"
            ));
        }
        let conditions = [
            (Field::Kernel, self.kernel),
            (Field::File, self.file),
            (Field::Function, self.function),
            (Field::Call, self.call),
            (Field::Crate, self.crate_name),
            (Field::Test, self.test),
        ];
        let conditions = conditions.into_iter().filter_map(|(field, glob)| Some((field, glob?.0)));
        Ok(Rule {
            kind: self.kind.0,
            conditions: conditions.collect(),
            reason: self.reason,
            origin,
        })
    }
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn reworded(message: &str) -> String {
    let suggestion = [("unknown field `", "key"), ("unknown variant `", "value")].iter().find_map(
        |(start, what)| {
            let (given, expected) = message.strip_prefix(start)?.rsplit_once("`, expected ")?;
            let nearest =
                values::nearest(&given.to_lowercase(), expected.split('`').skip(1).step_by(2))?;
            Some(format!("unknown {what} `{given}`; did you mean `{nearest}`?"))
        },
    );
    suggestion.unwrap_or_else(|| message.trim().replace("missing field", "missing key"))
}

/// Text pasted from a page may have spaces and quotes that only look like TOML's.
fn lookalike(line: &str) -> Option<String> {
    let is_lookalike =
        |it: &char| !it.is_ascii() && (it.is_whitespace() || "“”‘’\u{200b}".contains(*it));
    let code = u32::from(line.chars().find(is_lookalike)?);
    Some(format!("; the line has U+{code:04X}, which is not a plain space or quote"))
}
