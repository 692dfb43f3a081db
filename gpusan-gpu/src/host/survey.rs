//! Finds out whether earlier kernels have written all of an allocation that a launch reads.
//!
//! If they have, the launch needs neither the allocation's init shadow nor shadows for the registers
//! that it loads, and those cost far more than the wait for the answer. The answer only chooses
//! between variants with the same findings, so nothing is lost if it does not come in time.

use std::sync::Arc;
use std::time::Duration;

use gpusan_core::site::Dim3;

use super::Checker;
use super::allocations::{Changers, InitState, PointsInto};
use super::kernel::{CheckedKernel, Product, Unready, obtain};
use super::setup::LaunchSetup;
use crate::abi::link::{SURVEY, SURVEY_PTX};
use crate::abi::log::MOST_SURVEYS;
use crate::device::{Dispatch, LoadedCode, Result};

/// The stream may be waiting for the program, which cannot go on until the launch returns.
const PATIENCE: Duration = Duration::from_millis(250);
/// For a smaller allocation the wait costs more than a variant that is already compiled.
const LARGE: u64 = 1 << 20;
/// An allocation that has had holes this often is likely to keep them.
const MOST_FAILURES: u8 = 3;

#[derive(Default)]
pub struct Surveyor {
    kernel: Product<Option<LoadedCode>>,
    /// Whether the latest survey was given up on. The next ones wait only for an idle stream.
    is_held_up: bool,
}

impl Checker {
    /// Comes with the compiling of a kernel that writes an init shadow, when it is safe to load code.
    pub(super) fn load_surveyor(&self) -> std::result::Result<(), Unready> {
        let device = self.device.clone();
        obtain(&self.surveyor.kernel, move || Ok(LoadedCode::new(&device, SURVEY_PTX, SURVEY).ok()))
            .map(drop)
    }

    pub(super) fn survey(&mut self, kernel: &CheckedKernel, setup: &LaunchSetup) -> Result<()> {
        const BLOCK: u32 = 256;
        const MOST_BLOCKS: u64 = 1024;
        let (bases, stream) = (self.worth_a_survey(kernel, setup), setup.request.stream);
        let Some(Ok(loaded)) = self.surveyor.kernel.get().filter(|_| !bases.is_empty()) else {
            return Ok(());
        };
        let Some(code) = Arc::as_ref(loaded).as_ref().map(|own| own.code) else { return Ok(()) };
        if self.surveyor.is_held_up && !self.device.finishes(stream, Duration::ZERO) {
            return Ok(());
        }
        for (slot, base) in bases.iter().enumerate() {
            let allocation = &self.allocations.0[base];
            let (shadow, size) = (allocation.init_shadow.as_ref(), allocation.object.size);
            let values = [shadow.map_or(0, |own| own.address), size, self.log.new_survey(slot)];
            let blocks = size.div_ceil(64 * u64::from(BLOCK)).clamp(1, MOST_BLOCKS);
            let dispatch = Dispatch {
                code,
                grid: Dim3::new(blocks as u32, 1, 1),
                block: Dim3::new(BLOCK, 1, 1),
                dynamic_shared_bytes: 0,
                parameters: values.map(u64::to_le_bytes).concat(),
            };
            self.device.launch(stream, &dispatch)?;
        }
        self.surveyor.is_held_up = !self.device.finishes(stream, PATIENCE);
        for (slot, base) in bases.iter().enumerate().filter(|_| !self.surveyor.is_held_up) {
            let Some(allocation) = self.allocations.0.get_mut(base) else { continue };
            if self.log.has_found_holes(slot) {
                allocation.failed_surveys += 1;
                allocation.changers = Changers::None;
            } else {
                allocation.note_all_written();
            }
        }
        Ok(())
    }

    fn worth_a_survey(&self, kernel: &CheckedKernel, setup: &LaunchSetup) -> Vec<u64> {
        let mut bases = Vec::new();
        for (root, target) in setup.targets.iter().enumerate().filter(|_| setup.checks.init) {
            let PointsInto::One(base) = *target else { continue };
            let own = &self.allocations.0[&base];
            // Work in another stream may still store unwritten bytes there after the survey.
            let may_be_full = own.init == InitState::Mixed
                && own.changers == Changers::One(setup.request.stream)
                && own.failed_surveys < MOST_FAILURES
                && own.can_be_unwritten();
            if !may_be_full || !setup.reached[&base].usage.reads || bases.contains(&base) {
                continue;
            }
            let has_variant = |init| kernel.has_variant_with(root, init);
            let would_gain = own.object.size >= LARGE && (has_variant(false) || kernel.is_hot());
            bases.extend((would_gain || !has_variant(true)).then_some(base));
        }
        bases.truncate(MOST_SURVEYS);
        bases
    }
}
