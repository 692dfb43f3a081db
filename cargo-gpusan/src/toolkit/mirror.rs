//! A toolkit root made of links to the real one, with gpusan's nvcc and static CUDA runtime.
//!
//! Build scripts find nvcc on `PATH`, in `NVCC` or under the toolkit's root, and the libraries
//! beside it. So they are shown this root in each of those ways.

use std::env;
use std::path::{Path, PathBuf};

use gpusan_report::text::stable_hash;

use super::{ROOT_VARIABLES, SYSTEM_ROOTS, Toolkit, library_folders, nvcc};
use crate::error::Result;
use crate::files;
use crate::library::stand_ins::{self, STATIC_CUDART};
use crate::process::Environment;

pub struct Mirror {
    folder: PathBuf,
    has_nvcc: bool,
    /// False too for a toolkit that is spread over the system.
    has_root: bool,
}

impl Mirror {
    /// Makes or mends it under `parent`.
    pub fn make(toolkit: &Toolkit, parent: &Path) -> Result<Self> {
        let key = stable_hash(toolkit.nvcc.iter().map(|nvcc| nvcc.as_os_str().as_encoded_bytes()));
        let has_nvcc = toolkit.nvcc.is_some();
        let root = toolkit.root().filter(|root| has_nvcc && root != Path::new("/usr"));
        let folder = parent.join(format!("toolkit-{key:016x}"));
        let mirror = Self { folder, has_nvcc, has_root: root.is_some() };
        stand_ins::place_static(&mirror.libraries(), toolkit.major())?;
        if has_nvcc {
            files::link(&files::this_program()?, &mirror.nvcc())?;
        }
        if let Some(root) = root {
            mirror.link_toolkit(&root)?;
        }
        Ok(mirror)
    }

    fn nvcc(&self) -> PathBuf {
        self.folder.join("bin").join(nvcc::NAME)
    }

    pub fn libraries(&self) -> PathBuf {
        self.folder.join("lib64")
    }

    pub fn show_to(&self, environment: &mut Environment) {
        environment.prepend("PATH", self.folder.join("bin"));
        environment.append("LIBRARY_PATH", self.libraries());
        // cust looks nowhere else, and gives up unless it finds a `lib64` there.
        environment.set_default("CUDA_LIBRARY_PATH", &self.folder);
        if self.has_nvcc && environment.get("NVCC").is_some() {
            environment.set("NVCC", self.nvcc());
        }
        if self.has_root {
            for variable in ROOT_VARIABLES {
                environment.set(variable, &self.folder);
            }
        }
    }

    /// A build script may name the usual folder outright, and only rustc's flags come before it.
    pub fn link_flag(&self) -> Option<String> {
        let has_static = |root: &&str| Path::new(root).join("lib64").join(STATIC_CUDART).exists();
        let flag = format!("-Lnative={}", self.libraries().display());
        (SYSTEM_ROOTS.iter().any(has_static) && !flag.contains(char::is_whitespace)).then_some(flag)
    }

    fn link_toolkit(&self, root: &Path) -> Result<()> {
        link_all(root, &self.folder, &["bin", "lib", "lib64", "targets"])?;
        link_all(&root.join("bin"), &self.folder.join("bin"), &[nvcc::NAME])?;
        files::link(Path::new("lib64"), &self.folder.join("lib"))?;
        link_target(&self.folder)?;

        let Some(real) = library_folders(root).into_iter().find(|it| it.is_dir()) else {
            return Ok(());
        };
        link_all(&real, &self.libraries(), &[STATIC_CUDART])?;
        // NVIDIA's wheels lack the names without a version, which the linker needs.
        for library in files::entries(&real) {
            let stem = files::name(&library).split_once(".so.").map(|(stem, _)| stem);
            let plain = stem.map(|stem| self.libraries().join(format!("{stem}.so")));
            if let Some(plain) = plain.filter(|plain| !plain.exists()) {
                files::link(&library, &plain)?;
            }
        }
        Ok(())
    }
}

/// Makes a root's headers and libraries appear in the folder of this machine's target too.
pub fn link_target(root: &Path) -> Result<()> {
    let target = root.join(format!("targets/{}-linux", env::consts::ARCH));
    let link = |name: &str| files::link(&Path::new("../..").join(name), &target.join(name));
    ["include", "lib", "nvvm"].into_iter().try_for_each(link)
}

fn link_all(from: &Path, to: &Path, except: &[&str]) -> Result<()> {
    let entries = files::entries(from);
    let mut wanted = entries.iter().filter(|entry| !except.contains(&files::name(entry)));
    wanted.try_for_each(|entry| files::link(entry, &to.join(files::name(entry))))
}
