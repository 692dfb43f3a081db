//! Turns a launch's records into faults, sited and described as the CPU back end would.

mod races;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::definedness::insert_bits;
use gpusan_core::fault::{
    Access, AccessMode, BadAddress, BadWarpSync, Fault, Gap, KernelFault, Object, ThreadsAt, Use,
};
use gpusan_core::launch::Touched;
use gpusan_core::memory::MemoryKind;
use gpusan_core::ranges::RangeSet;
use gpusan_core::site::{DeviceSite, ThreadId};

use crate::allocations::Allocations;
use crate::layout::{Kind, MISALIGNED, TOUCHED_GROUP_BYTES, cell};
use crate::log::{self, Record};
use crate::program::access::Manner;
use crate::rewrite::{Role, Site};
use crate::{Checker, Running};

/// Below this an address is a null pointer plus an index.
const LOWEST_POINTER: u64 = 1 << 22;
const THREAD_BITS: u32 = 10;
const WARP: u64 = 32;

/// What a launch found.
#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<KernelFault>,
    /// Empty unless the launch asked for it.
    pub touched: Vec<Touched>,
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
        let overflow = self.log.take_overflow().then(|| Gap::Limit {
            what: "faults that wait to be read from the device".to_owned(),
            limit: log::ENTRIES as u64,
        });
        let nowhere =
            ThreadsAt { site: DeviceSite::default(), lowest: ThreadId::default(), count: 1 };
        let gaps =
            overflow.into_iter().chain(gaps(running).into_iter().map(|what| Gap::Partial { what }));
        faults.extend(
            gaps.map(|gap| KernelFault { fault: Fault::Unchecked(gap), at: nowhere.clone() }),
        );
        let stopped_at =
            decoder.of(Kind::Stopped).find_map(|record| decoder.device_site(record.site));
        Findings { faults, touched: touched(running), stopped_at }
    }
}

/// What the launch left unchecked, if no earlier launch of the same code has said so.
fn gaps(running: &Running) -> Vec<String> {
    let compiled = &running.compiled;
    if compiled.has_warned.swap(true, Relaxed) {
        return Vec::new();
    }
    let program = &compiled.program;
    let mut gaps: Vec<String> = running.gaps.iter().map(|&gap| gap.to_owned()).collect();
    if !program.unmodelled.is_empty() {
        let names: Vec<_> = program.unmodelled.iter().map(|name| format!("`{name}`")).collect();
        let more = if program.writes_unseen {
            ", nor were the kernel's reads of unwritten memory"
        } else {
            ""
        };
        gaps.push(format!("the accesses of {} were not checked{more}", names.join(", ")));
    }
    if program.allocates {
        gaps.push("the memory that it gets from `malloc` was not checked".to_owned());
    }
    if compiled.interface.has_unraced_sites {
        gaps.push(format!(
            "races were checked at only the kernel's first {} accesses",
            cell::SITES
        ));
    }
    gaps
}

