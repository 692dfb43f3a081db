//! Proves a compiler and a back end with one kernel, through the commands that a user would run.

use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use gpusan_core::Kind;
use gpusan_report::{Finding, Report};
use tempfile::TempDir;

use crate::cli::TRIAL_SUBCOMMAND;
use crate::error::{Doing, Exit, Result};
use crate::{config, files, process, shell};

const SOURCE: &str = include_str!("trial.cu");
const SOURCE_FILE: &str = "trial.cu";
const ELEMENTS: u32 = 32;

#[derive(Clone, Copy)]
pub enum Compiler {
    Nvcc,
    Nvrtc,
}

pub struct TrialFailure {
    pub what: &'static str,
    /// What the step that failed printed.
    pub output: String,
}

/// A folder with the source, and with no configuration but the defaults.
pub struct Trial(TempDir);

impl Trial {
    pub fn prepare() -> Result<Self> {
        let folder = TempDir::new().doing("write in", env::temp_dir())?;
        files::write(&folder.path().join(SOURCE_FILE), SOURCE.as_bytes())?;
        files::write(&folder.path().join(config::FILE_NAME), b"")?;
        Ok(Self(folder))
    }

    /// `backend` is the value of `--backend`.
    pub fn run(&self, compiler: Compiler, backend: &str) -> Result<Option<TrialFailure>> {
        let program: Vec<OsString> = match compiler {
            Compiler::Nvrtc => vec![files::this_program()?.into(), TRIAL_SUBCOMMAND.into()],
            Compiler::Nvcc => {
                // With no architecture named, nvcc takes the oldest that it knows.
                let (is_built, output) = self.gpusan(["nvcc", SOURCE_FILE, "-o", "trial"], &[])?;
                if !is_built {
                    return Ok(Some(TrialFailure { what: "the kernel does not compile", output }));
                }
                vec!["./trial".into()]
            }
        };
        let check = |threads: u32| -> Result<_> {
            let exec =
                ["exec", "--backend", backend, "--timeout=120", "--report=report.json", "--"];
            let (has_passed, output) =
                self.gpusan(exec, &[&program[..], &[threads.to_string().into()]].concat())?;
            Ok((has_passed, read_report(&self.0.path().join("report.json")), output))
        };
        let (has_passed, report, output) = check(ELEMENTS)?;
        let is_clean = |it: Report| it.launches().checked == 1 && it.shown().next().is_none();
        if !has_passed || !report.is_some_and(is_clean) {
            return Ok(Some(TrialFailure { what: "a correct kernel does not pass", output }));
        }
        let (has_passed, report, output) = check(ELEMENTS + 1)?;
        let is_found = report.is_some_and(|it| it.shown().any(|(_, finding)| is_planted(finding)));
        let what = "an overrun is not found at its line";
        Ok((has_passed || !is_found).then_some(TrialFailure { what, output }))
    }

    /// Whether it succeeded, and what it printed.
    fn gpusan<const N: usize>(
        &self,
        words: [&str; N],
        rest: &[OsString],
    ) -> Result<(bool, String)> {
        let mut command = Command::new(files::this_program()?);
        command.arg("--quiet").args(words).args(rest).current_dir(self.0.path());
        // The user's options might turn the check off.
        for (name, _) in env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"GPUSAN"))
        {
            command.env_remove(name);
        }
        let ended = process::tie_to_this_thread(command.stdin(Stdio::null())).output();
        let ended = ended.doing("run", command.get_program())?;
        Ok((ended.status.success(), String::from_utf8_lossy(&ended.stderr).into_owned()))
    }
}

fn read_report(file: &Path) -> Option<Report> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn is_planted(finding: &Finding) -> bool {
    let line = finding.location.as_ref().and_then(|it| (it.line as usize).checked_sub(1));
    let line = line.and_then(|index| SOURCE.lines().nth(index));
    finding.kind == Kind::OutOfBounds && line.is_some_and(|it| it.ends_with("the planted fault"))
}

/// The program that is checked in NVRTC's trial.
pub fn launch(threads: u32) -> Exit {
    let run = || -> std::result::Result<bool, Box<dyn Error>> {
        let context = CudaContext::new(0)?;
        let module = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?;
        let (stream, kernel) = (context.default_stream(), module.load_function("fill")?);
        let mut numbers = stream.alloc_zeros::<i32>(ELEMENTS as usize)?;
        let shape =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one buffer, and gpusan stops the store that leaves it.
        unsafe { stream.launch_builder(&kernel).arg(&mut numbers).launch(shape) }?;
        Ok(stream.clone_dtoh(&numbers)? == [7; ELEMENTS as usize])
    };
    Exit::failed_if(!run().inspect_err(|error| shell::error(&error.to_string())).unwrap_or(false))
}
