//! The scripts that a build finds under the names of NVIDIA's programs.
//!
//! Each holds its settings, so they survive a build script that clears the environment, and a
//! compiler cache sees that the compiler has changed when they do.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gpusan_core::protocol::record_package;
use serde::{Deserialize, Serialize};

use super::nvcc::{NvccArguments, Wrapper};
use super::smi;
use crate::error::{Doing, Error, Exit, Result};
use crate::files;

pub const SUBCOMMAND: &str = "__shim";
/// In the build folder, with an empty file for each package that is known to build kernels.
pub const KERNEL_PACKAGES: &str = "kernel-packages";
/// Likewise for those that ask nvcc about itself, and so depend on the toolkit alone.
pub const TOOLKIT_PACKAGES: &str = "toolkit-packages";
const HEAD: &str = "#!/bin/sh\n# Written by gpusan.\n";

#[derive(Serialize, Deserialize)]
pub enum Tool {
    Nvcc(Wrapper),
    Smi { arch: u32 },
}

#[derive(Serialize, Deserialize)]
pub struct Shim {
    pub tool: Tool,
    /// Where a package whose build calls it is recorded.
    pub build_folder: PathBuf,
}

impl Shim {
    pub fn install(&self, path: &Path) -> Result<()> {
        let settings = serde_json::to_vec(self).map_err(io::Error::other).doing("write", path)?;
        let program = files::this_program()?.into_os_string().into_encoded_bytes();
        let words = [&program[..], SUBCOMMAND.as_bytes(), &settings];
        let words = shlex::bytes::try_join(words).map_err(io::Error::other).doing("write", path)?;
        files::ensure(path, &[HEAD.as_bytes(), b"exec ", &words, b" -- \"$@\"\n"].concat())?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).doing("write", path)
    }

    pub fn is_at(path: &Path) -> bool {
        let mut head = [0; HEAD.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
            && head == HEAD.as_bytes()
    }
}

/// What the command does when a script calls it.
pub fn run(settings: &str, arguments: Vec<OsString>) -> Result<Exit> {
    let Shim { tool, build_folder } = serde_json::from_str(settings)
        .map_err(|_| Error::Usage("another version of gpusan set this build up".into()))?;
    let record = |list| record_package(&build_folder.join(list)).doing("write in", &build_folder);
    match tool {
        Tool::Smi { arch } => record(KERNEL_PACKAGES).and_then(|()| smi::answer(arch, &arguments)),
        Tool::Nvcc(wrapper) => {
            let arguments = NvccArguments::gather(arguments);
            record(if arguments.is_question() { TOOLKIT_PACKAGES } else { KERNEL_PACKAGES })?;
            wrapper.run(arguments)
        }
    }
}
