//! Barriers, fences, warp-level calls and loops.

use std::collections::HashMap;

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::taint::{Taint, origin_at};
use super::{Rewriter, Role, call};
use crate::code::{Code, at, compute, emit, when};
use crate::layout::{COMPUTED, Kind, cell};
use crate::program::sync::{Ordering, mask_of};
use crate::variant::Field;

const ALL_LANES: u32 = u32::MAX;

pub struct SyncState {
    /// The thread's place in its block.
    pub thread: RegisterId,
    /// The thread's time, as `device/races.h` defines it.
    pub time: RegisterId,
    /// The block and the launch, in their places in a cell of global memory.
    block_and_launch: RegisterId,
    /// The offset of the slot for the next barrier. Two alternate, so that none is reused too soon.
    slot: RegisterId,
    /// By line of PTX: inlined copies of one barrier are one barrier to the hardware.
    barrier_sites: HashMap<u32, u32>,
}

/// The place of a thread or block within a size, such as `%tid` in `%ntid`.
fn linear(code: &mut Code, index: &str, size: &str) -> RegisterId {
    let mut read = |name: &str, axis| {
        compute!(code, "mov.u32", Operand::Special(format!("{name}.{axis}").into()))
    };
    let ([x, y, z], [width, height]) =
        (["x", "y", "z"].map(|axis| read(index, axis)), ["x", "y"].map(|axis| read(size, axis)));
    let row = compute!(code, "mad.lo.u32", z, height, y);
    compute!(code, "mad.lo.u32", row, width, x)
}

