//! The bounds and lifetimes of the ordinary host memory that copies name.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use gpusan_core::fault::{Access, AccessMode, Fault, Object};
use gpusan_core::memory::MemoryKind;
use parking_lot::Mutex;

use super::allocations::NOW;
use super::command::Command;
use super::reporter::Calls;
use super::submit::Timing;
use super::transfer::Copy;
use super::{CallOrigin, CallSite, CallSites, HostChecks};
use crate::error::{Code, Refusal, Result};
use crate::os::malloc::{self, HeapBlock};
use crate::os::mapping;

/// A block whose address a graph keeps. Its free is caught, since the address may be in use again
/// by the time of the launch.
struct Kept {
    bytes: Range<usize>,
    freed: Option<CallSite>,
}

/// By the address that the graph has.
static KEPT: Mutex<BTreeMap<usize, Kept>> = Mutex::new(BTreeMap::new());

/// Notes the host buffers of a command that is put into a graph.
pub fn keep_buffers_of(command: &Command) {
    let Command::Copy(Copy { to, from, .. }) = command else { return };
    for address in [to, from].iter().filter(|side| side.may_be_pageable).map(|side| side.address) {
        let address = address as usize;
        let Some(block) = malloc::block_holding(address).filter(|block| !block.is_freed) else {
            KEPT.lock().remove(&address);
            continue;
        };
        malloc::follow(&block, note_free);
        KEPT.lock().insert(address, Kept { bytes: block.bytes, freed: None });
    }
}

fn note_free(block: Range<usize>, function: &'static str, frame: usize) {
    // In the child of a `fork`, the lock may be held for good.
    let Some(mut kept) = KEPT.try_lock_for(Duration::from_secs(1)) else { return };
    for (_, buffer) in kept.range_mut(block) {
        buffer.freed.get_or_insert_with(|| CallSites::new(false).capture(function, frame));
    }
}

/// The block, with its free if that is known.
fn misused(address: usize, len: u64, timing: Timing) -> Option<(HeapBlock, Option<CallSite>)> {
    if timing == Timing::InGraph
        && let Some(Kept { bytes, freed: freed @ Some(_) }) = KEPT.lock().get(&address)
    {
        return Some((HeapBlock { bytes: bytes.clone(), is_freed: true }, freed.clone()));
    }
    Some((malloc::misused_block(address, len as usize)?, None))
}

impl HostChecks {
    /// Reports each side of a copy that leaves its block of the heap, or whose block is freed.
    ///
    /// A real driver would carry such a copy out, so it is refused only if it would damage the heap
    /// or crash.
    pub(super) fn check_host_buffers(
        &self,
        copy: &Copy,
        origin: &CallOrigin,
        timing: Timing,
    ) -> Result {
        if origin.call.is_closed() || self.reporter.is_dormant() {
            return Ok(());
        }
        for (side, mode) in [(copy.to, AccessMode::Write), (copy.from, AccessMode::Read)] {
            if !side.may_be_pageable || self.allocations.nearest(side.address, NOW).is_some() {
                continue;
            }
            let (address, bytes) = (side.address as usize, copy.extent.span(side.pitch));
            let Some((block, freed)) = misused(address, bytes, timing) else { continue };
            let size = block.bytes.len() as u64;
            let object = Object { kind: MemoryKind::HostHeap, size, name: None, allocation: None };
            let (access, offset) = (Access { mode, bytes }, (address - block.bytes.start) as i64);
            let fault = match block.is_freed {
                true => Fault::UseAfterFree { access, object, offset },
                false => Fault::OutOfBounds { access, object, offset },
            };
            let is_harmless = mode == AccessMode::Read
                && mapping::is_mapped(side.address, bytes)
                && mapping::is_readable(side.address + bytes - 1);
            if !is_harmless {
                return Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault)
                    .with_targets(copy.to.span(copy.extent, &self.allocations)));
            }
            let calls = Calls {
                origin: origin.clone(),
                other: None,
                allocated: None,
                freed,
                element: None,
            };
            self.reporter.report(&fault, None, &calls, false);
        }
        Ok(())
    }
}
