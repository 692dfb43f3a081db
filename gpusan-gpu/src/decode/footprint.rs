//! The bitmaps of the bytes that a launch touched.

use std::collections::HashMap;

use gpusan_core::definedness::insert_bits;
use gpusan_core::fault::AccessMode;
use gpusan_core::launch::{Overlap, Touched};
use gpusan_core::ranges::RangeSet;

use crate::abi::memory::FOOTPRINT_MODES;
use crate::host::CheckedLaunch;
use crate::normalize::Shelter;

pub fn touched(running: &CheckedLaunch) -> Vec<Touched> {
    // Nothing can be read from a context that has died.
    let Some(Ok(bitmaps)) = running.footprint.as_ref().map(|buffer| buffer.read()) else {
        return Vec::new();
    };
    let mut touched = Vec::new();
    for reached in running.reached.values() {
        let (Some(start), Some(allocation)) = (reached.footprint, reached.object.allocation) else {
            continue;
        };
        let groups =
            bitmaps[start as usize..].as_chunks::<{ size_of::<[u32; FOOTPRINT_MODES]>() }>().0;
        let mut sets: [RangeSet; FOOTPRINT_MODES] = Default::default();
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

/// The parts of `touched` that surely came before the kernel's wait, and after its trigger.
pub fn overlap(running: &CheckedLaunch, touched: &[Touched]) -> Option<Overlap> {
    let triggers_early = running.compiled.flat.grid_order.as_ref()?.triggers_early;
    let usages: HashMap<_, _> =
        running.reached.values().map(|own| (own.object.allocation, own.usage)).collect();
    let without = |is_sheltered: fn(Shelter) -> bool| {
        let shelter = |own: &Touched| usages[&Some(own.allocation)].shelters.of(own.mode);
        touched.iter().filter(|own| !is_sheltered(shelter(own))).cloned().collect()
    };
    let (early, late) = (without(|it| it.may_follow_wait), without(|it| it.may_precede_trigger));
    Some(Overlap { early, late, triggers_early })
}
