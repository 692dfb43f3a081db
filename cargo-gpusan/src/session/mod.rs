//! What all the checked processes of one run share, and how one of them is run and judged.

mod bypass;
mod conclusion;
mod events;
mod execution;
mod news;
mod rules;
mod stragglers;
mod verdict;

pub use events::{EVENTS_FILE, Events};
pub use execution::{Execution, Role};
pub use news::FindingFeed;
pub use verdict::{Subject, TestOutcome};

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpusan_core::launch::Checks;
use gpusan_core::protocol::{BackendKind, SETTINGS_VARIABLE, Settings};
use gpusan_report::coverage::Coverage;
use gpusan_report::{Resolver, Workspace};

use crate::cli::CheckOptions;
use crate::cli::values::CheckName;
use crate::config::Config;
use crate::error::Result;
use crate::library::stand_ins;
use crate::outputs::Outputs;
use crate::process::Environment;
use crate::process::reaper::Run;
use crate::toolkit::Toolkit;
use crate::{backend, files, library, shell};

/// Where the checked programs come from.
#[derive(Clone, Copy)]
pub struct ProjectFolders<'a> {
    /// What reports' paths are relative to.
    pub root: &'a Path,
    /// gpusan's target folder, if cargo builds the programs.
    pub target: Option<&'a Path>,
}

pub struct Session {
    pub config: Config,
    /// For the run as a whole; a test's own may differ.
    pub settings: Settings,
    pub toolkit: Toolkit,
    pub run: Run,
    /// Set on the GPU back end.
    pub cards: Option<backend::Cards>,
    /// Likewise.
    pub driver: Option<backend::InstalledDriver>,
    root: PathBuf,
    aliases: PathBuf,
    /// The folder of stand-ins for the other libraries. On a GPU, NVIDIA's own are used.
    stand_ins: Option<PathBuf>,
    coverage: Mutex<Coverage>,
    /// Whether any process has called the runtime.
    has_started: AtomicBool,
    resolver: Mutex<Resolver>,
}

impl Session {
    /// With `outputs`, this is the user's own run: it prints the first status line, and may ask
    /// whether to fetch a compiler. Without, it checks one test for another test runner.
    pub fn open(
        origin: ProjectFolders,
        given: CheckOptions,
        mut outputs: Option<&mut Outputs>,
    ) -> Result<Self> {
        let is_attended = outputs.is_some();
        if let (Some(outputs), Some(target)) = (&mut outputs, origin.target) {
            outputs.default_lcov_to(target)?;
        }
        let config = Config::load(origin.root, given)?;
        let options = config.for_run();
        let library = library::find()?;
        let coverage = outputs.is_some_and(|outputs| outputs.wants_coverage());
        let driver = backend::choose(options.backend.unwrap_or_default(), coverage)?;
        let arch = options.arch.unwrap_or(Settings::default().arch);
        if is_attended {
            shell::status(
                "Checking",
                &match &driver {
                    Some(driver) => format!("with the GPU back end ({})", driver.devices()),
                    None => format!("with the CPU back end (emulating sm_{arch})"),
                },
            );
        }
        let toolkit =
            if is_attended { Toolkit::obtain(options.fetch_toolkit)? } else { Toolkit::find()? };
        let run = Run::begin()?;

        // Build scripts remember the folder, and a program's children may outlive the run.
        let lasting = origin.target.map(Path::to_owned).or_else(files::cache);
        let aliases = match lasting.map(|parent| library::aliases(&library, &parent)) {
            Some(Ok(aliases)) => aliases,
            _ => library::aliases(&library, run.folder())?,
        };
        let stand_ins = driver.is_none().then(|| stand_ins::place_shared(&aliases, toolkit.major));
        let stand_ins = stand_ins.transpose()?;
        let cards = driver.as_ref().map(|driver| backend::Cards::new(&driver.memory));
        let settings = Settings {
            backend: if driver.is_some() { BackendKind::Gpu } else { BackendKind::Cpu },
            deep: options.deep.unwrap_or(false),
            coverage,
            nvrtc: toolkit.nvrtc.clone(),
            ptxas: toolkit.ptxas.clone(),
            driver: driver.as_ref().map(|driver| driver.path.clone()),
            cache: files::cache(),
            ..Settings::default()
        };
        let workspace = Workspace::new(origin.root, origin.target.is_none());
        let resolver = Mutex::new(Resolver::new(workspace));
        Ok(Self {
            settings: tuned(&settings, &options),
            config,
            toolkit,
            run,
            cards,
            driver,
            root: origin.root.to_owned(),
            aliases,
            coverage: Mutex::default(),
            has_started: AtomicBool::new(false),
            stand_ins,
            resolver,
        })
    }

    /// The folder in which the runtime has the names of NVIDIA's libraries.
    pub fn aliases(&self) -> &Path {
        &self.aliases
    }

    /// The folders that the linker and the loader are to search first.
    pub fn library_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.stand_ins.clone().into_iter().chain([self.aliases.clone()])
    }

    /// What the tests that have been judged have reached.
    pub fn coverage(&self) -> MutexGuard<'_, Coverage> {
        self.coverage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a process load the runtime where it asks for the driver, and makes it part of the run.
    pub fn put_runtime_in_reach(
        &self,
        environment: &mut Environment,
        settings: &Settings,
    ) -> Result<()> {
        const SEARCHED: &str = "LD_LIBRARY_PATH";
        self.library_folders().for_each(|folder| environment.prepend(SEARCHED, folder));
        // NVRTC's own library and the CUDA runtime are there. A system folder is searched anyway.
        let beside_nvrtc = self.toolkit.nvrtc.as_deref().and_then(Path::parent);
        if let Some(folder) = beside_nvrtc.filter(|folder| !folder.join("libc.so.6").exists()) {
            environment.append(SEARCHED, folder.to_owned());
        }
        // Programs that use NVRTC look for its headers there.
        if let Some(root) = self.toolkit.root() {
            environment.set_default("CUDA_HOME", &root);
            environment.set_default("CUDA_PATH", root);
        }
        // CuPy's cache on disk holds machine code from runs without gpusan.
        environment.set_default("CUPY_CACHE_IN_MEMORY", "1");
        // Only with line info do the cubins of cuTile and cuda-oxide hold their PTX.
        environment.set_default("CUTILE_JIT_DEBUG", "line");
        environment.set_default("CUDA_OXIDE_DEBUG", "line-tables");
        self.run.enlist(environment);
        environment.set_json(SETTINGS_VARIABLE, settings)
    }
}

/// Applies the options that may differ from test to test.
fn tuned(settings: &Settings, options: &CheckOptions) -> Settings {
    let is_on = |check| options.is_on(check);
    Settings {
        arch: options.arch.unwrap_or(settings.arch),
        devices: options.devices.unwrap_or(settings.devices),
        checks: Checks {
            memory: is_on(CheckName::Memory),
            init: is_on(CheckName::Init),
            race: is_on(CheckName::Race),
            sync: is_on(CheckName::Sync),
        },
        follows_nans: is_on(CheckName::Nan),
        kernels: options.kernel_globs(),
        seed: options.seed,
        deep: settings.deep || options.deep == Some(true),
        ..settings.clone()
    }
}
