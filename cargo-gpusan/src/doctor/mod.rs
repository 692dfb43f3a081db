//! `setup` and `doctor`: what the machine has, what it lacks, and whether it all works.

pub mod trial;

use std::path::{Path, PathBuf};
use std::process::Command;

use gpusan_report::text::{inert, inert_line};

use self::trial::{Compiler, Trial, TrialFailure};
use crate::error::{Exit, Result};
use crate::library::Major;
use crate::toolkit::{Toolkit, fetch, release};
use crate::{backend, cargo, files, library, shell};

const OWN_TOOLKIT: &str = "this toolkit is older than the system's C or C++ library; \
    `cargo gpusan setup --cuda 13` fetches one that works, and says how to select it";

/// Parts of what a failed trial prints, each with its cause and remedy. The first that fits counts.
const REMEDIES: &[(&[&str], &str)] = &[
    (
        &["Failed to preprocess host compiler properties", "cannot execute"],
        "nvcc needs a C++ compiler; install g++, or name one in NVCC_CCBIN",
    ),
    (&["exception specification is incompatible", "unsupported GNU version"], OWN_TOOLKIT),
    (
        &["UNSUPPORTED_PTX_VERSION", "UnsupportedPtxVersion"],
        "the compiler is newer than the driver; update the driver, set CUDA_HOME to a toolkit \
         that is no newer than it, or use `--backend cpu`",
    ),
    (&["Permission denied"], "set TMPDIR to a folder in which programs may run"),
];
const LAST_REMEDY: &str = "if NVCC_APPEND_FLAGS and NVCC_PREPEND_FLAGS are not the cause, \
    `cargo gpusan setup --cuda 13` fetches a toolkit that is known to work";

/// How much of a failed trial's output is shown.
const LINES_SHOWN: usize = 12;

/// With a version, fetches that one whatever is installed.
pub fn setup(major: Option<Major>, headers: &[fetch::CudaLibrary]) -> Result<Exit> {
    // A toolkit that the user installed is never changed.
    if let Some(major) = major.or((!headers.is_empty()).then(Major::default)) {
        let root = fetch::fetch(major)?;
        headers.iter().try_for_each(|library| library.add_headers(major, &root))?;
        if !root.join("bin/nvcc").exists() {
            shell::note("NVIDIA's wheels of CUDA 12 hold NVRTC but no nvcc");
            shell::help("for nvcc too, put micromamba, mamba or conda on PATH and run this again");
        }
        shell::print(&format!("to use it, set CUDA_HOME to {}", root.display()));
        return Ok(Exit::CLEAN);
    }
    let toolkit = Toolkit::obtain(true)?;
    for compiler in [toolkit.nvcc, toolkit.nvrtc].into_iter().flatten() {
        shell::status("Found", &compiler.to_string_lossy());
    }
    Ok(Exit::CLEAN)
}

pub fn examine() -> Result<Exit> {
    const NO_COMPILER: &str = "missing; `cargo gpusan setup` fetches it";
    let shown = |path: &Path| path.display().to_string();
    line("gpusan", &format!("{} at {}", env!("CARGO_PKG_VERSION"), shown(&files::this_program()?)));
    line("runtime", &shown(&library::find()?));
    let no_cargo = "missing; only `test --binary` and `exec` work without it";
    line("cargo", cargo_version().as_deref().unwrap_or(no_cargo));
    let toolkit = Toolkit::find()?;
    let describe = |nvcc: &PathBuf| match release::of_nvcc(nvcc) {
        Some(release) => format!("{release} at {}", shown(nvcc)),
        None => format!("{} does not run", shown(nvcc)),
    };
    line("nvcc", toolkit.nvcc.as_ref().map(describe).as_deref().unwrap_or(NO_COMPILER));
    line("NVRTC", toolkit.nvrtc.as_deref().map(shown).as_deref().unwrap_or(NO_COMPILER));
    line("ptxas", toolkit.ptxas.as_deref().map(shown).as_deref().unwrap_or(NO_COMPILER));
    let driver = backend::probe();
    line(
        "GPU",
        &match &driver {
            Ok(driver) => format!("{} through {}", driver.devices(), shown(&driver.path)),
            Err(error) => format!("{error}; kernels will run on the CPU"),
        },
    );
    let cache = files::cache();
    line("cache", cache.as_deref().map(shown).as_deref().unwrap_or("none; set XDG_CACHE_HOME"));

    if toolkit.is_empty() {
        shell::error("no kernel could be tried, since no CUDA compiler was found");
        shell::help("run `cargo gpusan setup`, or set CUDA_HOME");
        return Ok(Exit::UNABLE);
    }
    let compilers =
        [(Compiler::Nvcc, "nvcc", toolkit.nvcc), (Compiler::Nvrtc, "NVRTC", toolkit.nvrtc)];
    let (trial, mut exit) = (Trial::prepare()?, Exit::CLEAN);
    for (compiler, name, _) in compilers.into_iter().filter(|(.., path)| path.is_some()) {
        for backend in ["cpu"].into_iter().chain(driver.is_ok().then_some("gpu")) {
            let subject = format!("{name} on the {}", backend.to_uppercase());
            match trial.run(compiler, backend)? {
                None => line("trial", &format!("{subject} finds an overrun, and passes its fix")),
                Some(failure) => {
                    explain(&subject, &failure);
                    exit = Exit::UNABLE;
                    break;
                }
            }
        }
    }
    Ok(exit)
}

fn line(what: &str, state: &str) {
    shell::print(&format!("{what:<9}{}", inert_line(state)));
}

fn explain(subject: &str, TrialFailure { what, output }: &TrialFailure) {
    shell::error(&format!("with {subject}, {what}"));
    for line in output.lines().take(LINES_SHOWN) {
        shell::eprint(&format!("  | {}", inert(line)));
    }
    let known = REMEDIES.iter().find(|(signs, _)| signs.iter().any(|sign| output.contains(sign)));
    shell::help(known.map_or(LAST_REMEDY, |(_, remedy)| remedy));
}

fn cargo_version() -> Option<String> {
    let output = Command::new(cargo::program()).arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).split(' ').nth(1)?.to_owned())
}
