//! Cargo's configuration, as far as it changes what gpusan reads or sets.
//!
//! Stable cargo does not print its configuration, and the `cargo-config2` crate knows neither
//! `include` nor `--config`, so the layers are merged here.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::cli::CargoFlags;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::process::Invocation;

/// How the names start of the variables that gpusan reads, or sets for a build.
///
/// The rest of `[env]` stays out of the command's environment, where cargo itself would obey it.
const ADOPTED: &[&str] = &[
    "GPUSAN",
    "RUST_TEST_",
    "CUDA",
    "NVCC",
    "CUBECL_",
    "CUPY_",
    "CONDA_PREFIX",
    "LIBRARY_PATH",
    "PATH",
    "PYTHONPATH",
];

/// A key that is added to each table in `[env]`: the folder that a `relative` value starts from.
const ORIGIN: &str = "gpusan-origin";

/// Deeper than this, files are taken to include one another.
const MOST_NESTED_FILES: usize = 32;

#[derive(Debug, Default)]
pub struct Configuration(Table);

/// An entry of `[env]`.
struct EnvEntry<'a> {
    name: &'a str,
    value: OsString,
    is_forced: bool,
}

impl Configuration {
    /// What cargo will read when it runs in the working directory with these flags.
    pub fn load(flags: &CargoFlags) -> Result<Self> {
        let here = env::current_dir().doing("read", ".")?;
        let mut folders: Vec<PathBuf> = here.ancestors().map(|it| it.join(".cargo")).collect();
        folders.extend(files::cargo_home().filter(|home| !folders.contains(home)));
        let mut configuration = Self::default();
        for folder in folders.iter().rev() {
            let mut names = ["config", "config.toml"].into_iter().map(|name| folder.join(name));
            if let Some(file) = names.find(|file| file.is_file()) {
                configuration.add_file(&file, 0)?;
            }
        }
        for flag in flags.only(&["config"]) {
            let given = flag.trim_start_matches("--config=");
            match here.join(given) {
                file if file.is_file() => configuration.add_file(&file, 0)?,
                _ => configuration.add(parse(given, given)?, &here, &here, 0)?,
            }
        }
        Ok(configuration)
    }

    fn add_file(&mut self, file: &Path, depth: usize) -> Result<()> {
        if depth > MOST_NESTED_FILES {
            return Err(Error::Metadata(format!("`{}` includes itself", file.display())));
        }
        let layer = parse(&files::read_text(file)?, &file.to_string_lossy())?;
        let folder = file.parent().unwrap_or(file);
        self.add(layer, folder, folder.parent().unwrap_or(folder), depth)
    }

    /// Puts a layer on top. Its includes start from `folder`, and its other paths from `origin`.
    fn add(&mut self, mut layer: Table, folder: &Path, origin: &Path, depth: usize) -> Result<()> {
        for include in layer.get("include").and_then(Value::as_array).into_iter().flatten() {
            let path = include.get("path").unwrap_or(include).as_str().map(|it| folder.join(it));
            // Cargo refuses a missing one that is not optional.
            if let Some(file) = path.filter(|file| file.is_file()) {
                self.add_file(&file, depth + 1)?;
            }
        }
        for (_, entry) in layer.get_mut("env").and_then(Value::as_table_mut).into_iter().flatten() {
            if let Some(entry) = entry.as_table_mut().filter(|it| it.contains_key("value")) {
                entry.insert(ORIGIN.into(), origin.to_string_lossy().into_owned().into());
            }
        }
        if let Some(Value::String(wrapper)) =
            layer.get_mut("build").and_then(|build| build.get_mut("rustc-wrapper"))
        {
            *wrapper = program_from(origin, wrapper.as_ref()).to_string_lossy().into_owned();
        }
        merge(&mut self.0, layer);
        Ok(())
    }

    /// The value under a dotted key, such as `["build", "target"]`. No `CARGO_*` variable counts.
    fn get(&self, key: &[&str]) -> Option<&Value> {
        let (first, rest) = key.split_first()?;
        rest.iter().try_fold(self.0.get(*first)?, |value, part| value.get(part))
    }

    /// The program that cargo would start in place of rustc.
    pub fn rustc_wrapper(&self) -> Option<PathBuf> {
        let variables = ["RUSTC_WRAPPER", "CARGO_BUILD_RUSTC_WRAPPER"];
        let wrapper = match variables.into_iter().find_map(env::var_os) {
            Some(named) => program_from(&env::current_dir().ok()?, named.as_ref()),
            None => self.get(&["build", "rustc-wrapper"])?.as_str()?.into(),
        };
        Some(wrapper).filter(|wrapper| !wrapper.as_os_str().is_empty())
    }

    fn entries(&self, table: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.get(&[table]).and_then(Value::as_table).into_iter().flatten()
    }

