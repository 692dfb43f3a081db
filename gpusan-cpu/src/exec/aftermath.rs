//! Keeps what follows from a fault from being reported as a fault of its own.
//!
//! A store that misses its object leaves a hole in that object. After a race or a broken barrier,
//! or once a bad load has steered a thread, any store of the launch may have gone astray.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{AccessMode, Fault, Missing, Object};
use gpusan_core::ranges::RangeSet;
use gpusan_core::{Kind, Severity};

use super::faults::{FaultKey, Reach};
use super::paths::Place;
use crate::lock;
use crate::memory::objects::{Global, Objects};

#[derive(Default)]
pub struct Aftermath {
    is_astray: AtomicBool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The objects that a refused store was meant for.
    missed: Vec<Object>,
    /// The same for a store whose address was undefined, by their indices.
    skipped: HashSet<usize>,
    racing: HashSet<Place>,
    misaligned: HashSet<Place>,
    has_diverged: bool,
    /// Without a fault of another kind, an unwritten value is itself what led a thread astray.
    has_other_fault: bool,
}

impl Aftermath {
    pub fn note_derailment(&self) {
        if !self.is_astray.load(Relaxed) {
            self.is_astray.store(true, Relaxed);
        }
    }

    pub fn note_skipped_store(&self, object: usize) {
        lock(&self.known).skipped.insert(object);
    }

    pub fn has_raced(&self, site: Place) -> bool {
        lock(&self.known).racing.contains(&site)
    }

    /// Takes note of a fault that is about to be reported.
    pub fn note(&self, &FaultKey { place, other, .. }: &FaultKey, fault: &Fault) {
        let known = &mut *lock(&self.known);
        if gpusan_core::policy::severity(fault) != Severity::Error
            || fault.kind() == Kind::UninitializedRead
        {
            return;
        }
        known.racing.extend(other.into_iter().flat_map(|other| [place, other]));
        // A signal that lacks only its fence leads nothing astray here, and may end as a warning.
        if matches!(fault, Fault::DataRace { missing: Missing::Fence, .. }) {
            return;
        }
        known.has_other_fault = true;
        match fault {
            Fault::BarrierDivergence { .. } => known.has_diverged = true,
            Fault::Misaligned { .. } => _ = known.misaligned.insert(place),
            _ => {}
        }
        match fault {
            Fault::DataRace { .. }
            | Fault::BarrierDivergence { .. }
            | Fault::InvalidWarpSync(_) => self.note_derailment(),
            Fault::OutOfBounds { access, .. } | Fault::Misaligned { access, .. }
                if access.mode != AccessMode::Read =>
            {
                let fresh = fault.object().filter(|object| !known.missed.contains(object)).cloned();
                known.missed.extend(fresh);
            }
            _ => {}
        }
    }

    /// Whether another fault of the launch accounts for this one. `reach` is a race's.
    pub fn explains(&self, objects: &Objects, place: Place, reach: Reach, fault: &Fault) -> bool {
        let known = lock(&self.known);
        match fault {
            Fault::UninitializedUse { object, .. } => {
                let is_astray = known.has_other_fault && self.is_astray.load(Relaxed);
                let may_have_holes = |object: &Object| {
                    known.missed.contains(object) || is_astray && objects.may_be_stored_to(object)
                };
                known.racing.contains(&place) || object.as_ref().is_some_and(may_have_holes)
            }
            Fault::DataRace { .. } => known.has_diverged && reach != Reach::Grid,
            // The last of a row of misaligned accesses passes the end by the same few bytes.
            Fault::OutOfBounds { access, object, offset } => {
                known.misaligned.contains(&place)
                    && (0..object.size as i64).contains(offset)
                    && offset % access.bytes as i64 != 0
            }
            _ => false,
        }
    }

    /// Counts the objects in global memory that may have such holes as written.
    pub fn forgive_outputs(&self, objects: &Objects, touched: &[(usize, AccessMode, RangeSet)]) {
        let is_astray = self.is_astray.load(Relaxed);
        let written = touched.iter().filter(|(_, mode, _)| is_astray && *mode == AccessMode::Write);
        let known = lock(&self.known);
        let missed = known.missed.iter().filter_map(|object| objects.index_of(object));
        let missed = missed.chain(known.skipped.iter().copied());
        for object in
            written.map(|&(index, ..)| index).chain(missed).map(|index| objects.get(index))
        {
            let storage = object.global.as_ref().and_then(Global::storage);
            if let Some(state) = storage.and_then(|storage| storage.definedness.as_ref()) {
                state.mark_written(0..object.size());
            }
        }
    }
}
