//! Works out what a launch may reach, and gives that the shadows which it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::omission::Omission;

use super::allocations::{InitState, PointsInto, TrackedAllocation};
use super::windows::WindowReach;
use super::{Checker, LaunchRequest};
use crate::abi::memory::FOOTPRINT_MODES;
use crate::device::{Buffer, DeviceError};
use crate::normalize::{FlatKernel, ObjectRef, ObjectUse, OuterRoot};
use crate::plan::{RootKind, Shadows, SharedState, StaticTag};

/// The most bytes of allocations that get a race shadow because a loaded pointer may lead to them.
const INDIRECT_BYTES: u64 = 256 << 20;
/// The largest allocation whose touched bytes are recorded.
const LARGEST_TOUCHED: u64 = 512 << 20;

/// An allocation that a launch may reach.
pub struct Reached {
    pub object: Arc<Object>,
    pub is_freed: bool,
    pub usage: ObjectUse,
    pub init_shadow: Option<Arc<Buffer>>,
    pub race_shadow: Option<Arc<Buffer>>,
    /// Where its bitmaps start among the launch's.
    pub footprint: Option<u64>,
}

impl Reached {
    fn new(allocation: &TrackedAllocation) -> Self {
        let (object, is_freed) = (allocation.object.clone(), allocation.is_freed);
        Self {
            object,
            is_freed,
            usage: ObjectUse::default(),
            init_shadow: None,
            race_shadow: None,
            footprint: None,
        }
    }
}

/// A launch as it is being worked out.
pub struct LaunchSetup<'a> {
    pub flat: &'a FlatKernel,
    pub request: &'a LaunchRequest<'a>,
    pub checks: Checks,
    pub values: Vec<u64>,
    pub targets: Vec<PointsInto>,
    /// By root.
    pub windows: BTreeMap<usize, WindowReach>,
    pub reached: BTreeMap<u64, Reached>,
    pub footprint_bytes: u64,
    pub omissions: Vec<Omission>,
}

