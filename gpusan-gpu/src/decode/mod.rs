//! Turns a launch's records into faults, sited and described as the CPU back end would.

mod footprint;
mod hopper;
mod memory;
mod races;
mod sync;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{Access, Fault, Gap, KernelFault, Object, ThreadsAt};
use gpusan_core::launch::{Effects, Touched};
use gpusan_core::memory::MemoryKind;
use gpusan_core::omission::Omission;
use gpusan_core::policy::{RepeatKey, severity};
use gpusan_core::site::{DeviceSite, ThreadId};

use crate::abi::log::{LOG_ENTRIES, RecordKind, THREAD_BITS};
use crate::abi::memory::STACK_BLOCK;
use crate::abi::race::RACE_SITES;
use crate::emit::{CheckSite, SiteRole};
use crate::host::{CheckedLaunch, Checker, RawFault, TrackedAllocations, heap_block};
use crate::normalize::{AccessKind, FrameShape};

/// What a launch found.
#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<KernelFault>,
    /// Empty unless the launch asked for it.
    pub touched: Vec<Touched>,
    pub effects: Effects,
    /// Where its lowest thread was, if the stop flag ended it.
    pub stopped_at: Option<DeviceSite>,
    /// Whether the checks ended the context at a copy with a bad map.
    pub has_refused_copy: bool,
}

impl Checker {
    /// Reads what a launch has found, once it has finished or its context has died.
    ///
    /// `is_host_memory` says whether this process has something mapped at an address.
    pub fn collect(
        &mut self,
        running: &CheckedLaunch,
        is_host_memory: &dyn Fn(u64) -> bool,
    ) -> Findings {
        let mut records = self.log.take(running.number);
        records.sort_by_key(|record| (record.thread, record.site));
        let decoder =
            Decoder { running, records: &records, allocations: &self.allocations, is_host_memory };
        let mut faults = decoder.faults();
        let overflow =
            self.log.take_overflow().then_some(Gap::LogFull { limit: LOG_ENTRIES as u64 });
        let nowhere =
            ThreadsAt { site: DeviceSite::default(), lowest: ThreadId::default(), count: 1 };
        let gaps = overflow.into_iter().chain(omissions(running).into_iter().map(Gap::Omitted));
        faults.extend(gaps.map(|gap| KernelFault::new(Fault::Unchecked(gap), nowhere.clone())));
        let stopped_at =
            decoder.of(RecordKind::Stopped).find_map(|own| decoder.device_site(own.site));
        let touched = footprint::touched(running);
        Findings {
            faults,
            effects: decoder.effects(&touched),
            touched,
            stopped_at,
            has_refused_copy: decoder.of(RecordKind::Hopper).any(hopper::is_fatal),
        }
    }
}

/// What the launch left unchecked, if no earlier launch of the same code has said so.
fn omissions(running: &CheckedLaunch) -> Vec<Omission> {
    let (compiled, flat) = (&running.compiled, &running.compiled.flat);
    if compiled.has_warned.swap(true, Relaxed) {
        return Vec::new();
    }
    let mut omissions = running.omissions.clone();
    if !flat.unmodelled.is_empty() {
        let mnemonics = flat.unmodelled.iter().cloned().collect();
        omissions.push(Omission::Instructions { mnemonics, may_write: flat.writes_unseen });
    }
    omissions.extend((flat.uses_heap && !flat.may_replace_heap).then_some(Omission::Heap));
    if compiled.interface.race_sites.len() > RACE_SITES as usize {
        omissions.push(Omission::RaceSites { limit: RACE_SITES.into() });
    }
    omissions
}

fn described(kind: AccessKind) -> Access {
    Access { mode: kind.class.mode, bytes: kind.size.into() }
}

/// A fault with its sites as numbers, before its repeats are merged.
struct Decoded {
    fault: Fault,
    site: u32,
    /// The other side of a race.
    other: Option<u32>,
    thread: u64,
    count: u64,
    cause: Option<u32>,
}

impl Decoded {
    fn new(&RawFault { site, thread, count, cause, .. }: &RawFault, fault: Fault) -> Self {
        Self { fault, site, other: None, thread, count, cause }
    }
}

/// A wild kernel can overwrite the log, so no number in a record is trusted as an index.
struct Decoder<'a> {
    running: &'a CheckedLaunch,
    /// By thread.
    records: &'a [RawFault],
    allocations: &'a TrackedAllocations,
    is_host_memory: &'a dyn Fn(u64) -> bool,
}

