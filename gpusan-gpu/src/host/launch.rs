//! Turns a launch of a kernel into a launch of its instrumented copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Gap;
use gpusan_core::launch::{BoundedPointer, Checks};
use gpusan_core::omission::{Obstacle, Omission};
use gpusan_core::site::Dim3;

use super::Checker;
use super::allocations::PointsInto;
use super::heap::HeapArena;
use super::kernel::{CheckedKernel, Compilation, Instrumented, Unready};
use super::setup::{LaunchSetup, Reached};
use super::table::Table;
use super::tensor_maps::ShapeTable;
use super::windows::WindowReach;
use crate::abi::memory::Descriptor;
use crate::abi::race::{BLOCKS, LAUNCH_SHIFT, LAUNCH_TAGS};
use crate::device::{Buffer, DeviceError, Dispatch, Stream};
use crate::emit::ExtraField;
use crate::normalize::FlatKernel;
use crate::optimize::ShadowNeeds;
use crate::plan::KernelVariant;

/// A launch that the program has asked for, and that the driver would accept.
#[derive(Clone, Copy, Debug)]
pub struct LaunchRequest<'a> {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    /// Laid out as the kernel declares them.
    pub parameters: &'a [u8],
    pub views: &'a [BoundedPointer],
    pub checks: Checks,
    pub stream: Stream,
    /// Whether to find out which bytes it touches, at the cost of an allocation and a copy.
    pub record_touched: bool,
    /// For a cooperative launch, the original kernel's registers, since as many blocks must fit.
    pub cooperative_registers: Option<u32>,
}

pub enum Prepared {
    /// Launch this in place of the original, on the same stream.
    Checked { dispatch: Dispatch, running: CheckedLaunch },
    /// Launch the original, and tell [`Checker::assume_written`].
    Unchecked(Gap),
}

/// A checked launch. It owns what the kernel uses, so it must outlive the launch.
pub struct CheckedLaunch {
    pub(crate) compiled: Arc<Instrumented>,
    pub(crate) number: u32,
    pub(crate) grid: Dim3,
    pub(crate) block: Dim3,
    pub(crate) dynamic_shared_bytes: u32,
    pub(crate) checks: Checks,
    /// For each outer root its allocation's base, and then the same for each object in the table.
    pub(crate) bases: Vec<Option<u64>>,
    /// For those of them that are windows, by the same index.
    pub(crate) windows: BTreeMap<usize, WindowReach>,
    pub(crate) reached: BTreeMap<u64, Reached>,
    pub(crate) footprint: Option<Arc<Buffer>>,
    /// The checks that it goes without because of its size.
    pub(crate) omissions: Vec<Omission>,
    pub(super) table: Option<Arc<Table>>,
    shapes: Option<Arc<ShapeTable>>,
    /// For each root that has a window, the position of that in the table.
    pub(super) window_positions: BTreeMap<usize, usize>,
}

fn address(buffer: &Option<Arc<Buffer>>) -> u64 {
    buffer.as_ref().map_or(0, |buffer| buffer.address)
}

impl Checker {
    /// Queues what must come before the launch, or gives a compilation that it needs.
    ///
    /// Run that and ask again. A first launch needs two: one to analyse the kernel, and one to
    /// instrument and load it.
    pub fn prepare(
        &mut self,
        kernel: &mut CheckedKernel,
        request: &LaunchRequest,
    ) -> Result<Prepared, Compilation> {
        loop {
            match self.try_prepare(kernel, request) {
                Ok(prepared) => return Ok(prepared),
                Err(Unready::Needs(compilation)) => return Err(compilation),
                Err(Unready::Failed(Obstacle::TooLarge)) if kernel.fall_back() => {}
                Err(Unready::Failed(obstacle)) => {
                    self.has_unseen_heap |= kernel.may_allocate();
                    return Ok(Prepared::Unchecked(Gap::NotInstrumented(obstacle)));
                }
            }
        }
    }

