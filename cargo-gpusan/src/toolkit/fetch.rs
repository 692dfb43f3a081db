//! Installs NVIDIA's own compiler packages into the user's cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Major;
use crate::error::{Doing, Error, Result};
use crate::{files, process, shell};

const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];

impl Major {
    fn release(self) -> &'static str {
        match self {
            Major::Twelve => "12.9",
            Major::Thirteen => "13.0",
        }
    }

    /// The compilers, and the small packages whose headers kernels commonly include.
    fn wheels(self) -> Vec<String> {
        let common =
            ["cuda-nvcc", "cuda-nvrtc", "cuda-runtime", "cuda-cccl", "cuda-profiler-api", "nvtx"];
        // cuRAND has version numbers of its own.
        let (own, suffix, curand): (&[&str], _, _) = match self {
            Major::Twelve => (&[], "-cu12", "10.3.10"),
            Major::Thirteen => (&["cuda-crt", "nvvm"], "", "10.4.0"),
        };
        let of_release = common.iter().chain(own).map(|&name| (name, self.release()));
        let wheels = of_release.chain([("curand", curand)]);
        wheels.map(|(name, version)| format!("nvidia-{name}{suffix}=={version}.*")).collect()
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
        remove(&partial)?;
        let what = format!("NVIDIA's CUDA {} compiler", major.release());
        shell::status("Fetching", &format!("{what} into {}", folder.display()));
        install(major, &partial)?;
        remove(&folder)?;
        fs::rename(&partial, &folder).doing("create", &folder)?;
    }
    drop(lock);
    Ok(major.root_in(&folder))
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).doing("remove", folder),
        _ => Ok(()),
    }
}

fn conda_client() -> Option<PathBuf> {
    CONDA_CLIENTS.into_iter().find_map(|client| which::which(client).ok())
}

fn install(major: Major, folder: &Path) -> Result<()> {
    let root = major.root_in(folder);
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"])
        .arg(folder)
        .args(major.wheels())
        // As variables, since an older pip would refuse flags that it does not know.
        .envs([("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_ROOT_USER_ACTION", "ignore")])
        .envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_USER", "0")]);
    run(&mut pip)?;
    if major == Major::Twelve {
        // These wheels each have a root of their own.
        for wheel in files::entries(&folder.join("nvidia")) {
            move_entries(&wheel, &root, &["include", "lib"])?;
        }
        if let Some(client) = conda_client() {
            add_nvcc(major, client, &folder.join("conda"), &root)?;
        }
    }
    if !major.is_whole_in(folder) {
        return Err(Error::Fetch("the packages do not hold the compiler".into()));
    }
    // Build scripts look for the names that a system-wide toolkit has.
    files::link(Path::new("lib"), &root.join("lib64"))?;
    ["libnvrtc.so", "libcudart.so"].into_iter().try_for_each(|name| {
        files::link(format!("{name}.{}", major as u32).as_ref(), &root.join("lib").join(name))
    })
}

fn add_nvcc(major: Major, client: PathBuf, prefix: &Path, root: &Path) -> Result<()> {
    let packages = ["cuda-nvcc-tools", "cuda-nvvm-tools", "cuda-crt-tools"];
    let mut conda = Command::new(client);
    conda.args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"]);
    run(conda.arg(prefix).args(packages.map(|name| format!("{name}={}", major.release()))))?;
    move_entries(prefix, root, &["bin", "nvvm"])?;
    // This nvcc looks for headers and libraries by target.
    super::mirror::link_target(root)?;
    remove(prefix)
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
