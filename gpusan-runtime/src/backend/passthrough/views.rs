//! The views of a captured launch, which the driver's graph does not keep.

use std::sync::Arc;

use gpusan_core::launch::{PassedArgument, PassedKind};

use super::CardState;
use super::graph::last_captured;
use crate::abi::{Description, described};
use crate::model::StreamId;
use crate::model::command::Command;

pub struct CapturedViews {
    passed: Arc<[PassedArgument]>,
    /// The index and address of each view.
    addresses: Vec<(usize, u64)>,
}

impl CapturedViews {
    /// `None` unless it is a launch that is given a view.
    pub fn of(what: &Description) -> Option<Self> {
        let Description::Kernel(given) = what else { return None };
        let list = given.arguments.each;
        let passed = described::of(list)?.each?;
        let views = (0..passed.len()).filter(|&index| passed[index].kind == PassedKind::View);
        let address = |index| Some((index, list.at(index).get().ok()?.cast().get().ok()?));
        let addresses: Vec<_> = views.map(address).collect::<Option<_>>()?;
        (!addresses.is_empty()).then_some(Self { passed, addresses })
    }

    /// Gives them back to the launch of their node, unless the program has changed its pointers.
    pub fn restore(&self, command: &mut Command) {
        let Command::Kernel(launch) = command else { return };
        let is_kept = |view| launch.arguments.possible_pointers().any(|pointer| pointer == view);
        if self.addresses.iter().copied().all(is_kept)
            && let Some(launch) = Arc::get_mut(launch)
        {
            let arguments = std::mem::take(&mut launch.arguments);
            launch.arguments = arguments.with_passed(Some(self.passed.clone()));
        }
    }
}

impl CardState {
    pub(super) fn note_captured_views(&mut self, stream: StreamId, views: CapturedViews) {
        self.graphs.views.extend(last_captured(stream).map(|node| (node, views)));
    }
}
