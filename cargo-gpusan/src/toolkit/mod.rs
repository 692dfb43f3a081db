//! Finds NVIDIA's compilers: nvcc for build scripts, and NVRTC for kernels compiled at run time.

pub mod build;
pub mod fetch;
mod mirror;
pub mod nvcc;
pub mod release;
pub mod shim;
mod smi;

use std::cell::LazyCell;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use self::release::CudaRelease;
use self::shim::Shim;
use crate::error::{Error, Result};
use crate::library::{self, Major};
use crate::shell;

const ROOT_VARIABLES: &[&str] = &["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];
const SYSTEM_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];
const NVRTC_NAMES: &[&str] =
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];
const PTXAS_PATHS: [&str; 2] = ["bin/ptxas", "../cuda_nvcc/bin/ptxas"];

/// Either compiler may be missing: a project that loads ready PTX needs neither.
#[derive(Clone, Debug, Default)]
pub struct Toolkit {
    pub nvcc: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    /// The version whose headers a build sees.
    pub major: Major,
}

impl Toolkit {
    /// Refuses a version whose runtime gpusan cannot stand in for.
    pub fn find() -> Result<Self> {
        let mut toolkit = Self::search();
        if let Some((release, root)) = toolkit.release().zip(toolkit.root()) {
            let unknown = || Error::UnknownCuda { release: release.to_string(), root };
            toolkit.major = Major::numbered(release.major).ok_or_else(unknown)?;
        }
        Ok(toolkit)
    }

    /// Runs no program where there is a whole toolkit, so that it costs a test next to nothing.
    fn search() -> Self {
        let is_real_nvcc = |path: &PathBuf| path.is_file() && !Shim::is_at(path);
        let on_path = which::which_all("nvcc").into_iter().flatten().find(is_real_nvcc);
        let named = env::var_os("NVCC").and_then(|name| which::which(name).ok());
        let configured = || ROOT_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
        let wheels = LazyCell::new(wheel_roots);
        let roots = || {
            let configured = configured().filter(|root| root.is_absolute());
            let found = [&named, &on_path].into_iter().flatten().filter_map(|nvcc| root_of(nvcc));
            let wheels = std::iter::once_with(|| wheels.clone()).flatten();
            configured.chain(found).chain(usual_roots()).chain(wheels)
        };

        let in_roots = roots().map(|root| root.join("bin/nvcc"));
        let mut candidates = named.clone().into_iter().chain(in_roots).chain(on_path.clone());
        let nvcc = candidates.find(is_real_nvcc).and_then(|path| path.canonicalize().ok());

        // What the loader's path holds is what the program would use without gpusan.
        let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders =
            env::split_paths(&searched).chain(roots().flat_map(|root| library_folders(&root)));
        let nvrtc = folders
            .flat_map(|folder| NVRTC_NAMES.iter().map(move |name| folder.join(name)))
            .filter(|path| !library::is_runtime(path))
            .filter_map(|path| path.canonicalize().ok())
            .find(|path| !path.iter().any(|folder| folder == "stubs"));

        // The compilers' own is sure to know their PTX. In NVIDIA's wheels it may lie apart.
        let own = nvcc.iter().chain(&nvrtc).filter_map(|compiler| root_of(compiler));
        let in_roots = own.chain(roots()).flat_map(|root| PTXAS_PATHS.map(|path| root.join(path)));
        let mut candidates = in_roots.chain(which::which("ptxas"));
        let ptxas = candidates.find(|path| path.is_file()).and_then(|it| it.canonicalize().ok());
        Self { nvcc, nvrtc, ptxas, major: Major::default() }
    }

    fn release(&self) -> Option<CudaRelease> {
        let Some(nvcc) = &self.nvcc else { return release::of_library(self.nvrtc.as_ref()?) };
        // An nvcc may be a script that lies far from its toolkit.
        release::of_headers(&self.root()?.join("include")).or_else(|| release::of_nvcc(nvcc))
    }

    /// Fetches what is missing if `fetch` says so, or if the user does when there is nothing at all.
    pub fn obtain(fetch: bool) -> Result<Self> {
        let found = Self::find()?;
        let fetched = fetch::root(found.major).and_then(|root| root.canonicalize().ok());
        if let Some(root) = fetched.filter(|root| found.root().as_ref() == Some(root)) {
            // A cache that cannot be written to still serves.
            let _ = fetch::adapt(found.major, &root);
        }
        let wanted =
            if fetch { !found.is_complete() } else { found.is_empty() && fetch::is_wanted() };
        if !wanted {
            return Ok(found);
        }
        fetch::fetch(Major::default())?;
        Self::find()
    }

    pub fn root(&self) -> Option<PathBuf> {
        root_of(self.nvcc.as_ref().or(self.nvrtc.as_ref())?)
    }

    fn is_complete(&self) -> bool {
        self.nvcc.is_some() && self.nvrtc.is_some() && self.ptxas.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.nvcc.is_none() && self.nvrtc.is_none()
    }

    /// For after a failure that a missing compiler may explain.
    pub fn advise(compiler: &str) {
        shell::note(&format!("no CUDA compiler ({compiler}) was found"));
        shell::help("if the project needs one, run `cargo gpusan setup`, or set CUDA_HOME");
    }
}

/// The folder that holds `bin/nvcc`.
fn root_of(nvcc: &Path) -> Option<PathBuf> {
    Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

fn library_folders(root: &Path) -> [PathBuf; 4] {
    let arch = env::consts::ARCH;
    [&format!("targets/{arch}-linux/lib"), "lib64", "lib", &format!("lib/{arch}-linux-gnu")]
        .map(|folder| root.join(folder))
}

fn usual_roots() -> impl Iterator<Item = PathBuf> {
    let conda = env::var_os("CONDA_PREFIX").map(PathBuf::from);
    let system = SYSTEM_ROOTS.into_iter().chain(["/usr"]).map(PathBuf::from);
    let fetched = [Major::Thirteen, Major::Twelve].into_iter().filter_map(fetch::root);
    conda.into_iter().chain(system).chain(fetched)
}

/// Where pip has put NVIDIA's wheels, for the Python that is on `PATH`.
fn wheel_roots() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).stdin(Stdio::null());
    let folders = python.output().map(|output| output.stdout).unwrap_or_default();
    let folders = String::from_utf8_lossy(&folders);
    let folders = folders.lines().map(Path::new).filter(|folder| folder.is_absolute());
    folders
        .flat_map(|it| ["nvidia/cu13", "nvidia/cuda_nvrtc"].map(|wheel| it.join(wheel)))
        .collect()
}
