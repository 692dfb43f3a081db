//! How each sort of operation passes undefined bits from its sources to its results.

use gpusan_ptx::analysis::shadow::extracts_field;
use gpusan_ptx::instruction::Type;

use super::taint::{RegisterTaints, Taint, TaintCause, TaintOrigin, UniformTaint};
use crate::alu::{Compute, Operands};
use crate::program::{DataFlow, FlowRule, Refinement, Value};
use crate::registers::{LaneMask, Lanes, Registers, Row, Slot, WARP, lanes_in};

fn type_bits(ty: Type) -> u64 {
    u64::MAX >> (64 - ty.bits().min(64))
}

/// The origin of the results, where a wholly undefined source makes them wholly undefined.
fn spoiled_by(origin: TaintOrigin, flow: &DataFlow) -> Option<TaintOrigin> {
    match flow.rule {
        // A select must know which side it takes.
        FlowRule::Rearrange { data: 2 } => None,
        _ if origin.cause == TaintCause::Faulty => Some(origin),
        FlowRule::Rearrange { .. } if flow.results[0].1 == flow.sources[0].1 => Some(origin),
        FlowRule::Mix | FlowRule::Carry | FlowRule::Xor if !flow.results[0].1.is_packed() => {
            Some(TaintOrigin { is_computed: true, ..origin })
        }
        _ => None,
    }
}

impl RegisterTaints {
    fn of_source(&self, (value, ty): (Value, Type), lane: usize) -> Option<Taint> {
        let taint = self.get(value.slot, lane)?;
        Some(Taint { bits: taint.bits & type_bits(ty), ..taint }).filter(|taint| taint.bits != 0)
    }

    /// Sets the taints of an operation's results. It runs first, while the sources are intact.
    pub fn propagate(
        &mut self,
        compute: Compute,
        operands: &Operands,
        flow: &DataFlow,
        registers: &Registers,
        lanes: LaneMask,
    ) {
        if flow.sources.iter().all(|(source, _)| self.lanes(source.slot) & lanes == 0) {
            return flow.results.iter().for_each(|(result, _)| self.clear(result.slot, lanes));
        }
        let (mut tainted, mut uniform) = (0, UniformTaint::NONE);
        for (value, _) in &flow.sources {
            let own = self.uniform(value.slot).within(lanes);
            tainted |= lanes & self.lanes(value.slot) & !own.lanes;
            match (own.lanes != 0).then(|| spoiled_by(own.origin, flow)).flatten() {
                Some(origin) if uniform.lanes == 0 => uniform = UniformTaint { origin, ..own },
                Some(origin)
                    if uniform.lanes == own.lanes
                        && (uniform.origin.cause != TaintCause::Faulty
                            || origin.cause == TaintCause::Faulty) => {}
                _ => tainted |= own.lanes,
            }
        }
        if tainted != 0 {
            let results = match flow.rule {
                FlowRule::Rearrange { data } | FlowRule::Shift { data } => {
                    self.rearranged(compute, operands.mode, flow, data, registers, tainted)
                }
                _ => std::array::from_fn(|lane| {
                    (tainted >> lane & 1 == 1).then(|| self.combined(flow, registers, lane))?
                }),
            };
            for (result, _) in &flow.results {
                lanes_in(tainted).for_each(|lane| self.set(result.slot, lane, results[lane]));
            }
        }
        for (result, _) in &flow.results {
            self.clear(result.slot, lanes & !tainted);
            self.set_uniform(result.slot, uniform.within(!tainted));
        }
    }

