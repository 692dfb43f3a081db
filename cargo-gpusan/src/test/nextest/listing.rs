//! Asks nextest which tests a run selected, since a wrapper script or a configured runner can take
//! the place of gpusan's runner without a trace.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use serde::Deserialize;

use crate::error::{Doing, Error, Result};
use crate::process::{self, Invocation};

pub struct Selected {
    pub executable: PathBuf,
    pub package: String,
    pub name: String,
}

/// What is needed of `cargo nextest list --message-format json`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct List {
    rust_suites: BTreeMap<String, Suite>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Suite {
    package_name: String,
    binary_path: PathBuf,
    testcases: BTreeMap<String, Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Case {
    filter_match: FilterMatch,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
enum FilterMatch {
    Matches,
    Mismatch {},
}

pub fn selected(list: Invocation) -> Result<Vec<Selected>> {
    let mut command = list.command();
    process::tie_to_this_thread(command.stdin(Stdio::null()));
    let output = command.output().doing("run", &list.program)?;
    let list: List = serde_json::from_slice(&output.stdout).map_err(|error| {
        let said = String::from_utf8_lossy(&output.stderr);
        let why = if output.status.success() { error.to_string() } else { said.trim().to_owned() };
        Error::Nextest(format!("list the tests that it ran, so some may not be checked: {why}"))
    })?;
    let mut selected = Vec::new();
    for Suite { package_name, binary_path, testcases } in list.rust_suites.into_values() {
        let cases = testcases.into_iter().filter(|(_, it)| it.filter_match == FilterMatch::Matches);
        selected.extend(cases.map(|(name, _)| Selected {
            executable: binary_path.clone(),
            package: package_name.clone(),
            name,
        }));
    }
    Ok(selected)
}