    fn try_prepare(
        &mut self,
        kernel: &mut CheckedKernel,
        request: &LaunchRequest,
    ) -> Result<Prepared, Unready> {
        let flat = kernel.flat(self.limits.stack_bytes)?;
        self.launches += 1;
        self.has_unseen_heap |= flat.uses_heap && !flat.may_replace_heap;
        let mut setup = self.begin_setup(&flat, request);
        if let Some((most, loss)) = kernel.fallback() {
            setup.limit_checks(most, loss);
        }
        if flat.stores_pointers {
            self.allocations.note_escapes(request.parameters);
        }
        if self.checks.init && !setup.checks.init {
            self.assume_written(request.stream, request.parameters)?;
        }
        self.find_windows(&mut setup);
        self.find_reached(&mut setup);
        self.survey(kernel, &setup)?;
        self.make_shadows(&mut setup)?;
        let mut variant = self.choose_variant(kernel, &mut setup)?;
        let room = self.device.shared_bytes_per_block();
        variant.shared = setup.shared_layout(variant.shared, room);
        if let Some(other) = kernel.stand_in(&variant)
            && (other.shared == variant.shared || setup.has_room_for(other.shared, room))
            && self.add_idle_shadows(&mut setup, &other)?
        {
            variant = other;
        }
        let compiled = kernel.compiled(self.device.clone(), flat.clone(), variant)?;
        if setup.reached.values().any(|own| own.usage.writes && own.init_shadow.is_some()) {
            self.load_surveyor()?;
        }
        Ok(self.dispatch(compiled, setup)?)
    }

    /// The variant with the fewest shadows that loses no finding, if shared memory has room for them.
    fn choose_variant(
        &mut self,
        kernel: &mut CheckedKernel,
        setup: &mut LaunchSetup,
    ) -> Result<KernelVariant, DeviceError> {
        let flat = setup.flat;
        let proof = kernel.proofs(flat).and_then(|proofs| proofs.prove(setup.request));
        // A new init shadow may be read too, and so lead unwritten bytes to further allocations.
        loop {
            let variant = KernelVariant {
                checks: setup.checks,
                roots: setup.roots(),
                shared: setup.shared_state(),
                proof: proof.clone(),
                has_windows: !setup.windows.is_empty(),
                looked_up: setup.looked_up(self.heap.is_some() || flat.replaces_heap()),
                has_aligned_shadows: setup.has_aligned_shadows(),
                max_registers: setup.max_registers(kernel.registers),
            };
            let ShadowNeeds { shared, spoilt } = match kernel.proofs(flat) {
                Some(proofs) => proofs.needs(flat, &variant),
                None => ShadowNeeds { shared: variant.shared, spoilt: vec![None] },
            };
            if !self.follow_stores(setup, &spoilt)? {
                return Ok(KernelVariant { shared, ..variant });
            }
        }
    }

    fn dispatch(
        &mut self,
        compiled: Arc<Instrumented>,
        setup: LaunchSetup,
    ) -> Result<Prepared, DeviceError> {
        let (request, flat) = (setup.request, setup.flat);
        let base = |target: &PointsInto| {
            if let PointsInto::One(base) = *target { Some(base) } else { None }
        };
        let mut running = CheckedLaunch {
            number: self.launches as u32,
            grid: request.grid,
            block: request.block,
            dynamic_shared_bytes: request.dynamic_shared_bytes,
            checks: request.checks,
            bases: setup.targets.iter().map(base).collect(),
            windows: setup.windows,
            reached: setup.reached,
            footprint: (setup.footprint_bytes > 0)
                .then(|| Buffer::new(&self.device, setup.footprint_bytes, 0))
                .transpose()?,
            omissions: setup.omissions,
            table: None,
            shapes: flat.hopper.has_tensor_copies.then(|| self.shape_table()).transpose()?,
            window_positions: BTreeMap::new(),
            compiled: compiled.clone(),
        };
        if compiled.interface.fields.contains(&ExtraField::Table) {
            self.prepare_heap(flat, request.stream)?;
            // A cooperative grid meets in memory of the driver's own.
            let is_cooperative = request.cooperative_registers.is_some();
            self.make_table(&mut running, flat.is_open || self.has_unseen_heap || is_cooperative)?;
        }
        let mut parameters = request.parameters.to_vec();
        parameters.resize(flat.parameter_bytes.next_multiple_of(8), 0);
        for &field in &compiled.interface.fields {
            parameters
                .extend(self.field_value(field, request, &running, &setup.values).to_le_bytes());
        }
        let shared = compiled.variant.shared.dynamic_bytes(
            flat,
            request.dynamic_shared_bytes,
            request.block.volume(),
        );
        let (code, grid, block) = (compiled.code.code, request.grid, request.block);
        let dispatch =
            Dispatch { code, grid, block, dynamic_shared_bytes: shared as u32, parameters };
        Ok(Prepared::Checked { dispatch, running })
    }

