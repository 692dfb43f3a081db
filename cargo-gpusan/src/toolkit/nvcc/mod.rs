//! Stands in front of nvcc, so that kernels get line info and keep their PTX.

mod arguments;
mod cache;
mod words;

pub use arguments::Arguments;
pub use words::{APPENDED_VARIABLE, PREPENDED_VARIABLE};

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use self::arguments::{DEVICE_DEBUG, LINE_INFO};
use self::cache::Entry;
use crate::error::{Doing, Exit, Result};
use crate::{files, process};

#[derive(Debug, Serialize, Deserialize)]
pub struct Wrapper {
    pub real: PathBuf,
    pub deep: bool,
    /// `None` where there is a card to ask.
    pub emulated_arch: Option<u32>,
    /// The folders that a link searches before the toolkit's.
    pub libraries: Vec<PathBuf>,
}

impl Wrapper {
    pub fn line_flag(&self) -> &'static str {
        if self.deep { DEVICE_DEBUG[0] } else { LINE_INFO[0] }
    }

    /// The variables' flags are among the arguments by now.
    fn nvcc(&self) -> Command {
        let mut nvcc = Command::new(&self.real);
        nvcc.env_remove(PREPENDED_VARIABLE).env_remove(APPENDED_VARIABLE);
        nvcc
    }

    pub fn run(&self, mut arguments: Arguments) -> Result<Exit> {
        if let Some(arch) = self.emulated_arch {
            arguments.settle_architecture(arch);
        }
        arguments.keep_ptx();
        // The CPU runs PTX alone, but users want to hear what `ptxas` says about their own code.
        if self.emulated_arch.is_some() && is_building_a_dependency() {
            arguments.drop_machine_code();
        }
        arguments.add_lines(self.line_flag());
        if self.is_at_odds_with_gcc(&arguments) {
            arguments.push("-Xcompiler=-std=gnu++17");
        }

        let entry = Entry::of(&arguments, || self.nvcc());
        if entry.as_ref().and_then(Entry::restore).is_some() {
            return Ok(Exit::CLEAN);
        }
        let mut nvcc = self.nvcc();
        for folder in &self.libraries {
            nvcc.arg("-L").arg(folder);
        }
        let status = process::tie_to_this_thread(nvcc.args(arguments.0)).status();
        let status = status.doing("run", &self.real)?;
        if let Some(entry) = entry.filter(|_| status.success()) {
            entry.store();
        }
        Ok(status.into())
    }

    /// Whether nvcc would parse as C++17 what GCC, from version 16 on, preprocesses as C++20.
    fn is_at_odds_with_gcc(&self, arguments: &Arguments) -> bool {
        let plan = self.nvcc().arg("--dryrun").args(&arguments.0).stdin(Stdio::null()).output();
        let plan =
            String::from_utf8_lossy(&plan.map(|it| it.stderr).unwrap_or_default()).into_owned();
        let gcc =
            plan.split(' ').find_map(|word| word.strip_prefix("--gnu_version=")?.parse().ok());
        gcc >= Some(16_00_00) && plan.contains(" --c++17 ") && !plan.contains("-std=")
    }
}

/// Whether the caller is the build script of a package that cargo downloaded.
fn is_building_a_dependency() -> bool {
    let package = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    package.zip(files::cargo_home()).is_some_and(|(package, home)| package.starts_with(home))
}
