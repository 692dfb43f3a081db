//! Stands in front of nvcc, so that kernels get line info and keep their PTX.

mod arguments;
mod cache;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpusan_core::protocol::Settings;
use serde::{Deserialize, Serialize};

use self::arguments::{Arguments, DEVICE_DEBUG, Flag, LINE_INFO};
use self::cache::Entry;
use super::mirror::Mirror;
use super::{Toolkit, smi};
use crate::error::{Doing, Error, Exit, Result};
use crate::library::{self, stand_ins};
use crate::process::{self, Environment};
use crate::{backend, files};

pub const NAME: &str = "nvcc";
const WRAPPER_VARIABLE: &str = "__GPUSAN_NVCC";
const APPENDED_VARIABLE: &str = "NVCC_APPEND_FLAGS";

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper {
    real: PathBuf,
    deep: bool,
    /// `None` where there is a card to ask.
    emulated_arch: Option<u32>,
    /// The user's own value of [`APPENDED_VARIABLE`].
    appended: String,
    /// The folders that a link searches before the toolkit's.
    libraries: Vec<PathBuf>,
}

/// Makes a mirror of the toolkit under `parent`, and points a build's environment to it.
pub fn interpose(
    toolkit: &Toolkit,
    settings: &Settings,
    parent: &Path,
    environment: &mut Environment,
) -> Result<Option<String>> {
    let emulated_arch = settings.driver.is_none().then_some(settings.arch);
    if let Some(arch) = emulated_arch {
        smi::interpose(arch, &parent.join("emulated"), environment)?;
    }
    let mirror = Mirror::make(toolkit, parent)?;
    mirror.show_to(environment);
    let Some(real) = toolkit.nvcc.clone() else { return Ok(mirror.link_flag()) };
    let libraries = vec![mirror.libraries()];
    let wrapper = Wrapper { deep: settings.deep, emulated_arch, libraries, ..Wrapper::of(real) };
    // This reaches an nvcc that is called by its real path.
    environment.set(APPENDED_VARIABLE, format!("{} {}", wrapper.appended, wrapper.line_flag()[0]));
    environment.set_json(WRAPPER_VARIABLE, &wrapper).map(|()| mirror.link_flag())
}

/// What the program does when it is called as `nvcc`.
pub fn wrap(arguments: Vec<OsString>) -> Result<Exit> {
    let given = env::var(WRAPPER_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let wrapper = given.or_else(|| Toolkit::find().nvcc.map(Wrapper::of));
    wrapper.ok_or(Error::NoNvcc)?.run(Arguments(arguments))
}

/// `cargo gpusan nvcc`. `arch` is the device that is emulated if there is no card.
pub fn build(arch: Option<u32>, arguments: Vec<OsString>) -> Result<Exit> {
    let toolkit = Toolkit::obtain(false)?;
    let wrapper = Wrapper::of(toolkit.nvcc.clone().ok_or(Error::NoNvcc)?);
    let parent = files::cache().ok_or(Error::NoCache)?;
    let mut libraries = vec![Mirror::make(&toolkit, &parent)?.libraries()];
    libraries.push(stand_ins::place_shared(&parent, toolkit.major())?);
    libraries.push(library::aliases(&library::find()?, &parent)?);

    let has_card = arch.is_none() && backend::probe().is_ok();
    let emulated_arch = (!has_card).then(|| arch.unwrap_or(Settings::default().arch));
    let arguments = Arguments(arguments);
    Wrapper { deep: arguments.has(DEVICE_DEBUG), emulated_arch, libraries, ..wrapper }
        .run(arguments)
}

impl Wrapper {
    fn of(real: PathBuf) -> Self {
        let appended = env::var(APPENDED_VARIABLE).unwrap_or_default();
        Self { real, deep: false, emulated_arch: None, appended, libraries: Vec::new() }
    }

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
        for folder in &self.libraries {
            nvcc.arg("-L").arg(folder);
        }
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
