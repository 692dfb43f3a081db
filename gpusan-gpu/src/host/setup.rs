//! Works out what a launch may reach, and gives that the shadows which it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::omission::Omission;

use super::allocations::{InitState, PointsInto, TrackedAllocation};
use super::windows::WindowReach;
use super::{Checker, LaunchRequest};
use crate::abi::memory::{FOOTPRINT_MODES, WIDEST_SPAN, WORD};
use crate::abi::sync::WARP;
use crate::device::{Buffer, Device, DeviceError, Stream};
use crate::normalize::{FlatKernel, ObjectRef, ObjectUse, OuterRoot};
use crate::plan::{KernelVariant, RootKind, Shadows, SharedState, StaticTag};

/// The most bytes of allocations that get a race shadow because a loaded pointer may lead to them.
const INDIRECT_BYTES: u64 = 256 << 20;
/// The largest allocation whose touched bytes are recorded.
const LARGEST_TOUCHED: u64 = 512 << 20;

/// An allocation that a launch may reach.
pub struct Reached {
    pub object: Arc<Object>,
    pub is_freed: bool,
    pub has_pieces: bool,
    pub usage: ObjectUse,
    pub init_shadow: Option<Arc<Buffer>>,
    pub race_shadow: Option<Arc<Buffer>>,
    /// Where its bitmaps start among the launch's.
    pub footprint: Option<u64>,
    /// As in [`Shadows`].
    coarseness: u8,
}

impl Reached {
    /// Gives it its allocation's init shadow, and says whether there can be one.
    fn follow_init(
        &mut self,
        allocation: &mut TrackedAllocation,
        device: &Arc<dyn Device>,
        stream: Stream,
        may_change: bool,
    ) -> Result<bool, DeviceError> {
        let is_possible = allocation.can_have_shadows() && allocation.can_be_unwritten();
        if is_possible {
            self.init_shadow = Some(allocation.init_shadow(device)?);
            if may_change {
                allocation.note_changer(stream);
            }
        }
        Ok(is_possible)
    }

    fn shadows(&self) -> Shadows {
        Shadows {
            init: self.init_shadow.is_some(),
            race: self.race_shadow.is_some(),
            footprint: self.footprint.is_some(),
            coarseness: self.coarseness,
        }
    }

    fn new(allocation: &TrackedAllocation) -> Self {
        let (object, is_freed) = (allocation.object.clone(), allocation.is_freed);
        Self {
            object,
            is_freed,
            has_pieces: !allocation.pieces.is_empty(),
            usage: ObjectUse::default(),
            init_shadow: None,
            race_shadow: None,
            footprint: None,
            coarseness: 0,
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
    /// Whether it may reach allocations through pointers that are not known here.
    pub is_indirect: bool,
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
            (PointsInto::One(base), _) => RootKind::Pointer(
                self.reached.get(base).map_or_else(Shadows::default, Reached::shadows),
            ),
            (PointsInto::Nothing, OuterRoot::Parameter(_)) => RootKind::Integer,
            _ => RootKind::Unknown,
        };
        self.targets.iter().zip(&self.flat.outer).map(kind).collect()
    }

    /// The shadows that a lookup may find in global memory. Blocks of the heap have all that are kept.
    pub fn looked_up(&self, has_heap: bool) -> Shadows {
        let mut all = Shadows::default();
        if self.is_indirect {
            (all.init, all.race) = (has_heap && self.checks.init, has_heap && self.checks.race);
            for own in self.reached.values().map(Reached::shadows) {
                (all.init, all.race) = (all.init || own.init, all.race || own.race);
                all.footprint |= own.footprint;
            }
        }
        all
    }

    pub fn has_aligned_shadows(&self) -> bool {
        let is_aligned = |(base, own): (&u64, &Reached)| {
            base.is_multiple_of(WIDEST_SPAN.into())
                || (own.init_shadow.is_none() && own.race_shadow.is_none())
        };
        self.reached.iter().all(is_aligned)
    }

    /// The shared memory that its checks need if nothing is proved.
    pub fn shared_state(&self) -> SharedState {
        let (flat, checks) = (self.flat, self.checks);
        let has_shared = flat.static_shared_bytes() > 0 || flat.dynamic_shared().is_some();
        SharedState {
            barrier_slots: checks.sync && flat.sync.may_diverge,
            gates: flat.sync.has_named_barriers || (checks.sync && flat.sync.has_warp_calls),
            awaited: checks.race && has_shared && flat.sync.has_async_copies,
            init: checks.init && has_shared,
            race: checks.race && has_shared,
            peers: checks.race && has_shared && flat.hopper.reaches_peers,
            pieces: checks.race && has_shared && flat.hopper.has_async_work(),
        }
    }

