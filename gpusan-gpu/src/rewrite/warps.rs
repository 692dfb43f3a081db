//! Warp-level calls: their masks, and the undefined bits that they exchange.
//!
//! A call may meet its partner at another instruction, so all calls of one kind get the same
//! exchanges added, whatever their own operands are.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand};

use super::taint::origin_at;
use super::{Rewriter, Role, call};
use crate::code::{at, compute, emit, unless, when};
use crate::layout::{COMPUTED, WARP, gates};
use crate::variant::{Field, SharedLayout};

pub const ALL_LANES: u32 = u32::MAX;

impl Rewriter<'_> {
    pub(super) fn warp_call(&mut self, mut instruction: Instruction) {
        let Some(mask) = instruction.operands.pop() else { return };
        let kind = self.kind_of(&instruction);
        let mask = self.meet(kind, mask);
        instruction.operands.push(mask.clone());
        match instruction.opcode {
            Opcode::Bar | Opcode::Barrier => self.pass_warp_sync(mask),
            Opcode::Shfl if self.follows_shuffles() => self.shuffle_taint(&instruction),
            Opcode::Vote | Opcode::Match | Opcode::Redux if self.taints.reach_votes => {
                self.vote_taint(&instruction);
            }
            _ => self.make_defined(&instruction),
        }
        self.push_original(instruction);
    }

    fn kind_of(&mut self, call: &Instruction) -> u32 {
        let mode = call.words().find(|&word| word != "sync").unwrap_or_default();
        let kind = (call.opcode, mode.to_owned());
        let index = self.warp_calls.iter().position(|known| *known == kind).unwrap_or_else(|| {
            self.warp_calls.push(kind);
            self.warp_calls.len() - 1
        });
        gates::BARRIER + 1 + index as u32
    }

    /// Waits for the lanes of the mask, unless the whole warp is here, and gives a sound mask.
    pub(super) fn meet(&mut self, kind: u32, mask: Operand) -> Operand {
        let is_full = matches!(mask, Operand::Integer(lanes) if lanes as u32 == ALL_LANES);
        if !self.variant.shared.gates && (is_full || !self.variant.checks.sync) {
            return mask;
        }
        let checked = compute!(self.code, "mov.b32", mask);
        let active = compute!(self.code, "activemask.b32");
        let mut agreeing = active;
        if !is_full {
            let is_full = compute!(self.code, "setp.eq.b32", checked, ALL_LANES);
            agreeing = compute!(self.code, "vote.sync.ballot.b32", is_full, active);
        }
        let is_whole = compute!(self.code, "setp.eq.b32", agreeing, ALL_LANES);
        self.rarely(unless(is_whole), |this| {
            let (log, launch) = (this.field(Field::Log), this.launch());
            let (site, gates) = (this.site(Role::WarpCall), this.gates());
            let sound =
                call!(this, B32 = "gpusan_meet", log, launch, site, gates, kind, checked, active);
            emit!(this.code, "mov.b32", checked, sound);
        });
        checked.into()
    }

    /// Tells those who wait at a gate that this thread will not come.
    pub(super) fn leave_gate(&mut self) {
        if self.variant.shared.gates {
            let (code, thread) = (&mut self.code, self.clock.thread);
            let warp = compute!(code, "shr.u32", thread, WARP.ilog2());
            let gate =
                compute!(code, "mad.lo.u32", warp, gates::WARP_BYTES, self.shared.barrier_slots);
            let own = compute!(code, "shl.b32", 1, compute!(code, "and.b32", thread, WARP - 1));
            let exited = at(gate, SharedLayout::ALIGNMENT as i64 + i64::from(gates::WARPS));
            emit!(code, "red.shared.or.b32", exited, own);
        }
    }

    /// The taint goes with the value, and what comes from an absent lane is undefined.
    fn shuffle_taint(&mut self, shuffle: &Instruction) {
        let [_, value, operand, bounds, mask] = &shuffle.operands[..] else { return };
        let (given, given_bits) = (self.merged_origin([value]), self.bits_of(value));
        let directing = compute!(self.code, "mov.u32", self.merged_origin([operand, bounds]));
        let is_defined = compute!(self.code, "setp.le.u32", given, COMPUTED);
        let sound = compute!(self.code, "vote.sync.ballot.b32", is_defined, mask.clone());
        let [origin, bits] = [(); 2].map(|()| compute!(self.code, "mov.b32", 0));
        let has_gaps = compute!(self.code, "setp.ne.b32", sound, ALL_LANES);
        self.rarely(when(has_gaps), |this| {
            let modes = ["up", "down", "bfly", "idx"];
            let mode = modes.iter().position(|mode| shuffle.has(mode)).unwrap_or(0) as u32;
            let absent = origin_at(this.site(Role::WarpCall)) | COMPUTED;
            let absent = if this.variant.checks.sync { absent } else { 0 };
            let [operand, bounds, mask] = [operand, bounds, mask].map(Operand::clone);
            let both = call!(
                this,
                U64 = "gpusan_shuffle_taint",
                mode,
                operand,
                bounds,
                mask,
                given_bits,
                given,
                absent
            );
            emit!(this.code, "mov.b64", Operand::Vector(vec![bits.into(), origin.into()]), both);
        });
        self.make_defined(shuffle);
        if let Some(&result) = shuffle.written().first().filter(|&&id| self.code.bits(id) == 32) {
            self.set_bits(result, origin, bits);
            if [operand, bounds].iter().any(|own| self.taint_of(own).is_some()) {
                self.directed_by(result, directing);
            }
        }
    }

    /// A ballot keeps each lane's undefined vote in its own bit, and the other calls mix them.
    fn vote_taint(&mut self, vote: &Instruction) {
        let [_, value, mask] = &vote.operands[..] else { return self.make_defined(vote) };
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
            Some(result) if vote.has("ballot") => self.set_bits(result, origin, lanes),
            Some(result) => self.set_whole(result, origin),
            None => {}
        }
    }
}
