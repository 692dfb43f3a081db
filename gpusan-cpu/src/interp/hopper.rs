//! Executes the cluster's barrier and `wgmma`, and hands bulk copies on.

use gpusan_core::fault::Use;
use gpusan_ptx::op::ClusterBarrier;

use super::machine::{Machine, Next};
use crate::address::Tag;
use crate::checks::{AsyncWork, HopperEvent};
use crate::program::{Conveyor, HopperOp, LoweredFactor};
use crate::registers::{ALL_LANES, LaneMask, WARP, first_lane, lanes_in, per_lane};

impl Machine<'_> {
    pub fn execute_hopper(&mut self, op: &HopperOp, lanes: LaneMask) -> Next {
        let waits = &mut self.warp.waits;
        match *op {
            HopperOp::ClusterBarrier(ClusterBarrier::Arrive { releases }) => {
                let again = waits.arrived & lanes;
                waits.arrived |= lanes;
                waits.may_pass &= !lanes;
                if again != 0 {
                    self.note_hopper(HopperEvent::ArriveAgain, again);
                }
                self.note_hopper(HopperEvent::ArriveAtCluster { releases }, lanes);
            }
            HopperOp::ClusterBarrier(ClusterBarrier::Wait) => {
                if lanes & !waits.may_pass != 0 {
                    return self.try_again(lanes);
                }
                waits.may_pass &= !lanes;
                self.note_hopper(HopperEvent::PassCluster, lanes);
            }
            HopperOp::ProxyFence(space) => self.note_hopper(HopperEvent::ProxyFence(space), lanes),
            HopperOp::Copy(ref copy) => {
                for lane in lanes_in(lanes) {
                    if let Err(gap) = self.bulk_copy(copy, lane) {
                        return self.refuse(gap, lanes);
                    }
                }
            }
            HopperOp::CommitCopies => self.note_hopper(HopperEvent::CommitCopies, lanes),
            HopperOp::WaitForCopies { pending, only_reads } => {
                self.note_hopper(HopperEvent::WaitForCopies { pending, only_reads }, lanes)
            }
            HopperOp::LoadFactors(ref factors, conveyor) => {
                self.load_factors(factors, conveyor, lanes)
            }
            HopperOp::CommitProducts => {
                waits.commits += 1;
                self.note_hopper(HopperEvent::CommitProducts, lanes);
            }
            // A product is the whole warpgroup's, so it cannot end before each warp has started it.
            HopperOp::WaitForProducts(pending) => {
                let groups = waits.commits.saturating_sub(pending);
                if waits.common_commits < groups {
                    return self.try_again(lanes);
                }
                self.note_hopper(HopperEvent::AwaitProducts { groups }, lanes);
            }
            HopperOp::Sums(ref flow) => self.note_hopper(HopperEvent::Sums(flow), lanes),
        }
        Next::Continue
    }

    fn try_again(&mut self, lanes: LaneMask) -> Next {
        self.give_way(self.cx.path.group_at(self.cx.pc, lanes), true)
    }

    /// Makes the accesses in `work` those of asynchronous work that some lanes start. The lanes of the
    /// accesses then stand for pieces, and not for threads.
    pub fn asynchronously(
        &mut self,
        kind: AsyncWork,
        lanes: LaneMask,
        work: impl FnOnce(&mut Self),
    ) {
        self.note_hopper(HopperEvent::Start(kind), lanes);
        self.cx.worker.acting_lane = Some(first_lane(lanes));
        work(self);
        self.cx.worker.acting_lane = None;
        self.note_hopper(HopperEvent::Started, lanes);
    }

    fn load_factors(&mut self, factors: &[LoweredFactor], conveyor: Conveyor, lanes: LaneMask) {
        factors.iter().for_each(|it| self.note_use(it.descriptor.slot, Use::Address, lanes));
        conveyor.tag.fill(&mut self.cx.registers, ALL_LANES, Tag::UNKNOWN.0.into());
        self.asynchronously(AsyncWork::Product, lanes, |machine| {
            for LoweredFactor { descriptor, layout, loads } in factors {
                let descriptor = descriptor.get(&machine.cx.registers, first_lane(lanes));
                for (load, first) in loads.iter().zip((0..).step_by(WARP)) {
                    let warp = machine.cx.warp % 4;
                    let addresses = per_lane(|lane| layout.address(descriptor, warp, first + lane));
                    conveyor.address.set_lanes(&mut machine.cx.registers, &addresses, ALL_LANES);
                    machine.load(load, ALL_LANES);
                }
            }
        });
    }
}
