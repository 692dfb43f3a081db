//! Stands in front of nvcc, so that kernels get line info and keep their PTX.

mod arguments;
mod cache;
mod words;

pub use arguments::NvccArguments;
pub use words::{APPENDED_VARIABLE, PREPENDED_VARIABLE};

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use self::arguments::{DEVICE_DEBUG, LINE_INFO, OUTPUT, OUTPUT_FOLDER, PTX};
use self::cache::CachedOutput;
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

    pub fn run(&self, mut arguments: NvccArguments) -> Result<Exit> {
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

        let entry = CachedOutput::of(&arguments, || self.nvcc());
        if entry.as_ref().and_then(CachedOutput::restore).is_some() {
            return Ok(Exit::CLEAN);
        }
        // This comes first, so that other files which both calls write end as the user asked.
        let signatures = self.signatures(&arguments);
        let mut nvcc = self.nvcc();
        for folder in &self.libraries {
            nvcc.arg("-L").arg(folder);
        }
        let status = process::tie_to_this_thread(nvcc.args(arguments.0)).status();
        let status = status.doing("run", &self.real)?;
        if let Some((output, notes)) = signatures.filter(|_| status.success())
            && output.is_file()
        {
            let file = File::options().append(true).open(&output);
            file.and_then(|mut file| file.write_all(notes.as_bytes())).doing("write", &output)?;
        }
        if let Some(entry) = entry.filter(|_| status.success()) {
            entry.store();
        }
        Ok(status.into())
    }

    /// For a call that makes PTX: that file, and the comments that give its kernels' types.
    ///
    /// They come from a second compilation, which cannot wait for a launch: the sources may be gone.
    fn signatures(&self, arguments: &NvccArguments) -> Option<(PathBuf, String)> {
        let output =
            arguments.source().filter(|_| arguments.has(PTX)).and(arguments.output("ptx"))?;
        let folder = tempfile::tempdir().ok()?;
        let (mut second, debug_ptx) = (arguments.clone(), folder.path().join("debug.ptx"));
        second.add_lines(DEVICE_DEBUG[0]);
        second.take(OUTPUT);
        second.take(OUTPUT_FOLDER);
        let mut nvcc = self.nvcc();
        nvcc.args(second.0).arg(OUTPUT[0]).arg(&debug_ptx).stdin(Stdio::null());
        process::tie_to_this_thread(&mut nvcc).output().ok()?;
        let text = files::read_text(&debug_ptx).ok()?;
        Some((output, gpusan_types::signature_notes(&text)))
    }

    /// Whether nvcc would parse as C++17 what GCC, from version 16 on, preprocesses as C++20.
    fn is_at_odds_with_gcc(&self, arguments: &NvccArguments) -> bool {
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