    fn adopted_variables(&self) -> impl Iterator<Item = EnvEntry<'_>> {
        let is_adopted = |name: &str| ADOPTED.iter().any(|start| name.starts_with(start));
        self.entries("env").filter(move |(name, _)| is_adopted(name)).filter_map(|(name, entry)| {
            let is_on = |key| entry.get(key).and_then(Value::as_bool) == Some(true);
            let value = entry.get("value").unwrap_or(entry).as_str()?;
            let value = match is_on("relative") {
                true => Path::new(entry.get(ORIGIN)?.as_str()?).join(value).into(),
                false => value.into(),
            };
            Some(EnvEntry { name, value, is_forced: is_on("force") })
        })
    }

    /// Gives this process the entries of `[env]` that concern gpusan, as cargo gives them to a test.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn adopt_variables(&self) {
        for EnvEntry { name, value, is_forced } in self.adopted_variables() {
            let is_valid = !name.contains(['=', '\0']) && !value.as_encoded_bytes().contains(&0);
            if is_valid && (is_forced || env::var_os(name).is_none()) {
                // SAFETY: no other thread reads the environment.
                unsafe { env::set_var(name, value) };
            }
        }
    }

    /// Keeps the forced entries of `[env]` from undoing what gpusan has made of their values.
    ///
    /// That takes a file in `folder`, since nextest fails on such a key given outright.
    pub fn keep_variables(&self, folder: &Path, cargo: &mut Invocation) -> Result<()> {
        let mut lines = String::new();
        for EnvEntry { name, value, is_forced } in self.adopted_variables() {
            if let Some(ours) = cargo.environment.get(name).filter(|it| is_forced && **it != value)
            {
                lines +=
                    &format!("env.{}.value = {}\n", quoted(name), quoted(&ours.to_string_lossy()));
            }
        }
        if !lines.is_empty() {
            let file = folder.join("cargo-env.toml");
            files::write(&file, lines.as_bytes())?;
            cargo.arguments.extend(["--config".into(), file.into()]);
        }
        Ok(())
    }

    /// Adds a flag without spaces to the user's `rustflags` or `rustdocflags`.
    ///
    /// Cargo takes such a list from one place alone: a variable, else the matching `[target]` tables,
    /// else `[build]`. So the flag joins every list that is there, and starts none that would hide one.
    pub fn add_flag(&self, list: &str, flag: &str, cargo: &mut Invocation) {
        let variable = list.to_uppercase();
        let environment = &mut cargo.environment;
        let encoded = format!("CARGO_ENCODED_{variable}");
        for (name, separator) in [(&encoded, "\x1f"), (&variable, " ")] {
            if environment.get(name).is_some() {
                return environment.append_word(name, separator, flag);
            }
        }
        for (name, value) in env::vars_os() {
            let is_list =
                |name: &&str| name.starts_with("CARGO_TARGET_") && name.ends_with(&variable);
            if let Some(name) = name.to_str().filter(is_list).filter(|_| !value.is_empty()) {
                environment.append_word(name, " ", flag);
            }
        }
        let of_targets = self.entries("target").filter_map(|(target, table)| {
            let flags = table.get(list).filter(|flags| !is_empty(flags))?;
            Some((format!("target.{}", quoted(target)), Some(flags)))
        });
        for (table, flags) in of_targets.chain([("build".into(), self.get(&["build", list]))]) {
            // Cargo joins arrays, and lets a string replace a string.
            let value = match flags.and_then(Value::as_str) {
                Some(flags) => quoted(&format!("{flags} {flag}")),
                None => format!("[{}]", quoted(flag)),
            };
            cargo.arguments.push(format!("--config={table}.{list}={value}").into());
        }
    }
}

/// A bare name is sought on `PATH`, and so stays as it is.
fn program_from(origin: &Path, program: &Path) -> PathBuf {
    if program.components().count() > 1 { origin.join(program) } else { program.to_owned() }
}

fn parse(text: &str, source: &str) -> Result<Table> {
    text.parse().map_err(|error| Error::Metadata(format!("in `{source}`: {error}")))
}

fn merge(lower: &mut Table, higher: Table) {
    for (key, value) in higher {
        match (lower.get_mut(&key), value) {
            (Some(Value::Table(lower)), Value::Table(higher)) => merge(lower, higher),
            (Some(Value::Array(lower)), Value::Array(higher)) => lower.extend(higher),
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}

fn is_empty(flags: &Value) -> bool {
    flags.as_array().is_some_and(Vec::is_empty) || flags.as_str().is_some_and(|it| it.trim() == "")
}

/// As a TOML string, which JSON's also is.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_outranks_its_includes_and_each_has_its_own_origin() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).map(|()| file).unwrap()
        };
        write(
            ".cargo/more/cuda.toml",
            "env.CUDA_HOME = { value = 'cuda', relative = true }\nenv.NVCC = 'lower'",
        );
        let file = write(
            ".cargo/config.toml",
            "include = ['more/cuda.toml', { path = 'absent.toml', optional = true }]\n\
             [env]\nNVCC = 'higher'\nRUSTFLAGS = '-Dwarnings'",
        );
        let mut configuration = Configuration::default();
        configuration.add_file(&file, 0).unwrap();
        let variables: Vec<_> = configuration.adopted_variables().map(|it| it.value).collect();
        assert_eq!(variables, [folder.path().join(".cargo/cuda").as_os_str(), "higher".as_ref()]);

        let endless = write("endless.toml", "include = ['endless.toml']");
        assert!(configuration.add_file(&endless, 0).is_err());
    }

    #[test]
    fn a_flag_joins_each_list_that_cargo_may_choose() {
        let text = "target.a.rustflags = '-O'\ntarget.'cfg(unix)'.rustflags = ['-g']\n\
                    target.b.rustflags = []\ntarget.c.linker = 'cc'";
        let mut cargo = Invocation::new("cargo", Vec::new());
        cargo.environment = Default::default();
        Configuration(text.parse().unwrap()).add_flag("rustflags", "-Lx", &mut cargo);
        let expected = [
            r#"--config=target."a".rustflags="-O -Lx""#,
            r#"--config=target."cfg(unix)".rustflags=["-Lx"]"#,
            r#"--config=build.rustflags=["-Lx"]"#,
        ];
        assert_eq!(cargo.arguments, expected);
    }
}
