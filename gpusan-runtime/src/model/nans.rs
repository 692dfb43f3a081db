//! Follows NaNs through copies, and reports those that reach the host.
//!
//! A copy to the host delivers its NaNs. The host reads pinned and managed memory without a call, so a
//! NaN there counts as delivered if it is a final result: it is still there when the memory is freed or
//! the test ends, and no later work on the device has read it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gpusan_core::clue::Clue;
use gpusan_core::fault::{AccessMode, Fault, Object};
use gpusan_core::launch::Touched;
use gpusan_core::memory::{AllocationId, Region, Storage};
use gpusan_core::nan::NonFinite::Nan;
use gpusan_core::nan::{Actor, FloatFormat, FloatMark, FloatStep, NanArrival, NonFinite};

use super::allocations::Family;
use super::clock::Seq;
use super::transfer::Block;
use super::{CallOrigin, CallSite, HostChecks, host_races};

/// The allocations that the host can read, and to which the device has written marked values.
pub(super) type Exposed = BTreeMap<AllocationId, Region>;

/// What an [`Actor`] is.
struct NanActor {
    origin: CallOrigin,
    seq: Seq,
}

pub fn actor(origin: &CallOrigin, seq: Seq) -> Actor {
    Arc::new(NanActor { origin: origin.clone(), seq })
}

fn behind(actor: &Actor) -> &NanActor {
    actor.downcast_ref().expect("only `actor` makes one")
}

/// NaNs that one instruction has made, and that the host now has.
pub struct Delivered {
    mark: FloatMark,
    object: Option<Object>,
    offset: u64,
    count: u64,
}

/// The offset and class of each non-finite number within `bytes` of the storage.
pub(super) fn classes(
    storage: &Storage,
    bytes: Range<u64>,
    format: FloatFormat,
) -> impl Iterator<Item = (u64, NonFinite)> {
    // A number belongs to the stretch that holds its last byte, where its exponent is.
    let size = format.bytes();
    (bytes.start / size..bytes.end.min(storage.size()) / size).filter_map(move |index| {
        let mut bytes = [0; 8];
        // SAFETY: the number lies within the storage.
        unsafe {
            storage.as_ptr().add((index * size) as usize).copy_to(bytes.as_mut_ptr(), size as usize)
        };
        Some((index * size, format.classify(u64::from_le_bytes(bytes))?))
    })
}

impl Delivered {
    /// A result that passes through no memory.
    pub(super) fn by_value(mark: FloatMark) -> Self {
        Self { mark, object: None, offset: 0, count: 1 }
    }
}

fn nans_in(region: &Region, rows: impl Iterator<Item = Range<u64>>) -> Vec<Delivered> {
    let mut found = Vec::<Delivered>::new();
    let Some(storage) = region.storage.as_deref().filter(|it| it.non_finite.has_any()) else {
        return found;
    };
    for (bytes, mark) in
        rows.flat_map(|row| storage.non_finite.read(row)).filter(|(_, it)| it.lineage.is(Nan))
    {
        let mut nans = classes(storage, bytes, mark.format).filter(|&(_, class)| class == Nan);
        let Some((offset, _)) = nans.next() else { continue };
        let (count, birth) = (1 + nans.count() as u64, &mark.lineage.birth);
        let line = |step: &FloatStep| step.at.as_ref().map(|at| at.site.ptx_line);
        let is_alike = |known: &&mut Delivered| {
            let other = &known.mark.lineage.birth;
            Arc::ptr_eq(&other.by, &birth.by) && line(&other.step) == line(&birth.step)
        };
        match found.iter_mut().rev().find(is_alike) {
            Some(known) => known.count += count,
            None => found.push(Delivered { mark, object: Some(region.object()), offset, count }),
        }
    }
    found
}

impl Block {
    pub(super) fn storage(&self) -> Option<&Storage> {
        self.region()?.storage.as_deref()
    }

