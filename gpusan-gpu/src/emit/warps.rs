//! Warp-level calls: their masks, and the undefined bits that they exchange.
//!
//! A call may meet its partner at another instruction, so all calls of one kind get the same
//! exchanges added, whatever their own operands are.

use std::mem::offset_of;

use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::op::{Exchange, Shuffle};

use super::interface::origin_at;
use super::{Emitter, SiteRole, call};
use crate::abi::memory::COMPUTED;
use crate::abi::sync::{ALL_LANES, ShuffleKind, WARP, WarpGate};
use crate::builder::{at, compute, emit, pair, unless, when};
use crate::plan::WarpChecks;

impl Emitter<'_> {
    pub(super) fn warp_call(&mut self, checks: &WarpChecks, mut instruction: Instruction) {
        let Some(mut mask) = instruction.operands.pop() else { return };
        if let Some(kind) = checks.meeting {
            mask = self.meet(kind, mask);
        }
        instruction.operands.push(mask.clone());
        match (checks.op.exchange, checks.op.sources) {
            _ if let Some(tick) = checks.tick => self.pass_warp_sync(tick, mask),
            (Exchange::Shuffle(mode), [value, lane, bounds]) if checks.exchanges_shadows => {
                self.shuffle_shadow(&instruction, mode, [value, lane, bounds, &mask]);
            }
            (exchange, [value]) if checks.exchanges_shadows => {
                self.vote_shadow(&instruction, exchange, [value, &mask])
            }
            _ => self.make_defined(&instruction),
        }
        self.push_original(instruction);
    }

    /// Waits for the lanes of the mask, unless the whole warp is here, and gives a sound mask.
    pub(super) fn meet(&mut self, kind: u32, mask: Operand) -> Operand {
        let is_full = matches!(mask, Operand::Integer(lanes) if lanes as u32 == ALL_LANES);
        let checked = compute!(self.code, "mov.b32", mask);
        let active = compute!(self.code, "activemask.b32");
        let mut agreeing = active;
        if !is_full {
            let is_full = compute!(self.code, "setp.eq.b32", checked, ALL_LANES);
            agreeing = compute!(self.code, "vote.sync.ballot.b32", is_full, active);
        }
        let is_whole = compute!(self.code, "setp.eq.b32", agreeing, ALL_LANES);
        self.rarely(unless(is_whole), |this| {
            let (log, site, gates) = (this.log(), this.site(SiteRole::WarpCall), this.gates());
            let sound = call!(this, B32 = "gpusan_meet", log, site, gates, kind, checked, active);
            emit!(this.code, "mov.b32", checked, sound);
        });
        checked.into()
    }

    /// Tells those who wait at a gate that this thread will not come.
    pub(super) fn leave_gate(&mut self) {
        let layout = self.plan.variant.shared;
        if layout.gates {
            let (code, thread, (fixed, each)) =
                (&mut self.code, self.clock.thread, layout.gate_bytes());
            let warp = compute!(code, "shr.u32", thread, WARP.ilog2());
            let gate = compute!(code, "mad.lo.u32", warp, each, self.shared.barrier_slots);
            let own = compute!(code, "shl.b32", 1, compute!(code, "and.b32", thread, WARP - 1));
            let exited = at(gate, i64::from(fixed) + offset_of!(WarpGate, exited) as i64);
            emit!(code, "red.shared.or.b32", exited, own);
        }
    }

    /// Undefined bits go with the value, and what comes from an absent lane is undefined.
    fn shuffle_shadow(&mut self, shuffle: &Instruction, mode: Shuffle, operands: [&Operand; 4]) {
        let [value, lane, bounds, mask] = operands;
        let (given, given_bits) = (self.merged_origin([value]), self.bits_of(value));
        let directing = compute!(self.code, "mov.u32", self.merged_origin([lane, bounds]));
        let is_defined = compute!(self.code, "setp.le.u32", given, COMPUTED);
        let sound = compute!(self.code, "vote.sync.ballot.b32", is_defined, mask.clone());
        let [origin, bits] = [(); 2].map(|()| compute!(self.code, "mov.b32", 0));
        let has_gaps = compute!(self.code, "setp.ne.b32", sound, ALL_LANES);
        self.rarely(when(has_gaps), |this| {
            let kind = match mode {
                Shuffle::Up => ShuffleKind::Up,
                Shuffle::Down => ShuffleKind::Down,
                Shuffle::Butterfly => ShuffleKind::Butterfly,
                Shuffle::Index => ShuffleKind::Index,
            };
            let absent = origin_at(this.site(SiteRole::WarpCall)) | COMPUTED;
            let absent = if this.plan.variant.checks.sync { absent } else { 0 };
            let own = Operand::List(vec![
                (kind as u32).into(),
                lane.clone(),
                bounds.clone(),
                mask.clone(),
            ]);
            let both = call!(this, U64 = "gpusan_shuffle_shadow", own, given_bits, given, absent);
            emit!(this.code, "mov.b64", pair(bits, origin), both);
        });
        self.make_defined(shuffle);
        if let Some(&result) = shuffle.written().first().filter(|&&id| self.code.bits(id) == 32) {
            self.set_bits(result, origin, bits);
            if [lane, bounds].iter().any(|own| self.shadow_of(own).is_some()) {
                self.directed_by(result, directing);
            }
        }
    }

    /// A ballot keeps each lane's undefined vote in its own bit, and the other calls mix them.
    fn vote_shadow(
        &mut self,
        vote: &Instruction,
        exchange: Exchange,
        [value, mask]: [&Operand; 2],
    ) {
        let given = self.merged_origin([value]);
        let is_undefined = self.has_origin(given);
        let lanes = compute!(self.code, "vote.sync.ballot.b32", is_undefined, mask.clone());
        let origin = compute!(self.code, "mov.b32", 0);
        let any = compute!(self.code, "setp.ne.b32", lanes, 0);
        self.rarely(when(any), |this| {
            let lane = compute!(this.code, "bfind.u32", lanes);
            emit!(this.code, "shfl.sync.idx.b32", origin, given, lane, WARP - 1, mask.clone());
        });
        self.make_defined(vote);
        let (origin, result) = (self.computed(origin), vote.written().first().copied());
        match result {
            Some(result) if exchange == Exchange::Ballot => self.set_bits(result, origin, lanes),
            Some(result) => self.set_whole(result, origin),
            None => {}
        }
    }
}
