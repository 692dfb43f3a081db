//! The runtime library, and the folder in which it has the names of the libraries it stands in for.

pub mod stand_ins;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use gpusan_report::text::stable_hash;

use crate::error::{Error, Result};
use crate::files;

/// The versions of CUDA that there are stand-ins for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Major {
    #[value(name = "12")]
    Twelve = 12,
    #[default]
    #[value(name = "13")]
    Thirteen = 13,
}

impl Major {
    pub fn numbered(number: u32) -> Option<Self> {
        Self::value_variants().iter().copied().find(|&major| major as u32 == number)
    }
}

const FILE_NAME: &str = "libgpusan";

const ALIASES: &[&str] = &[
    "libcuda.so",
    "libcuda.so.1",
    "libnvrtc.so",
    "libnvrtc.so.11.2",
    "libnvrtc.so.12",
    "libnvrtc.so.13",
];

/// Finds the library beside the command, where cargo builds and installs it.
pub fn find() -> Result<PathBuf> {
    let library = files::this_program()?.with_file_name(FILE_NAME);
    if library.is_file() { Ok(library) } else { Err(Error::NoRuntime(library)) }
}

/// Whether the path leads to a runtime library, this command's or another's.
pub fn is_runtime(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| files::name(&real) == FILE_NAME)
}

/// Makes or mends the folder of aliases under `parent`.
pub fn aliases(library: &Path, parent: &Path) -> Result<PathBuf> {
    let key = stable_hash([library.as_os_str().as_encoded_bytes()]);
    let folder = parent.join(format!("runtime-{key:016x}"));
    for alias in ALIASES {
        files::link(library, &folder.join(alias))?;
    }
    Ok(folder)
}
