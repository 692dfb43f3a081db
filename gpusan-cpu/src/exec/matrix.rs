//! The operations that compute on a whole warp's registers at once.

use super::machine::Machine;
use crate::program::{Value, WarpCompute};
use crate::registers::{ALL_LANES, Registers, Row, Slot, WARP};
use crate::taint::Taint;

/// In each floating-point and integer format this is a number of middling size.
const OTHER_BITS: u64 = 0x3f3f_3f3f_3f3f_3f3f;

fn slots(values: &[Value]) -> Vec<Slot> {
    values.iter().map(|value| value.slot).collect()
}

impl Machine<'_, '_> {
    pub fn multiply_matrices(&mut self, compute: &WarpCompute) {
        let taints =
            compute.sources.iter().flat_map(|source| self.warp.taints.each(source.slot, ALL_LANES));
        let taint = taints.map(|(_, taint)| taint).reduce(Taint::merge);
        // Padding of a tile is often unwritten, and spoils only results that nobody keeps. Those are
        // the ones that change when the undefined bits do.
        let variants = taint.map(|_| [0, OTHER_BITS].map(|bits| self.results_with(compute, bits)));
        compute.operation.run(
            &mut self.registers,
            &slots(&compute.results),
            &slots(&compute.sources),
        );
        compute.results.iter().for_each(|result| self.warp.taints.clear(result.slot, ALL_LANES));
        let (Some(taint), Some([first, second])) = (taint, variants) else { return };
        for (number, (a, b)) in first.into_iter().zip(second).enumerate() {
            let bytes =
                (a ^ b).to_le_bytes().map(|differing| if differing == 0 { 0 } else { u8::MAX });
            self.warp.taints.set(
                compute.results[number / WARP].slot,
                number % WARP,
                Some(taint.computed(u64::from_le_bytes(bytes))),
            );
        }
    }

    /// Each lane of each result, had the sources' undefined bits been `bits`.
    fn results_with(&self, compute: &WarpCompute, bits: u64) -> Vec<u64> {
        let all = compute.results.iter().chain(&compute.sources);
        let copies: Vec<Value> = all
            .zip(0..)
            .map(|(value, number)| Value { slot: Slot::own(2 * number), ..*value })
            .collect();
        let (results, sources) = copies.split_at(compute.results.len());
        let mut rows = vec![Row::default(); 2 * copies.len()];
        let mut scratch = Registers::new(&mut rows, &[]);
        for (copy, source) in sources.iter().zip(&compute.sources) {
            let mut values = source.widened(&self.registers);
            for (lane, taint) in self.warp.taints.each(source.slot, ALL_LANES) {
                values[lane] = values[lane] & !taint.bits | bits & taint.bits;
            }
            copy.set_lanes(&mut scratch, &values, ALL_LANES);
        }
        compute.operation.run(&mut scratch, &slots(results), &slots(sources));
        results.iter().flat_map(|result| result.widened(&scratch)).collect()
    }
}
