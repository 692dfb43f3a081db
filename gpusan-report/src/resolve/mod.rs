//! From observations to findings: words, lines, merging and fingerprints.

mod describe;
mod doctest;
mod fingerprint;
mod group;
mod merge;
mod stack;
mod symbols;

pub use doctest::Doctest;
pub use merge::Rules;

use gpusan_core::policy::cascade::ObservationId;
use gpusan_core::site::{DeviceSite, HostCall};

use self::merge::Occurrences;
use self::stack::{Placer, Stack};
use crate::coverage::Coverage;
use crate::source::Ownership;
use crate::{Finding, Pool, Transcript, Workspace, names};

/// Keeps what it has read of programs and sources, so one serves a whole run.
pub struct Resolver {
    placer: Placer,
}

impl Resolver {
    pub fn new(workspace: Workspace) -> Self {
        Self { placer: Placer::new(workspace) }
    }

    /// One finding for each kind, site and excuse, in the order in which they were first seen.
    pub fn findings(
        &mut self,
        transcript: &Transcript,
        observations: &[ObservationId],
        rules: &dyn Rules,
    ) -> Vec<Finding> {
        let describe = |id| describe::describe(&mut self.placer, transcript, transcript.entry(id));
        Occurrences::new(transcript, observations, describe).into_findings(observations, rules)
    }

    /// Says where each kernel that is taking long was last seen.
    pub fn running(&mut self, transcript: &Transcript) -> Vec<String> {
        let describe = |(&pid, progress): (&u32, &gpusan_core::protocol::Progress)| {
            let stack = self.placer.device(&progress.site, (transcript, pid), &Stack::default());
            let place = match stack.location() {
                Some(location) => format!(" at {}:{}", location.file, location.line),
                None if progress.site.ptx_line == 0 => String::new(),
                None => format!(" at line {} of its PTX", progress.site.ptx_line),
            };
            let (kernel, blocks) =
                (names::function(&progress.kernel.name), progress.kernel.grid.volume());
            // A card does not count them.
            match progress.blocks_done {
                0 => format!("`{kernel}`{place}"),
                done => format!("`{kernel}`{place}, with {done} of {blocks} blocks done"),
            }
        };
        transcript.running.iter().map(describe).collect()
    }

    /// The `FILE:LINE` that a finding would give a call, and those of some of its callers; without
    /// line info, who made it.
    pub fn site(&mut self, call: &HostCall, callers: usize, transcript: &Transcript) -> String {
        let stack = self.placer.host(call, transcript);
        let frames = stack.chosen_frame().into_iter().chain(stack.callers());
        let lines = frames.filter_map(|frame| frame.in_file());
        let mut lines: Vec<_> = lines.map(|(file, line)| format!("{file}:{line}")).collect();
        lines.dedup();
        lines.truncate(1 + callers);
        if !lines.is_empty() {
            return lines.join(", from ");
        }
        let caller = stack.0.iter().find_map(|frame| frame.function.as_deref());
        format!("`{}`", caller.map_or_else(|| names::call(&call.function).into(), names::function))
    }

    pub fn unmarked_pools(&mut self, transcript: &Transcript) -> Vec<Pool> {
        let pools = transcript.unmarked_pools.iter();
        pools
            .map(|pool| Pool { bytes: pool.bytes, site: self.site(&pool.allocated, 0, transcript) })
            .collect()
    }

    /// The workspace's kernel files of which nothing was loaded.
    pub fn unloaded(&self, coverage: &Coverage) -> Vec<String> {
        let workspace = &self.placer.workspace;
        let unloaded = workspace.sources().iter().filter(|path| {
            path.extension().is_some_and(|extension| extension == "cu")
                && coverage.files().all(|(file, _)| **path != *file)
                && workspace.read(path).is_some_and(|text| text.contains("__global__"))
        });
        unloaded.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    /// The counts for the lines that are in the workspace.
    pub fn coverage(&mut self, transcript: &Transcript) -> Coverage {
        let mut coverage = Coverage::default();
        for ((pid, frame), counts) in &transcript.coverage {
            let site = DeviceSite { frames: vec![frame.clone()], ptx_line: 0, is_merged: false };
            let stack = self.placer.device(&site, (transcript, *pid), &Stack::default());
            let own =
                stack.0.first().filter(|frame| frame.ownership() == Some(Ownership::Workspace));
            if let Some((file, line)) = own.and_then(|frame| frame.in_file()) {
                coverage.add(file, line, counts);
            }
        }
        coverage
    }
}
