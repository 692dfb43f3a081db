//! The check of a batch of copies, which a driver carries out in no set order.

use gpusan_core::fault::{AccessMode, Fault};

use super::allocations::Allocations;
use super::transfer::Copy;

/// Finds two copies of which one writes bytes that the other touches.
///
/// A side that leaves its allocation is left out, since its copy is refused.
pub fn race(copies: &[Copy], memory: &Allocations) -> Option<Fault> {
    let mut rows = Vec::new();
    for (index, copy) in copies.iter().enumerate() {
        for (side, mode) in [(copy.to, AccessMode::Write), (copy.from, AccessMode::Read)] {
            if side.block(copy.extent, mode, memory).is_ok() {
                let starts = copy.extent.rows(side.pitch).map(|row| side.address + row);
                rows.extend(starts.map(|start| (start, start + copy.extent.width, index, mode)));
            }
        }
    }
    rows.sort_unstable();
    // Of the rows so far, the end and the copy of the written and the read one that reach furthest.
    let (mut written, mut read) = ((0, 0), (0, 0));
    for (start, end, index, mode) in rows {
        let meets = |(end, other): (u64, usize)| start < end && other != index;
        let (writer, other, other_mode) = match mode {
            _ if meets(written) => (written.1, index, mode),
            AccessMode::Write if meets(read) => (index, read.1, AccessMode::Read),
            _ => {
                let furthest = if mode == AccessMode::Write { &mut written } else { &mut read };
                *furthest = (end, index).max(*furthest);
                continue;
            }
        };
        let object = memory.live_at(start).map(|found| found.region.object());
        return Some(Fault::BatchRace { writer, other, other_mode, object });
    }
    None
}
