//! Hands bulk copies, `wgmma` and what orders them to the device code. `device/{async_races,bulk,
//! products}.h` have the method.

use std::mem::offset_of;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::strength::{AccessClass, Strength};
use gpusan_ptx::instruction::{Address, Base, Instruction, Operand, Space};
use gpusan_ptx::ir::{RegisterId, VariableId};
use gpusan_ptx::op::{
    BulkCopy, BulkOp, BulkRoute, ClusterBarrier, Mbarrier, MbarrierAction, Op, Scope, WarpgroupOp,
    WarpgroupProduct,
};

use super::{Emitter, ExtraField, SiteRole, call};
use crate::abi::hopper::{
    self, BulkRequest, BulkSide, HopperBlock, HopperEvent, HopperThread, PIECE,
};
use crate::abi::memory::WORD;
use crate::abi::race::CELL_BYTES;
use crate::builder::{at, compute, emit, symbol, when};
use crate::normalize::{AccessKind, CopySide, Unit};
use crate::plan::number_of;

/// A thread's [`HopperThread`] and [`BulkRequest`], if its kernel needs them.
#[derive(Default)]
pub struct HopperLocals {
    thread: Option<VariableId>,
    request: Option<VariableId>,
}

impl Emitter<'_> {
    pub(super) fn prepare_hopper(&mut self) {
        let (flat, layout) = (self.flat, self.plan.variant.shared);
        if !flat.hopper.is_any() {
            return;
        }
        let thread = self.add_local("gpusan_thread", size_of::<HopperThread>() as u64);
        let request = (flat.hopper.has_copies)
            .then(|| self.add_local("gpusan_request", size_of::<BulkRequest>() as u64));
        self.hopper = HopperLocals { thread: Some(thread), request };
        let start = compute!(self.code, "mov.u64", symbol(thread));
        for offset in (0..offset_of!(HopperThread, peer)).step_by(8) {
            emit!(self.code, "st.local.u64", at(start, offset as i64), 0);
        }
        let mut pointers = vec![(offset_of!(HopperThread, directory), self.directory(0))];
        if layout.has_hopper_cells() {
            let (block, shadowed) = (self.shared.hopper, self.shared.shadowed);
            let peers = compute!(self.code, "add.u32", block, size_of::<HopperBlock>() as u32);
            let factor = CELL_BYTES / WORD * u32::from(layout.peers);
            let pieces = compute!(self.code, "mad.lo.u32", shadowed, factor, peers);
            let parts = [
                Some((offset_of!(HopperThread, block), block)),
                Some((offset_of!(HopperThread, race_cells), self.shared.race)),
                layout.peers.then_some((offset_of!(HopperThread, peer_cells), peers)),
                layout.pieces.then_some((offset_of!(HopperThread, piece_cells), pieces)),
            ];
            for (offset, address) in parts.into_iter().flatten() {
                pointers.push((offset, self.code.generic(address, Space::Shared)));
            }
        }
        for (offset, pointer) in pointers {
            emit!(self.code, "st.local.u64", at(start, offset as i64), pointer);
        }
        let traits = self.kernel_traits()
            + u32::from(flat.sync.has_async_copies) * hopper::HAS_COPIES
            + u32::from(flat.sync.awaits_mbarriers || flat.sync.observes) * hopper::HEARS_PEERS
            + u32::from(self.plan.variant.checks.race) * hopper::SEEKS_RACES;
        emit!(
            self.code,
            "st.local.u32",
            at(start, offset_of!(HopperThread, traits) as i64),
            traits
        );
        // No block may visit a peer's shadows before the peer has readied them.
        if flat.hopper.reaches_peers {
            emit!(self.code, "barrier.cluster.arrive");
            emit!(self.code, "barrier.cluster.wait");
        }
    }

    /// The generic address of the thread's state, if it has any.
    pub(super) fn hopper_thread(&mut self) -> Option<RegisterId> {
        self.hopper.thread.map(|thread| self.code.generic(symbol(thread), Space::Local))
    }

    pub(super) fn note(&mut self, event: HopperEvent, value: impl Into<Operand>, detail: Operand) {
        if let Some(thread) = self.hopper_thread() {
            call!(self, "gpusan_note", thread, event as u32, self.clock.time, value.into(), detail);
        }
    }

    pub(super) fn hopper_step(&mut self, op: &Op, instruction: &Instruction) {
        use HopperEvent::*;
        let none = || Operand::from(0);
        match *op {
            Op::Bulk(BulkOp::Copy(copy)) => return self.bulk_copy(&copy, instruction),
            Op::Warpgroup(WarpgroupOp::Product(product)) => self.read_factors(&product),
            Op::Mbarrier(barrier) => return self.test_phase(barrier, instruction),
            Op::ProxyFence(_) => self.note(ProxyFence, 0, none()),
            Op::Bulk(BulkOp::Commit) => self.note(CommitStores, 0, none()),
            Op::Warpgroup(WarpgroupOp::Commit) if self.plan.variant.shared.pieces => {
                self.note(CommitProducts, 0, none())
            }
            Op::ClusterBarrier(ClusterBarrier::Arrive { releases }) => {
                self.note(ArriveAtCluster, u32::from(releases), none())
            }
            _ => {}
        }
        // The checks may have split the warp.
        let mut own = instruction.clone();
        match op {
            Op::ClusterBarrier(_) => own.remove_modifier("aligned"),
            Op::Warpgroup(_) => emit!(self.code, "bar.warp.sync", -1),
            _ => {}
        }
        self.run(&own);
        match *op {
            _ if !self.plan.variant.checks.race => {}
            Op::Bulk(BulkOp::Wait { pending, .. }) => self.note(AwaitedStores, pending, none()),
            Op::Warpgroup(WarpgroupOp::Wait(pending)) if self.plan.variant.shared.pieces => {
                self.note(AwaitedProducts, pending, none())
            }
            Op::ClusterBarrier(ClusterBarrier::Wait) => self.note(PassedCluster, 0, none()),
            _ => {}
        }
    }

    fn test_phase(&mut self, barrier: Mbarrier, instruction: &Instruction) {
        let MbarrierAction::Test {
            barrier: address,
            done: &Operand::Register(done),
            phase,
            by_parity,
        } = barrier.action
        else {
            return self.run(instruction);
        };
        let address = self.generic_address(address, barrier.space);
        let address = self.code.resized(&address.into(), 32);
        let parity = match by_parity {
            true => compute!(self.code, "and.b32", self.code.resized(phase, 32), 1).into(),
            false => 2.into(),
        };
        self.run(instruction);
        let end = self.code.open(when(done));
        self.note(HopperEvent::AwaitedPhase, address, parity);
        self.code.close(end);
    }

    fn generic_address(&mut self, address: Address, space: Option<Space>) -> RegisterId {
        let (base, space) = match address.base {
            Base::Register(base) => (base, space),
            Base::Absolute => (compute!(self.code, "mov.u64", 0), space),
            // Only a map's address is left in this form.
            Base::Variable(id) => {
                let base = compute!(self.code, "mov.u64", 0);
                self.push_original(Instruction::new("mov.u64", vec![base.into(), symbol(id)]));
                (base, Some(self.flat.module.variables[id].space))
            }
        };
        self.generic_sum(base, address.offset, space)
    }

    /// The site, and its number among those that can race.
    fn async_site(&mut self, mode: AccessMode, size: u32, unit: Unit) -> [u32; 2] {
        let is_atomic = mode == AccessMode::Atomic;
        let strength = if is_atomic { Strength::Scoped(Scope::Device) } else { Strength::Plain };
        let class = AccessClass { mode, strength };
        let kind = AccessKind { class, size, in_place: false, array: None, unit };
        let site = self.site(SiteRole::Access(kind));
        [site, number_of(&mut self.interface.race_sites, site) as u32]
    }

    fn bulk_copy(&mut self, copy: &BulkCopy, instruction: &Instruction) {
        let (Some(request), Some(thread)) = (self.hopper.request, self.hopper_thread()) else {
            return self.run(instruction);
        };
        let mut form = u32::from(copy.is_to_shared) * hopper::TO_SHARED
            + u32::from(copy.update.is_some()) * hopper::REDUCES
            + u32::from(copy.multicast.is_some()) * hopper::MULTICAST;
        let (mut wide, mut narrow) = (Vec::new(), Vec::<(usize, Operand)>::new());
        let (bytes, size, coordinates) = match copy.route {
            BulkRoute::Linear { bytes, .. } => (bytes.clone(), PIECE, &[][..]),
            BulkRoute::Registers { values, .. } => {
                form |= hopper::FROM_REGISTERS;
                let size = copy.element.map_or(WORD, |ty| ty.bytes()) * values.len() as u32;
                (size.into(), size, &[][..])
            }
            BulkRoute::Tensor { coordinates, offsets, .. } => {
                form |= hopper::TENSOR | (u32::from(offsets.is_some()) * hopper::IM2COL);
                for axis in 0..offsets.map_or(0, |_| 3) {
                    let offset = offsets.and_then(|own| own.get(axis)).cloned().unwrap_or(0.into());
                    narrow.push((offset_of!(BulkRequest, offsets) + 4 * axis, offset));
                }
                wide.push((offset_of!(BulkRequest, shapes), self.field(ExtraField::Shapes)));
                let count = self.field(ExtraField::ShapeCount);
                narrow.push((offset_of!(BulkRequest, shape_count), count.into()));
                (0.into(), PIECE, &coordinates[..coordinates.len().min(hopper::TENSOR_AXES)])
            }
        };
        let places = [offset_of!(BulkRequest, from), offset_of!(BulkRequest, to)];
        for (side, place) in CopySide::both_of(copy).into_iter().zip(places) {
            let address = side.address.unwrap_or(Address { base: Base::Absolute, offset: 0 });
            let address = self.generic_address(address, side.space);
            let tag = self.tag(&side.origin(&self.flat.provenance));
            wide.push((place + offset_of!(BulkSide, address), address));
            wide.push((place + offset_of!(BulkSide, tag), tag));
            let [site, race_site] = self.async_site(side.mode, size, Unit::Copy);
            narrow.push((place + offset_of!(BulkSide, site), site.into()));
            narrow.push((place + offset_of!(BulkSide, race_site), race_site.into()));
            if let Some(barrier) = copy.barrier.filter(|_| side.mode != AccessMode::Read) {
                let barrier = self.generic_address(barrier, side.space);
                wide.push((offset_of!(BulkRequest, barrier), barrier));
            }
        }
        let global_time = match self.plan.variant.checks.race {
            true => self.global_time().into(),
            false => 0.into(),
        };
        narrow.extend([
            (offset_of!(BulkRequest, form), form.into()),
            (offset_of!(BulkRequest, bytes), bytes),
            (offset_of!(BulkRequest, ranks), copy.multicast.cloned().unwrap_or(0.into())),
            (offset_of!(BulkRequest, time), self.clock.time.into()),
            (offset_of!(BulkRequest, global_time), global_time),
            (offset_of!(BulkRequest, axes), (coordinates.len() as u32).into()),
        ]);
        let places = (offset_of!(BulkRequest, coordinates)..).step_by(4);
        narrow.extend(places.zip(coordinates.iter().cloned()));
        let start = compute!(self.code, "mov.u64", symbol(request));
        for (offset, value) in wide {
            emit!(self.code, "st.local.u64", at(start, offset as i64), value);
        }
        for (offset, value) in narrow {
            let value = self.code.resized(&value, 32);
            emit!(self.code, "st.local.u32", at(start, offset as i64), value);
        }
        let request = self.code.generic(symbol(request), Space::Local);
        let is_sound = call!(self, U32 = "gpusan_bulk_copy", thread, request);
        let is_sound = compute!(self.code, "setp.ne.u32", is_sound, 0);
        let end = self.code.open(when(is_sound));
        self.push_original(instruction.clone());
        self.code.close(end);
    }

    fn read_factors(&mut self, product: &WarpgroupProduct) {
        let Some(thread) = self.hopper_thread() else { return };
        let (shape, [site, race_site]) =
            (product.shape, self.async_site(AccessMode::Read, PIECE, Unit::Product));
        let held = if product.sparsity.is_some() { shape.k / 2 } else { shape.k };
        let factors = [(product.a, shape.m, held), (product.b, shape.n, shape.k)];
        for (index, (descriptor, lines, depth)) in factors.into_iter().enumerate() {
            if matches!(descriptor, Operand::Vector(_)) {
                continue;
            }
            let is_transposed = product.transposes[index];
            let (rows, length) = if is_transposed { (depth, lines) } else { (lines, depth) };
            let pieces = length as u32 * product.elements[1 + index].bits() / (8 * PIECE);
            let layout = [rows as u32, pieces, is_transposed.into(), (index == 0).into()];
            let layout = Operand::List(layout.map(Operand::from).into());
            let (descriptor, time) = (self.code.resized(descriptor, 64), self.clock.time);
            call!(self, "gpusan_read_factor", thread, site, race_site, descriptor, layout, time);
        }
    }
}
