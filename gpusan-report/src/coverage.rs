//! Which kernel lines and branches a run reached.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Counts by file and line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage(BTreeMap<String, BTreeMap<u32, LineCounts>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineCounts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    pub threads: u64,
    /// For each branch on the line, the threads that took it and those that did not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<[u64; 2]>,
}

impl LineCounts {
    pub fn add(&mut self, other: &LineCounts) {
        self.function = self.function.take().max(other.function.clone());
        self.threads = self.threads.saturating_add(other.threads);
        self.branches.resize(self.branches.len().max(other.branches.len()), [0, 0]);
        let others = other.branches.as_flattened();
        for (sum, count) in self.branches.as_flattened_mut().iter_mut().zip(others) {
            *sum = sum.saturating_add(*count);
        }
    }
}

impl Coverage {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, file: &str, line: u32, counts: &LineCounts) {
        self.0.entry(file.to_owned()).or_default().entry(line).or_default().add(counts);
    }

    pub fn merge(&mut self, other: &Coverage) {
        for (file, lines) in other.files() {
            for (&line, counts) in lines {
                self.add(file, line, counts);
            }
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &BTreeMap<u32, LineCounts>)> {
        self.0.iter().map(|(file, lines)| (file.as_str(), lines))
    }
}
