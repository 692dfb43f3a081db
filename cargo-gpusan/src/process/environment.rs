//! A program to start, with all that it is given.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::error::{Doing, Result};

/// A whole set of environment variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, OsString)>", into = "Vec<(OsString, OsString)>")]
pub struct Environment(BTreeMap<OsString, OsString>);

impl From<Vec<(OsString, OsString)>> for Environment {
    fn from(variables: Vec<(OsString, OsString)>) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl From<Environment> for Vec<(OsString, OsString)> {
    fn from(environment: Environment) -> Self {
        environment.0.into_iter().collect()
    }
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn set_default(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.entry(name.into()).or_insert(value.into());
    }

    /// Fails for a value that holds a path that is not Unicode.
    pub fn set_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.set(name, serde_json::to_string(value).map_err(io::Error::other).doing("set", name)?);
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Option<OsString> {
        self.0.remove(OsStr::new(name))
    }

    /// Puts a folder at the start of a search path.
    pub fn prepend(&mut self, name: &str, folder: PathBuf) {
        self.join(name, ":", |old| [Some(folder.into()), old]);
    }

    /// Puts a folder at the end of a search path.
    pub fn append(&mut self, name: &str, folder: PathBuf) {
        self.join(name, ":", |old| [old, Some(folder.into())]);
    }

    /// Puts a word at the end of a list.
    pub fn append_word(&mut self, name: &str, separator: &str, word: &str) {
        self.join(name, separator, |old| [old, Some(word.into())]);
    }

    fn join(
        &mut self,
        name: &str,
        separator: &str,
        parts: impl FnOnce(Option<OsString>) -> [Option<OsString>; 2],
    ) {
        // An empty entry in a search path would mean the working directory.
        let old = self.remove(name).filter(|old| !old.is_empty());
        let parts: Vec<OsString> = parts(old).into_iter().flatten().collect();
        self.set(name, parts.join(separator.as_ref()));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    /// The working directory, if it is not the command's.
    pub folder: Option<OsString>,
}

impl Invocation {
    /// With this process's environment and working directory.
    pub fn new(program: impl Into<OsString>, arguments: Vec<OsString>) -> Self {
        let environment = Environment(env::vars_os().collect());
        Self { program: program.into(), arguments, environment, folder: None }
    }

    pub fn with_arguments<T: Into<OsString>>(
        &self,
        arguments: impl IntoIterator<Item = T>,
    ) -> Self {
        Self { arguments: arguments.into_iter().map(Into::into).collect(), ..self.clone() }
    }

    /// The program's file, for a program that is not sought on `PATH`.
    pub fn path(&self) -> PathBuf {
        PathBuf::from(self.folder.clone().unwrap_or_default()).join(&self.program)
    }

    /// The package that cargo says the program belongs to.
    pub fn package(&self) -> String {
        self.environment.get("CARGO_PKG_NAME").unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(&self.environment.0);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }
}
