//! Turns a launch's records into faults, sited and described as the CPU back end would.

mod aftermath;
mod memory;
mod races;
mod sync;
mod touched;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{Access, Fault, Gap, KernelFault, Object, ThreadsAt};
use gpusan_core::launch::Touched;
use gpusan_core::memory::MemoryKind;
use gpusan_core::omission::Omission;
use gpusan_core::site::{DeviceSite, ThreadId};
use gpusan_ptx::ir::Module;
use gpusan_ptx::merged::may_be_merged;

use self::touched::touched;
use crate::allocations::Allocations;
use crate::layout::{Kind, cell};
use crate::log::{self, Record};
use crate::program::access::Manner;
use crate::program::recursion::Frames;
use crate::rewrite::{Role, Site};
use crate::{Checker, Running, heap};

const THREAD_BITS: u32 = 10;

/// What a launch found.
#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<KernelFault>,
    /// Empty unless the launch asked for it.
    pub touched: Vec<Touched>,
    pub effects: gpusan_core::launch::Effects,
    /// Where its lowest thread was, if the stop flag ended it.
    pub stopped_at: Option<DeviceSite>,
}

impl Checker {
    /// Reads what a launch has found, once it has finished or its context has died.
    ///
    /// `is_host_memory` says whether this process has something mapped at an address.
    pub fn collect(&mut self, running: &Running, is_host_memory: &dyn Fn(u64) -> bool) -> Findings {
        let mut records = self.log.take(running.number);
        records.sort_by_key(|record| (record.thread, record.site));
        let decoder =
            Decoder { running, records: &records, allocations: &self.allocations, is_host_memory };
        let mut faults = decoder.faults();
        let overflow =
            self.log.take_overflow().then(|| Gap::LogFull { limit: log::ENTRIES as u64 });
        let nowhere =
            ThreadsAt { site: DeviceSite::default(), lowest: ThreadId::default(), count: 1 };
        let gaps = overflow.into_iter().chain(gaps(running).into_iter().map(Gap::Omitted));
        faults.extend(gaps.map(|gap| KernelFault::new(Fault::Unchecked(gap), nowhere.clone())));
        let stopped_at =
            decoder.of(Kind::Stopped).find_map(|record| decoder.device_site(record.site));
        self.drop_aftermath(running, &mut faults);
        for KernelFault { at, .. } in &mut faults {
            at.site.is_merged = is_merged(&running.compiled.source, at.site.ptx_line);
        }
        Findings { faults, touched: touched(running), effects: Default::default(), stopped_at }
    }
}

/// Whether the access at this line of PTX may stand for several of the source.
fn is_merged(source: &Module, ptx_line: u32) -> bool {
    source.functions.values().any(|function| {
        let mut there = function.instructions().filter(|(_, own)| own.ptx_line == ptx_line);
        there.any(|(statement, _)| may_be_merged(source, function, statement))
    })
}

/// What the launch left unchecked, if no earlier launch of the same code has said so.
fn gaps(running: &Running) -> Vec<Omission> {
    let compiled = &running.compiled;
    if compiled.has_warned.swap(true, Relaxed) {
        return Vec::new();
    }
    let program = &compiled.program;
    let mut gaps = running.gaps.clone();
    if !program.unmodelled.is_empty() {
        let mnemonics = program.unmodelled.iter().cloned().collect();
        gaps.push(Omission::Instructions { mnemonics, may_write: program.writes_unseen });
    }
    gaps.extend((program.uses_heap && !program.may_replace_heap).then_some(Omission::Heap));
    let limit = cell::SITES as u64;
    gaps.extend(compiled.interface.has_unraced_sites.then_some(Omission::RaceSites { limit }));
    gaps
}

/// The faults with one key, as the first of them was met and with their counts added up.
fn merged<K: Ord>(
    faults: impl Iterator<Item = (K, KernelFault)>,
) -> impl Iterator<Item = KernelFault> {
    let mut all = BTreeMap::<K, KernelFault>::new();
    for (key, fault) in faults {
        let count = fault.at.count;
        all.entry(key).and_modify(|known| known.at.count += count).or_insert(fault);
    }
    all.into_values()
}

