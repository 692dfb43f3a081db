//! Has cargo build a project for checking.

pub mod bindings;
mod configuration;
mod conversation;
mod folder;
pub mod runner;

pub use configuration::Configuration;
pub use conversation::{Cargo, Step};

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use cargo_metadata::MetadataCommand;
use gpusan_core::protocol::Settings;

use self::folder::{BuildFolder, KernelSettings};
use crate::cli::CargoFlags;
use crate::error::{Doing, Error, Result};
use crate::process::Invocation;
use crate::session::{ProjectFolders, Session};
use crate::toolkit::build;
use crate::{config, shell};

pub fn program() -> OsString {
    env::var_os("CARGO").unwrap_or("cargo".into())
}

pub fn root_here() -> Result<PathBuf> {
    Ok(root_around(&env::current_dir().doing("read", ".")?))
}

/// The root of the workspace that holds `folder`; else the folder of the nearest `gpusan.toml`;
/// else the folder itself.
pub fn root_around(folder: &Path) -> PathBuf {
    let locate = || {
        folder.ancestors().find(|folder| folder.join("Cargo.toml").is_file())?;
        let output = Command::new(program())
            .args(["locate-project", "--workspace", "--message-format=plain"])
            .current_dir(folder)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let manifest = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
        Some(Path::new(manifest.strip_suffix('\n')?).parent()?.to_owned())
    };
    let configured = || folder.ancestors().find(|folder| folder.join(config::FILE_NAME).is_file());
    locate().unwrap_or_else(|| configured().unwrap_or(folder).to_owned())
}

pub struct Project {
    pub root: PathBuf,
    /// gpusan's own part of the target folder.
    pub target: PathBuf,
    /// Whether the user keeps intermediate files outside the target folder.
    has_build_folder: bool,
    flags: CargoFlags,
    configuration: Configuration,
    /// Held from the build until the project is dropped, since the tests run from it.
    folder: OnceLock<BuildFolder>,
}

impl Project {
    pub fn locate(flags: CargoFlags) -> Result<Self> {
        let mut command = MetadataCommand::new();
        command.no_deps().other_options(flags.only(&["manifest-path", "config", "offline", "Z"]));
        let metadata = command.exec().map_err(|error| {
            Error::Metadata(match error {
                cargo_metadata::Error::CargoMetadata { stderr } => {
                    stderr.trim().trim_start_matches("error: ").to_owned()
                }
                other => other.to_string(),
            })
        })?;
        for member in metadata.packages.iter().filter_map(|package| package.manifest_path.parent())
        {
            config::refuse_unread(metadata.workspace_root.as_ref(), member.as_ref())?;
        }
        let named = flags.value("target-dir").and_then(|folder| std::path::absolute(folder).ok());
        Ok(Self {
            root: metadata.workspace_root.into(),
            has_build_folder: metadata
                .build_directory
                .is_some_and(|it| it != metadata.target_directory),
            target: named.unwrap_or(metadata.target_directory.into()).join("gpusan"),
            configuration: Configuration::load(&flags)?,
            folder: OnceLock::new(),
            flags,
        })
    }

    pub fn origin(&self) -> ProjectFolders<'_> {
        ProjectFolders { root: &self.root, target: Some(&self.target) }
    }

    /// The variable that names the runner for the platform that is built for.
    pub fn runner_variable(&self) -> String {
        let configured = env::var("CARGO_BUILD_TARGET").ok();
        let triple = self.flags.value("target").or(configured.as_deref());
        runner::variable(triple.filter(|&it| it != "host-tuple").unwrap_or(env!("HOST_TRIPLE")))
    }

    /// Takes the runner and the wrapper out of a program's environment, which may itself run cargo.
    pub fn withdraw_runner(&self, invocation: &mut Invocation) {
        invocation.environment.remove(runner::FOLDER_VARIABLE);
        for variable in [&self.runner_variable(), bindings::wrapper::VARIABLE] {
            match env::var_os(variable) {
                Some(users) => invocation.environment.set(variable, users),
                None => drop(invocation.environment.remove(variable)),
            }
        }
    }

    /// A cargo subcommand that builds with line info, and starts each program through the runner.
    ///
    /// `profile` is the subcommand's default.
    pub fn invocation(
        &self,
        session: &Session,
        subcommand: &[&str],
        profile: &str,
    ) -> Result<Invocation> {
        let folder = BuildFolder::claim(&self.target, &KernelSettings::of(session))?;
        let folder = self.folder.get_or_init(|| folder);
        let target = &folder.path;
        let profile = match self.flags.value("profile").or(self.flags.value("cargo-profile")) {
            Some(named) => named,
            None if self.flags.has("release") => "release",
            None => profile,
        };
        let mut arguments: Vec<OsString> = subcommand.iter().map(Into::into).collect();
        arguments
            .extend(self.flags.except(&["target-dir", "no-fail-fast"]).into_iter().map(Into::into));
        arguments.extend(["--target-dir".into(), target.clone().into()]);
        // As arguments, these do not reach a cargo that a build script runs for a kernel.
        for setting in [r#"debug="limited""#, r#"strip="none""#] {
            arguments.push(format!("--config=profile.{profile}.{setting}").into());
        }
        let quiet = if subcommand.contains(&"nextest") { "--cargo-quiet" } else { "--quiet" };
        arguments.extend(shell::is_quiet().then(|| quiet.into()));
        let color = shell::forced_color();
        arguments
            .extend(color.map(|on| if on { "--color=always" } else { "--color=never" }.into()));

        let mut cargo = Invocation::new(program(), arguments);
        let environment = &mut cargo.environment;
        if self.has_build_folder {
            // Only an argument outranks the user's own `--config`.
            let folder = configuration::quoted(&target.to_string_lossy());
            cargo.arguments.push(format!("--config=build.build-dir={folder}").into());
            environment.set("CARGO_BUILD_BUILD_DIR", target);
        }
        // Build scripts may compile kernels with NVRTC, or ask what device there is.
        let settings = Settings {
            kernel_packages: Some(folder.kernel_packages()),
            ..session.settings.clone()
        };
        session.put_runtime_in_reach(environment, &settings)?;
        for folder in session.library_folders() {
            environment.prepend("LIBRARY_PATH", folder);
        }
        // CubeCL's kernels then carry the lines of their Rust source. It asks as it is built, and
        // again as it runs.
        environment.set_default("CUBECL_DEBUG", "1");
        environment.set_default("CUBECL_DEBUG_OPTION", "debug");
        build::interpose(&session.toolkit, &settings, target, environment)?;

        runner::install(session.aliases(), &self.runner_variable(), environment)?;
        let users_wrapper = self.configuration.rustc_wrapper();
        bindings::wrapper::install(session.aliases(), users_wrapper, environment)?;

        // Doctests ignore the profile.
        self.configuration.add_flag("rustdocflags", "-Cdebuginfo=1", &mut cargo);
        if let Some(flag) = build::link_flag(&session.toolkit, target)? {
            self.configuration.add_flag("rustflags", &flag, &mut cargo);
        }
        self.configuration.keep_variables(session.run.folder(), &mut cargo)?;
        Ok(cargo)
    }
}