    pub fn has_room_for(&self, layout: SharedState, limit: u32) -> bool {
        /// For the padding between variables, and what the driver keeps.
        const SLACK: u64 = 1024;
        let (flat, request) = (self.flat, self.request);
        // With more, fewer blocks may fit on a multiprocessor than a cooperative launch counts on.
        let cooperative_limit = 4096 + 8 * request.block.volume();
        let limit = request.cooperative_registers.map_or(limit.into(), |_| cooperative_limit);
        let dynamic =
            layout.dynamic_bytes(flat, request.dynamic_shared_bytes, request.block.volume());
        flat.static_shared_bytes() + dynamic + SLACK <= limit
    }

    /// As much of the checks' shared memory as there is room for.
    pub fn shared_layout(&mut self, wanted: SharedState, limit: u32) -> SharedState {
        let without_hopper = SharedState { peers: false, pieces: false, ..wanted };
        let without_race = SharedState { race: false, awaited: false, ..without_hopper };
        let without_shadows = SharedState { init: false, ..without_race };
        let choices = [
            wanted,
            SharedState { init: false, ..wanted },
            without_hopper,
            SharedState { init: false, ..without_hopper },
            without_race,
            without_shadows,
            SharedState { gates: false, ..without_shadows },
        ];
        let layout =
            choices.into_iter().find(|&own| self.has_room_for(own, limit)).unwrap_or_default();
        let is_sync_cut =
            (layout.barrier_slots, layout.gates) != (wanted.barrier_slots, wanted.gates);
        let losses = [
            (layout.init != wanted.init).then_some(Omission::NoRoomForSharedInit),
            (layout.race != wanted.race).then_some(Omission::NoRoomForSharedRace),
            (layout.race && layout.has_hopper_cells() != wanted.has_hopper_cells())
                .then_some(Omission::NoRoomForAsyncRaces),
            (self.checks.sync && is_sync_cut).then_some(Omission::NoRoomForSync),
        ];
        self.omissions.extend(losses.into_iter().flatten());
        layout
    }

    /// The most registers to use, given how many the original does.
    ///
    /// Left alone, the compiler gives the rare paths all that they ask for, and fewer blocks fit on a
    /// multiprocessor. With too few it spills on the common paths.
    pub fn max_registers(&self, original: Option<u32>) -> u32 {
        const REGISTERS_PER_MULTIPROCESSOR: u32 = 1 << 16;
        /// A multiprocessor deals its registers out to this many groups of warps.
        const PARTITIONS: u32 = 4;
        let warps = (self.request.block.volume() as u32).div_ceil(WARP).max(1);
        let most_for = |blocks: u32| {
            let threads = (blocks * warps).next_multiple_of(PARTITIONS) * WARP;
            (REGISTERS_PER_MULTIPROCESSOR / threads / 8 * 8).min(255)
        };
        let has_shadows = self.checks.init || self.checks.race;
        let wanted = match (self.request.cooperative_registers, original) {
            (Some(own), _) => return own.next_multiple_of(8).max(32).min(most_for(1)),
            // The original may have had more for some warps, and all sums of a product need room.
            _ if self.flat.hopper.has_products => u32::MAX,
            (None, Some(own)) if has_shadows => own.max(32) * 3 / 2,
            (None, Some(own)) => own.max(32),
            (None, None) => u32::MAX,
        };
        // Each pointer that is looked up has a tag beside it, and a call behind each of its accesses.
        let tags = if self.is_indirect { 16 } else { 0 };
        // A vector that is loaded with its shadows is costly to spill, and needs few threads to keep
        // the memory busy.
        let is_heavy = |own: &&Reached| {
            self.is_indirect || (has_shadows && own.usage.reads && own.usage.writes)
        };
        let widest = self.reached.values().filter(is_heavy).map(|own| own.usage.widest_store);
        let wanted = wanted.saturating_add(tags + 2 * (widest.fold(WORD, u32::max) - WORD));
        // It takes all that it can have without one block fewer.
        (2..).map(most_for).take_while(|&most| most >= wanted).last().unwrap_or(most_for(1))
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
            is_indirect: false,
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
        setup.is_indirect = true;
        // There may be thousands, so the map is built in one pass.
        let (mut bytes, mut direct) = (0, std::mem::take(&mut setup.reached));
        let reach = |(&base, allocation): (&u64, &TrackedAllocation)| {
            let reached = direct.remove(&base).unwrap_or_else(|| {
                let is_likely = allocation.has_escaped && !allocation.is_freed;
                bytes += if is_likely { allocation.object.size } else { 0 };
                let usage = if is_likely && bytes <= INDIRECT_BYTES {
                    indirect
                } else {
                    ObjectUse::default()
                };
                Reached { usage, ..Reached::new(allocation) }
            });
            (base, reached)
        };
        setup.reached = self.allocations.0.iter().map(reach).collect();
        if bytes > INDIRECT_BYTES && setup.checks.race {
            setup.omissions.push(Omission::IndirectRaces);
        }
    }

