//! Where a warp's lanes are.
//!
//! Lanes at one place form a group. The group that is furthest behind runs first, so that lanes meet
//! again where their paths join. A group that loops for long steps aside for the others, which gives
//! each lane independent progress.

use std::cmp::Reverse;

use super::async_copy::WarpCopies;
use super::call::SavedRegisters;
use super::pace::Pace;
use super::paths::Place;
use crate::memory::scratch::Scratch;
use crate::program::Pc;
use crate::race::order::{BlockOrder, View, WarpOrder};
use crate::registers::LaneMask;
use crate::taint::Taints;

#[derive(Clone, Copy, Hash)]
pub struct Group {
    pub place: Place,
    /// The depth of the place's call path.
    pub depth: u32,
    pub lanes: LaneMask,
}

impl Group {
    fn rank(&self) -> (u32, Reverse<Place>) {
        (self.depth, Reverse(self.place))
    }

    pub fn advanced(self) -> Group {
        Group { place: Place { pc: self.place.pc + 1, ..self.place }, ..self }
    }
}

/// Adds a group to a list that is sorted with the next to run last.
#[inline]
pub fn merge_into(groups: &mut Vec<Group>, group: Group) {
    if group.lanes == 0 {
        return;
    }
    match groups.iter().rposition(|known| known.rank() <= group.rank()) {
        Some(same) if groups[same].place == group.place => groups[same].lanes |= group.lanes,
        later => groups.insert(later.map_or(0, |index| index + 1), group),
    }
}

#[derive(Default, Hash)]
pub struct Groups {
    pub ready: Vec<Group>,
    /// Those that run again once no other is ready.
    pub aside: Vec<Group>,
    pub at_exchange: Vec<Group>,
    pub at_barrier: Vec<Group>,
}

impl Groups {
    #[inline]
    pub fn next_ready(&mut self) -> Option<Group> {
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
            .filter(|next| next.place.path == path)
            .map_or(Pc::MAX, |next| next.place.pc)
    }

    pub fn can_run(&self) -> bool {
        !self.ready.is_empty() || !self.aside.is_empty()
    }

    pub fn spins_at(&self, place: Place) -> bool {
        self.ready.iter().chain(&self.aside).any(|group| group.place == place)
    }

    pub fn all(&self) -> impl Iterator<Item = &Group> {
        [&self.ready, &self.aside, &self.at_exchange, &self.at_barrier].into_iter().flatten()
    }
}

/// All of a warp but its registers.
#[derive(Default)]
pub struct Warp {
    pub number: u8,
    /// The lanes that the block's size gives it, and those of them that have not exited.
    pub present: LaneMask,
    pub live: LaneMask,
    /// The lanes that have branched on a faulty value, whose assertions and hangs prove nothing.
    pub derailed: LaneMask,
    pub groups: Groups,
    pub pace: Pace,
    pub taints: Taints,
    pub local: Scratch,
    pub saved: SavedRegisters,
    pub order: WarpOrder,
    pub copies: WarpCopies,
}

impl Warp {
    #[inline(always)]
    pub fn view<'a>(&'a self, block: &'a BlockOrder) -> View<'a> {
        View::new(block, &self.order, self.number)
    }
}
