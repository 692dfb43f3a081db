//! NVIDIA's compilers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// The folder of `nvcc`: an installed one, or else the one that `cargo gpusan setup` fetches.
static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let find = || {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).unwrap_or_default();
        let fetched = fs::read_dir(cache.join("gpusan")).into_iter().flatten().flatten();
        let roots = env::var_os("CUDA_HOME")
            .map(PathBuf::from)
            .into_iter()
            .chain(["/usr/local/cuda".into()]);
        let roots = roots.chain(fetched.map(|entry| entry.path().join("nvidia/cu13")));
        let path = env::var_os("PATH").unwrap_or_default();
        let mut folders = env::split_paths(&path).chain(roots.map(|root| root.join("bin")));
        folders.find(|folder| folder.join("nvcc").is_file() && folder.join("ptxas").is_file())
    };
    find().unwrap_or_else(|| {
        let setup = ["run", "--quiet", "--package", "cargo-gpusan", "--", "setup"];
        succeed(Command::new(env!("CARGO")).args(setup)).unwrap();
        find().expect("these tests need nvcc and ptxas: run `cargo gpusan setup`, or set CUDA_HOME")
    })
});

fn succeed(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { Ok(()) } else { Err(text) }
}

pub fn compile(source: &Path, flag: &str) -> String {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut nvcc = Command::new(TOOLS.join("nvcc"));
    nvcc.args(["-ptx", "-arch=sm_80", flag, "-o"]).arg(output.path()).arg(source);
    succeed(&mut nvcc).unwrap_or_else(|text| panic!("{text}"));
    fs::read_to_string(output.path()).unwrap()
}

pub fn assemble(ptx: &str) -> Result<(), String> {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(input.path(), ptx).unwrap();
    let mut ptxas = Command::new(TOOLS.join("ptxas"));
    succeed(ptxas.args(["-O0", "-arch=sm_90", "-o", "/dev/null"]).arg(input.path()))
}
