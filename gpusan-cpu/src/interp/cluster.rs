//! Runs the blocks of a cluster side by side, and lets each reach the others' shared memory.
//!
//! The scheduler sees only a cluster's first block, which holds the rest. While one of them runs, the
//! others are the worker's *peers*. For an access to one, the two blocks trade their shared memory and
//! the checks' state of it, so every check treats the access as it does any other.

use std::mem;

use gpusan_core::fault::{self, Fault};
use gpusan_core::hopper::HopperFault;
use gpusan_ptx::instruction::Space;

use super::block::{BlockProgress, ThreadBlock, WorkerEnv};
use super::machine::Machine;
use crate::address::{mapped_rank, unmapped};
use crate::checks::{AllChecks, HopperEvent, KernelCheck, SyncEvent, bounds};
use crate::launch::grid::Grid;
use crate::launch::paths::ProgramPoint;
use crate::memory::access::{ObjectAccess, WarpAccess};
use crate::registers::{LaneMask, WARP, first_lane, lanes_where};

/// How many waits may end before the scheduler gets a turn.
const ROUNDS: usize = 64;
const WARPGROUP: usize = 4;

/// How far a warp has come in the waits that [`ThreadBlock::end_waits`] ends.
#[derive(Clone, Copy, Default)]
pub struct WarpWaits {
    /// The lanes that have arrived at the cluster's barrier: in its present phase, and in the last one
    /// without having waited for it since.
    pub arrived: LaneMask,
    pub may_pass: LaneMask,
    /// How many groups of products it has committed, and how many each warp of its warpgroup has.
    pub commits: u32,
    pub common_commits: u32,
    /// For each parity, a bit for each `mbarrier` that it last passed with that. Barriers may share a bit.
    pub passed: [u64; 2],
    /// Its last test of an `mbarrier` that failed, and the barrier's offset.
    pub failed_test: Option<(ProgramPoint, u64)>,
}

impl ThreadBlock {
    /// Makes this the first block of a cluster that is about to start.
    pub fn start_cluster(&mut self, grid: &Grid, checks: &AllChecks, index: u64) {
        self.start(grid, index);
        if !grid.runs_clusters() {
            return;
        }
        let count = grid.clusters.blocks() as usize - 1;
        self.followers.resize_with(count, || ThreadBlock::new(grid, checks));
        for (follower, rank) in self.followers.iter_mut().zip(1..) {
            follower.start(grid, grid.clusters.member(index, rank));
        }
    }

    pub fn members(&self) -> impl Iterator<Item = &ThreadBlock> {
        [self].into_iter().chain(&self.followers)
    }

    pub fn cluster_repeats(&mut self, grid: &Grid) -> bool {
        let own = self.repeats(grid);
        self.followers.iter_mut().fold(own, |all, follower| all & follower.repeats(grid))
    }

    pub fn run_cluster(&mut self, env: &mut WorkerEnv) -> BlockProgress {
        if !env.grid.runs_clusters() {
            return self.run(env);
        }
        mem::swap(&mut self.followers, &mut env.peers);
        let mut progress = BlockProgress::Paused { is_polling: false };
        for _ in 0..ROUNDS {
            let round = self.run_members(env);
            if !matches!(round, BlockProgress::Paused { .. }) || !self.end_waits(env) {
                progress = round;
                break;
            }
            env.activity.has_changed = true;
        }
        mem::swap(&mut self.followers, &mut env.peers);
        progress
    }

    /// Puts the block of this rank in the first one's place for a while.
    fn as_member<T>(
        &mut self,
        env: &mut WorkerEnv,
        rank: usize,
        work: impl FnOnce(&mut Self, &mut WorkerEnv) -> T,
    ) -> T {
        let trade = |own: &mut Self, env: &mut WorkerEnv| {
            rank.checked_sub(1).into_iter().for_each(|peer| mem::swap(own, &mut env.peers[peer]))
        };
        trade(self, env);
        let result = work(self, env);
        trade(self, env);
        result
    }

    fn run_members(&mut self, env: &mut WorkerEnv) -> BlockProgress {
        let (count, mut paused) = (env.peers.len() + 1, None);
        let first =
            env.grid.random.as_ref().map_or(0, |it| it.fork(self.index).below(count as u64));
        for rank in (0..count).map(|turn| (first as usize + turn) % count) {
            match self.as_member(env, rank, Self::run_member) {
                BlockProgress::Finished => {}
                BlockProgress::Paused { is_polling } => {
                    paused = Some(is_polling && paused.unwrap_or(true))
                }
                end => return end,
            }
        }
        paused.map_or(BlockProgress::Finished, |is_polling| BlockProgress::Paused { is_polling })
    }

