//! Puts gpusan's nvcc, `nvidia-smi` and static CUDA runtime in a build's way.

use std::ffi::OsString;
use std::path::Path;

use gpusan_core::protocol::Settings;

use super::mirror::Mirror;
use super::nvcc::{APPENDED_VARIABLE, NvccArguments, Wrapper};
use super::shim::{Shim, Tool};
use super::{SYSTEM_ROOTS, Toolkit};
use crate::error::{Error, Exit, Result};
use crate::library::{self, stand_ins};
use crate::process::Environment;
use crate::{backend, files};

/// Makes them in `folder`, and points a cargo build's environment to them.
pub fn interpose(
    toolkit: &Toolkit,
    settings: &Settings,
    folder: &Path,
    environment: &mut Environment,
) -> Result<()> {
    let shim = |tool| Shim { tool, build_folder: folder.to_owned() };
    let emulated_arch = settings.driver.is_none().then_some(settings.arch);
    if let Some(arch) = emulated_arch {
        shim(Tool::Smi { arch }).install(&folder.join("emulated/nvidia-smi"))?;
        environment.prepend("PATH", folder.join("emulated"));
        // Several build crates read this before they ask `nvidia-smi`.
        environment.set_default("CUDA_COMPUTE_CAP", arch.to_string());
    }
    let mirror = Mirror::make(toolkit, folder)?;
    mirror.show_to(environment);
    let Some(real) = toolkit.nvcc.clone() else { return Ok(()) };
    let libraries = vec![mirror.libraries()];
    let wrapper = Wrapper { real, deep: settings.deep, emulated_arch, libraries };
    // This reaches an nvcc that is called by its real path.
    environment.append_word(APPENDED_VARIABLE, " ", wrapper.line_flag());
    shim(Tool::Nvcc(wrapper)).install(&mirror.nvcc())
}

/// A flag for rustc, where a build script could link the system's static CUDA runtime by naming its
/// folder outright. Only rustc's flags come before that.
pub fn link_flag(toolkit: &Toolkit, folder: &Path) -> Result<Option<String>> {
    let has_static = |root| Path::new(root).join("lib64").join(stand_ins::STATIC_CUDART).exists();
    // The mirror's name changes with the toolkit, and a changed flag would rebuild every crate.
    let folder = folder.join("static");
    let flag = format!("-Lnative={}", folder.display());
    if !SYSTEM_ROOTS.into_iter().any(has_static) || flag.contains(char::is_whitespace) {
        return Ok(None);
    }
    stand_ins::place_static(&folder, toolkit.major).map(|()| Some(flag))
}

/// `cargo gpusan nvcc`. `arch` is the device that is emulated if there is no card.
pub fn compile(arch: Option<u32>, arguments: Vec<OsString>) -> Result<Exit> {
    let toolkit = Toolkit::obtain(false)?;
    let real = toolkit.nvcc.clone().ok_or(Error::NoNvcc)?;
    let parent = files::cache().ok_or(Error::NoCache)?;
    let libraries = vec![
        Mirror::make(&toolkit, &parent)?.libraries(),
        stand_ins::place_shared(&parent, toolkit.major)?,
        library::aliases(&library::find()?, &parent)?,
    ];
    let has_card = arch.is_none() && backend::probe().is_ok();
    let emulated_arch = (!has_card).then(|| arch.unwrap_or(Settings::default().arch));
    let arguments = NvccArguments::gather(arguments);
    Wrapper { real, deep: arguments.asks_for_debug(), emulated_arch, libraries }.run(arguments)
}
