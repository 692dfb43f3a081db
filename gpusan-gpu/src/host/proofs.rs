//! What is proved of a kernel's launches, and the shadows that they then need.

use std::collections::HashMap;
use std::sync::Arc;

use gpusan_ptx::analysis::block::{BlockLaunch, BlockProof, BlockProver};

use super::LaunchRequest;
use crate::normalize::FlatKernel;
use crate::optimize::{ShadowNeeds, prover};
use crate::plan::KernelVariant;

pub struct KernelProofs {
    prover: Option<BlockProver>,
    needs: HashMap<KernelVariant, ShadowNeeds>,
}

impl KernelProofs {
    pub fn new(flat: &FlatKernel) -> Self {
        Self { prover: prover(flat), needs: HashMap::new() }
    }

    pub fn prove(&mut self, request: &LaunchRequest) -> Option<Arc<BlockProof>> {
        let &LaunchRequest { grid, block, dynamic_shared_bytes, parameters, .. } = request;
        self.prover.as_mut()?.prove(BlockLaunch { grid, block, dynamic_shared_bytes, parameters })
    }

    pub fn needs(&mut self, flat: &FlatKernel, variant: &KernelVariant) -> ShadowNeeds {
        self.needs.get(variant).cloned().unwrap_or_else(|| {
            self.needs.entry(variant.clone()).or_insert(ShadowNeeds::of(flat, variant)).clone()
        })
    }
}
