//! The options that several subcommands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Arg, Args, ValueEnum};
use gpusan_core::Kind;
use serde::{Deserialize, Serialize};

use super::MessageFormat;
use super::values::{self, CheckName};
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
    /// How many devices the CPU emulates [default: 1]
    #[arg(long, env = "GPUSAN_DEVICES", value_name = "N", value_parser = values::devices)]
    pub devices: Option<u32>,
    /// The longest that one test or program may take
    #[arg(long, env = "GPUSAN_TIMEOUT", value_name = "SECONDS", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Make only these checks
    #[arg(long, env = "GPUSAN_CHECKS", value_name = "CHECKS", value_delimiter = ',')]
    pub checks: Option<Vec<CheckName>>,
    /// Check only the kernels whose names, as findings show them, match this glob; repeatable
    #[arg(long = "kernel", env = "GPUSAN_KERNEL", value_name = "GLOB", value_parser = values::kernels)]
    pub kernels: Option<Vec<String>>,
    /// Make the warnings of this kind errors; repeatable
    #[arg(long, env = "GPUSAN_DENY", value_name = "KIND", value_delimiter = ',', value_parser = values::kind)]
    pub deny: Option<Vec<Kind>>,
    /// The kinds that do not fail a test, which only an override can name.
    #[arg(skip)]
    pub allow: Option<Vec<Kind>>,
    /// Whether the test is ignored on the CPU, which only an override can say.
    #[arg(skip)]
    pub needs_gpu: Option<bool>,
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

impl CheckOptions {
    pub fn is_on(&self, check: CheckName) -> bool {
        self.checks.as_ref().is_none_or(|checks| checks.contains(&check))
    }

    /// The names of the checks that are off.
    pub fn checks_off(&self) -> Vec<String> {
        let off = CheckName::value_variants().iter().filter(|&&check| !self.is_on(check));
        off.filter_map(|check| Some(check.to_possible_value()?.get_name().to_owned())).collect()
    }

    /// The globs of the kernels to check; none stands for all.
    pub fn kernel_globs(&self) -> Vec<String> {
        let lists = self.kernels.iter().flatten();
        lists.flat_map(|list| values::globs(list)).map(str::to_owned).collect()
    }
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
    #[arg(
        long,
        value_name = "FORMAT",
        value_delimiter = ',',
        default_value = "auto",
        ignore_case = true
    )]
    pub message_format: Vec<MessageFormat>,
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

trait Switch {
    /// A flag without a value, which a variable can also turn off against `gpusan.toml`.
    fn switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self) -> Self {
        self.value_parser(FalseyValueParser::new()).num_args(0).default_missing_value("true")
    }
}
