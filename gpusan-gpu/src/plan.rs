//! Works out what a launch may reach, and gives that the shadows which it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::omission::Omission;

use crate::allocations::{Allocation, Known, Target};
use crate::device::{Buffer, DeviceError};
use crate::layout::TOUCHED_GROUP_BYTES;
use crate::program::{Outer, Place, Program, Usage};
use crate::variant::{Resolved, RootKind, Shadows, SharedLayout, resolve};
use crate::{Checker, Request};

/// The most bytes of allocations that get race cells because a loaded pointer may lead to them.
const INDIRECT_BYTES: u64 = 256 << 20;
/// The largest allocation whose touched bytes are recorded.
const LARGEST_TOUCHED: u64 = 512 << 20;

/// An allocation that a launch may reach.
pub struct Reached {
    pub object: Arc<Object>,
    pub is_freed: bool,
    pub usage: Usage,
    pub states: Option<Arc<Buffer>>,
    pub cells: Option<Arc<Buffer>>,
    /// Where its bitmaps start among the launch's.
    pub touched: Option<u64>,
}

impl Reached {
    fn new(allocation: &Allocation) -> Self {
        let (object, is_freed) = (allocation.object.clone(), allocation.is_freed);
        Self { object, is_freed, usage: Usage::default(), states: None, cells: None, touched: None }
    }
}

/// A launch as it is being worked out.
pub struct Plan<'a> {
    pub program: &'a Program,
    pub request: &'a Request<'a>,
    pub checks: Checks,
    pub values: Vec<u64>,
    pub targets: Vec<Target>,
    pub reached: BTreeMap<u64, Reached>,
    pub touched_bytes: u64,
    pub gaps: Vec<Omission>,
}

impl Plan<'_> {
    pub fn limit_checks(&mut self, most: &Checks, loss: &Omission) {
        let Checks { memory, init, race, sync } = self.checks;
        let (init, race, sync) = (init && most.init, race && most.race, sync && most.sync);
        let left = Checks { memory, init, race, sync };
        self.gaps.extend((left != self.checks).then(|| loss.clone()));
        self.checks = left;
    }

    pub fn roots(&self) -> Vec<RootKind> {
        let kind = |(target, outer): (&Target, &Outer)| match (target, outer) {
            (Target::One(base), _) => {
                RootKind::Pointer(self.reached.get(base).map_or_else(Shadows::default, |own| {
                    Shadows {
                        states: own.states.is_some(),
                        cells: own.cells.is_some(),
                        touched: own.touched.is_some(),
                    }
                }))
            }
            (Target::Nothing, Outer::Parameter(_)) => RootKind::Integer,
            _ => RootKind::Unknown,
        };
        self.targets.iter().zip(&self.program.outer).map(kind).collect()
    }

    /// The checks' shared memory, with as much as there is room for.
    pub fn shared_layout(&mut self, limit: u32) -> SharedLayout {
        /// For the padding between variables, and what the driver keeps.
        const SLACK: u64 = 1024;
        let (program, request, checks) = (self.program, self.request, self.checks);
        let has_shared = program.static_shared_bytes() > 0 || program.dynamic_shared().is_some();
        let wanted = SharedLayout {
            barrier_slots: checks.sync && program.sync.may_diverge,
            gates: program.sync.has_named_barriers || (checks.sync && program.sync.has_warp_calls),
            waits: checks.race && has_shared && program.sync.has_async_copies,
            states: checks.init && has_shared,
            cells: checks.race && has_shared,
        };
        // With more, fewer blocks may fit on a multiprocessor than a cooperative launch counts on.
        let cooperative_limit = 4096 + 8 * request.block.volume();
        let limit = request.cooperative_registers.map_or(limit.into(), |_| cooperative_limit);
        let fits = |layout: &SharedLayout| {
            program.static_shared_bytes() + layout.dynamic_bytes(program, request) + SLACK <= limit
        };
        let without_cells = SharedLayout { cells: false, waits: false, ..wanted };
        let without_shadows = SharedLayout { states: false, ..without_cells };
        let choices = [
            wanted,
            SharedLayout { states: false, ..wanted },
            without_cells,
            without_shadows,
            SharedLayout { gates: false, ..without_shadows },
        ];
        let layout = choices.into_iter().find(fits).unwrap_or_default();
        let losses = [
            (layout.states != wanted.states, Omission::NoRoomForSharedInit),
            (layout.cells != wanted.cells, Omission::NoRoomForSharedRace),
            (
                checks.sync
                    && (layout.barrier_slots, layout.gates) != (wanted.barrier_slots, wanted.gates),
                Omission::NoRoomForSync,
            ),
        ];
        self.gaps.extend(losses.into_iter().filter_map(|(is_lost, gap)| is_lost.then_some(gap)));
        layout
    }

    /// The most registers to use, given how many the original does.
    ///
    /// Left alone, the compiler gives the rare paths all that they ask for, and fewer blocks fit on a
    /// multiprocessor. The factors are the best measured.
    pub fn max_registers(&self, original: Option<u32>) -> u32 {
        // Few sizes of block, for few variants.
        let launchable = match self.request.block.volume() {
            ..=256 => 255,
            257..=512 => 128,
            _ => 64,
        };
        let has_shadows = self.checks.init || self.checks.race;
        let wanted = match (self.request.cooperative_registers, original) {
            (Some(own), _) => own,
            (None, Some(own)) if has_shadows => own.max(32) * 3 / 2,
            (None, Some(own)) => own,
            (None, None) => launchable,
        };
        wanted.next_multiple_of(8).clamp(32, launchable)
    }
}

