//! Warp-level calls: whether their lanes all come, what they order, and what a shuffle brings.

use std::collections::BTreeSet;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::execution::AbstractRun;
use super::number::StridedRange;
use super::state::{BlockState, Cohort};
use super::values::{Heritage, ThreadSet, Uniformity, ValueId, WARP};
use crate::op::{Exchange, Shuffle};

/// What has been worked out of warp-level calls.
#[derive(Default)]
pub struct WarpMemory {
    /// The statements of those that may have had a bad mask, or missed a lane.
    pub doubtful: BTreeSet<usize>,
    meetings: FxHashMap<(Exchange, ArrayVec<ValueId, 4>, [ThreadSet; 2]), Option<ThreadSet>>,
    shuffles: FxHashMap<(Shuffle, ArrayVec<ValueId, 4>, Uniformity), ValueId>,
}

impl AbstractRun<'_> {
    pub fn is_full_mask(&self, mask: ValueId) -> bool {
        self.values[mask].integer().is_some_and(|lanes| lanes as u32 == u32::MAX)
    }

    /// `threads` holds those that may make the call, and those that do if any of their warp does.
    pub fn warp_call(
        &mut self,
        state: &mut BlockState,
        cohort: &mut Cohort,
        exchange: Exchange,
        inputs: &[ValueId],
        threads: [ThreadSet; 2],
    ) {
        let key = (exchange, inputs.iter().copied().collect(), threads);
        let whole = self.warps.meetings.get(&key).copied().unwrap_or_else(|| {
            self.values.work += 2 * self.values.threads as u64;
            let whole = self.meeting(exchange, inputs, threads);
            *self.warps.meetings.entry(key).or_insert(whole)
        });
        match whole {
            None => state.is_out_of_step = true,
            Some(whole) if exchange == Exchange::Sync && !state.is_out_of_step => {
                let rest = cohort.threads.without(&whole);
                cohort.recent = self.memory.restrict(cohort.recent, rest, &self.values);
            }
            Some(_) => {}
        }
    }

    /// The threads whose whole warp meets here; `None` if some lane may miss one that it needs.
    fn meeting(
        &self,
        exchange: Exchange,
        inputs: &[ValueId],
        [taking, present]: [ThreadSet; 2],
    ) -> Option<ThreadSet> {
        let existing: ThreadSet = (0..self.values.threads).collect();
        let mask_of = |thread| Some(self.values[inputs[0]].of(thread).integer()? as u32);
        let mut whole = Vec::new();
        for thread in taking.iter() {
            let (warp, mask) = (thread / WARP, mask_of(thread)?);
            let named = mask & existing.0[warp];
            let lanes =
                (warp * WARP..(warp + 1) * WARP).filter(|own| named >> (own % WARP) & 1 == 1);
            // The first lane compares its mask with the rest's, who compare theirs with the first's.
            let first = lanes.clone().next()?;
            let agrees = lanes
                .take(if thread == first { WARP } else { 1 })
                .all(|own| mask_of(own) == Some(mask));
            let needed = match exchange {
                Exchange::Shuffle(mode) => {
                    self.source(mode, inputs, thread).map_or(u32::MAX, |own| 1 << (own % WARP))
                }
                _ => 0,
            };
            (agrees
                && (needed | 1 << (thread % WARP)) & !named == 0
                && named & !present.0[warp] == 0)
                .then_some(())?;
            whole.extend((named == existing.0[warp]).then_some(thread));
        }
        Some(whole.into_iter().collect())
    }

    /// The thread whose value a shuffle brings to this one.
    fn source(&self, mode: Shuffle, inputs: &[ValueId], thread: usize) -> Option<usize> {
        let [operand, bounds] = [1, 2].map(|index| self.values[inputs[index]].of(thread).integer());
        let (own, distance, bounds) =
            ((thread % WARP) as i64, operand? as i64 & 31, bounds? as i64);
        let segment = bounds >> 8 & 31;
        let (first, limit) = (own & segment, own & segment | bounds & 31 & !segment);
        let source = match mode {
            Shuffle::Up => own - distance,
            Shuffle::Down => own + distance,
            Shuffle::Butterfly => own ^ distance,
            Shuffle::Index => first | distance & !segment,
        };
        let is_within = if mode == Shuffle::Up { source >= limit } else { source <= limit };
        Some(if is_within { thread - thread % WARP + source as usize } else { thread })
    }

    pub fn shuffled(&mut self, mode: Shuffle, inputs: &[ValueId], path: Uniformity) -> ValueId {
        let key = (mode, inputs.iter().copied().collect(), path);
        if let Some(&known) = self.warps.shuffles.get(&key) {
            return known;
        }
        let value = &self.values[inputs[3]];
        let sources: Vec<_> =
            (0..self.values.threads).map(|own| self.source(mode, inputs, own)).collect();
        let is_broadcast = sources
            .chunks(WARP)
            .all(|warp| warp.iter().all(|&own| own.is_some() && own == warp[0]));
        let most = if is_broadcast { Uniformity::Warp } else { Uniformity::Thread };
        let heritage = Heritage {
            uniformity: value.heritage.uniformity.min(most).max(path),
            ..value.heritage
        };
        let numbers = sources
            .iter()
            .map(|own| own.map_or(StridedRange::any(32), |own| value.of(own).truncated(32)));
        let result = self.values.add(numbers.collect(), heritage);
        *self.warps.shuffles.entry(key).or_insert(result)
    }
}
