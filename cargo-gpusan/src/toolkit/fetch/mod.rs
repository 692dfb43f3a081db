//! Installs NVIDIA's own compiler packages into the user's cache.

mod headers;
mod libraries;

pub use libraries::CudaLibrary;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::error::{Doing, Error, Result};
use crate::library::Major;
use crate::{files, process, shell};

const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
/// CUDA 12's nvcc, which NVIDIA's wheels lack.
const CONDA_PACKAGES: [&str; 3] =
    ["cuda-nvcc-tools==12.9.86", "cuda-nvvm-tools==12.9.86", "cuda-crt-tools==12.9.86"];

impl Major {
    /// Every driver of CUDA 13 loads the PTX of 13.0, and build scripts know that number.
    fn release(self) -> &'static str {
        match self {
            Major::Twelve => "12.9",
            Major::Thirteen => "13.0",
        }
    }

    /// A requirements file for pip.
    fn wheels(self) -> &'static str {
        match self {
            Major::Twelve => include_str!("cuda-12.txt"),
            Major::Thirteen => include_str!("cuda-13.txt"),
        }
    }

    fn folder(self) -> Option<PathBuf> {
        Some(files::cache()?.join(format!("cuda-{}", self.release())))
    }

    fn root_in(self, folder: &Path) -> PathBuf {
        folder.join(format!("nvidia/cu{}", self as u32))
    }

    /// Only conda's packages of CUDA 12 hold nvcc, so it may be missing there.
    fn is_whole_in(self, folder: &Path) -> bool {
        let has = |file: &str| self.root_in(folder).join(file).is_file();
        let may_lack_nvcc = self == Major::Twelve && conda_client().is_none();
        has(&format!("lib/libnvrtc.so.{}", self as u32)) && (has("bin/nvcc") || may_lack_nvcc)
    }
}

/// Where a fetched toolkit is.
pub fn root(major: Major) -> Option<PathBuf> {
    Some(major.root_in(&major.folder()?))
}

/// Asks at a terminal. A no is remembered, since some projects need no compiler.
pub fn is_wanted() -> bool {
    let Some(declined) = files::cache().map(|cache| cache.join("declined-toolkit")) else {
        return false;
    };
    let release = Major::default().release();
    let question =
        format!("No CUDA compiler was found. Fetch NVIDIA's CUDA {release} wheels with pip?");
    let answer = if declined.exists() { None } else { shell::confirm(&question) };
    if answer == Some(false)
        && files::prepare(&declined).and_then(|()| files::write(&declined, b"")).is_ok()
    {
        shell::note("you will not be asked again; `cargo gpusan setup` fetches it");
    }
    answer == Some(true)
}

/// Gives the toolkit's root.
pub fn fetch(major: Major) -> Result<PathBuf> {
    let folder = major.folder().ok_or(Error::NoCache)?;
    let lock_path = folder.with_added_extension("lock");
    let lock = fs::create_dir_all(files::cache().ok_or(Error::NoCache)?)
        .and_then(|()| File::create(&lock_path))
        .and_then(|lock| lock.lock().map(|()| lock))
        .doing("write", &lock_path)?;
    // Another run may have fetched it while this one waited.
    if !major.is_whole_in(&folder) {
        let partial = folder.with_added_extension("partial");
        files::remove_folder(&partial)?;
        let what = format!("NVIDIA's CUDA {} compiler", major.release());
        shell::status("Fetching", &format!("{what} into {}", folder.display()));
        install(major, &partial)?;
        files::remove_folder(&folder)?;
        fs::rename(&partial, &folder).doing("create", &folder)?;
    }
    drop(lock);
    Ok(major.root_in(&folder))
}

fn conda_client() -> Option<PathBuf> {
    CONDA_CLIENTS.into_iter().find_map(|client| which::which(client).ok())
}

/// `wheels` is a requirements file.
fn install_wheels(wheels: &str, folder: &Path) -> Result<()> {
    let requirements = folder.join("requirements.txt");
    files::ensure(&requirements, wheels.as_bytes())?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--require-hashes"])
        .args(["--no-deps", "--target"])
        .args([folder, "--requirement".as_ref(), &requirements])
        // As variables, since an older pip would refuse flags that it does not know.
        .envs([("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_ROOT_USER_ACTION", "ignore")])
        .envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_USER", "0")]);
    run(&mut pip)
}

fn install(major: Major, folder: &Path) -> Result<()> {
    let root = major.root_in(folder);
    install_wheels(major.wheels(), folder)?;
    if major == Major::Twelve {
        // These wheels each have a root of their own.
        for wheel in files::entries(&folder.join("nvidia")) {
            move_entries(&wheel, &root, &["bin", "include", "lib", "nvvm"])?;
        }
        if let Some(client) = conda_client() {
            add_nvcc(client, &folder.join("conda"), &root)?;
        }
    }
    if !major.is_whole_in(folder) {
        return Err(Error::Fetch("the packages do not hold the compiler".into()));
    }
    adapt(major, &root)
}

/// Makes the wheels work as a system-wide toolkit does. Changes nothing the second time.
pub(super) fn adapt(major: Major, root: &Path) -> Result<()> {
    files::link(Path::new("lib"), &root.join("lib64"))?;
    for name in ["libnvrtc.so", "libcudart.so"] {
        files::link(format!("{name}.{}", major as u32).as_ref(), &root.join("lib").join(name))?;
    }
    if major == Major::Thirteen {
        // The linker needs it for `-dlto`.
        files::link(Path::new("../../lib/libnvvm.so.4"), &root.join("nvvm/lib64/libnvvm.so"))?;
    }
    headers::adapt(root)
}

fn add_nvcc(client: PathBuf, prefix: &Path, root: &Path) -> Result<()> {
    let mut conda = Command::new(client);
    // Anaconda's own channels would stop to ask for their terms to be accepted.
    conda.args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"]);
    run(conda.args(["--channel=conda-forge", "--prefix"]).arg(prefix).args(CONDA_PACKAGES))?;
    move_entries(prefix, root, &["bin", "nvvm"])?;
    // This nvcc looks for headers and libraries by target.
    link_target(root)?;
    files::remove_folder(prefix)
}

/// Makes a root's headers and libraries appear in the folder of this machine's target too.
pub(super) fn link_target(root: &Path) -> Result<()> {
    let target = root.join(format!("targets/{}-linux", env::consts::ARCH));
    let link = |name: &str| files::link(&Path::new("../..").join(name), &target.join(name));
    ["include", "lib", "nvvm"].into_iter().try_for_each(link)
}

/// Moves what the named folders of `from` hold into those of `to`.
fn move_entries(from: &Path, to: &Path, folders: &[&str]) -> Result<()> {
    for folder in folders {
        let target = to.join(folder);
        fs::create_dir_all(&target).doing("create", &target)?;
        for entry in files::entries(&from.join(folder)) {
            let moved = target.join(files::name(&entry));
            if !moved.exists() {
                fs::rename(&entry, &moved).doing("create", &moved)?;
            }
        }
    }
    Ok(())
}

fn run(installer: &mut Command) -> Result<()> {
    let name = installer.get_program().display().to_string();
    let status = process::tie_to_this_thread(installer.stdin(Stdio::null()).stdout(io::stderr()));
    match status.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::Fetch(format!("{name} did not install it ({status})"))),
        Err(error) => Err(Error::Fetch(format!("could not run {name}: {error}"))),
    }
}
