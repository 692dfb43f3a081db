//! What passes between the command and a process that runs under the runtime.
//!
//! The command puts [`Settings`] into the environment. The process, and any that it starts, appends
//! one line of JSON per [`Message`] to the file named there, each in a single write and at once, so
//! that what was seen survives `exit`, an abort and a kill.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use crate::clue::{Clue, LaunchDetails};
use crate::fault::{Fault, ThreadsAt};
use crate::harness::TestEvent;
use crate::launch::{Checks, LineCoverage};
use crate::policy::cascade::{Link, ObservationId};
use crate::site::{DeviceSite, Dim3, HostCall};

/// Raised whenever one side could misread the other.
pub const VERSION: u32 = 2;

pub const MOST_DEVICES: u32 = 16;

/// The environment variable that holds [`Settings`] as JSON.
pub const SETTINGS_VARIABLE: &str = "__GPUSAN_SETTINGS";

/// A file that holds the same, in a folder that the command puts in `LD_LIBRARY_PATH`.
///
/// A child whose environment is cleared needs that variable to reach the runtime, so it finds this.
pub const SETTINGS_FILE: &str = "gpusan-settings.json";

/// This process's [`Settings`] as JSON, if it is part of a run.
pub fn settings_text() -> Option<Vec<u8>> {
    env::var_os(SETTINGS_VARIABLE).map(OsString::into_encoded_bytes).or_else(|| {
        let folders = env::var_os("LD_LIBRARY_PATH")?;
        env::split_paths(&folders).find_map(|folder| fs::read(folder.join(SETTINGS_FILE)).ok())
    })
}

/// Notes that the package which cargo is building has used a CUDA compiler or asked for the device.
///
/// It is then built again when those change.
pub fn record_package(folder: &Path) -> io::Result<()> {
    env::var_os("CARGO_PKG_NAME").map_or(Ok(()), |package| fs::write(folder.join(package), ""))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Cpu,
    Gpu,
}

/// How the runtime is to behave. Without them it refuses to run, since nobody would hear of a fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub version: u32,
    /// The file that messages are appended to. Without one, faults go to standard error.
    pub events: Option<PathBuf>,
    pub backend: BackendKind,
    /// The emulated compute capability: 80 for `sm_80`.
    pub arch: u32,
    /// How many devices are emulated, up to [`MOST_DEVICES`].
    pub devices: u32,
    pub checks: Checks,
    /// Whether NaNs are followed, which only the CPU back end does.
    pub follows_nans: bool,
    /// Globs that limit checking to some kernels; empty for all.
    pub kernels: Vec<String>,
    pub seed: Option<u64>,
    /// Whether NVRTC compiles with `-G`.
    pub deep: bool,
    pub coverage: bool,
    /// Whether the checks are on only while a viewer asks for them; see [`crate::attach`].
    pub dormant: bool,
    /// NVIDIA's own NVRTC, which the runtime's stands in front of.
    pub nvrtc: Option<PathBuf>,
    /// NVIDIA's assembler, which says whether a module loads and what its kernels need.
    pub ptxas: Option<PathBuf>,
    /// NVIDIA's own driver, for the GPU back end.
    pub driver: Option<PathBuf>,
    /// A folder for results that are worth keeping between runs.
    pub cache: Option<PathBuf>,
    /// During a build, the folder for [`record_package`].
    pub kernel_packages: Option<PathBuf>,
}

