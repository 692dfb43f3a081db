//! Installs NVIDIA's own compiler wheels into the user's cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Doing, Error, Result};
use crate::{files, process, shell};

const VERSION: &str = "13.0";
const WHEELS: &[&str] =
    &["cuda-nvcc", "cuda-nvrtc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm"];
/// Where the wheels put the toolkit.
const ROOT_IN_WHEELS: &str = "nvidia/cu13";

fn folder() -> Option<PathBuf> {
    Some(files::cache()?.join(format!("cuda-{VERSION}")))
}

/// Where a fetched toolkit is.
pub fn root() -> Option<PathBuf> {
    Some(folder()?.join(ROOT_IN_WHEELS))
}

/// Asks at a terminal. A no is remembered, since some projects need no compiler.
pub fn is_wanted() -> bool {
    let Some(declined) = files::cache().map(|cache| cache.join("declined-toolkit")) else {
        return false;
    };
    let question =
        format!("No CUDA compiler was found. Fetch NVIDIA's CUDA {VERSION} wheels with pip?");
    let answer = if declined.exists() { None } else { shell::confirm(&question) };
    if answer == Some(false)
        && files::prepare(&declined).and_then(|()| files::write(&declined, b"")).is_ok()
    {
        shell::note("you will not be asked again; `cargo gpusan setup` fetches it");
    }
    answer == Some(true)
}

pub fn fetch() -> Result<()> {
    let folder = folder().ok_or(Error::NoCache)?;
    let lock_path = folder.with_added_extension("lock");
    let lock = fs::create_dir_all(files::cache().ok_or(Error::NoCache)?)
        .and_then(|()| File::create(&lock_path))
        .and_then(|lock| lock.lock().map(|()| lock))
        .doing("write", &lock_path)?;
    // Another run may have fetched it while this one waited.
    if !is_whole(&folder) {
        let partial = folder.with_added_extension("partial");
        remove(&partial)?;
        shell::status(
            "Fetching",
            &format!("NVIDIA's CUDA {VERSION} compiler into {}", folder.display()),
        );
        install(&partial)?;
        remove(&folder)?;
        fs::rename(&partial, &folder).doing("create", &folder)?;
    }
    drop(lock);
    Ok(())
}

fn is_whole(folder: &Path) -> bool {
    let root = folder.join(ROOT_IN_WHEELS);
    ["bin/nvcc", "lib/libnvrtc.so.13"].iter().all(|file| root.join(file).is_file())
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).doing("remove", folder),
        _ => Ok(()),
    }
}

fn install(folder: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"])
        .arg(folder)
        .args(WHEELS.iter().map(|wheel| format!("nvidia-{wheel}=={VERSION}.*")))
        // As variables, since an older pip would refuse flags that it does not know.
        .envs([("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_ROOT_USER_ACTION", "ignore")])
        .envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_USER", "0")])
        .stdin(Stdio::null())
        .stdout(io::stderr());
    let status = process::tie_to_this_thread(&mut pip).status();
    let status = status.map_err(|error| Error::Fetch(format!("could not run python3: {error}")))?;
    if !status.success() || !is_whole(folder) {
        return Err(Error::Fetch(format!("pip did not install it ({status})")));
    }
    // Build scripts look for the names that a system-wide toolkit has.
    let root = folder.join(ROOT_IN_WHEELS);
    files::link(Path::new("lib"), &root.join("lib64"))?;
    files::link(Path::new("libnvrtc.so.13"), &root.join("lib/libnvrtc.so"))?;
    files::link(Path::new("libcudart.so.13"), &root.join("lib/libcudart.so"))
}
