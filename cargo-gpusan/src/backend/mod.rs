//! Chooses between the CPU and a GPU.

mod cards;

pub use cards::Cards;

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use gpusan_report::text::counted;
use serde::{Deserialize, Serialize};

use crate::error::{Doing, Error, Exit, Result};
use crate::{files, library, shell};

pub const PROBE_SUBCOMMAND: &str = "__probe";

/// A driver that takes longer than this to start is taken to hang.
const PROBE_SECONDS: c_uint = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// The GPU if a driver and a device answer, else the CPU
    #[default]
    Auto,
    Cpu,
    Gpu,
}

/// NVIDIA's own driver, which has at least one device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledDriver {
    pub path: PathBuf,
    /// Each device's size in bytes.
    pub memory: Vec<u64>,
    /// Each device's compute capability: 80 for `sm_80`.
    pub architectures: Vec<u32>,
}

impl InstalledDriver {
    pub fn devices(&self) -> String {
        counted(self.memory.len() as u64, "device")
    }
}

/// The driver to use, or `None` for the CPU, which alone measures coverage.
pub fn choose(choice: Choice, wants_coverage: bool) -> Result<Option<InstalledDriver>> {
    match choice {
        Choice::Cpu => Ok(None),
        Choice::Auto if wants_coverage => Ok(None),
        Choice::Auto => Ok(probe().ok()),
        Choice::Gpu if wants_coverage => {
            Err(Error::Usage("the GPU back end measures no coverage; use `--backend cpu`".into()))
        }
        Choice::Gpu => probe().map(Some),
    }
}

/// Asks a child process, since a broken driver may crash or hang whoever loads it.
pub fn probe() -> Result<InstalledDriver> {
    let program = files::this_program()?;
    let mut command = Command::new(&program);
    let output =
        command.arg(PROBE_SUBCOMMAND).stdin(Stdio::null()).output().doing("run", program)?;
    let last_line = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    let answer = serde_json::from_slice(last_line.unwrap_or_default())
        .unwrap_or_else(|_| Err(format!("the driver crashed or hung ({})", output.status)));
    answer.map_err(Error::NoGpu)
}

/// The child's side of [`probe`].
pub fn answer_probe() -> Result<Exit> {
    // SAFETY: `alarm` has no preconditions.
    unsafe { libc::alarm(PROBE_SECONDS) };
    shell::print(&serde_json::to_string(&load_driver()).unwrap_or_default());
    Ok(Exit::CLEAN)
}

fn load_driver() -> std::result::Result<InstalledDriver, String> {
    const NOT_INSTALLED: &str = "NVIDIA's driver (libcuda.so.1) is not installed";
    // SAFETY: the name is a C string, and this process exists only to run the driver's code.
    let handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
    let symbol = |name: &CStr| {
        // SAFETY: `handle` is an open library and the name a C string.
        let address = (!handle.is_null()).then(|| unsafe { libc::dlsym(handle, name.as_ptr()) });
        address.filter(|address| !address.is_null()).ok_or(NOT_INSTALLED)
    };
    let (init, count) = (symbol(c"cuInit")?, symbol(c"cuDeviceGetCount")?);
    let size = symbol(c"cuDeviceTotalMem_v2")?;
    let path = file_holding(init).filter(|path| !library::is_runtime(path)).ok_or(NOT_INSTALLED)?;

    // SAFETY: these are the functions' signatures in the driver API.
    let (init, count, size) = unsafe {
        let init: extern "C" fn(c_uint) -> c_int = std::mem::transmute(init);
        let count: extern "C" fn(&mut c_int) -> c_int = std::mem::transmute(count);
        let size: extern "C" fn(&mut u64, c_int) -> c_int = std::mem::transmute(size);
        (init, count, size)
    };
    let check = |code| match code {
        0 => Ok(()),
        _ => Err(format!("{} does not start (CUDA error {code})", path.display())),
    };
    let mut devices = 0;
    check(init(0))?;
    check(count(&mut devices))?;
    if devices < 1 {
        return Err(format!("{} finds no device", path.display()));
    }
    let mut memory = vec![0; devices as usize];
    memory.iter_mut().zip(0..).try_for_each(|(bytes, device)| check(size(bytes, device)))?;

    // SAFETY: as above.
    let attribute: extern "C" fn(&mut c_int, c_int, c_int) -> c_int =
        unsafe { std::mem::transmute(symbol(c"cuDeviceGetAttribute")?) };
    let architecture = |device| {
        let (mut major, mut minor) = (0, 0);
        check(attribute(
            &mut major,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as c_int,
            device,
        ))?;
        check(attribute(&mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as c_int, device))
            .map(|()| (major * 10 + minor) as u32)
    };
    let architectures = (0..devices).map(architecture).collect::<std::result::Result<_, _>>()?;
    Ok(InstalledDriver { path, memory, architectures })
}

fn file_holding(address: *mut c_void) -> Option<PathBuf> {
    // SAFETY: zeroes are a valid `Dl_info`, and on success its file name is a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    PathBuf::from(name.to_str().ok()?).canonicalize().ok()
}
