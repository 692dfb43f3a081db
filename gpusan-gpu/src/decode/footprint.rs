//! The bitmaps of the bytes that a launch touched.

use gpusan_core::definedness::insert_bits;
use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use gpusan_core::ranges::RangeSet;

use crate::abi::memory::FOOTPRINT_MODES;
use crate::host::CheckedLaunch;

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