fn described(manner: Manner) -> Access {
    Access { mode: manner.mode, bytes: manner.size.into() }
}

/// A wild kernel can overwrite the log, so no number in a record is trusted as an index.
struct Decoder<'a> {
    running: &'a Running,
    /// By thread.
    records: &'a [Record],
    allocations: &'a Allocations,
    is_host_memory: &'a dyn Fn(u64) -> bool,
}

impl Decoder<'_> {
    fn faults(&self) -> Vec<KernelFault> {
        let checks = self.running.checks;
        let each = |kind, decode: fn(&Self, &Record) -> Option<Fault>| {
            merged(self.of(kind).filter_map(move |record| {
                let fault = decode(self, record)?;
                Some(((record.site, fault.kind()), KernelFault::new(fault, self.at(record)?)))
            }))
        };
        let mut faults: Vec<_> =
            each(Kind::BadAccess, Self::bad_access).filter(|_| checks.memory).collect();
        faults.extend(each(Kind::BadFree, Self::bad_free).filter(|_| checks.memory));
        faults.extend(each(Kind::Spilled, |_, _| {
            Some(Fault::Unchecked(Gap::Omitted(Omission::SpilledBlocks)))
        }));
        faults.extend(self.undefined_uses());
        faults.extend(self.races());
        faults.extend(self.divergences());
        faults.extend(each(Kind::BadMask, Self::bad_mask).filter(|_| checks.sync));
        faults.extend(each(Kind::Asserted, Self::assertion));
        faults.extend(self.deadlock());
        faults
    }

    fn of(&self, kind: Kind) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.is(kind))
    }

    fn site(&self, number: u32) -> Option<&Site> {
        self.running.compiled.interface.sites.get(number as usize)
    }

    fn rank(&self, site: u32) -> Option<usize> {
        self.site(site).map(|site| site.rank)
    }

    fn manner(&self, site: u32) -> Option<Manner> {
        if let Role::Access(manner) = self.site(site)?.role { Some(manner) } else { None }
    }

    fn device_site(&self, number: u32) -> Option<DeviceSite> {
        self.site(number)
            .map(|site| self.running.compiled.program.site(site.location, site.ptx_line))
    }

    fn threads_at(&self, site: u32, thread: u64, count: u64) -> Option<ThreadsAt> {
        let block = self.running.grid.index(thread >> THREAD_BITS);
        let thread = self.running.block.index(thread % (1 << THREAD_BITS));
        Some(ThreadsAt { site: self.device_site(site)?, lowest: ThreadId { block, thread }, count })
    }

    fn at(&self, record: &Record) -> Option<ThreadsAt> {
        self.threads_at(record.site, record.thread, record.count)
    }

    fn frames(&self, object: u32) -> Option<Frames> {
        self.running.compiled.program.objects.get(object as usize)?.frames
    }

    /// From the start of the record's object, as [`Decoder::object`] describes that.
    fn offset(&self, record: &Record) -> i64 {
        let offset = record.offset as i64;
        self.frames(record.object).map_or(offset, |frames| frames.offset_in_frame(offset))
    }

    /// The object with this id, and whether it was freed.
    fn object(&self, id: u32) -> Option<(Object, bool)> {
        let Running { compiled, bases, reached, dynamic_shared_bytes, .. } = self.running;
        let own = &compiled.program.objects;
        match own.get(id as usize).map(|own| own.description.clone()) {
            Some(object) if object.kind == MemoryKind::DynamicShared => {
                Some((Object { size: (*dynamic_shared_bytes).into(), ..object }, false))
            }
            Some(object) => {
                let size = self.frames(id).map_or(object.size, |frames| frames.size);
                Some((Object { size, ..object }, false))
            }
            None if let Some(block) = heap::block(id) => Some(block),
            None => {
                let reached = reached.get(bases.get(id as usize - own.len())?.as_ref()?)?;
                Some(((*reached.object).clone(), reached.is_freed))
            }
        }
    }
}