impl LaunchSetup<'_> {
    pub fn limit_checks(&mut self, most: &Checks, loss: &Omission) {
        let Checks { memory, init, race, sync } = self.checks;
        let (init, race, sync) = (init && most.init, race && most.race, sync && most.sync);
        let left = Checks { memory, init, race, sync };
        self.omissions.extend((left != self.checks).then(|| loss.clone()));
        self.checks = left;
    }

    pub fn roots(&self) -> Vec<RootKind> {
        let kind = |(target, outer): (&PointsInto, &OuterRoot)| match (target, outer) {
            (PointsInto::One(base), _) => {
                RootKind::Pointer(self.reached.get(base).map_or_else(Shadows::default, |own| {
                    Shadows {
                        init: own.init_shadow.is_some(),
                        race: own.race_shadow.is_some(),
                        footprint: own.footprint.is_some(),
                    }
                }))
            }
            (PointsInto::Nothing, OuterRoot::Parameter(_)) => RootKind::Integer,
            _ => RootKind::Unknown,
        };
        self.targets.iter().zip(&self.flat.outer).map(kind).collect()
    }

    /// The checks' shared memory, with as much as there is room for.
    pub fn shared_layout(&mut self, limit: u32) -> SharedState {
        /// For the padding between variables, and what the driver keeps.
        const SLACK: u64 = 1024;
        let (flat, request, checks) = (self.flat, self.request, self.checks);
        let has_shared = flat.static_shared_bytes() > 0 || flat.dynamic_shared().is_some();
        let wanted = SharedState {
            barrier_slots: checks.sync && flat.sync.may_diverge,
            gates: flat.sync.has_named_barriers || (checks.sync && flat.sync.has_warp_calls),
            awaited: checks.race && has_shared && flat.sync.has_async_copies,
            init: checks.init && has_shared,
            race: checks.race && has_shared,
        };
        // With more, fewer blocks may fit on a multiprocessor than a cooperative launch counts on.
        let cooperative_limit = 4096 + 8 * request.block.volume();
        let limit = request.cooperative_registers.map_or(limit.into(), |_| cooperative_limit);
        let fits = |layout: &SharedState| {
            let dynamic =
                layout.dynamic_bytes(flat, request.dynamic_shared_bytes, request.block.volume());
            flat.static_shared_bytes() + dynamic + SLACK <= limit
        };
        let without_race = SharedState { race: false, awaited: false, ..wanted };
        let without_shadows = SharedState { init: false, ..without_race };
        let choices = [
            wanted,
            SharedState { init: false, ..wanted },
            without_race,
            without_shadows,
            SharedState { gates: false, ..without_shadows },
        ];
        let layout = choices.into_iter().find(fits).unwrap_or_default();
        let is_sync_cut =
            (layout.barrier_slots, layout.gates) != (wanted.barrier_slots, wanted.gates);
        let losses = [
            (layout.init != wanted.init).then_some(Omission::NoRoomForSharedInit),
            (layout.race != wanted.race).then_some(Omission::NoRoomForSharedRace),
            (checks.sync && is_sync_cut).then_some(Omission::NoRoomForSync),
        ];
        self.omissions.extend(losses.into_iter().flatten());
        layout
    }

    /// The most registers to use, given how many the original does.
    ///
    /// Left alone, the compiler gives the rare paths all that they ask for, and fewer blocks fit on a
    /// multiprocessor. The factors are the best measured.
    pub fn max_registers(&self, original: Option<u32>) -> u32 {
        // Blocks fall into three sizes, so that a kernel needs few variants.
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
    pub(crate) fn begin_setup<'a>(
        &self,
        flat: &'a FlatKernel,
        request: &'a LaunchRequest<'a>,
    ) -> LaunchSetup<'a> {
        let (values, targets) = (flat.outer.iter())
            .map(|outer| match *outer {
                OuterRoot::Parameter(offset) => {
                    let word = request.parameters.get(offset..).and_then(<[u8]>::first_chunk);
                    let value = word.map_or(0, |&word| u64::from_le_bytes(word));
                    (value, self.allocations.target(value))
                }
                OuterRoot::Variable(base) if self.allocations.0.contains_key(&base) => {
                    (base, PointsInto::One(base))
                }
                OuterRoot::Variable(base) => (base, PointsInto::Nothing),
            })
            .unzip();
        // Bounds keep the kernel within the shadows, so they are always tested.
        let init = request.checks.init && self.checks.init && !flat.writes_unseen;
        let checks = Checks { memory: true, init, ..request.checks };
        LaunchSetup {
            flat,
            request,
            checks,
            values,
            targets,
            windows: BTreeMap::new(),
            reached: BTreeMap::new(),
            footprint_bytes: 0,
            omissions: Vec::new(),
        }
    }

    /// Finds the allocations that the launch may reach, and how it uses each.
    pub(crate) fn find_reached(&self, setup: &mut LaunchSetup) {
        for target in &setup.targets {
            if let PointsInto::One(base) | PointsInto::Pool(base) = *target {
                setup.reached.insert(base, Reached::new(&self.allocations.0[&base]));
            }
        }
        let (roots, mut indirect) = (setup.roots(), None::<ObjectUse>);
        for (origin, usage) in &setup.flat.usages {
            match StaticTag::of(origin, setup.flat, &roots) {
                StaticTag::Object(ObjectRef::Own(_)) => {}
                StaticTag::Object(ObjectRef::Outer(index))
                    if let PointsInto::One(base) = setup.targets[index] =>
                {
                    setup.reached.entry(base).and_modify(|reached| reached.usage.add(*usage));
                }
                _ => indirect.get_or_insert_default().add(*usage),
            }
        }
        let Some(indirect) = indirect else { return };
        setup.reached.values_mut().for_each(|reached| reached.usage.add(indirect));
        let mut bytes = 0;
        for (&base, allocation) in &self.allocations.0 {
            setup.reached.entry(base).or_insert_with(|| {
                let is_likely = allocation.has_escaped && !allocation.is_freed;
                bytes += if is_likely { allocation.object.size } else { 0 };
                let usage = if is_likely && bytes <= INDIRECT_BYTES {
                    indirect
                } else {
                    ObjectUse::default()
                };
                Reached { usage, ..Reached::new(allocation) }
            });
        }
        if bytes > INDIRECT_BYTES && setup.checks.race {
            setup.omissions.push(Omission::IndirectRaces);
        }
    }

    pub(crate) fn make_shadows(&mut self, setup: &mut LaunchSetup) -> Result<(), DeviceError> {
        let stream = setup.request.stream;
        let is_unsure = |allocation: &TrackedAllocation| allocation.init != InitState::Written;
        let may_move_undefined = setup.flat.has_scratch_memory()
            || setup.reached.keys().any(|base| is_unsure(&self.allocations.0[base]));
        for (base, reached) in &mut setup.reached {
            let Some(allocation) =
                self.allocations.0.get_mut(base).filter(|own| own.can_have_shadows())
            else {
                continue;
            };
            let ObjectUse { is_used, writes, is_weak, widest_store } = reached.usage;
            allocation.widest_store = allocation.widest_store.max(widest_store.into());
            let needs_init = is_unsure(allocation) || (writes && may_move_undefined);
            if setup.checks.init && allocation.can_be_unwritten() && needs_init {
                reached.init_shadow = Some(allocation.init_shadow(&self.device)?);
            }
            // What the launch only reads, or only updates with atomics, cannot race within it.
            if setup.checks.race && writes && is_weak {
                reached.race_shadow =
                    Some(allocation.race_shadow(&self.device, stream, self.launches)?);
            }
            if setup.request.record_touched && setup.checks.race && is_used {
                if reached.object.size > LARGEST_TOUCHED {
                    setup.omissions.push(Omission::StreamRaces { limit: LARGEST_TOUCHED });
                    continue;
                }
                reached.footprint = Some(setup.footprint_bytes);
                setup.footprint_bytes +=
                    reached.object.size.div_ceil(32) * size_of::<[u32; FOOTPRINT_MODES]>() as u64;
            }
        }
        Ok(())
    }
}
