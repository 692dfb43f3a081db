//! The folder that cargo builds in, and which settings its kernels were built with.
//!
//! Cargo does not know that a build script's result depends on the architecture, the toolkit or
//! `--deep`. When those change, the packages that build kernels are taken out of the folder, so cargo
//! builds them and their dependents again, and nothing else. A run holds its folder until it ends.
//! Runs with the same settings share it, and a run with other settings takes the next folder.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{env, io};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::bindings;
use crate::error::{Doing, Result};
use crate::files;
use crate::session::Session;
use crate::toolkit::nvcc::{APPENDED_VARIABLE, PREPENDED_VARIABLE};
use crate::toolkit::shim::{KERNEL_PACKAGES, TOOLKIT_PACKAGES};

/// How the names of the folders after the first start. They lie in the first.
const CONCURRENT: &str = "concurrent-";
const SETTINGS_FILE: &str = "kernel-settings.json";

/// A package is recorded when its build calls gpusan's nvcc, `nvidia-smi`, driver or NVRTC. These
/// bytes, in its build script or in what that made, tell of one that went another way.
const SIGNS_OF_KERNELS: &[&[u8]] = &[
    b"CUDA_COMPUTE_CAP",
    b"bin/nvcc",
    // The end of a `rerun-if-changed` line.
    b".cu\n",
    // PTX, a cubin and a fatbin.
    b".target sm_",
    b".nv.info",
    b"\x50\xed\x55\xba\x01\x00",
];
/// These tell of one that may have taken a version, a header or a library from the toolkit.
const SIGNS_OF_TOOLKIT: &[&[u8]] = &[b"CUDA_", b"nvcc", b"cudart"];

/// What kernels depend on without cargo's knowing.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct KernelSettings {
    toolkit: String,
    code: String,
    /// Cargo does not know of the edits to bindings either.
    #[serde(default)]
    edits: u64,
}

impl KernelSettings {
    pub fn of(session: &Session) -> Self {
        let compilers = [&session.toolkit.nvcc, &session.toolkit.nvrtc].map(|path| {
            let file = path.as_ref()?.metadata().ok()?;
            Some((path, file.len(), file.modified().ok()))
        });
        let cards = session.driver.as_ref().map(|driver| &driver.architectures);
        let device = cards.ok_or(session.settings.arch);
        let variables = [PREPENDED_VARIABLE, APPENDED_VARIABLE, "NVCC_CCBIN", "CUDA_COMPUTE_CAP"];
        let (version, variables) = (env!("CARGO_PKG_VERSION"), variables.map(env::var_os));
        Self {
            toolkit: format!("{compilers:?}"),
            code: format!("{:?}", (version, device, session.settings.deep, variables)),
            edits: bindings::fingerprint(),
        }
    }
}

pub struct BuildFolder {
    pub path: PathBuf,
    /// Locked, and shared with the runs that have the same settings.
    in_use: File,
}

impl BuildFolder {
    /// The first folder in `target` that is free, or in use with the same settings.
    pub fn claim(target: &Path, settings: &KernelSettings) -> Result<Self> {
        // A lock cannot become a shared one in one step, so runs choose one at a time.
        let choosing = open(&target.join("choosing.lock"))?;
        choosing.lock().doing("lock", target)?;
        let mut folder = Self::at(target.to_owned())?;
        for number in 1.. {
            if folder.switch_to(settings)? {
                break;
            }
            folder = Self::at(target.join(format!("{CONCURRENT}{number}")))?;
        }
        folder.in_use.lock_shared().doing("lock", &folder.path)?;
        Ok(folder)
    }

    fn at(path: PathBuf) -> Result<Self> {
        let folder = Self { in_use: open(&path.join("in-use.lock"))?, path };
        for list in [KERNEL_PACKAGES, TOOLKIT_PACKAGES] {
            fs::create_dir_all(folder.path.join(list)).doing("write in", &folder.path)?;
        }
        Ok(folder)
    }

    pub fn kernel_packages(&self) -> PathBuf {
        self.path.join(KERNEL_PACKAGES)
    }

    /// False if a run with other settings has the folder.
    fn switch_to(&self, settings: &KernelSettings) -> Result<bool> {
        let file = self.path.join(SETTINGS_FILE);
        let last: Option<KernelSettings> =
            fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if last.as_ref() == Some(settings) {
            return Ok(true);
        }
        match self.in_use.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            locked => locked.map_err(io::Error::from).doing("lock", &self.path)?,
        }
        if last.as_ref().is_none_or(|last| last.edits != settings.edits) {
            let record = |package| open(&self.kernel_packages().join(package)).map(drop);
            bindings::packages().try_for_each(record)?;
        }
        let has_new_toolkit = last.is_some_and(|last| last.toolkit != settings.toolkit);
        let signs = [SIGNS_OF_KERNELS, if has_new_toolkit { SIGNS_OF_TOOLKIT } else { &[] }];
        // In this order, a run that is killed on the way leaves the rest to the next.
        let units = self.units();
        self.record_packages_with(&signs.concat(), &units)?;
        files::prepare(&file)?;
        self.remove_packages_in(KERNEL_PACKAGES, &units)?;
        if has_new_toolkit {
            self.remove_packages_in(TOOLKIT_PACKAGES, &units)?;
        }
        let json = serde_json::to_vec(settings).map_err(io::Error::from).doing("write", &file)?;
        files::write(&file, &json).map(|()| true)
    }

    /// The entries of each profile's `build` and `.fingerprint`, where cargo keeps a package's state.
    ///
    /// `cargo clean --package` would reach only one profile and platform of one workspace.
    fn units(&self) -> Vec<PathBuf> {
        let walk = WalkDir::new(&self.path).max_depth(3).into_iter();
        let walk = walk.filter_entry(|it| {
            it.file_type().is_dir()
                && (it.depth() != 1 || !files::name(it.path()).starts_with(CONCURRENT))
        });
        let holds_units = |it: &walkdir::DirEntry| {
            it.depth() > 1 && matches!(files::name(it.path()), "build" | ".fingerprint")
        };
        let units = walk.flatten().filter(holds_units).flat_map(|it| files::entries(it.path()));
        units.filter(|unit| unit.is_dir()).collect()
    }

    fn record_packages_with(&self, signs: &[&[u8]], units: &[PathBuf]) -> Result<()> {
        for unit in units {
            let record = self.kernel_packages().join(package_of(unit));
            let mut all = WalkDir::new(unit).into_iter().flatten();
            let has_sign = |file: walkdir::DirEntry| {
                let has = |sign: &&[u8]| files::contains(file.path(), sign).unwrap_or(true);
                file.file_type().is_file() && signs.iter().any(has)
            };
            if !record.exists() && all.any(has_sign) {
                open(&record)?;
            }
        }
        Ok(())
    }

    /// With their `OUT_DIR`, in which build crates and CMake keep caches of their own.
    fn remove_packages_in(&self, list: &str, units: &[PathBuf]) -> Result<()> {
        let records = files::entries(&self.path.join(list));
        let packages: BTreeSet<&str> = records.iter().map(|record| files::name(record)).collect();
        let mut stale = units.iter().filter(|unit| packages.contains(package_of(unit)));
        stale.try_for_each(|unit| files::remove_folder(unit))?;
        records.iter().try_for_each(|record| fs::remove_file(record).doing("remove", record))
    }
}

fn package_of(unit: &Path) -> &str {
    files::without_hash(files::name(unit))
}

fn open(file: &Path) -> Result<File> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder).and_then(|()| File::create(file)).doing("write", file)
}
