//! Finds a doctest's lines in the documentation. Its debug info has those of a generated program.

use gpusan_core::site::SourceFrame;

use crate::names;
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

    /// Moves the frames of the doctest's own code to their lines, and drops those that rustdoc added.
    pub(super) fn relocate(&self, frames: &mut Vec<SourceFrame>, workspace: &mut Workspace) {
        let file = workspace.file(&self.file);
        let is_fence = |line: &&String| line.contains("```") || line.contains("~~~");
        let body = file.lines().iter().skip(self.line as usize).take_while(|line| !is_fence(line));
        let body: Vec<&str> = body.map(String::as_str).collect();

        // A doctest that is built alone is wrapped in a function, whose call follows its last line.
        let is_wrapper = |frame: &SourceFrame| {
            frame.function.as_ref().is_some_and(|function| function.contains("_doctest_main_"))
        };
        let wrapper = frames.iter().rposition(is_wrapper);
        let after_body = wrapper.and_then(|at| Some(frames.get(at + 1)?.line));

        let mut is_innermost = true;
        frames.retain_mut(|frame| {
            let place = match frame.function.as_deref().and_then(names::crate_of).as_deref() {
                Some("rust_out") => after_body.and_then(|after| by_distance(frame, after, &body)),
                Some(name) if name.starts_with("doctest_bundle_") => by_text(frame, &body),
                Some(name) if name.starts_with("doctest_runner_") => return false,
                _ => return true,
            };
            // Failing its own line, the doctest's start is better than none.
            let is_kept = std::mem::take(&mut is_innermost) || place.is_some();
            frame.line = place.map_or(self.line, |(index, _)| self.line + 1 + index as u32);
            frame.column = place.map_or(0, |(_, offset)| offset as u32 + 1);
            frame.file.clone_from(&self.file);
            is_kept
        });
    }
}

/// The index of a frame's line in `body`, and the offset of its code in that line.
type Place = (usize, usize);

fn by_distance(frame: &SourceFrame, after_body: u32, body: &[&str]) -> Option<Place> {
    let index = body.len().checked_sub(after_body.checked_sub(frame.line)? as usize)?;
    Some((index, body.get(index)?.find(|character| !" /!#".contains(character))?))
}

/// Merged doctests are compiled from a file that is still there while they run.
fn by_text(frame: &SourceFrame, body: &[&str]) -> Option<Place> {
    let bundle = source::read(frame.file.as_ref())?;
    let line = bundle.lines().nth(frame.line.checked_sub(1)? as usize)?;
    let call: String = line.chars().skip(frame.column.saturating_sub(1) as usize).collect();
    let call = call.trim();
    let is_code = call.contains(char::is_alphabetic);
    body.iter()
        .enumerate()
        .find_map(|(index, line)| Some((index, line.find(call).filter(|_| is_code)?)))
}
