//! The bounds and lifetimes of the ordinary host memory that copies name.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use gpusan_core::fault::{Access, AccessMode, Fault, Object};
use gpusan_core::memory::{MemoryKind, Region};
use parking_lot::Mutex;

use super::allocations::{Family, NOW};
use super::command::Command;
use super::reporter::Calls;
use super::transfer::{Copy, Side};
use super::{CallOrigin, CallSite, CallSites, HostChecks};
use crate::error::{Code, Refusal, Result};
use crate::os::malloc::{self, HeapBlock};
use crate::os::mapping;

/// A block whose address a graph or a registration keeps. Its free is caught, since the address may be in use again
/// by the time of the copy.
struct Kept {
    bytes: Range<usize>,
    freed: Option<CallSite>,
}

/// By the address that is kept, and a [generation](Side::generation).
type KeptBlocks = Mutex<BTreeMap<(usize, u32), Kept>>;

static KEPT: KeptBlocks = Mutex::new(BTreeMap::new());
/// An address has one registration at a time, so its generation is zero.
static REGISTERED: KeptBlocks = Mutex::new(BTreeMap::new());

/// How many freed blocks at one address are remembered.
const MOST_GENERATIONS: u32 = 64;

/// Notes the host buffers of a command that is put into a graph.
pub fn keep_buffers_of(command: &mut Command) {
    let Command::Copy(Copy { to, from, .. }) = command else { return };
    for side in [to, from].into_iter().filter(|side| side.may_be_pageable) {
        let address = side.address as usize;
        let Some(block) = follow_block_at(address) else { continue };
        let mut kept = KEPT.lock();
        // An older graph may still name the block that was here before.
        let latest = kept.range((address, 0)..=(address, u32::MAX)).next_back();
        side.generation = latest.map_or(1, |(&(_, own), it)| own + u32::from(it.freed.is_some()));
        kept.insert((address, side.generation), block);
        kept.remove(&(address, side.generation.saturating_sub(MOST_GENERATIONS)));
    }
}

fn follow_block_at(address: usize) -> Option<Kept> {
    let block = malloc::block_holding(address).filter(|block| !block.is_freed)?;
    malloc::follow(&block, note_free);
    Some(Kept { bytes: block.bytes, freed: None })
}

fn note_free(block: Range<usize>, function: &'static str, frame: usize) {
    let site = || CallSites::new(false).capture(function, frame);
    for among in [&KEPT, &REGISTERED] {
        // In the child of a `fork`, the lock may be held for good.
        let Some(mut kept) = among.try_lock_for(Duration::from_secs(1)) else { return };
        let within = kept.range_mut((block.start, 0)..(block.end, 0));
        within.for_each(|(_, it)| _ = it.freed.get_or_insert_with(site));
    }
    super::host_races::note_free(&(block.start as u64..block.end as u64), site);
}

fn heap_object(block: &HeapBlock) -> Object {
    let size = block.bytes.len() as u64;
    Object { kind: MemoryKind::HostHeap, size, name: None, allocation: None }
}

/// The block of registered memory, if the program has freed it since.
fn freed_while_registered(region: &Region) -> Option<(HeapBlock, Option<CallSite>)> {
    let all = REGISTERED.lock();
    let Kept { bytes, freed } =
        all.get(&(region.base as usize, 0)).filter(|it| it.freed.is_some())?;
    Some((HeapBlock { bytes: bytes.clone(), is_freed: true }, freed.clone()))
}

/// The block, with its free if that is known.
fn misused(side: Side, len: u64) -> Option<(HeapBlock, Option<CallSite>)> {
    let address = side.address as usize;
    if side.generation != 0
        && let Some(Kept { bytes, freed: freed @ Some(_) }) =
            KEPT.lock().get(&(address, side.generation))
    {
        return Some((HeapBlock { bytes: bytes.clone(), is_freed: true }, freed.clone()));
    }
    Some((malloc::misused_block(address, len as usize)?, None))
}

impl HostChecks {
    /// Reports a registration that leaves its block of the heap, and follows the block from here on.
    /// Programs round a range out to whole pages on purpose. Returns whether it is sound.
    pub(super) fn check_registration(&self, region: &Region, call: &CallSite) -> bool {
        let (address, bytes) = (region.base as usize, region.size);
        match follow_block_at(address) {
            Some(block) => REGISTERED.lock().insert((address, 0), block),
            None => REGISTERED.lock().remove(&(address, 0)),
        };
        let is_rounded =
            [region.base, bytes].iter().all(|it| it.is_multiple_of(mapping::page_size()));
        let block = malloc::misused_block(address, bytes as usize).filter(|_| !is_rounded);
        let Some(block) = block.filter(|it| !it.is_freed && !call.is_closed()) else { return true };
        let (access, object) = (Access { mode: AccessMode::Write, bytes }, heap_object(&block));
        let fault =
            Fault::OutOfBounds { access, object, offset: (address - block.bytes.start) as i64 };
        let origin = CallOrigin::call(call.clone());
        let calls = Calls { origin, other: None, allocated: None, freed: None, element: None };
        self.reporter.report(&fault, None, &calls, false);
        false
    }

    /// Reports each side of a copy that leaves its block of the heap, or whose block is freed.
    ///
    /// A real driver would carry such a copy out, so it is refused only if it would damage the heap
    /// or crash.
    pub(super) fn check_host_buffers(&self, copy: &Copy, origin: &CallOrigin) -> Result {
        if origin.call.is_closed() || self.reporter.is_dormant() {
            return Ok(());
        }
        for (side, mode) in [(copy.to, AccessMode::Write), (copy.from, AccessMode::Read)] {
            let (address, bytes) = (side.address as usize, copy.extent.span(side.pitch));
            let found = match self.allocations.nearest(side.address, NOW) {
                _ if !side.may_be_pageable => None,
                Some(own) if matches!(own.family, Family::Registered { .. }) => {
                    freed_while_registered(&own.region)
                        .filter(|(it, _)| it.bytes.contains(&address))
                }
                Some(_) => None,
                None => misused(side, bytes),
            };
            let Some((block, freed)) = found else { continue };
            let object = heap_object(&block);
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
