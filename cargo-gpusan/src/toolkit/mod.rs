//! Finds NVIDIA's compilers: nvcc for build scripts, and NVRTC for kernels compiled at run time.

pub mod fetch;
mod mirror;
pub mod nvcc;
pub mod smi;

use std::env;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::{files, library, shell};

const ROOT_VARIABLES: &[&str] = &["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];
const SYSTEM_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];
const NVRTC_NAMES: &[&str] =
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];

/// The CUDA versions that gpusan works with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Major {
    #[value(name = "12")]
    Twelve = 12,
    #[default]
    #[value(name = "13")]
    Thirteen = 13,
}

/// Either compiler may be missing: a project that loads ready PTX needs neither.
#[derive(Clone, Debug, Default)]
pub struct Toolkit {
    pub nvcc: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
}

impl Toolkit {
    /// Runs no program, so that it costs a run next to nothing.
    pub fn find() -> Self {
        let is_real_nvcc = |path: &PathBuf| {
            path.is_file()
                && path.canonicalize().is_ok_and(|real| files::name(&real) != "cargo-gpusan")
        };
        let on_path = which::which_all(nvcc::NAME).into_iter().flatten().find(is_real_nvcc);
        let named = env::var_os("NVCC").and_then(|name| which::which(name).ok());
        let configured = || ROOT_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
        let roots = || {
            let configured = configured().filter(|root| root.is_absolute());
            configured.chain(on_path.as_deref().and_then(root_of)).chain(usual_roots())
        };

        let in_roots = roots().map(|root| root.join("bin").join(nvcc::NAME));
        let nvcc = named.into_iter().chain(in_roots).chain(on_path.clone()).find(is_real_nvcc);

        // What the loader's path holds is what the program would use without gpusan.
        let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders =
            env::split_paths(&searched).chain(roots().flat_map(|root| library_folders(&root)));
        let nvrtc = folders
            .flat_map(|folder| NVRTC_NAMES.iter().map(move |name| folder.join(name)))
            .filter(|path| !library::is_runtime(path))
            .filter_map(|path| path.canonicalize().ok())
            .find(|path| !path.iter().any(|folder| folder == "stubs"));
        Self { nvcc: nvcc.and_then(|path| path.canonicalize().ok()), nvrtc }
    }

    /// Fetches what is missing if `fetch` says so, or if the user does when there is nothing at all.
    pub fn obtain(fetch: bool) -> Result<Self> {
        let found = Self::find();
        let wanted =
            if fetch { !found.is_complete() } else { found.is_empty() && fetch::is_wanted() };
        if !wanted {
            return Ok(found);
        }
        fetch::fetch(Major::default())?;
        Ok(Self::find())
    }

    pub fn root(&self) -> Option<PathBuf> {
        root_of(self.nvcc.as_ref().or(self.nvrtc.as_ref())?)
    }

    /// The version whose headers a build sees.
    pub fn major(&self) -> Major {
        let mut folders = self.root().into_iter().flat_map(|root| library_folders(&root));
        let has = |folder: PathBuf| {
            ["libcudart.so.12", "libnvrtc.so.12"].map(|it| folder.join(it).exists())
        };
        if folders.any(|folder| has(folder).contains(&true)) {
            Major::Twelve
        } else {
            Major::Thirteen
        }
    }

    pub fn is_complete(&self) -> bool {
        self.nvcc.is_some() && self.nvrtc.is_some()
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
    let lazily = std::iter::once_with(wheel_roots).flatten();
    conda.into_iter().chain(system).chain(fetched).chain(lazily)
}

/// Where pip puts NVIDIA's wheels, in the Python environments that are at hand.
fn wheel_roots() -> Vec<PathBuf> {
    let variable = |name: &str| env::var_os(name).map(PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    let python = which::which("python3").ok();
    let pyenv = variable("PYENV_ROOT").unwrap_or_else(|| home.join(".pyenv"));
    let prefixes = [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")]
        .into_iter()
        .chain([python.and_then(|python| Some(python.parent()?.parent()?.to_owned()))])
        .flatten()
        .chain([home.join(".local"), "/usr/local".into()])
        .chain(files::entries(&pyenv.join("versions")));
    let sites = prefixes
        .flat_map(|prefix| files::entries(&prefix.join("lib")))
        .filter(|folder| files::name(folder).starts_with("python3"))
        .flat_map(|folder| ["site-packages", "dist-packages"].map(|site| folder.join(site)));
    let extra = env::var_os("PYTHONPATH").unwrap_or_default();
    let sites = env::split_paths(&extra).filter(|site| site.is_absolute()).chain(sites);
    sites
        .flat_map(|site| ["nvidia/cu13", "nvidia/cuda_nvrtc"].map(|wheel| site.join(wheel)))
        .collect()
}
