//! Lowers the instructions by which the blocks of a cluster reach and wait for each other.

use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::op::orderings::EQUAL;
use gpusan_ptx::op::{ClusterBarrier, PeerAddress};

use super::body::Lowering;
use super::compute::bits_type;
use crate::address::{IS_MAPPED, LAST_RANK, RANK_SHIFT};
use crate::program::{Axis, ClusterCoordinate, Coordinate, HopperOp, Rare, Value, Width};

pub fn cluster_coordinate(name: &str, axis: Axis) -> Option<Coordinate> {
    Some(Coordinate::Cluster(match name {
        "clusterid" => ClusterCoordinate::Index(axis),
        "nclusterid" => ClusterCoordinate::Count(axis),
        "cluster_ctaid" => ClusterCoordinate::Member(axis),
        "cluster_nctaid" => ClusterCoordinate::Size(axis),
        "cluster_ctarank" => ClusterCoordinate::Rank,
        "cluster_nctarank" => ClusterCoordinate::Blocks,
        _ => return None,
    }))
}

impl Lowering<'_> {
    /// Emits an operation that needs the block to run, and to be checked, as a cluster's member.
    pub fn emit_hopper(&mut self, op: HopperOp) {
        let traits = &mut self.builder.program.traits;
        (traits.uses_hopper, traits.orders_finely) = (true, true);
        self.emit_rare(Rare::Hopper(op));
    }

    pub fn cluster_barrier(&mut self, barrier: ClusterBarrier) {
        self.emit_hopper(HopperOp::ClusterBarrier(barrier));
    }

    fn are_equal(&mut self, a: Value, b: Value) -> Option<Value> {
        let result = self.temporary(Width::Predicate);
        self.compare(EQUAL, Type::U32, result, [a, b]).map(|()| result)
    }

    pub fn is_explicit_cluster(&mut self) -> Option<Value> {
        let flag = self.builder.coordinate(Coordinate::Cluster(ClusterCoordinate::IsExplicit));
        let one = self.narrow(1);
        self.are_equal(flag, one)
    }

    fn own_rank(&mut self) -> Value {
        self.builder.coordinate(Coordinate::Cluster(ClusterCoordinate::Rank))
    }

    /// The rank of the block that holds a shared address.
    fn rank_at(&mut self, address: Value) -> Option<Value> {
        let [shift, mark, last] = [RANK_SHIFT, IS_MAPPED, LAST_RANK].map(|it| self.narrow(it));
        let address = self.resized(address, Width::Narrow)?;
        let top = self.derive(Opcode::Shr, Type::U32, &[address, shift])?;
        let rank = self.derive(Opcode::And, Type::B32, &[top, last])?;
        let marked = self.derive(Opcode::Or, Type::B32, &[rank, mark])?;
        let sources = [rank, self.own_rank(), self.are_equal(top, marked)?];
        self.derive(Opcode::Selp, Type::B32, &sources)
    }

    /// Clears `result` where a shared address lies in another block.
    pub fn keep_if_own(&mut self, result: Value, address: Value) -> Option<()> {
        let (rank, own) = (self.rank_at(address)?, self.own_rank());
        let is_own = self.are_equal(rank, own)?;
        self.synthesize(Opcode::And, &[Type::Pred], result, &[result, is_own])
    }

    pub fn peer_address(&mut self, peer: PeerAddress) -> Option<()> {
        let address = self.source(peer.address, peer.ty)?;
        let Some(rank) = peer.rank else {
            let rank = self.rank_at(address)?;
            return self.assign(peer.result, rank);
        };
        let traits = &mut self.builder.program.traits;
        (traits.uses_hopper, traits.orders_finely) = (true, true);
        let [shift, mark, last] = [RANK_SHIFT, IS_MAPPED, LAST_RANK].map(|it| self.narrow(it));
        let rank = self.source(rank, Type::U32)?;
        let rank = self.derive(Opcode::Min, Type::U32, &[rank, last])?;
        let top = self.derive(Opcode::Or, Type::B32, &[rank, mark])?;
        let sources = [self.resized(top, address.width)?, address, shift, self.narrow(8)];
        let mapped = self.derive(Opcode::Bfi, bits_type(address.width), &sources)?;
        self.assign(peer.result, mapped)
    }
}
