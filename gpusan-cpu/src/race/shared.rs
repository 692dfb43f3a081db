//! The history of a block's shared memory since its last barrier.
//!
//! Between two barriers most variables are only read, or only updated atomically, and that cannot
//! race. So such accesses are merely logged, and enter the history if another kind follows.

use gpusan_core::fault::AccessMode;

use super::conflict;
use super::history::{Accessor, History, LINE, Record};
use super::order::{BlockOrder, Stamp, View, WarpOrder};
use crate::memory::runs::{Run, runs};
use crate::program::Class;
use crate::registers::{LaneMask, Lanes, lanes_in};

const LONGEST_LOG: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Untouched,
    Logging(Class),
    Recording,
}

struct Logged {
    offsets: Lanes<u32>,
    lanes: LaneMask,
    variable: usize,
    by: Accessor,
    stamp: Stamp,
}

pub struct SharedHistory {
    pub history: History,
    phases: Vec<Phase>,
    log: Vec<Logged>,
}

impl SharedHistory {
    pub fn new(bytes: u64, variables: usize, orders_finely: bool) -> Self {
        let history = History::new(bytes.div_ceil(LINE) as usize, orders_finely);
        Self { history, phases: vec![Phase::Untouched; variables], log: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.history.clear();
        self.phases.fill(Phase::Untouched);
        self.log.clear();
    }

    /// Logs an access if it can. If not, the caller must visit the history with it.
    #[inline(always)]
    pub fn try_log(
        &mut self,
        variable: usize,
        by: Accessor,
        stamp: Stamp,
        offsets: impl FnOnce() -> Lanes<u32>,
        lanes: LaneMask,
    ) -> bool {
        let is_harmless = match self.phases[variable] {
            Phase::Untouched => !conflict(by.class, by.class, true),
            Phase::Logging(class) => class == by.class && self.log.len() < LONGEST_LOG,
            Phase::Recording => return false,
        };
        if is_harmless {
            self.phases[variable] = Phase::Logging(by.class);
            self.log.push(Logged { offsets: offsets(), lanes, variable, by, stamp });
        } else {
            self.start_recording(variable);
        }
        is_harmless
    }

    fn start_recording(&mut self, variable: usize) {
        if std::mem::replace(&mut self.phases[variable], Phase::Recording) == Phase::Untouched {
            return;
        }
        // The order of that time is gone. Assuming none only keeps more records than are needed.
        let (block, warp) = (BlockOrder::default(), WarpOrder::default());
        for logged in self.log.extract_if(.., |logged| logged.variable == variable) {
            let view = View { block: &block, warp: &warp, now: logged.stamp };
            let offsets = logged.offsets.map(u64::from);
            let mut visit = |run: Run| {
                let record = Record::new(logged.by, logged.stamp, run);
                self.history.visit((run.offset / LINE) as usize, record, &view, &mut Vec::new());
            };
            if logged.by.class.mode == AccessMode::Atomic {
                lanes_in(logged.lanes)
                    .for_each(|lane| visit(Run::single(lane, offsets[lane], logged.by.size)));
            } else {
                runs(&offsets, logged.lanes, logged.by.size).flat_map(Run::lines).for_each(visit);
            }
        }
    }
}