fn touched(running: &Running) -> Vec<Touched> {
    // Nothing can be read from a context that has died.
    let Some(Ok(bitmaps)) = running.touched.as_ref().map(|buffer| buffer.read()) else {
        return Vec::new();
    };
    let mut touched = Vec::new();
    for reached in running.reached.values() {
        let (Some(start), Some(allocation)) = (reached.touched, reached.object.allocation) else {
            continue;
        };
        let groups = bitmaps[start as usize..].as_chunks::<{ TOUCHED_GROUP_BYTES as usize }>().0;
        let mut sets: [RangeSet; 3] = Default::default();
        for (first, group) in (0..reached.object.size).step_by(32).zip(groups) {
            for (set, &bits) in sets.iter_mut().zip(group.as_chunks().0) {
                insert_bits(set, first, u32::from_le_bytes(bits).into());
            }
        }
        let modes = [AccessMode::Read, AccessMode::Write, AccessMode::Atomic].into_iter().zip(sets);
        touched.extend(modes.filter(|(_, bytes)| !bytes.is_empty()).map(|(mode, bytes)| Touched {
            allocation,
            mode,
            bytes,
        }));
    }
    touched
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
                Some(((record.site, fault.kind()), KernelFault { fault, at: self.at(record)? }))
            }))
        };
        let mut faults: Vec<_> =
            each(Kind::BadAccess, Self::bad_access).filter(|_| checks.memory).collect();
        faults.extend(self.undefined_uses());
        faults.extend(self.races());
        faults.extend(self.divergences());
        for kind in [Kind::NotInMask, Kind::MasksDisagree] {
            faults.extend(each(kind, Self::bad_mask));
        }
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

    /// The object with this id, and whether it was freed.
    fn object(&self, id: u32) -> Option<(Object, bool)> {
        let Running { compiled, bases, reached, dynamic_shared_bytes, .. } = self.running;
        let own = &compiled.program.objects;
        match own.get(id as usize).map(|own| own.description.clone()) {
            Some(object) if object.kind == MemoryKind::DynamicShared => {
                Some((Object { size: (*dynamic_shared_bytes).into(), ..object }, false))
            }
            Some(object) => Some((object, false)),
            None => {
                let reached = reached.get(bases.get(id as usize - own.len())?.as_ref()?)?;
                Some(((*reached.object).clone(), reached.is_freed))
            }
        }
    }

    fn bad_access(&self, record: &Record) -> Option<Fault> {
        let (access, address) = (described(self.manner(record.site)?), record.offset);
        let ((object, is_freed), offset) =
            match (self.object(record.object), self.allocations.near(address)) {
                (Some(found), _) => (found, record.offset as i64),
                (None, Some(near)) => (
                    ((*near.object).clone(), near.is_freed),
                    address.wrapping_sub(near.base) as i64,
                ),
                (None, None) => {
                    let why = match address {
                        _ if (address as i64).unsigned_abs() < LOWEST_POINTER => BadAddress::Null,
                        _ if (self.is_host_memory)(address) => BadAddress::PageableHost,
                        _ => BadAddress::Unmapped,
                    };
                    return Some(Fault::InvalidAddress { access, address, why });
                }
            };
        Some(match record.other {
            _ if is_freed => Fault::UseAfterFree { access, object, offset },
            MISALIGNED => Fault::Misaligned {
                access,
                object: Some(object),
                offset,
                alignment: access.bytes as u32,
            },
            _ => Fault::OutOfBounds { access, object, offset },
        })
    }

    /// One for each load or shuffle that the undefined bits came from.
    fn undefined_uses(&self) -> impl Iterator<Item = KernelFault> {
        merged(self.of(Kind::UndefinedUse).filter_map(|record| {
            let (source, used_at) = (record.other, self.device_site(record.site)?);
            let used = match self.site(record.site)?.role {
                Role::Use(used) => used,
                Role::Access(Manner { mode: AccessMode::Atomic, .. }) => Use::AtomicUpdate,
                _ => Use::Stored,
            };
            let fault = match self.site(source)?.role {
                Role::WarpCall if !self.running.checks.sync => return None,
                Role::WarpCall => {
                    Fault::InvalidWarpSync(BadWarpSync::ReadAbsentLane { used, used_at })
                }
                // A load that races with the store it needed is a race, not also an unwritten read.
                _ if self.takes_part_in_a_race(source) => return None,
                _ => {
                    let load = self.of(Kind::UnwrittenLoad).find(|load| load.site == source);
                    let object =
                        load.and_then(|load| self.object(load.object)).map(|(object, _)| object);
                    Fault::UninitializedUse {
                        object,
                        offset: load.map_or(0, |load| load.offset as i64),
                        used,
                        used_at,
                    }
                }
            };
            Some((
                source,
                KernelFault { fault, at: self.threads_at(source, record.thread, record.count)? },
            ))
        }))
    }

    /// The earlier barrier names the fault, whichever threads are at it.
    fn divergences(&self) -> impl Iterator<Item = KernelFault> {
        merged(self.of(Kind::Diverged).filter_map(|record| {
            let other_thread = record.thread >> THREAD_BITS << THREAD_BITS | record.detail;
            let mut places =
                [(record.site, record.thread, record.count), (record.other, other_thread, 1)];
            places.sort_by_key(|&(site, ..)| self.rank(site));
            let [at, other] =
                places.map(|(site, thread, count)| self.threads_at(site, thread, count));
            let split_warp = !record.thread.is_multiple_of(WARP)
                || !record.count.is_multiple_of(WARP)
                || record.thread / WARP == other_thread / WARP;
            let fault = Fault::BarrierDivergence { split_warp, others: vec![other?] };
            Some((places[0].0, KernelFault { fault, at: at? }))
        }))
    }

    fn bad_mask(&self, record: &Record) -> Option<Fault> {
        let (mask, other) = (record.detail as u32, (record.detail >> 32) as u32);
        Some(Fault::InvalidWarpSync(match record.is(Kind::NotInMask) {
            true => BadWarpSync::CallerNotInMask { mask },
            false => BadWarpSync::MasksDisagree { mask, other },
        }))
    }

    fn assertion(&self, record: &Record) -> Option<Fault> {
        let Role::Assertion(statement) = self.site(record.site)?.role else { return None };
        let message = self.running.compiled.program.assertions.get(&statement).cloned().flatten();
        Some(Fault::DeviceAssert { message })
    }

    /// A launch was in a deadlock if all the threads that were stopped were waiting for others.
    fn deadlock(&self) -> Option<KernelFault> {
        let waits = |record: &Record| {
            self.site(record.site).is_some_and(|site| site.role == Role::Loop { waits: true })
        };
        let mut places = self.of(Kind::Stopped).filter_map(|record| self.at(record));
        let at = places.next().filter(|_| self.of(Kind::Stopped).all(waits))?;
        Some(KernelFault { fault: Fault::Deadlock { others: places.collect() }, at })
    }
}