    fn run_member(&mut self, env: &mut WorkerEnv) -> BlockProgress {
        if self.warps.iter().all(|warp| warp.live == 0) {
            return BlockProgress::Finished;
        }
        let progress = self.run(env);
        if let BlockProgress::Finished = progress {
            self.machine(env, 0).note_hopper(HopperEvent::Exit, 0);
        }
        progress
    }

    /// Lets those go on who wait for their warpgroup or their cluster, and says whether any may.
    fn end_waits(&mut self, env: &mut WorkerEnv) -> bool {
        let (mut has_changed, mut any_arrived, mut all_arrived) = (false, false, true);
        for member in [&mut *self].into_iter().chain(&mut env.peers) {
            for group in member.warps.as_chunks_mut::<WARPGROUP>().0 {
                let least = group.iter().map(|warp| warp.waits.commits).min().unwrap_or(0);
                has_changed |= least != group[0].waits.common_commits;
                group.iter_mut().for_each(|warp| warp.waits.common_commits = least);
            }
            any_arrived |= member.warps.iter().any(|warp| warp.waits.arrived != 0);
            all_arrived &= member.warps.iter().all(|warp| warp.live & !warp.waits.arrived == 0);
        }
        if !any_arrived || !all_arrived {
            return has_changed;
        }
        for rank in 0..=env.peers.len() {
            self.as_member(env, rank, Self::end_phase);
        }
        self.machine(env, 0).note_hopper(HopperEvent::CompleteCluster, 0);
        true
    }

    /// A thread that has exited counts as having arrived.
    fn end_phase(&mut self, env: &mut WorkerEnv) {
        for number in 0..self.warps.len() {
            let warp = &mut self.warps[number];
            warp.waits.may_pass = mem::take(&mut warp.waits.arrived);
            let exited = warp.present & !warp.waits.may_pass;
            if exited != 0 {
                let arrival = HopperEvent::ArriveAtCluster { releases: true };
                self.machine(env, number).note_hopper(arrival, exited);
            }
        }
    }
}

impl Machine<'_> {
    pub fn note_hopper(&mut self, event: HopperEvent, lanes: LaneMask) {
        self.note_sync(SyncEvent::Hopper(event), lanes);
    }

    pub fn report_hopper(&mut self, fault: HopperFault, lanes: LaneMask) {
        self.cx.report(self.cx.here(), fault.kind(), lanes, |_| Fault::Hopper(fault.clone()));
    }

    /// The rank of the block that holds a shared address.
    pub fn rank_at(&self, address: u64) -> u32 {
        mapped_rank(address).unwrap_or_else(|| self.cx.grid.clusters.rank(self.cx.block))
    }

    fn trade_shared(&mut self, peer: Option<usize>) {
        if let Some(peer) = peer {
            let (bytes, checks) = self.peers[peer].shared_state();
            mem::swap(self.cx.scratch.shared, bytes);
            self.checks.trade_shared(checks);
        }
    }

    /// [`Self::for_each_part`] for an access that may name other blocks.
    #[inline(never)]
    pub fn for_each_mapped_part(
        &mut self,
        request: &WarpAccess,
        lanes: LaneMask,
        visit: &mut dyn FnMut(&mut Self, &ObjectAccess),
    ) -> LaneMask {
        let (clusters, access) = (self.cx.grid.clusters, request.access);
        let local = WarpAccess { addresses: request.addresses.map(unmapped), ..*request };
        let (mut others, mut refused, offsets) = (lanes, lanes, &mut [0; WARP]);
        while others != 0 {
            let named = mapped_rank(request.addresses[first_lane(others)]);
            let mut rest =
                others & lanes_where(|lane| mapped_rank(request.addresses[lane]) == named);
            others &= !rest;
            let mut peer = None;
            if let Some(rank) = named.filter(|&rank| rank != clusters.rank(self.cx.block)) {
                let (is_for_own, blocks) = (access.space == Some(Space::Shared), clusters.blocks());
                if rank >= blocks || is_for_own {
                    let access =
                        fault::Access { mode: access.class.mode, bytes: access.size.into() };
                    let fault = match rank < blocks {
                        true => HopperFault::PeerInOwnSpace { access, rank },
                        false => HopperFault::NoSuchBlock { access, rank, blocks },
                    };
                    self.report_hopper(fault, rest);
                    self.cx.poison.count_bad_step(self.cx.here());
                    continue;
                }
                let index = clusters.member(self.cx.block, rank);
                peer = self.peers.iter().position(|peer| peer.index == index);
            }
            self.trade_shared(peer);
            while rest != 0 {
                if let Some(part) = bounds::locate(&mut self.cx, &local, &mut rest, offsets) {
                    refused &= !part.lanes;
                    visit(self, &part);
                }
            }
            self.trade_shared(peer);
        }
        refused
    }
}
