//! Adds to a new observation what the host knows of its object and its launches, on either back end.

use std::collections::BTreeMap;

use gpusan_core::clue::{ArgumentValue, Clue, NamedValue};
use gpusan_core::fault::{BytePattern, Fault, Missing, Object};
use gpusan_core::memory::{AllocationId, Lookup};
use gpusan_core::protocol::Observation;
use gpusan_core::ranges::RangeSet;
use rustc_hash::FxHashMap;

use super::clock::Seq;
use super::reporter::Calls;
use super::{CallOrigin, CallSite, HostChecks};

/// The most bytes of an object that are searched for holes.
const LONGEST_SEARCH: u64 = 64 << 20;
const MOST_PATTERNS: usize = 256;
/// How many of an object's latest writers are told.
const MOST_WRITERS: usize = 3;

/// What is noted of memory only so that a fault in it can be explained.
#[derive(Default)]
pub(super) struct MemoryNotes {
    rows: FxHashMap<AllocationId, Clue>,
    refused_frees: FxHashMap<AllocationId, CallSite>,
    /// The size of each allocation that a graph will make, by its address.
    promised: BTreeMap<u64, u64>,
}

impl MemoryNotes {
    pub fn forget(&mut self, id: AllocationId) {
        self.rows.remove(&id);
        self.refused_frees.remove(&id);
    }
}

impl HostChecks {
    pub fn note_rows(&mut self, address: u64, width: u64, pitch: u64) {
        let id = self.allocations.live_at(address).map(|found| found.region.id);
        self.notes.rows.extend(id.map(|id| (id, Clue::Rows { width, pitch })));
    }

    pub fn note_refused_free(&mut self, address: u64, call: CallSite) {
        let id = self.allocations.live_at(address).map(|found| found.region.id);
        self.notes.refused_frees.extend(id.map(|id| (id, call)));
    }

    pub fn note_graph_promise(&mut self, address: u64, size: u64) {
        self.notes.promised.insert(address, size);
    }

    /// `seq` is the operation that met the fault.
    pub(super) fn explain(&self, seen: &mut Observation, calls: &Calls, seq: Seq) {
        let id = seen.fault.object().and_then(|object| object.allocation);
        seen.clues.extend(id.and_then(|id| self.notes.rows.get(&id)).cloned());
        let clues = match seen.fault {
            Fault::UninitializedUse { object: Some(ref object), offset, .. } => {
                self.history_of(object, offset as u64, None, seq)
            }
            Fault::UninitializedCopy { ref object, first, pattern, .. } => {
                self.history_of(object, first, pattern, seq)
            }
            Fault::OutOfBounds { ref object, .. } | Fault::OutsideView { ref object, .. } => {
                Vec::from_iter(self.present_holes(object, seq).map(|it| holes_clue(&it, object)))
            }
            Fault::StreamRace { mode, other_mode, ref object, .. } => {
                let sides =
                    [(Some(&calls.origin), mode, false), (calls.other.as_ref(), other_mode, true)];
                let holds =
                    |address| self.allocations.nearest(address, seq).map(|it| it.region.id) == id;
                let lines = sides.into_iter().flat_map(|(origin, mode, is_earlier)| {
                    let launch = origin.and_then(|origin| origin.issued.as_ref());
                    let sites =
                        launch.map(|it| it.lines_touching(mode, object.name.as_deref(), holds));
                    let is_certain = sites.as_ref().is_some_and(|all| all.len() == 1);
                    sites.into_iter().flatten().map(move |site| Clue::RacingLine {
                        site,
                        is_certain,
                        mode,
                        is_earlier,
                    })
                });
                lines.collect()
            }
            Fault::DataRace { missing: Missing::Barrier, ref other, .. } => {
                let sides = calls.origin.issued.as_ref().zip(seen.threads.as_ref());
                Vec::from_iter(
                    sides
                        .and_then(|(launch, own)| launch.barrier_in_loop([&own.site, &other.site])),
                )
            }
            Fault::InvalidAddress { address, .. } => {
                let before = self.notes.promised.range(..=address).next_back();
                Vec::from_iter(
                    before
                        .filter(|&(start, size)| address - start < *size)
                        .map(|_| Clue::GraphMemory),
                )
            }
            Fault::Leak { .. } => {
                let call = id.and_then(|id| self.notes.refused_frees.get(&id));
                Vec::from_iter(call.map(|call| Clue::FreeRefused(call.resolve())))
            }
            _ => Vec::new(),
        };
        seen.clues.extend(clues);

        for launch in seen.operations_mut().filter_map(|it| it.launch.as_mut()) {
            self.find_buffers(&mut launch.arguments, id, seq);
        }
    }

