//! Keeps what follows from a fault from being reported as a fault of its own.
//!
//! A store that misses its object leaves a hole in that object. After a race or a broken barrier,
//! any store of the launch may have gone astray.

use gpusan_core::fault::{AccessMode, Fault, KernelFault, Use};
use gpusan_core::memory::MemoryKind;
use gpusan_core::{Kind, Severity};

use crate::{Checker, Running};

impl Checker {
    /// Whether an earlier fault explains this one, by the holes that it left in an allocation.
    pub fn explains(&self, fault: &Fault) -> bool {
        let allocation = fault.object().and_then(|object| object.allocation);
        fault.kind() == Kind::UninitializedRead
            && allocation.is_some_and(|id| self.holed.contains(&id))
    }

    pub(super) fn drop_aftermath(&mut self, running: &Running, faults: &mut Vec<KernelFault>) {
        drop_lesser(faults);
        let (mut is_astray, mut missed) = (false, Vec::new());
        for fault in faults.iter().map(|found| &found.fault) {
            match fault {
                Fault::OutOfBounds { access, object, .. }
                | Fault::Misaligned { access, object: Some(object), .. }
                    if access.mode != AccessMode::Read =>
                {
                    missed.push(object.clone());
                }
                Fault::DataRace { .. }
                | Fault::BarrierDivergence { .. }
                | Fault::InvalidWarpSync(_) => {
                    is_astray |= gpusan_core::policy::severity(fault) == Severity::Error;
                }
                _ => {}
            }
        }
        let written = running.reached.values().filter(|own| is_astray && own.usage.writes);
        let holed = missed.iter().chain(written.map(|own| &*own.object));
        self.holed.extend(holed.filter_map(|object| object.allocation));
        faults.retain(|found| match &found.fault {
            Fault::UninitializedUse { object: Some(object), .. } => {
                let is_shared =
                    matches!(object.kind, MemoryKind::Shared | MemoryKind::DynamicShared);
                !(missed.contains(object)
                    || (is_astray && is_shared)
                    || self.explains(&found.fault))
            }
            _ => true,
        });
    }
}

/// Drops the races of threads that an unwritten value may have steered, and the overrun with which a
/// row of misaligned accesses ends.
fn drop_lesser(faults: &mut Vec<KernelFault>) {
    let is_steered = faults
        .iter()
        .any(|found| matches!(found.fault, Fault::UninitializedUse { used: Use::Branch, .. }));
    let misaligned = faults.iter().filter(|found| found.fault.kind() == Kind::Misaligned);
    let misaligned: Vec<_> = misaligned.map(|found| found.at.site.clone()).collect();
    faults.retain(|found| match found.fault {
        Fault::DataRace { .. } => !is_steered,
        Fault::OutOfBounds { access, ref object, offset } => {
            let is_straddling =
                (0..object.size as i64).contains(&offset) && offset % access.bytes as i64 != 0;
            !(is_straddling && misaligned.contains(&found.at.site))
        }
        _ => true,
    });
}
