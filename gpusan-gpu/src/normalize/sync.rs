//! How a kernel's threads wait for and signal to each other.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{Definitions, Holder, Idioms, inputs};
use gpusan_ptx::analysis::provenance::TagOrigin;
use gpusan_ptx::analysis::strength::Strength;
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, LabelId};
use gpusan_ptx::op::{
    AsyncCopy, BulkOp, Exchange, MbarrierAction, MemoryEffect, MemoryOp, MemoryOrder, Op,
    ProxyFence, Scope, Update, WarpgroupOp,
};

use super::access::MemoryAccess;
use super::loops::{self, WatchedLoop};
use super::marks::PassMark;

/// What an operation does to the order of accesses, in the few terms that a card keeps track of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SyncEffect {
    /// A barrier for the whole block.
    Barrier,
    WarpSync,
    /// A fence, a releasing access, or a barrier for part of a block or for a cluster.
    Release(Scope),
}

impl SyncEffect {
    pub fn of(op: &Op) -> Option<Self> {
        use MbarrierAction::{Arrive, ArriveExpecting};
        Some(match *op {
            Op::Collective(call) if call.exchange == Exchange::Sync => Self::WarpSync,
            Op::Barrier(barrier) if barrier.threads.is_none() => Self::Barrier,
            Op::Barrier(_) | Op::AsyncCopy(AsyncCopy::Arrive { .. }) => Self::Release(Scope::Block),
            Op::ClusterBarrier(_) => Self::Release(Scope::Cluster),
            // Whoever waits for this work is ordered after what its threads did before it.
            Op::Bulk(BulkOp::Copy(copy)) if copy.barrier.is_some() => Self::Release(Scope::Cluster),
            Op::Bulk(BulkOp::Publish { scope, .. }) => Self::Release(scope),
            Op::ProxyFence(ProxyFence::MbarrierInit) => Self::Release(Scope::Cluster),
            Op::ProxyFence(ProxyFence::TensorMap { order, scope }) if order.releases() => {
                Self::Release(scope)
            }
            Op::Warpgroup(WarpgroupOp::Commit) => Self::Release(Scope::Block),
            Op::Mbarrier(own) if matches!(own.action, Arrive { .. } | ArriveExpecting { .. }) => {
                Self::Release(own.scope)
            }
            Op::Fence { order, scope } if order != MemoryOrder::Acquire => Self::Release(scope),
            Op::Access(MemoryOp { order, scope, .. }) | Op::Unknown { order, scope }
                if order.releases() =>
            {
                Self::Release(scope)
            }
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct Synchronisation {
    /// By their first instruction.
    pub loops: HashMap<usize, WatchedLoop>,
    /// Whether it has any [`SyncEffect::Release`].
    pub releases: bool,
    /// Whether it uses the result of a strong read.
    pub observes: bool,
    /// Whether it does so, and also has a way to raise a flag or to free a lock.
    pub signals: bool,
    /// Whether a loop waits on a poll, a relaxed load or an atomic.
    pub listens: bool,
    /// The same, leaving out atomics on global memory, by which a block seldom orders its own threads.
    pub listens_in_block: bool,
    /// Whether the answer to a test of an `mbarrier` decides anything. If not, arrivals order nothing.
    pub awaits_mbarriers: bool,
    /// The places that atomics, polls and relaxed accesses reach. Each says whether that is only by
    /// atomics whose results are unused.
    flags: HashSet<(Option<Space>, TagOrigin, bool)>,
    /// Whether it has barriers that may never complete, even if every thread comes to one.
    pub has_named_barriers: bool,
    pub has_warp_calls: bool,
    pub has_async_copies: bool,
    /// Whether it has whole-block barriers at more than one place.
    pub may_diverge: bool,
}

/// The values that something computes on. The ignored result of an inlined call is only moved.
fn used_values(kernel: &Function, definitions: &Definitions) -> HashSet<Holder> {
    let is_move = |own: &Instruction| matches!(own.opcode, Opcode::Mov | Opcode::Cvt);
    let uses = kernel.instructions().filter(|(_, own)| !is_move(own) || own.guard.is_some());
    definitions.slice(uses.flat_map(|(_, own)| inputs(own)).collect(), |_, writer| is_move(writer))
}

impl Synchronisation {
    pub fn of(
        kernel: &Function,
        flow: &Flow,
        definitions: &Definitions,
        idioms: &Idioms,
        accesses: &HashMap<usize, MemoryAccess>,
        chunked: &HashSet<LabelId>,
    ) -> Self {
        let used = used_values(kernel, definitions);
        let (mut sync, mut barriers) = (Self::default(), HashSet::new());
        let mut waits = HashSet::new();
        for (index, instruction) in kernel.instructions() {
            let op = instruction.op();
            match SyncEffect::of(&op) {
                Some(SyncEffect::Barrier) => {
                    barriers.insert(instruction.location.ok_or(instruction.ptx_line));
                }
                Some(SyncEffect::Release(_)) => sync.releases = true,
                Some(SyncEffect::WarpSync) | None => {}
            }
            match op {
                Op::Barrier(own) => {
                    sync.has_named_barriers |=
                        own.threads.is_some() || *own.id != Operand::Integer(0);
                }
                Op::Collective(_) => sync.has_warp_calls = true,
                Op::Sleep => _ = waits.insert(index),
                Op::Mbarrier(own) => {
                    waits.insert(index);
                    sync.awaits_mbarriers |= matches!(own.action, MbarrierAction::Test { .. })
                        && !idioms.ignored_reads.contains(&index);
                }
                // It may be a wait of a kind that is not decoded.
                Op::Unknown { .. } => {
                    sync.awaits_mbarriers |= instruction.opcode == Opcode::Mbarrier
                }
                Op::Access(access) if let Some(known) = accesses.get(&index) => {
                    sync.has_async_copies |= PassMark::of(instruction) == Some(PassMark::InFlight);
                    let class = known.kind.class;
                    if class.strength == Strength::Plain {
                        continue;
                    }
                    let is_used = |&id| used.contains(&Holder::Register(id));
                    let observes = instruction.written().iter().any(is_used);
                    if observes {
                        sync.observes = true;
                        waits.insert(index);
                    }
                    let swaps =
                        [Update::Exchange, Update::CompareAndSwap].map(MemoryEffect::Atomic);
                    sync.signals |=
                        class.mode != AccessMode::Atomic || swaps.contains(&access.effect);
                    if class.strength != Strength::Volatile {
                        let listens = observes && flow.is_in_loop(index);
                        sync.listens |= listens;
                        sync.listens_in_block |= listens
                            && (class.mode == AccessMode::Read
                                || known.space != Some(Space::Global));
                        let is_blind = class.mode == AccessMode::Atomic && !observes;
                        sync.flags.insert((known.space, known.origin.clone(), is_blind));
                    }
                }
                _ => {}
            }
        }
        sync.signals = sync.observes && (sync.signals || sync.releases);
        sync.may_diverge = barriers.len() > 1;
        sync.loops = loops::find(kernel, flow, &waits, chunked);
        sync
    }

    /// Whether a `volatile` access in this space may be to a flag, and not to data.
    pub fn may_reach_flag(&self, access: &MemoryAccess, space: Space) -> bool {
        self.flags.iter().any(|(its_space, origin, is_blind)| {
            let may_meet = match (origin, &access.origin) {
                (TagOrigin::Fixed(its), TagOrigin::Fixed(own)) if !its.is_empty() => {
                    own.is_empty() || own.iter().any(|root| its.contains(root))
                }
                _ => true,
            };
            let undoes_it = *is_blind && access.kind.class.mode == AccessMode::Write;
            may_meet && !undoes_it && its_space.is_none_or(|its| its == space)
        })
    }
}