impl Checker {
    pub(crate) fn plan<'a>(&self, program: &'a Program, request: &'a Request<'a>) -> Plan<'a> {
        let (values, targets) = (program.outer.iter())
            .map(|outer| match *outer {
                Outer::Parameter(offset) => {
                    let word = request.parameters.get(offset..).and_then(<[u8]>::first_chunk);
                    let value = word.map_or(0, |&word| u64::from_le_bytes(word));
                    (value, self.allocations.target(value))
                }
                Outer::Variable(base) if self.allocations.0.contains_key(&base) => {
                    (base, Target::One(base))
                }
                Outer::Variable(base) => (base, Target::Nothing),
            })
            .unzip();
        // Bounds keep the kernel within the shadows, so they are always tested.
        let init = request.checks.init && self.checks.init && !program.writes_unseen;
        let checks = Checks { memory: true, init, ..request.checks };
        Plan {
            program,
            request,
            checks,
            values,
            targets,
            reached: BTreeMap::new(),
            touched_bytes: 0,
            gaps: Vec::new(),
        }
    }

    /// Finds the allocations that the launch may reach, and how it uses each.
    pub(crate) fn find_reached(&self, plan: &mut Plan) {
        for target in &plan.targets {
            if let Target::One(base) = *target {
                plan.reached.insert(base, Reached::new(&self.allocations.0[&base]));
            }
        }
        let (roots, mut indirect) = (plan.roots(), None::<Usage>);
        for (origin, usage) in &plan.program.usages {
            match resolve(plan.program, &roots, origin) {
                Resolved::Object(Place::Own(_)) => {}
                Resolved::Object(Place::Outer(index))
                    if let Target::One(base) = plan.targets[index] =>
                {
                    plan.reached.entry(base).and_modify(|reached| reached.usage.add(*usage));
                }
                _ => indirect.get_or_insert_default().add(*usage),
            }
        }
        let Some(indirect) = indirect else { return };
        plan.reached.values_mut().for_each(|reached| reached.usage.add(indirect));
        let mut bytes = 0;
        for (&base, allocation) in &self.allocations.0 {
            plan.reached.entry(base).or_insert_with(|| {
                let is_likely = allocation.has_escaped && !allocation.is_freed;
                bytes += if is_likely { allocation.object.size } else { 0 };
                let usage =
                    if is_likely && bytes <= INDIRECT_BYTES { indirect } else { Usage::default() };
                Reached { usage, ..Reached::new(allocation) }
            });
        }
        if bytes > INDIRECT_BYTES && plan.checks.race {
            plan.gaps.push(Omission::IndirectRaces);
        }
    }

    pub(crate) fn make_shadows(&mut self, plan: &mut Plan) -> Result<(), DeviceError> {
        let stream = plan.request.stream;
        let is_unsure = |allocation: &Allocation| allocation.known != Known::Written;
        let may_move_undefined = plan.program.has_scratch_memory()
            || plan.reached.keys().any(|base| is_unsure(&self.allocations.0[base]));
        for (base, reached) in &mut plan.reached {
            let Some(allocation) =
                self.allocations.0.get_mut(base).filter(|own| own.can_have_shadows())
            else {
                continue;
            };
            let Usage { is_used, writes, is_weak } = reached.usage;
            let needs_states = is_unsure(allocation) || (writes && may_move_undefined);
            if plan.checks.init && allocation.can_be_unwritten() && needs_states {
                reached.states = Some(allocation.states(&self.device)?);
            }
            // What the launch only reads, or only updates with atomics, cannot race within it.
            if plan.checks.race && writes && is_weak {
                reached.cells = Some(allocation.cells(&self.device, stream, self.launches)?);
            }
            if plan.request.record_touched && plan.checks.race && is_used {
                if reached.object.size > LARGEST_TOUCHED {
                    plan.gaps.push(Omission::StreamRaces { limit: LARGEST_TOUCHED });
                    continue;
                }
                reached.touched = Some(plan.touched_bytes);
                plan.touched_bytes += reached.object.size.div_ceil(32) * TOUCHED_GROUP_BYTES;
            }
        }
        Ok(())
    }
}
