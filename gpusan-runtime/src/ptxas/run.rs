//! One run of `ptxas`, and what its output says.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::cubin::MachineFigures;

const INPUT: &str = "/proc/self/fd/0";
const OUTPUT: &str = "/proc/self/fd/1";
/// What the driver and NVRTC call the input in their logs.
const INPUT_IN_LOGS: &str = "application ptx input";
/// Parts of the errors that are about this `ptxas` and not about the code.
const OWN_FAILINGS: [&str; 5] = [
    "Unsupported .version",
    "is not defined for option",
    "could not be opened",
    "Could not open",
    "Memory allocation failure",
];

/// Why there is no [`Assembly`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NoAssembly {
    /// With the log that a driver gives for it.
    Refused(String),
    /// Nothing is known of the code. With what went wrong, unless there is no `ptxas`.
    Unjudged(Option<String>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Assembly {
    pub kernels: BTreeMap<String, AssembledKernel>,
    /// Each function's frame, in code whose kernels share their callees.
    pub frames: BTreeMap<String, u32>,
    /// Each function's registers, in relocatable code.
    pub registers: BTreeMap<String, u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AssembledKernel {
    pub registers: u32,
    pub barriers: u32,
    pub shared_bytes: u32,
    /// For its deepest chain of calls, if that is known.
    pub stack_bytes: u32,
    /// Its frame and those of its own copies of its callees.
    pub frames: BTreeMap<String, u32>,
}

impl From<MachineFigures> for Assembly {
    fn from(MachineFigures { registers, frames, stacks }: MachineFigures) -> Self {
        let kernel = |(name, &registers): (&String, &u32)| {
            let stack_bytes = stacks.get(name).copied().unwrap_or_default();
            (name.clone(), AssembledKernel { registers, stack_bytes, ..Default::default() })
        };
        Self { kernels: registers.iter().map(kernel).collect(), frames, registers }
    }
}

pub fn run(ptxas: &Path, text: &str, arguments: &[String]) -> Result<Assembly, NoAssembly> {
    let unjudged = |why: &str| NoAssembly::Unjudged(Some(format!("{}: {why}", ptxas.display())));
    let (has_failed, log, cubin) =
        execute(ptxas, text, arguments).map_err(|error| unjudged(&error.to_string()))?;
    let is_error = |line: &&str| line.contains(" error   : ") || line.contains(" fatal   : ");
    let errors =
        Vec::from_iter(log.lines().filter(is_error)).join("\n").replace(INPUT, INPUT_IN_LOGS);
    let failing = errors.lines().find(|line| OWN_FAILINGS.iter().any(|part| line.contains(part)));
    match failing {
        Some(line) => Err(unjudged(line.split_once(" : ").map_or(line, |(_, what)| what))),
        None if !errors.is_empty() => Err(NoAssembly::Refused(errors)),
        None if has_failed || !log.contains("ptxas info") => Err(unjudged("it gave no result")),
        // The log leaves out the registers of a function that is no kernel.
        None => Ok(Assembly {
            registers: MachineFigures::read(&cubin).unwrap_or_default().registers,
            ..read_log(&log)
        }),
    }
}

fn memory_file() -> io::Result<File> {
    // SAFETY: the name is terminated, and nothing else owns a descriptor that has just been made.
    unsafe {
        match libc::memfd_create(c"ptxas".as_ptr(), libc::MFD_CLOEXEC) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// Whether it failed, its log and the cubin.
fn execute(ptxas: &Path, text: &str, arguments: &[String]) -> io::Result<(bool, String, Vec<u8>)> {
    let (mut input, mut output) = (memory_file()?, memory_file()?);
    input.write_all(text.as_bytes())?;
    let mut command = Command::new(ptxas);
    command.args(arguments).args(["--verbose", "--output-file", OUTPUT, INPUT]);
    command.env_remove("LD_PRELOAD").stdin(input).stdout(output.try_clone()?);
    let (mut child, mut log, mut cubin) = (command.stderr(Stdio::piped()).spawn()?, vec![], vec![]);
    let read = child.stderr.take().expect("it is piped").read_to_end(&mut log);
    // There is no status in a program that reaps every child, or ignores SIGCHLD.
    let has_failed = child.wait().is_ok_and(|status| !status.success());
    read.and(output.read_to_end(&mut cubin))?;
    Ok((has_failed, String::from_utf8_lossy(&log).into_owned(), cubin))
}

fn read_log(log: &str) -> Assembly {
    let (mut assembly, mut entry, mut function) = (Assembly::default(), "", "");
    for line in log.lines() {
        let before = |unit| line.split_once(unit)?.0.rsplit(' ').next()?.parse::<u32>().ok();
        if let Some((_, rest)) = line.split_once("Compiling entry function '") {
            entry = rest.split('\'').next().unwrap_or_default();
            assembly.kernels.insert(entry.to_owned(), AssembledKernel::default());
        } else if let Some((_, name)) = line.split_once("Function properties for ") {
            function = name.trim();
        } else if let Some(bytes) = before(" bytes stack frame") {
            let own = assembly.kernels.get_mut(entry).map(|kernel| &mut kernel.frames);
            for frames in own.into_iter().chain([&mut assembly.frames]) {
                frames.insert(function.to_owned(), bytes);
            }
        } else if let Some((kernel, registers)) = assembly
            .kernels
            .get_mut(entry)
            .zip(before(" registers").filter(|_| line.contains(": Used ")))
        {
            kernel.registers = registers;
            kernel.barriers = before(" barriers").unwrap_or(0);
            kernel.shared_bytes = before(" bytes smem").unwrap_or(0);
            kernel.stack_bytes = before(" bytes cumulative stack").unwrap_or(0);
        }
    }
    assembly
}
