//! Tells gpusan's flags from nextest's, which may be mixed on one command line.

use std::ffi::OsString;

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

#[derive(Parser)]
#[command(bin_name = "cargo gpusan nextest run", no_binary_name = true)]
struct Ours {
    #[command(flatten)]
    checks: CheckOptions,
    #[command(flatten)]
    outputs: OutputOptions,
}

pub struct NextestOptions {
    pub checks: CheckOptions,
    pub outputs: OutputOptions,
    pub cargo: CargoFlags,
    /// For nextest alone.
    pub rest: Vec<OsString>,
}

impl NextestOptions {
    pub fn split(arguments: Vec<OsString>) -> Result<Self> {
        let mut arguments = arguments.into_iter();
        if !arguments.next().is_some_and(|first| first == "run" || first == "r") {
            return Err(Error::Usage("only `cargo gpusan nextest run` is supported".into()));
        }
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
        Ok(Self { checks, outputs, cargo, rest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_goes_to_its_owner() {
        let line = "run --deep -E all() --timeout 5 -r --profile ci --junit=a.xml --target-dir t x -- --seed";
        let options = NextestOptions::split(line.split(' ').map(OsString::from).collect()).unwrap();
        assert_eq!(options.rest, ["-E", "all()", "--profile", "ci", "x", "--", "--seed"]);
        assert_eq!(options.cargo.except(&[]), ["--release", "--target-dir=t"]);
        assert_eq!(
            (options.checks.deep, options.checks.timeout.unwrap().as_secs()),
            (Some(true), 5)
        );
        assert_eq!(options.outputs.junit, Some("a.xml".into()));
    }
}