impl Decoder<'_> {
    fn faults(&self) -> Vec<KernelFault> {
        let checks = self.running.checks;
        let each = |kind, decode: fn(&Self, &RawFault) -> Option<Fault>| {
            self.merged(
                self.of(kind).filter_map(move |own| Some(Decoded::new(own, decode(self, own)?))),
            )
        };
        let mut faults = Vec::new();
        faults.extend(each(RecordKind::BadAccess, Self::bad_access).filter(|_| checks.memory));
        faults.extend(each(RecordKind::BadFree, Self::bad_free).filter(|_| checks.memory));
        faults.extend(each(RecordKind::Hopper, Self::hopper));
        faults.extend(each(RecordKind::Spilled, |_, _| {
            Some(Fault::Unchecked(Gap::Omitted(Omission::SpilledBlocks)))
        }));
        faults.extend(
            self.merged(
                self.of(RecordKind::UndefinedUse).filter_map(|own| self.undefined_use(own)),
            ),
        );
        faults.extend(self.merged(self.races()));
        faults.extend(
            self.merged(self.of(RecordKind::Diverged).filter_map(|own| self.divergence(own))),
        );
        faults.extend(each(RecordKind::BadMask, Self::bad_mask).filter(|_| checks.sync));
        faults.extend(each(RecordKind::Asserted, Self::assertion));
        faults.extend(self.deadlock());
        faults
    }

    /// The first of each fault's repeats, with their counts added up.
    fn merged(&self, faults: impl Iterator<Item = Decoded>) -> impl Iterator<Item = KernelFault> {
        let mut all = BTreeMap::<_, Decoded>::new();
        for own in faults {
            let repeat = RepeatKey::new(own.fault.kind(), own.site, own.other);
            // A baseline that knows a fault in one object must still see it in another.
            let object = own.fault.object().map(|object| (object.allocation, object.name.clone()));
            let object = (object, matches!(own.fault, Fault::OutsideView { .. }));
            let (key, count) = ((repeat, object, severity(&own.fault), own.cause), own.count);
            all.entry(key)
                .and_modify(|known| known.count = known.count.saturating_add(count))
                .or_insert(own);
        }
        all.into_values().filter_map(|Decoded { fault, site, thread, count, cause, .. }| {
            let mut at = self.threads_at(site, thread, count)?;
            at.site.is_merged = self.running.compiled.is_merged(at.site.ptx_line);
            let cause = cause.and_then(|site| self.device_site(site));
            Some(KernelFault { cause, ..KernelFault::new(fault, at) })
        })
    }

    /// A card knows what a kernel may store to, and of skipped loads only those that gave an address.
    fn effects(&self, touched: &[Touched]) -> Effects {
        let written = self.running.reached.values().filter(|own| own.usage.writes);
        let stored: Vec<_> = written.filter_map(|own| own.object.allocation).collect();
        let has_loaded_unwritten = self.of(RecordKind::UnwrittenLoad).next().is_some();
        let passed_on = if has_loaded_unwritten { stored.clone() } else { Vec::new() };
        let causes = self.of(RecordKind::BadAccess).filter_map(|own| own.cause);
        let skipped = causes.filter(|&site| self.has(RecordKind::BadAccess, site));
        Effects {
            overlap: footprint::overlap(self.running, touched),
            stored,
            passed_on,
            steered_by: skipped.filter_map(|site| self.device_site(site)).collect(),
        }
    }

    fn of(&self, kind: RecordKind) -> impl Iterator<Item = &RawFault> {
        self.records.iter().filter(move |record| record.kind == Some(kind))
    }

    fn has(&self, kind: RecordKind, site: u32) -> bool {
        self.of(kind).any(|record| record.site == site)
    }

    fn site(&self, number: u32) -> Option<&CheckSite> {
        self.running.compiled.interface.sites.get(number as usize)
    }

    fn rank(&self, site: u32) -> Option<usize> {
        self.site(site).map(|site| site.rank)
    }

    fn access_kind(&self, site: u32) -> Option<AccessKind> {
        if let SiteRole::Access(kind) = self.site(site)?.role { Some(kind) } else { None }
    }

    fn device_site(&self, number: u32) -> Option<DeviceSite> {
        self.site(number).map(|site| self.running.compiled.flat.site(site.location, site.ptx_line))
    }

    fn threads_at(&self, site: u32, thread: u64, count: u64) -> Option<ThreadsAt> {
        let block = self.running.grid.index(thread >> THREAD_BITS);
        let thread = self.running.block.index(thread % (1 << THREAD_BITS));
        Some(ThreadsAt { site: self.device_site(site)?, lowest: ThreadId { block, thread }, count })
    }

    fn frames(&self, object: u32) -> Option<FrameShape> {
        self.running.compiled.flat.objects.get(object as usize)?.frames
    }

    /// From the start of the record's object, as [`Decoder::object`] describes that.
    fn offset(&self, record: &RawFault) -> i64 {
        let offset = record.offset as i64;
        self.frames(record.object).map_or(offset, |frames| frames.offset_in_frame(offset))
    }

    /// The object with this id, and whether it was freed.
    fn object(&self, id: u32) -> Option<(Object, bool)> {
        let CheckedLaunch { compiled, bases, reached, dynamic_shared_bytes, .. } = self.running;
        let own = &compiled.flat.objects;
        match own.get(id as usize).map(|own| own.description.clone()) {
            Some(object) if object.kind == MemoryKind::DynamicShared => {
                Some((Object { size: (*dynamic_shared_bytes).into(), ..object }, false))
            }
            Some(object) => {
                let size = self.frames(id).map_or(object.size, |frames| frames.size);
                Some((Object { size, ..object }, false))
            }
            None if let Some(block) = heap_block(id) => Some(block),
            None if id / STACK_BLOCK == 1 => {
                let room = &own[compiled.flat.blocks?.object].description;
                Some((Object { size: (id % STACK_BLOCK).into(), ..room.clone() }, false))
            }
            None => {
                let reached = reached.get(bases.get(id as usize - own.len())?.as_ref()?)?;
                Some(((*reached.object).clone(), reached.is_freed))
            }
        }
    }
}
