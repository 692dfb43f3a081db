//! Where a warp's lanes are.
//!
//! Lanes at one point form a group. The group that is furthest behind runs first, so that lanes meet
//! again where their paths join. A group that loops for long steps aside for the others, which gives
//! each lane independent progress.

use std::cmp::Reverse;

use super::cluster::WarpWaits;
use super::fuel::Fuel;
use super::stack::Allocas;
use crate::launch::paths::{LaneGroup, ProgramPoint};
use crate::program::Pc;
use crate::registers::{LaneMask, Lanes};

/// Adds a group to a list that is sorted with the next to run last.
#[inline]
pub fn merge_into(groups: &mut Vec<LaneGroup>, group: LaneGroup) {
    if group.lanes == 0 {
        return;
    }
    let rank = |group: &LaneGroup| (group.depth, Reverse(group.point));
    match groups.iter().rposition(|known| rank(known) <= rank(&group)) {
        Some(same) if groups[same].point == group.point => groups[same].lanes |= group.lanes,
        later => groups.insert(later.map_or(0, |index| index + 1), group),
    }
}

#[derive(Default, Hash)]
pub struct LaneGroups {
    pub ready: Vec<LaneGroup>,
    /// Those that run again once no other is ready.
    pub aside: Vec<LaneGroup>,
    pub at_exchange: Vec<LaneGroup>,
    pub at_barrier: Vec<LaneGroup>,
}

impl LaneGroups {
    #[inline]
    pub fn next_ready(&mut self) -> Option<LaneGroup> {
        if self.ready.is_empty() {
            std::mem::swap(&mut self.ready, &mut self.aside);
        }
        self.ready.pop()
    }

    /// Where a running group on this call path catches up with the next one.
    #[inline]
    pub fn meeting_point(&self, path: u32) -> Pc {
        self.ready
            .last()
            .filter(|next| next.point.path == path)
            .map_or(Pc::MAX, |next| next.point.pc)
    }

    pub fn can_run(&self) -> bool {
        !self.ready.is_empty() || !self.aside.is_empty()
    }

    pub fn spins_at(&self, point: ProgramPoint) -> bool {
        self.ready.iter().chain(&self.aside).any(|group| group.point == point)
    }

    pub fn all(&self) -> impl Iterator<Item = &LaneGroup> {
        [&self.ready, &self.aside, &self.at_exchange, &self.at_barrier].into_iter().flatten()
    }
}

/// What the interpreter keeps of a warp, and no check sees.
#[derive(Default)]
pub struct Warp {
    /// The lanes that the block's size gives it, and those of them that have not exited.
    pub present: LaneMask,
    pub live: LaneMask,
    pub groups: LaneGroups,
    pub fuel: Fuel,
    pub waits: WarpWaits,
    /// For each lane, the registers of the outer activations of recursive functions.
    pub saved: Option<Box<Lanes<Vec<u64>>>>,
    pub allocas: Allocas,
}
