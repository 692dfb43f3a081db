//! `setup` and `doctor`: what the machine has, and what it lacks.

use std::path::PathBuf;
use std::process::Command;

use gpusan_report::text::inert_line;

use crate::error::{Exit, Result};
use crate::toolkit::{Major, Toolkit, fetch};
use crate::{backend, cargo, files, library, shell};

/// With a version, fetches that one whatever is installed.
pub fn setup(major: Option<Major>) -> Result<Exit> {
    if let Some(major) = major {
        let root = fetch::fetch(major)?;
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
    let line = |what: &str, state: &str| shell::print(&format!("{what:<9}{}", inert_line(state)));
    let shown = |path: PathBuf| path.display().to_string();
    let (toolkit, runtime) = (Toolkit::find(), library::find());

    line("gpusan", &format!("{} at {}", env!("CARGO_PKG_VERSION"), shown(files::this_program()?)));
    line("runtime", &runtime.as_ref().map_or("missing".into(), |path| shown(path.clone())));
    let cargo = version(cargo::program().into(), "cargo ");
    line(
        "cargo",
        &cargo.unwrap_or("missing; only `test --binary` and `exec` work without it".into()),
    );
    let nvcc = toolkit.nvcc.map(|nvcc| match version(nvcc.clone(), "release ") {
        Some(release) => format!("{release} at {}", shown(nvcc)),
        None => format!("{} does not run", shown(nvcc)),
    });
    line("nvcc", nvcc.as_deref().unwrap_or(NO_COMPILER));
    line("NVRTC", toolkit.nvrtc.map(shown).as_deref().unwrap_or(NO_COMPILER));
    let gpu = match backend::probe() {
        Ok(driver) => {
            format!("{} through {}", driver.devices(), shown(driver.path))
        }
        Err(error) => format!("{error}; kernels will run on the CPU"),
    };
    line("GPU", &gpu);
    line("cache", files::cache().map(shown).as_deref().unwrap_or("none; set XDG_CACHE_HOME"));
    runtime.map(|_| Exit::CLEAN)
}

/// What follows `marker` in the answer to `--version`.
fn version(program: PathBuf, marker: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    Some(text.split_once(marker)?.1.split([',', ' ', '\n']).next()?.to_owned())
}
