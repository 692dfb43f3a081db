//! A finding, as the JSON report holds it. Fields may be added; none may change its meaning.

use std::collections::BTreeMap;

use gpusan_core::{Kind, Severity};
use serde::{Deserialize, Serialize};

use crate::picture::Picture;
use crate::text::stable_hash;

/// One fault, with all its repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub message: String,
    /// Stays the same when lines move.
    pub fingerprint: String,
    /// `None` if no frame has line info.
    pub location: Option<Location>,
    pub related: Vec<Related>,
    /// The message without anything that depends on the schedule.
    #[serde(default)]
    pub summary: String,
    /// What happened at `location`, and in which thread.
    #[serde(default)]
    pub label: String,
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub help: Vec<String>,
    /// How many threads or calls met the fault.
    #[serde(default)]
    pub count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// The CUDA function that was called, without its version.
    #[serde(default)]
    pub call: String,
    /// The device's frames and then the host's, innermost first.
    #[serde(default)]
    pub stack: Vec<Frame>,
    /// Why the finding does not count against its test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
    /// The ways in which the program came to the fault. Each has a key that stays the same when lines
    /// move, and a description.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub call_paths: BTreeMap<String, String>,
    /// The faults that are not shown because they follow from this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hides: Vec<Symptom>,
    /// The launch that is shown, of all that met the fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchReport>,
    #[serde(default, skip_serializing_if = "Picture::is_empty")]
    pub picture: Picture,
    /// Set if it is one of several lines that fail for one reason: the fingerprint of the one that leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Whether it is a race that was seen only among the lanes of a warp.
    #[serde(skip)]
    pub is_within_warp: bool,
    /// Whether it is a leak of memory that a call failed to free.
    #[serde(skip)]
    pub follows_failed_call: bool,
    /// Tells apart faults of one kind that share their locations and yet are different.
    #[serde(skip)]
    pub distinction: String,
    /// Tells apart the causes of one symptom in different tests. It is no part of the fingerprint.
    #[serde(skip)]
    pub origin: String,
    /// Whether its line is a guess that compiling the kernel again, without optimisation, would settle.
    #[serde(skip)]
    pub has_guessed_line: bool,
}

impl Finding {
    /// Makes the test a part of its call paths. A stack does not show it where another thread launches.
    pub fn place_in_test(&mut self, test: &str) {
        // A doctest's name ends in its line, which may move.
        let test = test.split_once(" (line ").map_or(test, |(item, _)| item);
        let in_test = |(key, calls): (String, String)| {
            (format!("{:016x}", stable_hash([key.as_str(), test])), format!("{test}: {calls}"))
        };
        self.call_paths = std::mem::take(&mut self.call_paths).into_iter().map(in_test).collect();
    }

    /// For a process that loaded this driver itself, so that the runtime did not see its work.
    pub fn bypassed_runtime(driver: &str) -> Self {
        let summary =
            "a CUDA driver was loaded past gpusan, so the work given to it was not checked";
        Self {
            kind: Kind::Unchecked,
            severity: Severity::Error,
            message: summary.to_owned(),
            fingerprint: format!("{:016x}", stable_hash([summary])),
            location: None,
            related: Vec::new(),
            summary: summary.to_owned(),
            label: format!("the driver is {driver}"),
            notes: Vec::new(),
            help: vec![
                "load the driver as `libcuda.so.1`, not by a path or through an RPATH".to_owned(),
            ],
            count: 1,
            kernel: None,
            call: String::new(),
            stack: Vec::new(),
            excuse: None,
            call_paths: BTreeMap::new(),
            hides: Vec::new(),
            launch: None,
            picture: Picture::default(),
            group: None,
            is_within_warp: false,
            follows_failed_call: false,
            distinction: String::new(),
            origin: String::new(),
            has_guessed_line: false,
        }
    }

    pub fn fails_its_test(&self) -> bool {
        self.severity == Severity::Error && self.excuse.is_none()
    }

    /// Sorts a test's findings: those that fail it, and a leak after all that may have led to it.
    pub fn prominence(&self) -> impl Ord + use<> {
        (self.follows_failed_call, !self.fails_its_test(), self.kind == Kind::Leak)
    }

    /// Whether people are to be told of it, which they are not if they asked for it.
    pub fn is_shown(&self) -> bool {
        matches!(self.excuse, None | Some(Excuse::Unannotated))
    }

    /// Equal for the same fault in different tests of one run.
    pub fn identity(&self) -> Identity {
        // The number that tells twins apart depends on which of them a test has.
        let fingerprint = self.fingerprint.split('-').next().unwrap_or_default().to_owned();
        Identity(
            fingerprint + &self.origin,
            self.severity,
            self.sites().map(|site| site.line).collect(),
        )
    }

