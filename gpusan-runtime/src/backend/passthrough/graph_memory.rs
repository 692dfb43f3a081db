//! Copies and memsets of a graph's own memory.
//!
//! The driver takes those only within its own launch of the graph. Since we issue the nodes one by
//! one, a kernel does their work.

use gpusan_gpu::{ByteSource, Device};

use super::real;
use super::submit::Forwarder;
use super::transfer::slices;
use crate::error::{Refusal, Result};
use crate::model::PoolId;
use crate::model::allocations::Family;
use crate::model::command::Command;
use crate::model::order::StreamRef;
use crate::model::submit::{Timing, Work};
use crate::model::transfer::{Block, Copy, Extent, Fill, Pitch, Side};

/// That of a graph's allocations, which belong to no pool of the program's.
pub const GRAPH_FAMILY: Family = Family::StreamOrdered(PoolId(0));

fn refused(why: gpusan_gpu::DeviceError) -> Refusal {
    Refusal::unsupported(format!("writing a graph's own memory on this card ({why})"))
}

impl Forwarder<'_> {
    pub(super) fn names_graph_memory(&self, work: &Work) -> bool {
        let mut named = work.command.addresses().filter_map(|at| self.host.allocations.live_at(at));
        work.timing == Timing::InGraph && named.any(|found| found.family == GRAPH_FAMILY)
    }

    pub(super) fn perform_by_kernel(&mut self, work: &Work, stream: StreamRef) -> Result {
        let is_pageable = |side: &Option<Block>| side.as_ref().and_then(Block::region).is_none();
        match work.command {
            Command::Fill(fill) => self.fill_by_kernel(fill, stream),
            Command::Copy(copy) if is_pageable(&work.source) || is_pageable(&work.target) => {
                self.copy_through_device(copy, is_pageable(&work.source), stream)
            }
            Command::Copy(copy) => self.copy_by_kernel(copy, stream),
            _ => self.perform(work, stream),
        }
    }

    fn fill_by_kernel(&mut self, fill: Fill, stream: StreamRef) -> Result {
        let element = &fill.value.to_le_bytes()[..fill.element_bytes as usize];
        let from = ByteSource::Pattern(std::array::from_fn(|at| element[at % element.len()]));
        let checker = &mut self.context(stream.context)?.checker;
        slices(fill.to, fill.extent)
            .try_for_each(|to| checker.write_by_kernel(stream.handle.into(), to, from))
            .map_err(refused)
    }

    fn copy_by_kernel(&mut self, Copy { to, from, extent }: Copy, stream: StreamRef) -> Result {
        let checker = &mut self.context(stream.context)?.checker;
        let mut pairs = slices(to, extent).zip(slices(from, extent));
        let copied = pairs.try_for_each(|(to, from)| {
            let from = ByteSource::Rows { address: from.address, pitch: from.pitch };
            checker.write_by_kernel(stream.handle.into(), to, from)
        });
        copied.map_err(refused)
    }

    /// A kernel cannot reach pageable memory, so those bytes pass through a buffer of ours.
    fn copy_through_device(&mut self, copy: Copy, is_upload: bool, stream: StreamRef) -> Result {
        let Extent { width, height, .. } = copy.extent;
        let device = self.context(stream.context)?.private.clone();
        let address = device.allocate(copy.extent.bytes(), 0).map_err(refused)?;
        let pitch = Pitch { row: width, slice: width * height };
        let staging = Side { pitch, ..Side::device(address) };
        let (first, second) = (Copy { to: staging, ..copy }, Copy { from: staging, ..copy });
        let by_driver = |forwarder: &mut Self, copy: Copy| {
            forwarder.unlocked(|| {
                real::cuStreamSynchronize(stream.handle)?;
                // SAFETY: the program has promised that the node's memory is valid at each launch.
                Ok(unsafe { real::cuMemcpy3DAsync_v2(&copy.into(), stream.handle) }?)
            })
        };
        let copied = match is_upload {
            true => by_driver(self, first).and_then(|()| self.copy_by_kernel(second, stream)),
            false => self.copy_by_kernel(first, stream).and_then(|()| by_driver(self, second)),
        };
        let waited = self.unlocked(|| real::cuStreamSynchronize(stream.handle));
        device.free(address);
        copied.and(waited.map_err(Refusal::from))
    }
}