    fn find_buffers(&self, values: &mut [NamedValue], faulty: Option<AllocationId>, seq: Seq) {
        for NamedValue { value, .. } in values {
            match *value {
                ArgumentValue::Fields(ref mut fields) => self.find_buffers(fields, faulty, seq),
                ArgumentValue::Address(address) => {
                    let Lookup::Within(region) = self.allocations.lookup(address, seq) else {
                        continue;
                    };
                    let (offset, is_faulty) = (address - region.base, Some(region.id) == faulty);
                    *value = ArgumentValue::Buffer { offset, is_faulty };
                }
                _ => {}
            }
        }
    }

    /// The object's unwritten bytes as they are now, where this process keeps that state.
    fn present_holes(&self, object: &Object, seq: Seq) -> Option<RangeSet> {
        let span = self.allocations.span(object.allocation?, seq)?;
        let storage = self.allocations.get(span.allocation)?.region.storage.as_ref()?;
        let state = storage.definedness.as_ref()?.window(span.bytes.start);
        Some(state.holes(0..object.size.min(LONGEST_SEARCH).min(storage.size() - span.bytes.start)))
    }

    /// Who wrote to an object, and what they left out. The faulty launch may have filled the holes by
    /// now, so these go by the record that the check of stream races keeps.
    fn history_of(
        &self,
        object: &Object,
        unwritten: u64,
        exact: Option<BytePattern>,
        seq: Seq,
    ) -> Vec<Clue> {
        let Some(span) = object.allocation.and_then(|id| self.allocations.span(id, seq)) else {
            return Vec::new();
        };
        // What was written to a pool before this piece was marked is not the piece's.
        let since = object.allocation.filter(|id| id.sets_bounds()).map_or(0, |id| id.0);
        let whole = RangeSet::from_iter(std::iter::once(0..object.size.min(LONGEST_SEARCH)));
        let records = self.races.iter().flat_map(|races| races.writers_of(span.allocation));
        let mut writers: Vec<(Seq, &CallOrigin, RangeSet)> = records
            .filter(|&(by, ..)| by.0 >= since && by < seq)
            .map(|(by, origin, bytes)| {
                let own = |at: u64| at.clamp(span.bytes.start, span.bytes.end) - span.bytes.start;
                (
                    by,
                    origin,
                    bytes
                        .overlapping(&span.bytes)
                        .iter()
                        .map(|it| own(it.start)..own(it.end))
                        .collect(),
                )
            })
            .filter(|(.., bytes): &(_, _, RangeSet)| !bytes.is_empty())
            .collect();
        writers.sort_by_key(|&(by, ..)| by);

        let is_on_record = self.checks_order() && !object.kind.is_host_visible();
        let written =
            RangeSet::from_iter(writers.iter().flat_map(|(.., bytes)| bytes.ranges()).cloned());
        let left_out = is_on_record.then(|| whole.difference(&written));
        let holes =
            left_out.into_iter().chain(self.present_holes(object, seq)).reduce(|a, b| a.union(&b));
        let mut clues = Vec::from_iter(match (holes, exact) {
            (Some(holes), _) if !holes.overlapping(&(unwritten..unwritten + 1)).is_empty() => {
                Some(holes_clue(&holes, object))
            }
            (_, exact) => exact.map(|it| Clue::Holes { holes: vec![it], known_up_to: object.size }),
        });
        clues.extend((is_on_record && writers.is_empty()).then_some(Clue::NoWriter));
        // Only the last to write the faulty byte can have left it unwritten.
        let holds = |bytes: &RangeSet| !bytes.overlapping(&(unwritten..unwritten + 1)).is_empty();
        let last = writers.iter().rfind(|(.., bytes)| holds(bytes)).map(|&(by, ..)| by);
        writers.retain(|(by, _, bytes)| !holds(bytes) || Some(*by) == last);
        let latest = &writers[writers.len().saturating_sub(MOST_WRITERS)..];
        clues.extend(latest.iter().map(|(_, origin, bytes)| {
            let (ranges, total) = (bytes.ranges(), bytes.total());
            let holds_fault = holds(bytes);
            let span = ranges[0].start..ranges[ranges.len() - 1].end;
            Clue::Writer { by: origin.resolve(), span, total, holds_fault }
        }));
        clues
    }
}

/// Holes that are equally long and equally spaced become one pattern.
fn holes_clue(set: &RangeSet, object: &Object) -> Clue {
    let (mut holes, mut known_up_to) = (Vec::<BytePattern>::new(), object.size.min(LONGEST_SEARCH));
    for hole in set.ranges() {
        let (offset, length, is_full) =
            (hole.start, hole.end - hole.start, holes.len() == MOST_PATTERNS);
        match holes.last_mut().filter(|last| last.length == length) {
            Some(last) if last.count == 1 => (last.stride, last.count) = (offset - last.offset, 2),
            Some(last) if offset == last.offset + last.stride * last.count => last.count += 1,
            _ if is_full => {
                known_up_to = offset;
                break;
            }
            _ => holes.push(BytePattern { offset, length, stride: length, count: 1 }),
        }
    }
    Clue::Holes { holes, known_up_to }
}
