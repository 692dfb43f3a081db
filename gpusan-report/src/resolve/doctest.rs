//! Finds a doctest's lines in the documentation. Its debug info has those of a generated program.

use gpusan_core::site::SourceFrame;

use crate::source::{self, Workspace};

/// The doctest that a process runs.
#[derive(Clone, Debug)]
pub struct Doctest {
    file: String,
    /// The line of its opening fence.
    line: u32,
}

impl Doctest {
    /// Reads rustdoc's "src/lib.rs - item (line 3)".
    pub fn named(name: &str) -> Option<Self> {
        let line = name.strip_suffix(')')?.rsplit_once("(line ")?.1.parse().ok()?;
        Some(Self { file: name.split_once(" - ")?.0.to_owned(), line })
    }

    /// Moves each frame of the doctest's own code to its line, or else to the doctest's start.
    pub(super) fn relocate(&self, frames: &mut Vec<SourceFrame>, workspace: &mut Workspace) {
        let file = workspace.file(&self.file);
        let is_fence = |line: &&String| line.contains("```") || line.contains("~~~");
        let body = file.lines().iter().skip(self.line as usize).take_while(|line| !is_fence(line));
        let body: Vec<&String> = body.collect();
        let crate_of =
            |frame: &SourceFrame| frame.function.as_deref().and_then(crate::names::crate_of);
        let is_own = |frame: &SourceFrame, name: &str| {
            crate_of(frame).is_some_and(|it| it.starts_with(name))
        };

        // A doctest that is built alone is wrapped in a function, whose call follows its last line.
        let is_wrapper = |frame: &SourceFrame| {
            frame.function.as_ref().is_some_and(|it| it.contains("_doctest_main_"))
        };
        let after_body =
            frames.iter().rposition(is_wrapper).and_then(|at| Some(frames.get(at + 1)?.line));
        frames.retain_mut(|frame| {
            let index = if is_own(frame, "doctest_bundle_") {
                let bundle = source::read(frame.file.as_ref()).unwrap_or_default();
                let code = bundle.lines().nth(frame.line.saturating_sub(1) as usize).map(str::trim);
                let code = code.filter(|code| !code.is_empty());
                code.and_then(|code| body.iter().position(|line| line.trim_end().ends_with(code)))
            } else if is_own(frame, "rust_out") {
                let to_end = after_body.and_then(|after| after.checked_sub(frame.line));
                to_end
                    .filter(|&lines| lines > 0)
                    .and_then(|lines| body.len().checked_sub(lines as usize))
            } else {
                return !is_own(frame, "doctest_runner_");
            };
            let marker =
                index.and_then(|at| body[at].find(|c: char| !matches!(c, ' ' | '/' | '!' | '#')));
            frame.column = marker.map_or(0, |marker| marker as u32 + 1);
            frame.line = index.map_or(self.line, |at| self.line + 1 + at as u32);
            frame.file.clone_from(&self.file);
            true
        });
    }
}
