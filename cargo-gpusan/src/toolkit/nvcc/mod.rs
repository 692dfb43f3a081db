//! Stands in front of nvcc, so that the kernels of build scripts get line info and keep their PTX.
//!
//! Build scripts find nvcc on `PATH`, in `NVCC` or under the toolkit's root. So they are shown a
//! root made of links to the real one, in which `bin/nvcc` is this program.

mod arguments;
mod cache;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpusan_core::protocol::Settings;
use gpusan_report::text::stable_hash;
use serde::{Deserialize, Serialize};

use self::arguments::{Arguments, DEVICE_DEBUG, Flag, LINE_INFO};
use self::cache::Entry;
use super::{ROOT_VARIABLES, Toolkit, root_of};
use crate::error::{Doing, Error, Exit, Result};
use crate::files;
use crate::process::{self, Environment};

pub const NAME: &str = "nvcc";
const WRAPPER_VARIABLE: &str = "__GPUSAN_NVCC";
const APPENDED_VARIABLE: &str = "NVCC_APPEND_FLAGS";

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper {
    real: PathBuf,
    deep: bool,
    /// What `-arch=native` means where there is no card to ask.
    emulated_arch: Option<u32>,
    /// The user's own value of [`APPENDED_VARIABLE`].
    appended: String,
}

/// Makes the root of links under `parent`, and points a build's environment to it.
pub fn interpose(
    toolkit: &Toolkit,
    settings: &Settings,
    parent: &Path,
    environment: &mut Environment,
) -> Result<()> {
    let emulated_arch = settings.driver.is_none().then_some(settings.arch);
    if let Some(arch) = emulated_arch {
        environment.set_default("CUDA_COMPUTE_CAP", arch.to_string());
    }
    let Some((real, root)) = toolkit.nvcc.as_ref().and_then(|nvcc| Some((nvcc, root_of(nvcc)?)))
    else {
        return Ok(());
    };
    let key = stable_hash([real.as_os_str().as_encoded_bytes()]);
    let mirror = parent.join(format!("toolkit-{key:016x}"));
    files::link(&files::this_program()?, &mirror.join("bin").join(NAME))?;
    environment.prepend("PATH", mirror.join("bin"));
    if environment.get("NVCC").is_some() {
        environment.set("NVCC", mirror.join("bin").join(NAME));
    }
    // A toolkit that is spread over the system has no root of its own.
    if root != Path::new("/usr") {
        link_toolkit(&root, &mirror)?;
        for variable in ROOT_VARIABLES {
            environment.set(variable, &mirror);
        }
        environment.set_default("CUDA_LIBRARY_PATH", &mirror);
        environment.append("LIBRARY_PATH", mirror.join("lib64"));
    }

    let appended = env::var(APPENDED_VARIABLE).unwrap_or_default();
    let wrapper = Wrapper { real: real.clone(), deep: settings.deep, emulated_arch, appended };
    // This reaches an nvcc that is called by its real path.
    environment.set(APPENDED_VARIABLE, format!("{} {}", wrapper.appended, wrapper.line_flag()[0]));
    environment.set_json(WRAPPER_VARIABLE, &wrapper)
}

fn link_toolkit(root: &Path, mirror: &Path) -> Result<()> {
    let link_all = |from: &Path, to: &Path, except: &[&str]| {
        let entries = files::entries(from);
        let mut wanted = entries.iter().filter(|entry| !except.contains(&files::name(entry)));
        wanted.try_for_each(|entry| files::link(entry, &to.join(files::name(entry))))
    };
    link_all(root, mirror, &["bin", "lib", "lib64"])?;
    link_all(&root.join("bin"), &mirror.join("bin"), &[NAME])?;

    let libraries = ["lib64", "lib"].map(|folder| root.join(folder));
    let Some(libraries) = libraries.iter().find(|folder| folder.is_dir()) else { return Ok(()) };
    link_all(libraries, &mirror.join("lib64"), &[])?;
    // NVIDIA's wheels lack the names without a version, which the linker needs.
    for library in files::entries(libraries) {
        let plain = files::name(&library).split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
        if let Some(plain) = plain.filter(|plain| !mirror.join("lib64").join(plain).exists()) {
            files::link(&library, &mirror.join("lib64").join(plain))?;
        }
    }
    files::link(Path::new("lib64"), &mirror.join("lib"))
}

/// What the program does when it is called as `nvcc`.
pub fn wrap(arguments: Vec<OsString>) -> Result<Exit> {
    let wrapper = env::var(WRAPPER_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let wrapper = wrapper.or_else(|| {
        let real = Toolkit::find().nvcc?;
        Some(Wrapper { real, deep: false, emulated_arch: None, appended: String::new() })
    });
    let wrapper: Wrapper = wrapper.ok_or(Error::Usage("the real nvcc was not found".into()))?;
    wrapper.run(Arguments(arguments))
}

impl Wrapper {
    fn line_flag(&self) -> Flag {
        if self.deep { DEVICE_DEBUG } else { LINE_INFO }
    }

    fn nvcc(&self) -> Command {
        let mut nvcc = Command::new(&self.real);
        nvcc.env(APPENDED_VARIABLE, &self.appended);
        nvcc
    }

    fn run(&self, mut arguments: Arguments) -> Result<Exit> {
        if let Some(arch) = self.emulated_arch {
            arguments.settle_architecture(arch);
        }
        arguments.keep_ptx();
        // The CPU runs PTX alone, but users want to hear what `ptxas` says about their own code.
        if self.emulated_arch.is_some() && is_building_a_dependency() {
            arguments.drop_machine_code();
        }
        arguments.add_lines(self.line_flag());

        let entry = Entry::of(&arguments, || self.nvcc());
        if entry.as_ref().and_then(Entry::restore).is_some() {
            return Ok(Exit::CLEAN);
        }
        let mut nvcc = self.nvcc();
        let status = process::tie_to_this_thread(nvcc.args(arguments.0)).status();
        let status = status.doing("run", &self.real)?;
        if let Some(entry) = entry.filter(|_| status.success()) {
            entry.store();
        }
        Ok(status.into())
    }
}

/// Whether the caller is the build script of a package that cargo downloaded.
fn is_building_a_dependency() -> bool {
    let configured = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = configured.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let package = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    package.zip(home).is_some_and(|(package, home)| package.starts_with(home))
}
