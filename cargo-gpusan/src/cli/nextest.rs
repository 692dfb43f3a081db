//! Tells gpusan's flags from nextest's, which may be mixed on one command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{CommandFactory, Parser};

use super::{CargoFlags, CheckOptions, OutputOptions};
use crate::error::{Error, Result};

/// Nextest's flags that say where and how the tests are built, and whether each takes a value.
const OF_THE_BUILD: &[(&str, bool)] = &[
    ("manifest-path", true),
    ("target-dir", true),
    ("target", true),
    ("cargo-profile", true),
    ("config", true),
    ("release", false),
    ("offline", false),
];

/// The flags of `nextest run` that select no tests, and that `nextest list` would refuse or misread.
const OF_THE_RUN_WITH_VALUE: &str = "-j --jobs --test-threads --retries --flaky-result --max-fail \
    --debugger --tracer --no-tests --stress-count --stress-duration --failure-output \
    --success-output --status-level --final-status-level --show-progress --max-progress-running \
    --message-format --message-format-version --cargo-message-format --extract-to";
const OF_THE_RUN_WITHOUT_VALUE: &str = "--fail-fast --ff --no-fail-fast --nff --no-capture \
    --nocapture --no-output-indent --hide-progress-bar --no-input-handler --extract-overwrite \
    --persist-extract-tempdir";

#[derive(Parser)]
#[command(bin_name = "cargo gpusan nextest run", no_binary_name = true)]
struct Ours {
    #[command(flatten)]
    checks: CheckOptions,
    #[command(flatten)]
    outputs: OutputOptions,
}

pub struct NextestOptions {
    /// Whether the subcommand is `archive`, and not `run`.
    pub makes_archive: bool,
    pub checks: CheckOptions,
    pub outputs: OutputOptions,
    pub cargo: CargoFlags,
    pub rest: NextestArguments,
}

impl NextestOptions {
    pub fn split(arguments: Vec<OsString>) -> Result<Self> {
        let mut arguments = arguments.into_iter();
        let makes_archive = match arguments.next().unwrap_or_default().to_str() {
            Some("run" | "r") => false,
            Some("archive") => true,
            _ => {
                return Err(Error::Usage("`cargo gpusan nextest` takes `run` or `archive`".into()));
            }
        };
        let definition = Ours::command();
        let (mut ours, mut cargo, mut rest) = (Vec::new(), CargoFlags::default(), Vec::new());
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy().into_owned();
            let flag =
                if text == "-r" { "release" } else { text.strip_prefix("--").unwrap_or_default() };
            let (name, attached) =
                flag.split_once('=').map_or((flag, None), |(name, it)| (name, Some(it)));
            let own = definition.get_arguments().find(|it| it.get_long() == Some(name));
            if text == "--" {
                rest.push(argument);
                rest.extend(arguments.by_ref());
            } else if name == "rerun" || text.starts_with("-R") {
                return Err(Error::Usage(
                    "nextest does not say which tests `--rerun` selects, so gpusan cannot tell \
                     that all were checked; select them with a filter"
                        .into(),
                ));
            } else if let Some(own) = own.filter(|_| name != "message-format") {
                let takes_value = own
                    .get_num_args()
                    .map_or(own.get_action().takes_values(), |it| it.takes_values());
                ours.push(argument);
                ours.extend(
                    (takes_value && attached.is_none()).then(|| arguments.next()).flatten(),
                );
            } else if let Some(&(name, takes_value)) =
                OF_THE_BUILD.iter().find(|(known, _)| *known == name)
            {
                let next = || takes_value.then(|| arguments.next()?.into_string().ok())?;
                cargo.push(name, attached.map(str::to_owned).or_else(next));
            } else {
                rest.push(argument);
            }
        }
        let Ours { checks, outputs } = Ours::parse_from(ours);
        Ok(Self { makes_archive, checks, outputs, cargo, rest: NextestArguments(rest) })
    }
}

/// The arguments that go on to nextest as they are.
pub struct NextestArguments(Vec<OsString>);

impl NextestArguments {
    pub fn all(&self) -> Vec<OsString> {
        self.0.clone()
    }

    /// The value of the flag with this long name.
    pub fn value(&self, name: &str) -> Option<&OsStr> {
        let flag = format!("--{name}");
        self.0.iter().enumerate().find_map(|(index, argument)| {
            match argument.as_bytes().strip_prefix(flag.as_bytes())? {
                [] => self.0.get(index + 1).map(OsString::as_os_str),
                [b'=', value @ ..] => Some(OsStr::from_bytes(value)),
                _ => None,
            }
        })
    }

    pub fn path(&self, name: &str) -> Option<&Path> {
        self.value(name).map(Path::new)
    }

    pub fn runs_nothing(&self) -> bool {
        self.0
            .iter()
            .any(|argument| matches!(argument.to_str(), Some("--no-run" | "--help" | "-h")))
    }

    /// The arguments with which `nextest list` prints the run's selection as JSON.
    pub fn for_listing(&self) -> Vec<OsString> {
        let is_among = |flags: &str, flag: &str| flags.split(' ').any(|known| known == flag);
        let (mut kept, mut arguments) = (vec!["--message-format=json".into()], self.0.iter());
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            let flag =
                if text.starts_with("-j") { "-j" } else { text.split('=').next().unwrap_or("") };
            if is_among(OF_THE_RUN_WITH_VALUE, &text) {
                arguments.next();
            } else if !is_among(OF_THE_RUN_WITH_VALUE, flag)
                && !is_among(OF_THE_RUN_WITHOUT_VALUE, flag)
            {
                kept.push(argument.clone());
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> NextestOptions {
        NextestOptions::split(line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn each_flag_goes_to_its_owner() {
        let options = split(
            "run --deep -E all() --timeout 5 -r --profile ci --junit=a.xml --target-dir t x -- --seed",
        );
        assert_eq!(options.rest.all(), ["-E", "all()", "--profile", "ci", "x", "--", "--seed"]);
        assert_eq!(options.cargo.except(&[]), ["--release", "--target-dir=t"]);
        assert_eq!(
            (options.checks.deep, options.checks.timeout.unwrap().as_secs()),
            (Some(true), 5)
        );
        assert_eq!(options.outputs.junit, Some("a.xml".into()));
    }

    #[test]
    fn a_listing_keeps_the_selection_and_nothing_else() {
        let rest =
            split("run -j4 a --retries 2 --partition=hash:1/2 -j 1 --nff --no-tests=fail b").rest;
        assert_eq!(rest.for_listing(), ["--message-format=json", "a", "--partition=hash:1/2", "b"]);
        assert_eq!(rest.value("partition").unwrap(), "hash:1/2");
        assert_eq!(rest.value("retries").unwrap(), "2");
    }
}
