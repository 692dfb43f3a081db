//! The command line.

mod cargo_flags;
mod libtest;
mod message_format;
mod nextest;
mod options;
pub mod values;

pub use cargo_flags::CargoFlags;
pub use libtest::LibtestArguments;
pub use message_format::{MessageFormat, MessageFormats};
pub use nextest::{NextestArguments, NextestOptions};
pub use options::{CheckOptions, OutputOptions};

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use gpusan_core::Kind;
use gpusan_core::harness::RELAUNCH_SUBCOMMAND;
use gpusan_report::Partition;

use self::cargo_flags::Accepted;
use crate::backend;
use crate::library::Major;
use crate::process::reaper;
use crate::toolkit::fetch::CudaLibrary;
use crate::toolkit::shim;

/// What `doctor` checks when it tries NVRTC.
pub const TRIAL_SUBCOMMAND: &str = "__trial";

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
    pub command: CliCommand,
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

    pub fn completions(shell: clap_complete::Shell) -> String {
        let whole = Self::command();
        let public = whole.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
        let mut command =
            clap::Command::new("cargo-gpusan").args(whole.get_arguments()).subcommands(public);
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "cargo-gpusan", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}

#[derive(Debug, Subcommand)]
pub enum CliCommand {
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
    /// Turn the checks on in a program that was started with --dormant, until Ctrl-C
    #[command(after_help = "\
Examples:
  cargo gpusan exec --dormant -- ./server
  cargo gpusan attach 4242
  cargo gpusan attach 4242 --allocations=30 --timeout 10m --report gpusan.json")]
    Attach(Box<AttachOptions>),
    /// Check the tests while nextest schedules them
    #[command(after_help = "\
The options for checking and output are those of `cargo gpusan test`; all others go to nextest.

Examples:
  cargo gpusan nextest run --profile ci --retries 1 --sarif gpusan.sarif
  cargo gpusan nextest archive --workspace --archive-file tests.tar.zst
  cargo gpusan nextest run --archive-file tests.tar.zst --workspace-remap . --partition hash:1/4")]
    Nextest {
        /// `run` or `archive`, and its arguments
        #[arg(
            required = true,
            trailing_var_arg = true,
            allow_hyphen_values = true,
            value_name = "ARGS"
        )]
        arguments: Vec<OsString>,
    },
    /// Merge JSON reports, show them, and write them in other formats
    #[command(after_help = "\
Example:
  cargo gpusan report part-*.json --report all.json --junit junit.xml")]
    Report {
        /// Files that `--report` wrote
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
        /// Write the findings as a baseline
        #[arg(long, value_name = "FILE")]
        write_baseline: Option<PathBuf>,
        #[command(flatten)]
        outputs: OutputOptions,
    },
    /// Print compute-sanitizer's XML suppressions as rules for gpusan.toml
    #[command(after_help = "\
Example:
  cargo gpusan import-suppressions suppressions.xml >> gpusan.toml")]
    ImportSuppressions { file: PathBuf },
    /// Print a shell's completion script
    #[command(after_help = "\
Example:
  cargo gpusan completions bash > ~/.local/share/bash-completion/completions/cargo-gpusan")]
    Completions { shell: clap_complete::Shell },
    /// Fetch NVIDIA's compilers into the cache, unless they are installed
    Setup {
        /// Fetch this version, whatever is installed; 12 still compiles for sm_50 to sm_72
        #[arg(long, value_name = "VERSION")]
        cuda: Option<Major>,
        /// Add these libraries' headers to the fetched compilers
        #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
        headers: Vec<CudaLibrary>,
    },
    /// Build a CUDA C++ program for `exec`: nvcc, with line info and gpusan's CUDA runtime
    #[command(after_help = "\
Example:
  cargo gpusan nvcc -O2 solver.cu -o solver && cargo gpusan exec -- ./solver")]
    Nvcc {
        /// What `-arch=native` means [default: the card's, or sm_80]
        #[arg(long, env = "GPUSAN_ARCH", value_name = "sm_NN", value_parser = values::arch)]
        arch: Option<u32>,
        /// Arguments for nvcc
        #[arg(
            required = true,
            trailing_var_arg = true,
            allow_hyphen_values = true,
            value_name = "ARGS"
        )]
        arguments: Vec<OsString>,
    },
    /// Say what was found on this machine, and prove it by checking a kernel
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
    #[command(name = shim::SUBCOMMAND, hide = true)]
    Shim {
        settings: String,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    #[command(name = TRIAL_SUBCOMMAND, hide = true)]
    Trial { threads: u32 },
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
    /// Run only the Kth of N parts of the tests; `report` merges the parts
    #[arg(long, value_name = "K/N", value_parser = values::partition)]
    pub partition: Option<Partition>,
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
    /// Track only allocations until `cargo gpusan attach` turns the checks on
    #[arg(long)]
    pub dormant: bool,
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
    /// Track only allocations until `cargo gpusan attach` turns the checks on
    #[arg(long)]
    pub dormant: bool,
    #[command(flatten)]
    pub checks: CheckOptions,
    #[command(flatten)]
    pub outputs: OutputOptions,
}

#[derive(Debug, Args)]
pub struct AttachOptions {
    /// The program, one of its children, or the `cargo gpusan` that started it
    pub pid: u32,
    /// List the live allocations by site, with their growth: at first, this often, and at the end
    #[arg(
        long,
        value_name = "SECONDS",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "10",
        value_parser = values::duration
    )]
    pub allocations: Option<Duration>,
    /// Leave after this long
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub outputs: OutputOptions,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