    /// Runs the operation itself on the undefined bits, to see where they end up.
    fn rearranged(
        &self,
        compute: Compute,
        mode: u32,
        flow: &DataFlow,
        data: usize,
        registers: &Registers,
        lanes: LaneMask,
    ) -> Lanes<Option<Taint>> {
        let mut rows = [Row::default(); 10];
        let mut scratch = Registers::new(&mut rows, &[]);
        let operands =
            Operands { results: [Slot::own(8); 2], sources: [0, 2, 4, 6].map(Slot::own), mode };
        let mut results: Lanes<Option<Taint>> = [None; WARP];
        for (followed, &source) in flow.sources.iter().enumerate() {
            let lanes = lanes & self.lanes(source.0.slot);
            if followed < data && lanes != 0 {
                for (number, &(value, _)) in flow.sources.iter().enumerate() {
                    for lane in lanes_in(lanes) {
                        let undefined = self
                            .of_source(source, lane)
                            .filter(|_| number == followed)
                            .map_or(0, |t| t.bits);
                        let bits =
                            if number < data { undefined } else { value.get(registers, lane) };
                        Value { slot: operands.sources[number], ..value }.set(
                            &mut scratch,
                            lane,
                            bits,
                        );
                    }
                }
                compute(&mut scratch, &operands, lanes);
            }
            for lane in lanes_in(lanes) {
                let Some(taint) = self.of_source(source, lane) else { continue };
                let moved =
                    Value { slot: operands.results[0], ..flow.results[0].0 }.get(&scratch, lane);
                let splits_bytes = matches!(flow.rule, FlowRule::Shift { .. })
                    && flow.sources[data..]
                        .iter()
                        .any(|(amount, _)| amount.get(registers, lane) % 8 != 0);
                let taint = match (
                    followed < data,
                    splits_bytes || flow.refinement == Some(Refinement::Scale),
                ) {
                    // Whichever side a select takes, the bits on which they agree are defined.
                    (false, _) if source.1 == Type::Pred => {
                        let [a, b] = [0, 1].map(|side| flow.sources[side]);
                        let undefined = [a, b]
                            .map(|side| self.of_source(side, lane).map_or(0, |taint| taint.bits));
                        taint.computed(
                            (a.0.get(registers, lane) ^ b.0.get(registers, lane))
                                | undefined[0]
                                | undefined[1],
                        )
                    }
                    (false, _) => taint.computed(u64::MAX),
                    (true, true) => taint.computed(moved),
                    (true, false) => Taint { bits: moved, ..taint },
                };
                if taint.bits != 0 {
                    results[lane] =
                        Some(results[lane].map_or(taint, |earlier| earlier.merge(taint)));
                }
            }
        }
        results
    }

    fn combined(&self, flow: &DataFlow, registers: &Registers, lane: usize) -> Option<Taint> {
        let taint_of = |source: usize| self.of_source(*flow.sources.get(source)?, lane);
        let value_of = |source: usize| {
            flow.sources[source].0.get(registers, lane) & type_bits(flow.sources[source].1)
        };
        let undefined = |source: usize| taint_of(source).map_or(0, |taint| taint.bits);
        let is_zero = |source: usize| value_of(source) == 0 && undefined(source) == 0;
        let first =
            if flow.rule == FlowRule::Multiply && (is_zero(0) || is_zero(1)) { 2 } else { 0 };
        let all = (first..flow.sources.len()).filter_map(taint_of).reduce(Taint::merge)?;

        let halves = |high: u64, low: u64| if high != 0 { 0xffff_0000 } else { 0 } | if low != 0 { 0xffff } else { 0 };
        Some(match flow.rule {
            FlowRule::Carry | FlowRule::Multiply => {
                all.computed(all.bits | all.bits.wrapping_neg())
            }
            FlowRule::Xor => all.computed(all.bits),
            _ if flow.refinement == Some(Refinement::Equality)
                && (value_of(0) ^ value_of(1)) & !all.bits != 0 =>
            {
                return None;
            }
            FlowRule::And | FlowRule::Or => {
                // The bits at which an operand lets the other through.
                let open = |source| {
                    if flow.rule == FlowRule::And { value_of(source) } else { !value_of(source) }
                };
                let bits = (undefined(0) & (open(1) | undefined(1))) | (undefined(1) & open(0));
                let is_move = match (0..2).find(|&source| flow.sources[source].0.slot.is_constant())
                {
                    Some(mask) if flow.rule == FlowRule::And => !extracts_field(value_of(mask)),
                    // Setting a bit-field first clears it; setting a flag does not.
                    Some(_) => {
                        !keeps_whole_bytes(u64::MAX, all.bits) || keeps_whole_bytes(all.bits, bits)
                    }
                    None => undefined(0) & undefined(1) == 0 && keeps_whole_bytes(all.bits, bits),
                };
                if is_move { Taint { bits, ..all } } else { all.computed(bits) }
            }
            _ if flow.results[0].1.is_packed() => match flow.sources[0].1 {
                ty if ty.is_packed() => all.computed(halves(all.bits >> 16, all.bits & 0xffff)),
                Type::F32 => all.computed(halves(undefined(0), undefined(1))),
                _ => all.computed(u64::MAX),
            },
            _ => all.computed(u64::MAX),
        })
    }
}

fn keeps_whole_bytes(before: u64, after: u64) -> bool {
    before
        .to_le_bytes()
        .into_iter()
        .zip(after.to_le_bytes())
        .all(|(before, after)| after == 0 || after == before)
}