    /// The primary location or, if that is in generated source, the nearest one that is in a file.
    pub fn location_on_disk(&self) -> Option<&Location> {
        let related = self.related.iter().map(|related| &related.location);
        self.location.iter().chain(related).find(|location| !location.generated)
    }

    /// Whether a rule or the baseline has silenced it.
    pub fn is_suppressed(&self) -> bool {
        matches!(self.excuse, Some(Excuse::Rule { .. } | Excuse::Baseline))
    }

    /// The primary location and, for a race, the other access.
    pub fn sites(&self) -> impl Iterator<Item = &Location> {
        let other = self.related.iter().filter(|related| related.other_side);
        self.location.iter().chain(other.map(|related| &related.location))
    }
}

/// Puts together those of one test's findings that are lines of one fault, with the leading one first.
pub fn faults<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    let mut faults: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let group = finding.group.as_ref();
        let is_own = |it: &&mut Vec<&Finding>| {
            it[0].group.as_ref() == group && it[0].excuse == finding.excuse
        };
        match group.and_then(|_| faults.iter_mut().find(is_own)) {
            Some(lines) if group == Some(&finding.fingerprint) => lines.insert(0, finding),
            Some(lines) => lines.push(finding),
            None => faults.push(vec![finding]),
        }
    }
    faults
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchReport {
    /// Among its process's launches of that kernel, from 1.
    pub number: u64,
    pub arguments: Vec<ArgumentReport>,
    /// The parameters that point into the object of the fault.
    pub pointers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArgumentReport {
    pub name: Option<String>,
    /// As the terminal shows it, and `buffer` for a pointer into an allocation.
    pub value: String,
}

/// A fault that follows from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symptom {
    pub kind: Kind,
    /// `FILE:LINE`, or `None` without line info.
    pub site: Option<String>,
    /// How many threads or calls met it.
    pub count: u64,
}

impl Symptom {
    pub fn of(finding: &Finding, count: u64) -> Self {
        let site = finding.location.as_ref().map(|it| format!("{}:{}", it.file, it.line));
        Self { kind: finding.kind, site, count }
    }
}

/// See [`Finding::identity`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity(String, Severity, Vec<u32>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum Excuse {
    /// The test allows or expects its kind.
    Allowed,
    /// Only annotated tests were to fail.
    Unannotated,
    Rule {
        reason: String,
        /// Where the rule is written, as `FILE:LINE`.
        #[serde(default)]
        origin: String,
    },
    Baseline,
}

/// Another place that takes part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Related {
    pub label: String,
    /// Continues the label with what may depend on the schedule.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    pub location: Location,
    /// Whether this is the second access of a race.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_side: bool,
    /// Whether it only helps to explain the finding, and so is no part of its snapshot text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aside: bool,
}

impl Related {
    pub(crate) fn aside(location: Location, label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            detail: String::new(),
            location,
            other_side: false,
            aside: true,
        }
    }

    pub fn full_label(&self) -> String {
        format!("{}{}", self.label, self.detail)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// Relative to the workspace root where it lies inside it.
    pub file: String,
    pub line: u32,
    /// In characters from 1; 0 where the source is not at hand.
    #[serde(default)]
    pub column: u32,
    /// Just past the last character.
    #[serde(default)]
    pub end_column: u32,
    /// Whether the source existed only in memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
}

impl Location {
    pub fn position(&self) -> (&str, u32) {
        (&self.file, self.line)
    }

    pub fn source_line(&self) -> Option<&str> {
        let excerpt = self.excerpt.as_ref()?;
        let index = self.line.checked_sub(excerpt.first_line)?;
        excerpt.lines.get(index as usize).map(String::as_str)
    }

    /// The file's name as it is on any machine.
    pub fn portable_file(&self) -> &str {
        if self.generated {
            return "<generated>";
        }
        if !self.file.starts_with('/') {
            return &self.file;
        }
        let in_registry = self.file.split_once("/registry/src/");
        let in_package = in_registry.and_then(|(_, rest)| rest.split_once('/'));
        in_package.or_else(|| self.file.rsplit_once('/')).map_or(&self.file, |(_, file)| file)
    }
}

/// The lines round a location, so that a report can be shown away from its sources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
}

/// A function on a finding's stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Without parameters or generic arguments.
    pub function: String,
    #[serde(default, rename = "crate", skip_serializing_if = "Option::is_none")]
    pub crate_name: Option<String>,
}
