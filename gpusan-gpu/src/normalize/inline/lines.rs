//! Gives inlined code the lines that the CPU back end would name for it.

use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::ir::{Location, LocationId};

use super::{Inliner, Instance};

/// How far one inlined copy of a function has got in its source.
#[derive(Clone, Copy, Default)]
pub struct LineState {
    /// The place of its call, in the output.
    called_at: Option<LocationId>,
    /// The latest place, in the output.
    latest: Option<LocationId>,
    /// The latest line in the file where the function starts, in the source.
    own: Option<LocationId>,
}

impl LineState {
    pub fn called_at(place: Option<LocationId>) -> Self {
        Self { called_at: place, latest: place, own: None }
    }
}

impl Inliner<'_> {
    /// Makes an instruction's place that of the code to come.
    pub(super) fn move_to(&mut self, instance: &mut Instance, instruction: &Instruction) {
        let locations = &self.source.locations;
        // Line 0 marks code that the compiler made up or merged; the line before is the best guess.
        if let Some(id) = instruction.location.filter(|&id| locations[id].line != 0) {
            let LineState { mut called_at, own, .. } = instance.lines;
            if locations[id].inlined_at.is_none() {
                // The line tables of debug builds and of rustc do not say where a line was inlined.
                match own.filter(|&own| locations[own].file != locations[id].file) {
                    Some(own) => called_at = Some(self.location(instance, own, called_at)),
                    None => instance.lines.own = Some(id),
                }
            }
            instance.lines.latest = Some(self.location(instance, id, called_at));
        }
        self.code.position = (instance.lines.latest, instruction.ptx_line);
    }

    /// The location's chain, carried on through the call.
    fn location(
        &mut self,
        instance: &Instance,
        id: LocationId,
        called_at: Option<LocationId>,
    ) -> LocationId {
        if let Some(&own) = self.locations.get(&(id, called_at)) {
            return own;
        }
        let original = &self.source.locations[id];
        let inlined_at = original.inlined_at.map(|outer| self.location(instance, outer, called_at));
        let function = original.function.clone().or_else(|| Some(instance.function.name.clone()));
        let location = Location { inlined_at: inlined_at.or(called_at), function, ..*original };
        let own = self.module.locations.push(location);
        self.locations.insert((id, called_at), own);
        own
    }
}
