//! `gpusan.toml`: defaults, overrides for some tests, and suppressions.

mod file;
#[cfg(test)]
mod tests;

use std::path::Path;

use gpusan_report::suppress::{Baseline, Pattern, Suppressions};

use crate::cli::CheckOptions;
use crate::error::{Error, Result};
use crate::files;

pub const FILE_NAME: &str = "gpusan.toml";

/// Options for the tests that match.
#[derive(Debug)]
struct Override {
    test: Option<Pattern>,
    package: Option<Pattern>,
    options: CheckOptions,
}

/// The options of a run, from all their sources.
#[derive(Debug, Default)]
pub struct Config {
    /// From flags and the environment.
    given: CheckOptions,
    overrides: Vec<Override>,
    defaults: CheckOptions,
    pub suppressions: Suppressions,
}

impl Config {
    pub fn load(root: &Path, given: CheckOptions) -> Result<Self> {
        std::env::current_dir().iter().try_for_each(|here| refuse_unread(root, here))?;
        let path = root.join(FILE_NAME);
        let mut config = match path.symlink_metadata() {
            Ok(_) => file::parse(&files::read_text(&path)?).map_err(Error::Usage)?,
            Err(_) => Self::default(),
        };
        config.defaults.baseline = config.defaults.baseline.map(|file| root.join(file));
        config.given = given;
        // A baseline that is being written anew need not exist, and must not hide what is gone.
        if let CheckOptions { baseline: Some(path), write_baseline: None, .. } = config.for_run() {
            config.suppressions.baseline = read_baseline(&path)?;
        }
        Ok(config)
    }

    pub fn for_run(&self) -> CheckOptions {
        self.given.clone().or(&self.defaults)
    }

    /// Whether this run's flags or variables name the kernels to check.
    pub fn is_given_kernels(&self) -> bool {
        self.given.kernels.is_some()
    }

    /// Where overrides disagree, the first wins.
    pub fn for_test(&self, name: &str, package: &str) -> CheckOptions {
        let matches =
            |pattern: &Option<Pattern>, text| pattern.as_ref().is_none_or(|it| it.matches(text));
        let overrides = self
            .overrides
            .iter()
            .filter(|it| matches(&it.test, name) && matches(&it.package, package));
        overrides.fold(self.given.clone(), |options, it| options.or(&it.options)).or(&self.defaults)
    }
}

/// Refuses a `gpusan.toml` in `folder` or above it, short of the root, since only the root's counts.
pub fn refuse_unread(root: &Path, folder: &Path) -> Result<()> {
    let below = folder.ancestors().take_while(|folder| folder.starts_with(root) && *folder != root);
    match below.map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file()) {
        None => Ok(()),
        Some(file) => Err(Error::Usage(format!(
            "`{}` would have no effect, since only the workspace root's is read; move its settings \
             to `{}`, where an `[[override]]` can name the `package`",
            file.display(),
            root.join(FILE_NAME).display()
        ))),
    }
}

fn read_baseline(path: &Path) -> Result<Baseline> {
    let unreadable =
        |why: String| Error::Unreadable { path: path.to_owned(), what: "baseline", why };
    let baseline: Baseline = serde_json::from_str(&files::read_text(path)?)
        .map_err(|error| unreadable(error.to_string()))?;
    match baseline.version {
        Baseline::VERSION => Ok(baseline),
        version => Err(unreadable(format!("it has version {version}; update gpusan"))),
    }
}

impl CheckOptions {
    /// Fills in what is not set.
    fn or(self, other: &Self) -> Self {
        let other = other.clone();
        Self {
            backend: self.backend.or(other.backend),
            arch: self.arch.or(other.arch),
            devices: self.devices.or(other.devices),
            timeout: self.timeout.or(other.timeout),
            checks: self.checks.or(other.checks),
            kernels: self.kernels.or(other.kernels),
            deny: self.deny.or(other.deny),
            allow: self.allow.or(other.allow),
            needs_gpu: self.needs_gpu.or(other.needs_gpu),
            seed: self.seed.or(other.seed),
            deep: self.deep.or(other.deep),
            require_launch: self.require_launch.or(other.require_launch),
            only_annotated: self.only_annotated.or(other.only_annotated),
            baseline: self.baseline.or(other.baseline),
            ..self
        }
    }
}
