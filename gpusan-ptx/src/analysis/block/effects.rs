//! What accesses, barriers and asynchronous copies do to a block's state.

use super::SharedEffect;
use super::execution::AbstractRun;
use super::memory::{BlockTouch, TouchId, TouchSetId, Unordered};
use super::number::{IntegerFormat, StridedRange};
use super::operation::{Formula, IntegerOp};
use super::state::{BlockState, Cohort};
use super::steps::StepKind;
use super::values::{ThreadSet, Uniformity, ValueId};

/// Commits are counted up to here, so that a copy which nothing waits for lets a loop's states repeat.
const MOST_COMMITS: u32 = 32;

impl AbstractRun<'_> {
    /// The guard may fail for the `skipping` threads, and may hold for the `taking` ones.
    ///
    /// `None` for a barrier that some thread may not come to.
    pub fn effect(
        &mut self,
        state: &mut BlockState,
        cohort: &mut Cohort,
        kind: &StepKind,
        inputs: &[ValueId],
        [skipping, taking]: [ThreadSet; 2],
    ) -> Option<()> {
        let sure = state.surely_in(cohort).without(&skipping);
        match *kind {
            StepKind::Access(access) => {
                let address = self.address(access, inputs[0]);
                let touch = self
                    .memory
                    .touch(BlockTouch { access, address, threads: taking }, &self.values);
                self.access(state, cohort, touch, taking.without(&skipping));
            }
            StepKind::Barrier => {
                (state.waiting.is_empty() && skipping.is_empty()).then_some(())?;
                [state.interval, state.stray_touches, cohort.recent] = [TouchSetId::default(); 3];
                state.is_out_of_step = false;
                state.stores = TouchSetId::default();
                // A copy's bytes count as written from its start, which only a race can tell.
                if state.copies.is_empty() {
                    state.settled = state.written;
                }
            }
            StepKind::CommitCopies => {
                let aged = self.take_copies(state, &sure, 0).into_iter();
                state
                    .copies
                    .extend(aged.map(|(copy, commits)| (copy, MOST_COMMITS.min(commits + 1))));
                state.copies.sort_unstable();
                state.copies.dedup();
            }
            // A copy may write until it is waited for, and so counts as a store here as well.
            StepKind::AwaitCopies(commits) => {
                for (copy, _) in self.take_copies(state, &sure, commits) {
                    self.record(state, cohort, copy);
                }
            }
            StepKind::WarpCall { exchange, statement } => {
                // If a lane of a warp that has kept together is here, so are the others.
                let together = cohort.threads.without(&state.strays).without(&skipping);
                let present =
                    if cohort.path < Uniformity::Thread { sure.or(&together) } else { sure };
                self.warp_call(state, cohort, exchange, inputs, [taking, present]);
                // Lanes may wait for each other at a counted barrier, which is not followed.
                if state.is_out_of_step || self.slice.has_counted_barriers {
                    self.warps.doubtful.insert(statement);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn address(&mut self, access: usize, base: ValueId) -> ValueId {
        let access = &self.accesses[access];
        let format = IntegerFormat::unsigned(self.slice.widths[access.base]);
        let offset = self.values.constant(StridedRange::exact(access.offset as u64));
        self.values.apply(
            IntegerOp { formula: Formula::Add, format, width: 64 },
            &[base, offset],
            Uniformity::Block,
        )
    }

    /// The `committed` threads make the access if they have come this way.
    fn access(
        &mut self,
        state: &mut BlockState,
        cohort: &mut Cohort,
        touch: TouchId,
        committed: ThreadSet,
    ) {
        state
            .copies
            .iter()
            .for_each(|&(copy, _)| self.memory.compare(copy, touch, Unordered::Everyone));
        self.record(state, cohort, touch);
        let effect = self.accesses[self.memory.touches[touch].access].effect;
        if let SharedEffect::Read | SharedEffect::Atomic = effect {
            self.memory.read_settled(state.settled, state.stores, touch, &self.values);
            return self.memory.read(state.written, cohort.tentative, touch, &self.values);
        }
        if effect == SharedEffect::Copy && !state.copies.contains(&(touch, 0)) {
            state.copies.push((touch, 0));
        }
        let exact = committed.and(&self.memory.exact_threads(touch));
        if let Some(store) = self.memory.part(touch, &exact, &self.values) {
            cohort.tentative = self.memory.with(cohort.tentative, store);
            self.confirm_stores(state, cohort);
        }
    }

    /// Seeks the races of a touch with those before it, and keeps it for those after.
    fn record(&mut self, state: &mut BlockState, cohort: &mut Cohort, touch: TouchId) {
        state.interval = self.memory.with(state.interval, touch);
        cohort.recent = self.memory.with(cohort.recent, touch);
        self.memory.check(state.interval, touch, Unordered::OtherWarps);
        // Only cohorts that have parted within a warp can hold other lanes of these warps.
        let parted = state
            .waiting
            .values()
            .filter(|other| other.path.min(cohort.path) == Uniformity::Thread);
        for recent in parted.map(|other| other.recent).chain([cohort.recent, state.stray_touches]) {
            self.memory.check(recent, touch, Unordered::OtherThreads);
        }
    }

    /// Counts the stores of the threads that have surely come this way.
    pub fn confirm_stores(&mut self, state: &mut BlockState, cohort: &mut Cohort) {
        if cohort.tentative != TouchSetId::default() {
            let sure = state.surely_in(cohort);
            let [made, left] = [sure, cohort.threads.without(&sure)]
                .map(|threads| self.memory.restrict(cohort.tentative, threads, &self.values));
            if state.copies.is_empty() {
                state.stores = self.memory.union([state.stores, made], &self.values);
            }
            (state.written, cohort.tentative) = (self.memory.write_all(state.written, made), left);
        }
    }

    /// Takes out these threads' copies that at least so many commits have followed.
    fn take_copies(
        &mut self,
        state: &mut BlockState,
        threads: &ThreadSet,
        least: u32,
    ) -> Vec<(TouchId, u32)> {
        let mut taken = Vec::new();
        self.memory.work += state.copies.len() as u64;
        state.copies.retain_mut(|(copy, commits)| {
            let Some(own) =
                self.memory.part(*copy, threads, &self.values).filter(|_| *commits >= least)
            else {
                return true;
            };
            taken.push((own, *commits));
            let others = self.memory.touches[*copy].threads.without(threads);
            self.memory.part(*copy, &others, &self.values).map(|rest| *copy = rest).is_some()
        });
        taken
    }
}
