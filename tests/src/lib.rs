//! Drives the built command over the projects in `tests/fixtures` and `examples`.
//!
//! ```ignore
//! let (output, report) = gpusan(fixture("cases")).args(["test", "races::"]).run_with_report();
//! output.assert_code(101).assert_says("data-race");
//! ```
//!
//! The projects share one target folder, so cudarc is built once. Prefer adding a test to an
//! existing fixture to adding a package, and a module of `e2e` to a test binary.

mod invocation;
pub mod labels;
pub mod recordings;
pub mod report;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use invocation::{Invocation, Output, Running, wait_until};

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests lies in the checkout")
}

/// A folder or file under `tests/fixtures`.
pub fn fixture(path: &str) -> PathBuf {
    root().join("tests/fixtures").join(path)
}

/// `cargo gpusan`, to be run in `folder`.
pub fn gpusan(folder: impl AsRef<Path>) -> Invocation {
    Invocation::new(command(), folder.as_ref()).args(["gpusan"])
}

/// Plain `cargo`, to be run in `folder`, with the command in `PATH`.
pub fn cargo(folder: impl AsRef<Path>) -> Invocation {
    Invocation::new(Path::new(env!("CARGO")), folder.as_ref())
}

/// The command's executable. The first call builds it and makes sure of a CUDA compiler.
///
/// `E2E_COMMAND` names an installed one to test in its place.
pub fn command() -> &'static Path {
    static COMMAND: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let ready = COMMAND.get_or_init(|| {
        let command = env::var_os("E2E_COMMAND").map_or_else(build, |path| Ok(path.into()))?;
        succeed(Command::new(&command).arg("setup"))?;
        Ok(command)
    });
    ready.as_ref().unwrap_or_else(|failure| panic!("{failure}"))
}

/// The library that plays NVIDIA's driver.
pub fn played_driver() -> PathBuf {
    build().unwrap_or_else(|failure| panic!("{failure}"));
    target_folder().join("debug/examples/libplayed_driver.so")
}

/// NVIDIA's own nvcc, as the command finds it.
pub fn real_nvcc() -> &'static Path {
    static NVCC: OnceLock<PathBuf> = OnceLock::new();
    NVCC.get_or_init(|| {
        let output = gpusan(root()).words("setup").run();
        let mut found = output.stderr.lines().filter_map(|it| it.trim().strip_prefix("Found "));
        found.next().unwrap_or_else(|| panic!("no compiler was found\n{output}")).into()
    })
}

fn build() -> Result<PathBuf, String> {
    let mut build = Command::new(env!("CARGO"));
    // This selection has the features of `cargo test --workspace`, so no library is built twice.
    build.args(["build", "--workspace", "--bins", "--test", "e2e"]);
    build.args(["--example", "played_driver", "--target-dir"]);
    build.arg(target_folder());
    // These describe this package, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let own = |prefix| name.as_encoded_bytes().starts_with(prefix);
        if own(b"CARGO_PKG_".as_slice()) || own(b"CARGO_MANIFEST_") {
            build.env_remove(&name);
        }
    }
    succeed(build.current_dir(root()))?;
    Ok(target_folder().join("debug/cargo-gpusan"))
}

/// The target folder that all projects share.
pub fn projects_target() -> PathBuf {
    target_folder().join("projects")
}

/// The workspace's own target folder: a test's executable lies in its `PROFILE/deps`.
fn target_folder() -> PathBuf {
    let executable = env::current_exe().expect("the test's executable has a path");
    executable.ancestors().nth(3).expect("the test lies in a target folder").to_owned()
}

fn succeed(command: &mut Command) -> Result<(), String> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("{command:?}:\n{}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("{command:?}: {error}")),
    }
}
