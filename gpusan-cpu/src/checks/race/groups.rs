//! The groups of loads from one shared variable that no other access has come near since the last barrier.

use std::ops::Range;

use super::history::Accessor;
use super::order::Epoch;
use super::owners::Touch;
use crate::memory::runs::extent;
use crate::program::GroupMember;
use crate::registers::{LaneMask, Lanes};

pub struct WholeGroup {
    /// These two are of the load with the lowest address.
    pub touch: Touch,
    pub by: Accessor,
    pub stamp: Epoch,
    /// Offsets into the variable that hold all the group's bytes.
    pub bytes: Range<u32>,
}

#[derive(Default)]
pub struct WholeGroups {
    /// Each with the indices of its members.
    groups: Vec<(WholeGroup, Range<usize>)>,
    members: Vec<GroupMember>,
    /// Holds the bytes of them all.
    bytes: Option<Range<u32>>,
}

impl WholeGroups {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.groups.clear();
        self.members.clear();
        self.bytes = None;
    }

    pub fn loads(&self) -> usize {
        self.members.len()
    }

    #[inline(always)]
    pub fn add(&mut self, group: WholeGroup, members: &[GroupMember]) {
        let all = self.bytes.get_or_insert(group.bytes.clone());
        *all = all.start.min(group.bytes.start)..all.end.max(group.bytes.end);
        self.groups.push((group, self.members.len()..self.members.len() + members.len()));
        self.members.extend_from_slice(members);
    }

    /// A quick test that says no only if an access shares no byte with any of them.
    #[inline(always)]
    pub fn are_near(&self, offsets: &Lanes<u32>, lanes: LaneMask, size: u8) -> bool {
        let Some(bytes) = &self.bytes else { return false };
        let (lowest, highest) = extent(offsets, lanes).into_inner();
        lowest < bytes.end && bytes.start < highest + u32::from(size)
    }

    pub fn each(&self) -> impl Iterator<Item = (&WholeGroup, &[GroupMember])> {
        self.groups.iter().map(|(group, members)| (group, &self.members[members.clone()]))
    }
}