impl Settings {
    /// The file that the command creates at the timeout, for a process to stop its kernels on a GPU.
    pub fn stop_file(&self) -> Option<PathBuf> {
        self.events.as_ref().map(|events| events.with_extension("stop"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: VERSION,
            events: None,
            backend: BackendKind::Cpu,
            arch: 80,
            devices: 1,
            checks: Checks::ALL,
            follows_nans: true,
            kernels: Vec::new(),
            seed: None,
            deep: false,
            coverage: false,
            dormant: false,
            nvrtc: None,
            ptxas: None,
            driver: None,
            cache: None,
            kernel_packages: None,
        }
    }
}

/// One line of the events file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub pid: u32,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The process made its first call into the runtime.
    Started {
        version: u32,
    },
    /// Source that reached NVRTC as a string, under the name that line tables give it.
    ///
    /// Sent before the first event that names it. Different texts get different names.
    Source {
        file: String,
        text: String,
    },
    Observed(Box<Observation>),
    /// The observation with this id happened `count` more times.
    Repeated {
        id: ObservationId,
        count: u64,
    },
    /// Some occurrences of an observation follow from others.
    Linked(Link),
    /// These observations, which might have been symptoms, have been linked to what causes they have.
    Settled(Vec<ObservationId>),
    /// Launches since the last such event.
    Launches {
        checked: u64,
        unchecked: u64,
    },
    /// Launches since the last such event that ran unchecked because no viewer was there.
    DormantLaunches(u64),
    /// The process did this for the first time.
    Used(Usage),
    /// The process launched the kernel with this symbol for the first time.
    FirstLaunch(String),
    /// It asked a module for a kernel that is not there, which may be only a probe.
    KernelNotFound {
        name: String,
        /// The symbols of the module's kernels.
        present: Vec<String>,
    },
    UnmarkedPool(UnmarkedPool),
    /// A launch that takes long is at this place. `None` says that it has ended.
    Running(Option<Progress>),
    /// A launch has waited a while for the checks of the kernel with this mangled name to compile.
    Compiling(String),
    /// Counts to add. A module's lines are all sent, with no threads, when it loads.
    Coverage(Vec<LineCoverage>),
    /// Sent by the `gpusan` crate, perhaps before the runtime has started.
    Test(TestEvent),
    /// The runtime cannot go on, and ends the process.
    Fatal {
        message: String,
    },
}

/// What tells a test that skipped itself from one that has no use for a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Usage {
    /// It initialised the driver.
    Device,
    /// It read the emulated device's compute capability.
    Capability,
    /// It gave work to the stand-in for a library such as cuBLAS, which checks the operands.
    Library,
    /// It launched a kernel without saying what types the arguments have.
    Untyped,
}

/// A large allocation without marks, into which launches were given several different pointers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmarkedPool {
    pub bytes: u64,
    pub allocated: HostCall,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub kernel: KernelShape,
    pub site: DeviceSite,
    pub blocks_done: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelShape {
    /// As the compiler mangled it.
    pub name: String,
    pub grid: Dim3,
    pub block: Dim3,
}

/// A call that gave the device work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub call: HostCall,
    /// Set for a launch.
    pub kernel: Option<KernelShape>,
    /// Set for a launch that was given to the device.
    pub launch: Option<LaunchDetails>,
}

/// A fault with all that the process knows of its places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub id: ObservationId,
    /// How many threads or calls met it.
    pub count: u64,
    /// Whether a cause may yet be found for it. If so, [`Event::Settled`] names it later.
    pub may_be_symptom: bool,
    pub fault: Fault,
    /// Set for a fault in a kernel.
    pub threads: Option<ThreadsAt>,
    /// The faulty call, the launch of the faulty kernel, or the allocation that leaked.
    pub operation: Operation,
    /// The earlier side of a stream race.
    pub other_operation: Option<Operation>,
    pub allocated: Option<HostCall>,
    pub freed: Option<HostCall>,
    /// What the fault's object holds, if a launch has told.
    pub element: Option<Element>,
    pub clues: Vec<Clue>,
}

impl Observation {
    /// All the work that it speaks of, in its clues too.
    pub fn operations_mut(&mut self) -> impl Iterator<Item = &mut Operation> {
        let in_clues = self.clues.iter_mut().flat_map(|clue| match clue {
            Clue::Writer { by, .. } | Clue::InfinityBy(by) => std::slice::from_mut(by),
            Clue::Carriers { each, .. } => each,
            _ => &mut [],
        });
        in_clues.chain(&mut self.other_operation).chain([&mut self.operation])
    }
}

/// The Rust type of a buffer's elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Element {
    pub name: String,
    pub size: u64,
}