impl SyncState {
    pub fn new(code: &mut Code) -> Self {
        Self {
            thread: linear(code, "tid", "ntid"),
            time: compute!(code, "mov.u32", 0),
            block_and_launch: code.register(Type::U32),
            slot: compute!(code, "mov.u32", 0),
            barrier_sites: HashMap::new(),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn prepare_sync(&mut self) {
        if self.variant.checks.race {
            let (block, tag) =
                (linear(&mut self.code, "ctaid", "nctaid"), self.narrow_field(Field::LaunchTag));
            emit!(
                self.code,
                "bfi.b32",
                self.sync.block_and_launch,
                block,
                tag,
                cell::BLOCK_SHIFT,
                cell::BLOCKS.ilog2()
            );
        }
    }

    /// The high half of a cell of global memory.
    pub(super) fn global_time(&mut self) -> RegisterId {
        let time = compute!(self.code, "min.u32", self.sync.time, cell::GLOBAL_TIME);
        compute!(self.code, "or.b32", time, self.sync.block_and_launch)
    }

    pub(super) fn release_before(&mut self, instruction: &Instruction) {
        let is_device_wide = match Ordering::of(instruction) {
            _ if !self.variant.checks.race => return,
            Some(Ordering::Release { is_device_wide }) => is_device_wide,
            Some(Ordering::Partial) => instruction.has("cluster"),
            _ => return,
        };
        let (log, launch) = (self.field(Field::Log), self.launch());
        let time = call!(
            self,
            U32 = "gpusan_release",
            log,
            launch,
            self.sync.time,
            u32::from(is_device_wide)
        );
        emit!(self.code, "mov.u32", self.sync.time, time);
    }

    /// Emits a barrier or a warp-level call with its checks, and gives any other instruction back.
    pub(super) fn synchronising(&mut self, instruction: Instruction) -> Option<Instruction> {
        match Ordering::of(&instruction) {
            Some(Ordering::Barrier { is_aligned }) => self.barrier(instruction, is_aligned),
            _ if mask_of(&instruction).is_some() => self.warp_call(instruction),
            _ => return Some(instruction),
        }
        None
    }

    /// Every thread writes its barrier's site to one slot before, and must find it there after.
    fn barrier(&mut self, mut instruction: Instruction, is_aligned: bool) {
        self.propagate(&instruction);
        let SyncState { thread, time, slot, .. } = self.sync;
        if self.variant.shared.barrier_slots && is_aligned {
            let site = self.site(Role::Barrier);
            let site = *self.sync.barrier_sites.entry(instruction.ptx_line).or_insert(site);
            let address = at(compute!(self.code, "add.u32", self.objects.barrier_slots, slot), 0);
            emit!(
                self.code,
                "st.volatile.shared.u32",
                address.clone(),
                compute!(self.code, "or.b32", thread, site << cell::SITE_SHIFT)
            );
            // Only this form is safe for a warp that is split.
            instruction.opcode = Opcode::Barrier;
            instruction.modifiers.retain(|word| *word != Modifier::Word("aligned".into()));
            self.push_original(instruction);
            let found = compute!(self.code, "ld.volatile.shared.u32", address);
            let other = compute!(self.code, "shr.u32", found, cell::SITE_SHIFT);
            let differs = compute!(self.code, "setp.ne.u32", other, site);
            self.rarely(when(differs), |this| {
                let other_thread = compute!(
                    this.code,
                    "cvt.u64.u32",
                    compute!(this.code, "and.b32", found, cell::THREAD)
                );
                this.report(Kind::Diverged, site, other, other_thread.into());
            });
        } else {
            self.push_original(instruction);
        }
        emit!(self.code, "xor.b32", slot, slot, 4);
        let next =
            compute!(self.code, "add.u32", compute!(self.code, "or.b32", time, cell::TICKS), 1);
        emit!(self.code, "min.u32", time, next, cell::SHARED_TIME);
    }

    fn warp_call(&mut self, mut instruction: Instruction) {
        let Some(mut mask) = instruction.operands.pop() else { return };
        let is_full = matches!(mask, Operand::Integer(lanes) if lanes as u32 == ALL_LANES);
        if self.variant.checks.sync && !is_full {
            // Compilers often keep a full mask in a register.
            let checked = compute!(self.code, "mov.b32", mask);
            let is_partial = compute!(self.code, "setp.ne.b32", checked, ALL_LANES);
            self.rarely(when(is_partial), |this| {
                let site = this.site(Role::WarpCall);
                let sound = call!(
                    this,
                    B32 = "gpusan_check_mask",
                    this.field(Field::Log),
                    this.launch(),
                    site,
                    checked
                );
                emit!(this.code, "mov.b32", checked, sound);
            });
            mask = checked.into();
        }
        instruction.operands.push(mask.clone());
        match instruction.opcode {
            Opcode::Shfl => self.shuffle_taint(&instruction),
            Opcode::Bar if self.variant.checks.race => {
                let time = call!(self, U32 = "gpusan_sync_warp", mask, self.sync.time);
                emit!(self.code, "mov.u32", self.sync.time, time);
            }
            _ => self.propagate(&instruction),
        }
        self.push_original(instruction);
    }

    /// The taint goes with the value, and what comes from an absent lane is undefined.
    fn shuffle_taint(&mut self, shuffle: &Instruction) {
        let [_, value, operand, bounds, mask] = &shuffle.operands[..] else { return };
        let Some(&result) =
            shuffle.written().first().filter(|&&result| self.taints[result].is_some())
        else {
            return;
        };
        let source = self.taint_of(value).and_then(|Taint { origin, bits }| Some([origin, bits?]));
        let [origin, bits] = match source {
            Some(twins) => twins.map(|twin| {
                compute!(
                    self.code,
                    &shuffle.mnemonic(),
                    twin,
                    operand.clone(),
                    bounds.clone(),
                    mask.clone()
                )
            }),
            None => [(); 2].map(|()| compute!(self.code, "mov.b32", 0)),
        };
        let always = compute!(self.code, "setp.eq.u32", 0, 0);
        let present = compute!(self.code, "vote.sync.ballot.b32", always, mask.clone());
        let has_gaps = compute!(self.code, "setp.ne.b32", present, ALL_LANES);
        self.rarely(when(has_gaps), |this| {
            let mode = ["up", "down", "bfly", "idx"]
                .iter()
                .position(|mode| shuffle.has(mode))
                .unwrap_or(0);
            let is_absent = call!(
                this,
                U32 = "gpusan_reads_absent_lane",
                mode as u32,
                operand.clone(),
                bounds.clone(),
                present
            );
            let is_absent = compute!(this.code, "setp.ne.u32", is_absent, 0);
            let absent = origin_at(this.site(Role::WarpCall)) | COMPUTED;
            emit!(this.code, "selp.b32", origin, absent, origin, is_absent);
            emit!(this.code, "selp.b32", bits, -1, bits, is_absent);
        });
        self.make_defined(shuffle);
        if self.code.bits(result) == 32 {
            self.set_bits(result, origin, bits);
        }
    }
}
