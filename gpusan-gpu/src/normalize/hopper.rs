//! What a kernel does with clusters, bulk copies and `wgmma`.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::provenance::{Provenance, TagOrigin};
use gpusan_ptx::instruction::{Address, Base, Operand, Space};
use gpusan_ptx::ir::{Function, RegisterId};
use gpusan_ptx::op::{BulkCopy, BulkOp, BulkRoute, Op, WarpgroupOp};

use super::ObjectUse;
use crate::abi::hopper::PIECE;
use crate::abi::memory::WORD;

#[derive(Default)]
pub struct HopperUse {
    pub has_copies: bool,
    pub has_tensor_copies: bool,
    pub has_products: bool,
    /// Whether it may touch the shared memory of another block.
    pub reaches_peers: bool,
    /// Whether it does that, or otherwise cares about the size of its cluster.
    pub knows_of_clusters: bool,
    /// The registers that are computed from the address of a peer's memory.
    peer_pointers: HashSet<RegisterId>,
}

impl HopperUse {
    pub fn of(kernel: &Function) -> Self {
        let (mut own, mut pending) = (Self::default(), Vec::new());
        for (_, instruction) in kernel.instructions() {
            match instruction.op() {
                Op::Bulk(BulkOp::Copy(copy)) => {
                    own.has_copies = true;
                    own.has_tensor_copies |= matches!(copy.route, BulkRoute::Tensor { .. });
                    own.reaches_peers |= copy.multicast.is_some();
                }
                Op::Warpgroup(WarpgroupOp::Product(_)) => own.has_products = true,
                Op::PeerAddress(peer) if peer.rank.is_some() => {
                    own.reaches_peers = true;
                    pending.extend(instruction.written());
                }
                Op::ConvertAddress { space: Space::SharedCluster, .. } => {
                    own.reaches_peers = true;
                    pending.extend(instruction.written());
                }
                Op::Access(access) if access.space == Some(Space::SharedCluster) => {
                    own.reaches_peers = true
                }
                Op::ClusterBarrier(_) | Op::PeerAddress(_) => own.knows_of_clusters = true,
                _ => {}
            }
            let asks =
                |it: &Operand| matches!(it, Operand::Special(name) if name.contains("cluster"));
            own.knows_of_clusters |= own.reaches_peers || instruction.operands.iter().any(asks);
        }
        let mut derived = HashMap::<_, Vec<_>>::new();
        for (_, instruction) in kernel.instructions().take_while(|_| !pending.is_empty()) {
            if !matches!(instruction.op(), Op::Access(_)) {
                for id in instruction.read() {
                    derived.entry(id).or_default().extend(instruction.written());
                }
            }
        }
        while let Some(register) = pending.pop() {
            own.peer_pointers.insert(register);
            pending.extend(derived.remove(&register).unwrap_or_default());
        }
        own
    }

    pub fn has_async_work(&self) -> bool {
        self.has_copies || self.has_products
    }

    /// Whether its threads need the state of these checks.
    pub fn is_any(&self) -> bool {
        self.has_async_work() || self.reaches_peers
    }

    /// Whether an access from this base may be to another block.
    pub fn may_be_remote(&self, space: Option<Space>, base: RegisterId, from: &TagOrigin) -> bool {
        // A pointer without a root may have been stored and loaded again.
        let has_root = matches!(from, TagOrigin::Fixed(roots) if !roots.is_empty());
        match space {
            None => self.reaches_peers && (self.peer_pointers.contains(&base) || !has_root),
            Some(space) => space == Space::SharedCluster,
        }
    }
}

/// One side of a bulk copy.
#[derive(Clone, Copy)]
pub struct CopySide {
    /// For a tensor, that of its map. `None` for registers.
    pub address: Option<Address>,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub is_tensor: bool,
    pub mode: AccessMode,
}

impl CopySide {
    /// The source, and then the target.
    pub fn both_of(copy: &BulkCopy) -> [Self; 2] {
        let side =
            |address, space| Self { address, space, is_tensor: false, mode: AccessMode::Read };
        let target = Some(if copy.is_to_shared { Space::SharedCluster } else { Space::Global });
        let [from, to] = match copy.route {
            BulkRoute::Linear { to, from, is_from_shared, .. } => {
                let source = if is_from_shared { Space::Shared } else { Space::Global };
                [side(Some(from), Some(source)), side(Some(to), target)]
            }
            BulkRoute::Registers { to, space, .. } => [side(None, None), side(Some(to), space)],
            BulkRoute::Tensor { shared, map, .. } => {
                let tensor = Self { is_tensor: true, ..side(Some(map), None) };
                match copy.is_to_shared {
                    true => [tensor, side(Some(shared), target)],
                    false => [side(Some(shared), Some(Space::Shared)), tensor],
                }
            }
        };
        let mode = if copy.update.is_some() { AccessMode::Atomic } else { AccessMode::Write };
        [from, Self { mode, ..to }]
    }

    /// Only its map says which allocation a tensor lies in.
    pub fn origin(&self, provenance: &Provenance) -> TagOrigin {
        match self.address {
            Some(Address { base: Base::Register(base), .. }) if !self.is_tensor => {
                provenance.origin(base)
            }
            _ => TagOrigin::Unknown,
        }
    }

    /// `None` unless it is in global memory.
    pub fn usage(&self) -> Option<ObjectUse> {
        let writes = self.mode != AccessMode::Read;
        (self.is_tensor || self.space == Some(Space::Global)).then_some(ObjectUse {
            is_used: true,
            reads: self.mode != AccessMode::Write,
            writes,
            is_weak: self.mode != AccessMode::Atomic,
            widest_store: if writes { PIECE } else { 0 },
            sizes: WORD,
            ..ObjectUse::default()
        })
    }
}
