//! The command line.

mod cargo_flags;
mod libtest;
pub mod values;

pub use cargo_flags::CargoFlags;
pub use libtest::LibtestArguments;

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand};
use gpusan_core::Kind;
use gpusan_core::harness::RELAUNCH_SUBCOMMAND;
use serde::{Deserialize, Serialize};

use self::cargo_flags::Accepted;
use self::values::Check;
use crate::backend;
use crate::process::reaper;

/// Finds memory errors, races and leaks in CUDA code, with or without a GPU.
#[derive(Debug, Parser)]
#[command(
    name = "cargo-gpusan",
    bin_name = "cargo gpusan",
    version,
    after_help = "\
Exit codes: 0 clean; 101 a test failed or there is an error finding; 2 wrong usage;
1 gpusan could not do its job."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", env = "CARGO_TERM_COLOR", default_value_t)]
    pub color: clap::ColorChoice,
    /// Print no status lines
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl Cli {
    /// Cargo passes the subcommand's own name first; a direct call need not.
    pub fn from_arguments(arguments: Vec<OsString>) -> Self {
        let through_cargo = arguments.first().is_some_and(|first| first == "gpusan");
        let arguments = arguments.into_iter().skip(through_cargo.into());
        Self::parse_from(std::iter::once("cargo-gpusan".into()).chain(arguments))
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the tests, and fail each one that has an error finding
    #[command(
        visible_alias = "t",
        after_help = "\
Examples:
  cargo gpusan test
  cargo gpusan test -p kernels --release matmul -- --nocapture
  cargo gpusan test --require-launch --timeout 120 --report gpusan.json
  cargo gpusan test --seeds 0..16 spin_lock"
    )]
    Test(Box<TestOptions>),
    /// Run a package's program, and show findings as they happen
    #[command(
        visible_alias = "r",
        after_help = "\
Example:
  cargo gpusan run --release --example blur -- photo.png"
    )]
    Run(Box<RunOptions>),
    /// Run any program, and show findings as they happen
    #[command(after_help = "\
Examples:
  cargo gpusan exec -- ./solver input.dat
  cargo gpusan exec --report gpusan.json -- python3 train.py")]
    Exec(Box<ExecOptions>),
    /// Fetch NVIDIA's compilers into the cache, unless they are installed
    Setup,
    /// Say what was found on this machine, and what is missing
    Doctor,
    /// Explain a kind of finding, or list the kinds
    Explain {
        #[arg(value_parser = values::kind)]
        kind: Option<Kind>,
    },
    #[command(name = RELAUNCH_SUBCOMMAND, hide = true)]
    Relaunch {
        executable: PathBuf,
        name: String,
        #[command(flatten)]
        checks: Box<CheckOptions>,
    },
    #[command(name = backend::PROBE_SUBCOMMAND, hide = true)]
    Probe,
    #[command(name = reaper::SUBCOMMAND, hide = true)]
    Reap { folder: PathBuf },
}

#[derive(Debug, Args)]
pub struct TestOptions {
    /// Run only the tests whose names contain this
    pub filter: Option<String>,
    /// Arguments for the test harness, as for `cargo test`
    #[arg(last = true, value_name = "ARGS")]
    pub harness: Vec<String>,
    /// Run this test executable, built elsewhere, in place of cargo's; repeatable
    #[arg(long, value_name = "PATH")]
    pub binary: Vec<PathBuf>,
    /// Run each test with each of these seeds, until one fails
    #[arg(long, value_name = "A..B", value_parser = values::seeds, conflicts_with = "seed")]
    pub seeds: Option<Range<u64>>,
    #[command(flatten)]
    pub checks: CheckOptions,
    #[command(flatten)]
    pub outputs: OutputOptions,
    #[command(flatten)]
    pub cargo: Accepted<true>,
}

#[derive(Debug, Args)]
pub struct RunOptions {
    /// Arguments for the program
    #[arg(trailing_var_arg = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
    #[command(flatten)]
    pub checks: CheckOptions,
    #[command(flatten)]
    pub outputs: OutputOptions,
    #[command(flatten)]
    pub cargo: Accepted<false>,
}

#[derive(Debug, Args)]
pub struct ExecOptions {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub checks: CheckOptions,
    #[command(flatten)]
    pub outputs: OutputOptions,
}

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
    /// Vary the order of blocks, warps and lanes
    #[arg(long, env = "GPUSAN_SEED", value_name = "N")]
    pub seed: Option<u64>,
    /// Build kernels with -G: slower, and finds faults that the optimiser removes
    #[arg(long, env = "GPUSAN_DEEP", value_parser = FalseyValueParser::new(), num_args = 0, default_missing_value = "true")]
    pub deep: Option<bool>,
    /// Fail a run in which no kernel was checked
    #[arg(long, env = "GPUSAN_REQUIRE_LAUNCH", value_parser = FalseyValueParser::new(), num_args = 0, default_missing_value = "true")]
    pub require_launch: Option<bool>,
    /// Let findings fail only the tests marked #[gpusan::test]
    #[arg(long, env = "GPUSAN_ONLY_ANNOTATED", value_parser = FalseyValueParser::new(), num_args = 0, default_missing_value = "true")]
    pub only_annotated: Option<bool>,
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
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
