//! The options that several subcommands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Arg, Args, ValueEnum};
use gpusan_core::Kind;
use serde::{Deserialize, Serialize};

use super::values::{self, Check};
use crate::backend;

/// What is checked, and what fails. Whatever is not given may come from `gpusan.toml`.
#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Checking")]
pub struct CheckOptions {
    /// Where kernels run [default: auto]
    #[arg(long, env = "GPUSAN_BACKEND")]
    pub backend: Option<backend::Choice>,
    /// The device that the CPU emulates [default: sm_80]
    #[arg(long, env = "GPUSAN_ARCH", value_name = "sm_NN", value_parser = values::arch)]
    pub arch: Option<u32>,
    /// The longest that one test or program may take
    #[arg(long, env = "GPUSAN_TIMEOUT", value_name = "SECONDS", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Make only these checks
    #[arg(long, env = "GPUSAN_CHECKS", value_name = "CHECKS", value_delimiter = ',')]
    pub checks: Option<Vec<Check>>,
    /// Check only the kernels whose names match this glob; repeatable
    #[arg(long = "kernel", env = "GPUSAN_KERNEL", value_name = "PATTERN")]
    pub kernels: Option<Vec<String>>,
    /// Make the warnings of this kind errors; repeatable
    #[arg(long, env = "GPUSAN_DENY", value_name = "KIND", value_delimiter = ',', value_parser = values::kind)]
    pub deny: Option<Vec<Kind>>,
    /// The kinds that do not fail a test, which only an override can name.
    #[arg(skip)]
    pub allow: Option<Vec<Kind>>,
    /// Vary the order of blocks, warps and lanes
    #[arg(long, env = "GPUSAN_SEED", value_name = "N")]
    pub seed: Option<u64>,
    /// Build kernels with -G: slower, and finds faults that the optimiser removes
    #[arg(long, env = "GPUSAN_DEEP", switch())]
    pub deep: Option<bool>,
    /// Fail a run in which no kernel was checked
    #[arg(long, env = "GPUSAN_REQUIRE_LAUNCH", switch())]
    pub require_launch: Option<bool>,
    /// Let findings fail only the tests marked #[gpusan::test]
    #[arg(long, env = "GPUSAN_ONLY_ANNOTATED", switch())]
    pub only_annotated: Option<bool>,
    /// Fail only on findings that are not in this file
    #[arg(long, env = "GPUSAN_BASELINE", value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Accept all of this run's findings, and write them as a baseline
    #[arg(long, value_name = "FILE")]
    pub write_baseline: Option<PathBuf>,
    /// Fetch NVIDIA's compilers if they are missing
    #[arg(long, env = "GPUSAN_FETCH_TOOLKIT", value_parser = FalseyValueParser::new())]
    pub fetch_toolkit: bool,
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Write the JSON report
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write the findings as SARIF 2.1.0
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,
    /// Print findings for tools too
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub message_format: MessageFormat,
    /// Show which kernel lines and branches were reached
    #[arg(long)]
    pub coverage: bool,
    /// The same, and write that as an lcov file [default: target/gpusan/lcov.info]
    #[arg(long, value_name = "FILE")]
    pub lcov: Option<PathBuf>,
    /// Print, for each finding, a rule for gpusan.toml that would silence it
    #[arg(long)]
    pub print_suppressions: bool,
}

/// What findings are printed as, besides text for people.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MessageFormat {
    /// `github` in GitHub Actions, else `human`
    #[default]
    Auto,
    /// Only text for people
    Human,
    /// Also GitHub's annotations
    Github,
    /// Cargo's JSON messages on standard output, with findings as diagnostics
    Json,
    /// The same, with colour in the rendered text
    JsonDiagnosticRenderedAnsi,
}

impl MessageFormat {
    /// Cargo's name for a format that is JSON.
    pub fn cargo_name(self) -> Option<&'static str> {
        match self {
            Self::Json => Some("json"),
            Self::JsonDiagnosticRenderedAnsi => Some("json-diagnostic-rendered-ansi"),
            Self::Auto | Self::Human | Self::Github => None,
        }
    }
}

trait Switch {
    /// A flag without a value, which a variable can also turn off against `gpusan.toml`.
    fn switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self) -> Self {
        self.value_parser(FalseyValueParser::new()).num_args(0).default_missing_value("true")
    }
}
