//! A toolkit root made of links to the real one, with gpusan's nvcc and static CUDA runtime.
//!
//! Build scripts find nvcc on `PATH`, in `NVCC` or under the toolkit's root, and the libraries
//! beside it. So they are shown this root in each of those ways.

use std::path::{Path, PathBuf};

use gpusan_report::text::stable_hash;

use super::{ROOT_VARIABLES, Toolkit, library_folders};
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
        stand_ins::place_static(&mirror.libraries(), toolkit.major)?;
        if let Some(root) = root {
            mirror.link_toolkit(&root)?;
        }
        Ok(mirror)
    }

    /// The place for gpusan's nvcc.
    pub fn nvcc(&self) -> PathBuf {
        self.folder.join("bin/nvcc")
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

    fn link_toolkit(&self, root: &Path) -> Result<()> {
        link_all(root, &self.folder, &["bin", "lib", "lib64", "targets"])?;
        link_all(&root.join("bin"), &self.folder.join("bin"), &["nvcc"])?;
        files::link(Path::new("lib64"), &self.folder.join("lib"))?;
        super::fetch::link_target(&self.folder)?;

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

fn link_all(from: &Path, to: &Path, except: &[&str]) -> Result<()> {
    let entries = files::entries(from);
    let mut wanted = entries.iter().filter(|entry| !except.contains(&files::name(entry)));
    wanted.try_for_each(|entry| files::link(entry, &to.join(files::name(entry))))
}