    /// Gives the launch the init shadows that a variant expects beyond those which it needs. Those
    /// are all zero, and stay so. Says whether it could.
    pub(super) fn add_idle_shadows(
        &mut self,
        setup: &mut LaunchSetup,
        variant: &KernelVariant,
    ) -> Result<bool, DeviceError> {
        for (target, kind) in setup.targets.iter().zip(&variant.roots) {
            if let (PointsInto::One(base), RootKind::Pointer(Shadows { init: true, .. })) =
                (target, kind)
                && let Some(reached) =
                    setup.reached.get_mut(base).filter(|own| own.init_shadow.is_none())
            {
                let is_fit = |own: &&mut TrackedAllocation| {
                    own.can_be_unwritten() && base.is_multiple_of(WIDEST_SPAN.into())
                };
                let Some(allocation) = self.allocations.0.get_mut(base).filter(is_fit) else {
                    return Ok(false);
                };
                reached.init_shadow = Some(allocation.present_init_shadow(&self.device)?);
            }
        }
        Ok(true)
    }

    /// Gives an init shadow to each wholly written allocation that the launch may store unwritten
    /// bytes to, and says whether there were any. `spoilt` has their roots, and `None` for any.
    pub(super) fn follow_stores(
        &mut self,
        setup: &mut LaunchSetup,
        spoilt: &[Option<usize>],
    ) -> Result<bool, DeviceError> {
        let mut has_added = false;
        for (&base, reached) in
            setup.reached.iter_mut().filter(|_| setup.checks.init && !spoilt.is_empty())
        {
            let leads_here = |root: &Option<usize>| {
                root.is_none_or(
                    |own| matches!(setup.targets[own], PointsInto::One(its) if its == base),
                )
            };
            if reached.usage.writes
                && reached.init_shadow.is_none()
                && spoilt.iter().any(leads_here)
                && let Some(allocation) = self.allocations.0.get_mut(&base)
            {
                has_added |=
                    reached.follow_init(allocation, &self.device, setup.request.stream, true)?;
            }
        }
        Ok(has_added)
    }

    pub(crate) fn make_shadows(&mut self, setup: &mut LaunchSetup) -> Result<(), DeviceError> {
        let stream = setup.request.stream;
        for (base, reached) in &mut setup.reached {
            let Some(allocation) =
                self.allocations.0.get_mut(base).filter(|own| own.can_have_shadows())
            else {
                continue;
            };
            let ObjectUse { is_used, writes, is_weak, widest_store, sizes, .. } = reached.usage;
            allocation.widest_store = allocation.widest_store.max(widest_store.into());
            if setup.checks.init && allocation.init != InitState::Written {
                reached.follow_init(
                    allocation,
                    &self.device,
                    stream,
                    writes || setup.is_indirect,
                )?;
            }
            // What the launch only reads, or only updates with atomics, cannot race within it.
            if setup.checks.race && writes && is_weak {
                // Code that looks an object up cannot tell how its cells are laid out.
                if !setup.is_indirect && base.is_multiple_of(WIDEST_SPAN.into()) {
                    let narrowest = 1 << (sizes | WIDEST_SPAN).trailing_zeros();
                    reached.coarseness = (narrowest / WORD).max(1).ilog2() as u8;
                }
                let span = reached.shadows().cell_span();
                reached.race_shadow =
                    Some(allocation.race_shadow(&self.device, stream, self.launches, span)?);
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