    fn prepare_heap(&mut self, flat: &FlatKernel, stream: Stream) -> Result<(), DeviceError> {
        let (device, launch) = (&self.device, self.launches);
        if self.heap.is_none() && flat.replaces_heap() {
            let limit = self.limits.heap_bytes;
            self.heap = Some(HeapArena::new(device, limit, self.checks, stream, launch)?);
        }
        self.heap.iter_mut().try_for_each(|heap| heap.prepare(device, stream, launch))
    }

    fn field_value(
        &self,
        field: ExtraField,
        request: &LaunchRequest,
        running: &CheckedLaunch,
        values: &[u64],
    ) -> u64 {
        let descriptor = |root: usize| {
            let found = |base| running.descriptor(base, &running.reached[&base]);
            running.bases[root].map_or(Descriptor::global(0, 0), found)
        };
        let window = |root: usize| running.windows.get(&root).map(WindowReach::addresses);
        let table = |field: fn(&Table) -> u64| running.table.as_deref().map_or(0, field);
        match field {
            ExtraField::Log => self.log.address(),
            ExtraField::StopFlag => self.log.flag_address,
            ExtraField::Launch => running.number.into(),
            ExtraField::LaunchTag => (self.launches % LAUNCH_TAGS + 1) << LAUNCH_SHIFT,
            ExtraField::DynamicBytes => request.dynamic_shared_bytes.into(),
            ExtraField::LastBlock => request.grid.volume().wrapping_sub(1) % u64::from(BLOCKS),
            ExtraField::Zero => 0,
            ExtraField::Shapes => running.shapes.as_ref().map_or(0, |own| own.buffer.address),
            ExtraField::ShapeCount => running.shapes.as_ref().map_or(0, |own| own.count as u64),
            ExtraField::Table => table(Table::address),
            ExtraField::Slots => table(Table::slots),
            ExtraField::SlotShift => table(Table::slot_shift),
            ExtraField::Value(root) => values[root],
            ExtraField::Base(root) => descriptor(root).base,
            ExtraField::Size(root) => descriptor(root).size,
            ExtraField::Lead(root) => {
                window(root).map_or(0, |own| own.start - descriptor(root).base)
            }
            ExtraField::Limit(root, _) if descriptor(root).is_freed != 0 => 0,
            ExtraField::Limit(root, length) => {
                let size = window(root).map_or(descriptor(root).size, |own| own.end - own.start);
                (size + 1).saturating_sub(length)
            }
            ExtraField::InitShadow(root) => descriptor(root).init_shadow.0,
            ExtraField::RaceShadow(root) => descriptor(root).race_shadow.0,
            ExtraField::Footprint(root) => descriptor(root).footprint.0,
            ExtraField::Tag(root) => table(Table::address) + self.tag_of_root(running, root),
        }
    }
}

impl CheckedLaunch {
    /// Whether the kernel may wait for memory to change.
    pub fn may_wait(&self) -> bool {
        self.compiled.flat.sync.loops.values().any(|own| own.waits_at.is_some())
    }

    /// Whether the size of its clusters may matter to the kernel.
    pub fn knows_of_clusters(&self) -> bool {
        self.compiled.flat.hopper.knows_of_clusters
    }

    pub(super) fn descriptor(&self, base: u64, reached: &Reached) -> Descriptor {
        Descriptor {
            init_shadow: address(&reached.init_shadow).into(),
            race_shadow: address(&reached.race_shadow).into(),
            footprint: reached.footprint.map_or(0, |start| address(&self.footprint) + start).into(),
            is_freed: reached.is_freed.into(),
            ..Descriptor::global(base, reached.object.size)
        }
    }
}