    fn marked_storage(&self) -> Option<&Storage> {
        self.storage().filter(|storage| storage.non_finite.has_any())
    }

    pub fn clear_float_marks(&self) {
        if let Some(storage) = self.marked_storage() {
            self.rows().for_each(|row| storage.non_finite.write(row, []));
        }
    }

    /// Gives these bytes the marks of those that were copied to them, unless they are the host's.
    pub fn take_float_marks_of(&self, source: &Block) -> Vec<Delivered> {
        let (Some(from), Some(to)) =
            (source.marked_storage(), self.storage().filter(|_| !self.is_host_memory()))
        else {
            self.clear_float_marks();
            return source.region().map_or(Vec::new(), |region| nans_in(region, source.rows()));
        };
        for (target, row) in self.rows().zip(source.rows()) {
            let moved = |at: u64| at - row.start + target.start;
            let marks = from.non_finite.read(row.clone()).into_iter();
            let marks = Vec::from_iter(
                marks.map(|(bytes, mark)| (moved(bytes.start)..moved(bytes.end), mark)),
            );
            to.non_finite.write(target, marks);
        }
        Vec::new()
    }
}

impl HostChecks {
    /// `by` is the call that brought them to the host.
    pub fn report_nans(&mut self, all: Vec<Delivered>, by: Option<&CallSite>) {
        for Delivered { mark: FloatMark { lineage, format }, object, offset, count } in all {
            let (birth, infinity) = (&lineage.birth, lineage.birth.infinity.as_ref());
            let operation = |actor: &Actor| behind(actor).origin.resolve();
            let clues = || {
                let each = Vec::from_iter(lineage.carriers.iter().map(operation));
                let mut clues = Vec::from_iter(by.map(|call| Clue::Delivery(call.resolve())));
                clues.extend(infinity.map(|it| Clue::InfinityBy(operation(&it.by))));
                clues.extend(
                    (!each.is_empty()).then_some(Clue::Carriers { each, omitted: lineage.omitted }),
                );
                clues
            };
            let makers = [birth].into_iter().chain(infinity).map(|it| behind(&it.by).seq);
            let (made, infinity) = (birth.step.clone(), infinity.map(|it| it.step.clone()));
            let (threads, origin) = (made.at.clone(), behind(&birth.by).origin.clone());
            let fault =
                Fault::Nan(Box::new(NanArrival { made, infinity, object, offset, format, count }));
            self.report_result_of(makers, fault, threads, origin, clues);
        }
    }

    pub(super) fn note_exposed(&mut self, touched: &[Touched], seq: Seq) {
        for Touched { allocation, .. } in touched.iter().filter(|it| it.mode != AccessMode::Read) {
            let whole = self
                .allocations
                .span(*allocation, seq)
                .and_then(|it| self.allocations.get(it.allocation));
            let Some(region) = whole.map(|it| &it.region).filter(|it| it.kind.is_host_visible())
            else {
                continue;
            };
            if region.storage.as_ref().is_some_and(|storage| storage.non_finite.has_any()) {
                self.exposed.insert(region.id, region.clone());
            }
        }
    }

    /// Reports the final results in memory that the host can read, and is done with.
    pub(super) fn deliver_exposed(&mut self, id: AllocationId) {
        let is_final =
            |region: &Region| region.storage.as_ref().is_some_and(|it| it.non_finite.is_unread());
        if let Some(region) = self.exposed.remove(&id).filter(is_final) {
            self.report_nans(nans_in(&region, std::iter::once(0..region.size)), None);
        }
    }

    pub(super) fn deliver_all_exposed(&mut self) {
        // Memory that is still registered may have been given back to the system.
        let is_ours = |id: &AllocationId| {
            self.allocations
                .get(*id)
                .is_some_and(|found| !matches!(found.family, Family::Registered { .. }))
        };
        for id in Vec::from_iter(self.exposed.keys().copied().filter(is_ours)) {
            host_races::drop_claims();
            self.deliver_exposed(id);
        }
    }
}
