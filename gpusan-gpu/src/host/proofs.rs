//! What is proved of a kernel's launches, and the shared memory that their checks then need.

use std::collections::HashMap;
use std::sync::Arc;

use gpusan_ptx::analysis::block::{BlockLaunch, BlockProof, BlockProver};

use super::LaunchRequest;
use crate::normalize::FlatKernel;
use crate::optimize::{needed_shared_state, prover};
use crate::plan::{KernelVariant, SharedState};

pub struct KernelProofs {
    prover: Option<BlockProver>,
    /// For each variant that has all of the checks' shared memory, the part that it uses.
    layouts: HashMap<KernelVariant, SharedState>,
}

impl KernelProofs {
    pub fn new(flat: &FlatKernel) -> Self {
        Self { prover: prover(flat), layouts: HashMap::new() }
    }

    pub fn prove(&mut self, request: &LaunchRequest) -> Option<Arc<BlockProof>> {
        let &LaunchRequest { grid, block, dynamic_shared_bytes, parameters, .. } = request;
        self.prover.as_mut()?.prove(BlockLaunch { grid, block, dynamic_shared_bytes, parameters })
    }

    pub fn needed_layout(&mut self, flat: &FlatKernel, variant: &KernelVariant) -> SharedState {
        if variant.shared == SharedState::default() {
            return variant.shared;
        }
        let known = self.layouts.get(variant).copied();
        known.unwrap_or_else(|| {
            *self.layouts.entry(variant.clone()).or_insert(needed_shared_state(flat, variant))
        })
    }
}
