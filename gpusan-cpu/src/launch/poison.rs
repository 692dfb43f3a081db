//! Which lanes of a warp have gone on from a fault.
//!
//! A card stops at a bad access. The engine goes on, to find the kernel's other faults too, and a
//! thread may then take a branch or an address from a value that should not exist. From there on it
//! is *poisoned*. It still runs and is still checked, but each fault that it meets is tagged with the
//! one that poisoned it, so that the policy can show the cause in place of its symptoms.

use super::paths::ProgramPoint;
use crate::registers::{LaneMask, first_lane};

#[derive(Default)]
pub struct Poison {
    lanes: LaneMask,
    /// Each of those lanes, with the first fault that poisoned it.
    causes: Vec<(LaneMask, ProgramPoint)>,
    /// How many bad accesses the warp has made and branches it has taken on their values, and the
    /// access behind the last of them.
    pub bad_steps: u64,
    pub last_bad_access: ProgramPoint,
}

impl Poison {
    #[inline(always)]
    pub fn lanes(&self) -> LaneMask {
        self.lanes
    }

    pub fn add(&mut self, lanes: LaneMask, cause: ProgramPoint) {
        let fresh = lanes & !self.lanes;
        self.lanes |= fresh;
        match self.causes.iter_mut().find(|(_, known)| *known == cause) {
            Some((known, _)) => *known |= fresh,
            None => self.causes.extend((fresh != 0).then_some((fresh, cause))),
        }
    }

    pub fn count_bad_step(&mut self, access: ProgramPoint) {
        (self.bad_steps, self.last_bad_access) = (self.bad_steps + 1, access);
    }

    /// What poisoned the lowest of `lanes`, if anything did, and those of them that share its state.
    #[inline(always)]
    pub fn of_first(&self, lanes: LaneMask) -> (Option<ProgramPoint>, LaneMask) {
        if self.lanes & lanes == 0 {
            return (None, lanes);
        }
        match self.causes.iter().find(|(poisoned, _)| poisoned >> first_lane(lanes) & 1 == 1) {
            Some(&(poisoned, cause)) => (Some(cause), lanes & poisoned),
            None => (None, lanes & !self.lanes),
        }
    }
}
