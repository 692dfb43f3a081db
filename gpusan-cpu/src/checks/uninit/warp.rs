//! How taints pass between lanes, in exchanges and in matrix products.

use super::taint::{RegisterTaints, Taint, TaintCause, TaintOrigin};
use crate::checks::Party;
use crate::program::{Exchange, Value, WarpCompute};
use crate::registers::{ALL_LANES, LaneMask, Lanes, Registers, Row, Slot, WARP, lanes_in};

/// In each floating-point and integer format this is a number of middling size.
const OTHER_BITS: u64 = 0x3f3f_3f3f_3f3f_3f3f;

impl RegisterTaints {
    /// A shuffle moves taints, a ballot keeps each in its lane's bit, and the rest mix them.
    #[cold]
    pub fn exchange(
        &mut self,
        parties: &[Party],
        shuffled_from: Option<&Lanes<u32>>,
        absent: LaneMask,
    ) {
        let is_defined = |(group, collective): &Party| {
            collective.sources.iter().all(|source| self.lanes(source.slot) & group.lanes == 0)
        };
        if absent == 0 && parties.iter().all(is_defined) {
            for (group, collective) in parties {
                for result in collective.result.into_iter().chain(collective.predicate) {
                    self.clear(result.slot, group.lanes);
                }
            }
            return;
        }
        // The taints of the value that each lane gives, and of its choice of a lane to read.
        let (mut given, mut choices) = ([None; WARP], [None; WARP]);
        for (group, collective) in parties {
            for (number, source) in collective.sources.iter().enumerate() {
                let taints = if number == 0 { &mut given } else { &mut choices };
                self.each(source.slot, group.lanes).for_each(|(lane, it)| taints[lane] = Some(it));
            }
        }
        let is_ballot = parties[0].1.kind == Exchange::Ballot;
        let spread = |lane: usize| {
            given[lane].map(|taint| taint.computed(if is_ballot { 1 << lane } else { u64::MAX }))
        };
        let mixed = (0..WARP).filter_map(spread).reduce(Taint::merge);
        for (group, collective) in parties {
            let origin = TaintOrigin::new(group.point, TaintCause::AbsentLane);
            for lane in lanes_in(group.lanes) {
                let from_nobody = (absent >> lane & 1 == 1).then_some(Taint { bits: 0, origin });
                let taint = match (shuffled_from, choices[lane].or(from_nobody)) {
                    (None, _) => mixed,
                    (_, Some(taint)) => Some(taint.computed(u64::MAX)),
                    (Some(from), None) => given[from[lane] as usize % WARP],
                };
                collective.result.iter().for_each(|result| self.set(result.slot, lane, taint));
            }
            collective.predicate.iter().for_each(|result| self.clear(result.slot, group.lanes));
        }
    }

    /// Padding of a tile is often unwritten, and spoils only results that nobody keeps. So the results
    /// that count as undefined are those that change when the undefined bits do.
    #[cold]
    pub fn multiply(&mut self, matrix: &WarpCompute, registers: &Registers) {
        let taints = matrix.sources.iter().flat_map(|source| self.each(source.slot, ALL_LANES));
        let Some(taint) = taints.map(|(_, taint)| taint).reduce(Taint::merge) else {
            return matrix.results.iter().for_each(|result| self.clear(result.slot, ALL_LANES));
        };
        let [first, second] =
            [0, OTHER_BITS].map(|bits| self.results_with(matrix, registers, bits));
        for (number, (a, b)) in first.into_iter().zip(second).enumerate() {
            let bytes = (a ^ b).to_le_bytes().map(|change| if change == 0 { 0 } else { u8::MAX });
            let taint = taint.computed(u64::from_le_bytes(bytes));
            self.set(matrix.results[number / WARP].slot, number % WARP, Some(taint));
        }
    }

    /// Each lane of each result, had the sources' undefined bits been `bits`.
    fn results_with(&self, matrix: &WarpCompute, registers: &Registers, bits: u64) -> Vec<u64> {
        let all = matrix.results.iter().chain(&matrix.sources).zip(0..);
        let copies =
            Vec::from_iter(all.map(|(value, n)| Value { slot: Slot::own(2 * n), ..*value }));
        let (results, sources) = copies.split_at(matrix.results.len());
        let mut rows = vec![Row::default(); 2 * copies.len()];
        let mut scratch = Registers::new(&mut rows, &[]);
        for (copy, source) in sources.iter().zip(&matrix.sources) {
            let mut values = source.widened(registers);
            for (lane, taint) in self.each(source.slot, ALL_LANES) {
                values[lane] = values[lane] & !taint.bits | bits & taint.bits;
            }
            copy.set_lanes(&mut scratch, &values, ALL_LANES);
        }
        matrix.run(&mut scratch, results, sources);
        results.iter().flat_map(|result| result.widened(&scratch)).collect()
    }
}
