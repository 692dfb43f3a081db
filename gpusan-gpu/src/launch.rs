//! Turns a launch of a kernel into a launch of its checked twin.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::{Gap, Object};
use gpusan_core::launch::Checks;
use gpusan_core::site::Dim3;

use crate::Checker;
use crate::allocations::{Allocation, Known, Target};
use crate::device::{Buffer, DeviceError, Dispatch, Stream};
use crate::kernel::{Compiled, Kernel, unchecked};
use crate::layout::{LAUNCH_TAGS, ObjectRecord, TOUCHED_GROUP_BYTES, cell};
use crate::program::{Outer, Place, Program, Usage};
use crate::variant::{Field, Resolved, RootKind, Shadows, SharedLayout, Variant, resolve};

/// The most bytes of allocations that get race cells because a loaded pointer may lead to them.
const INDIRECT_BYTES: u64 = 256 << 20;
/// The largest allocation whose touched bytes are recorded.
const LARGEST_TOUCHED: u64 = 512 << 20;

/// A launch that the program has asked for, and that the driver would accept.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    /// Laid out as the kernel declares them.
    pub parameters: &'a [u8],
    pub checks: Checks,
    pub stream: Stream,
    /// Whether to find out which bytes it touches, at the cost of an allocation and a copy.
    pub record_touched: bool,
    /// For a cooperative launch, the original kernel's registers, since as many blocks must fit.
    pub cooperative_registers: Option<u32>,
}

pub enum Prepared {
    /// Launch this in place of the original, on the same stream.
    Checked { dispatch: Dispatch, running: Running },
    /// Launch the original, and tell [`Checker::assume_written`].
    Unchecked(Gap),
}

/// A checked launch. It owns what the kernel uses, so it must outlive the launch and any graph
/// that holds it.
pub struct Running {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) number: u32,
    pub(crate) grid: Dim3,
    pub(crate) block: Dim3,
    pub(crate) dynamic_shared_bytes: u32,
    pub(crate) checks: Checks,
    /// For each outer root its allocation's base, and then the base of each in the table.
    pub(crate) bases: Vec<Option<u64>>,
    pub(crate) reached: BTreeMap<u64, Reached>,
    pub(crate) touched: Option<Arc<Buffer>>,
    /// What its size, and not its code, leaves unchecked.
    pub(crate) gaps: Vec<&'static str>,
    table: Option<Arc<Buffer>>,
}

/// An allocation that a launch may reach.
pub(crate) struct Reached {
    pub object: Arc<Object>,
    pub is_freed: bool,
    usage: Usage,
    states: Option<Arc<Buffer>>,
    cells: Option<Arc<Buffer>>,
    /// Where its bitmaps start among the launch's.
    pub touched: Option<u64>,
}

impl Reached {
    fn new(allocation: &Allocation) -> Self {
        let (object, is_freed) = (allocation.object.clone(), allocation.is_freed);
        Self { object, is_freed, usage: Usage::default(), states: None, cells: None, touched: None }
    }
}

fn address(buffer: &Option<Arc<Buffer>>) -> u64 {
    buffer.as_ref().map_or(0, |buffer| buffer.address)
}

/// A launch as it is being worked out.
struct Plan<'a> {
    program: &'a Program,
    request: &'a Request<'a>,
    checks: Checks,
    values: Vec<u64>,
    targets: Vec<Target>,
    reached: BTreeMap<u64, Reached>,
    touched_bytes: u64,
    gaps: Vec<&'static str>,
}

impl Plan<'_> {
    fn roots(&self) -> Vec<RootKind> {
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
    fn shared_layout(&mut self, limit: u32) -> SharedLayout {
        /// For the padding between variables, and what the driver keeps.
        const SLACK: u64 = 1024;
        /// With more, fewer blocks may fit on a multiprocessor than a cooperative launch counts on.
        const COOPERATIVE_LIMIT: u64 = 4096;
        let (program, checks) = (self.program, self.checks);
        let own = u64::from(self.request.dynamic_shared_bytes);
        let has_shared = program.static_shared_bytes() > 0 || program.dynamic_shared().is_some();
        let wanted = SharedLayout {
            barrier_slots: checks.sync && program.sync.may_diverge,
            states: checks.init && has_shared,
            cells: checks.race && has_shared,
        };
        let limit = self.request.cooperative_registers.map_or(limit.into(), |_| COOPERATIVE_LIMIT);
        let fits = |layout: &SharedLayout| {
            program.static_shared_bytes() + layout.dynamic_bytes(program, own) + SLACK <= limit
        };
        let without_states = SharedLayout { states: false, ..wanted };
        let choices = [
            wanted,
            without_states,
            SharedLayout { cells: false, ..wanted },
            SharedLayout { cells: false, ..without_states },
        ];
        let layout = choices.into_iter().find(fits).unwrap_or_default();
        let losses = [
            (
                layout.states != wanted.states,
                "reads of unwritten shared memory were not checked, for want of room",
            ),
            (
                layout.cells != wanted.cells,
                "races in shared memory were not checked, for want of room",
            ),
            (
                layout.barrier_slots != wanted.barrier_slots,
                "barriers were not checked, for want of room",
            ),
        ];
        self.gaps.extend(losses.iter().filter(|(is_lost, _)| *is_lost).map(|(_, gap)| gap));
        layout
    }

    /// The most registers to use, given how many the original does.
    ///
    /// Left alone, the compiler gives the rare paths all that they ask for, and fewer blocks fit on a
    /// multiprocessor. The factors are the best measured.
    fn max_registers(&self, original: Option<u32>) -> u32 {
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
    /// Rewrites the kernel if it has not been for such a launch, and queues what must come first.
    pub fn prepare(&mut self, kernel: &mut Kernel, request: &Request) -> Prepared {
        self.try_prepare(kernel, request).unwrap_or_else(Prepared::Unchecked)
    }

    fn try_prepare(&mut self, kernel: &mut Kernel, request: &Request) -> Result<Prepared, Gap> {
        let no_room = |error: DeviceError| unchecked(&format!("needs memory for them ({error})"));
        let program = kernel.program()?;
        self.launches += 1;
        self.has_device_heap |= program.allocates;
        let mut plan = self.plan(&program, request);
        if program.stores_pointers {
            self.allocations.note_escapes(request.parameters);
        }
        if self.checks.init && !plan.checks.init {
            self.assume_written(request.stream, request.parameters).map_err(no_room)?;
        }
        self.find_reached(&mut plan);
        self.make_shadows(&mut plan).map_err(no_room)?;
        let variant = Variant {
            checks: plan.checks,
            roots: plan.roots(),
            shared: plan.shared_layout(self.device.shared_bytes_per_block()),
            records_touched: plan.touched_bytes > 0,
            max_registers: plan.max_registers(kernel.registers),
        };
        let compiled = kernel.compiled(&self.device, variant)?;
        self.dispatch(compiled, plan).map_err(no_room)
    }

    fn plan<'a>(&self, program: &'a Program, request: &'a Request<'a>) -> Plan<'a> {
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
    fn find_reached(&self, plan: &mut Plan) {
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
            plan.gaps.push("races through loaded pointers were checked in only some allocations");
        }
    }

    fn make_shadows(&mut self, plan: &mut Plan) -> Result<(), DeviceError> {
        let stream = plan.request.stream;
        let is_unsure =
            |allocation: &Allocation| allocation.known != Known::Written || stream.capturing;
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
                    plan.gaps.push("stream races were not checked in allocations over 512 MiB");
                    continue;
                }
                reached.touched = Some(plan.touched_bytes);
                plan.touched_bytes += reached.object.size.div_ceil(32) * TOUCHED_GROUP_BYTES;
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, compiled: Arc<Compiled>, plan: Plan) -> Result<Prepared, DeviceError> {
        let (request, program) = (plan.request, plan.program);
        let base =
            |target: &Target| if let Target::One(base) = *target { Some(base) } else { None };
        let mut running = Running {
            number: self.launches as u32,
            grid: request.grid,
            block: request.block,
            dynamic_shared_bytes: request.dynamic_shared_bytes,
            checks: request.checks,
            bases: plan.targets.iter().map(base).collect(),
            reached: plan.reached,
            touched: (plan.touched_bytes > 0)
                .then(|| Buffer::new(&self.device, plan.touched_bytes, 0))
                .transpose()?,
            gaps: plan.gaps,
            table: None,
            compiled: compiled.clone(),
        };
        if compiled.interface.fields.contains(&Field::Table) {
            self.make_table(&mut running)?;
        }
        let mut parameters = request.parameters.to_vec();
        parameters.resize(program.parameter_bytes.next_multiple_of(8), 0);
        for &field in &compiled.interface.fields {
            parameters
                .extend(self.field_value(field, request, &running, &plan.values).to_le_bytes());
        }
        let shared =
            compiled.variant.shared.dynamic_bytes(program, request.dynamic_shared_bytes.into());
        let (code, grid, block) = (compiled.code.code, request.grid, request.block);
        let dispatch =
            Dispatch { code, grid, block, dynamic_shared_bytes: shared as u32, parameters };
        Ok(Prepared::Checked { dispatch, running })
    }

    fn make_table(&mut self, running: &mut Running) -> Result<(), DeviceError> {
        let first_id = running.compiled.program.objects.len() + running.bases.len();
        let records = running
            .reached
            .keys()
            .zip(first_id as u32..)
            .map(|(&base, id)| ObjectRecord { id, ..running.record(base) });
        let bytes: Vec<u8> = records.flat_map(|record| record.bytes()).collect();
        let table = match self.table.take() {
            Some((known, table)) if known == bytes => table,
            _ => {
                let table = Buffer::new(&self.device, bytes.len() as u64, 0)?;
                self.device.write(table.address, &bytes).map(|()| table)?
            }
        };
        running.bases.extend(running.reached.keys().copied().map(Some));
        running.table = Some(table.clone());
        self.table = Some((bytes, table));
        Ok(())
    }

    fn field_value(
        &self,
        field: Field,
        request: &Request,
        running: &Running,
        values: &[u64],
    ) -> u64 {
        let record =
            |root: usize| running.bases[root].map(|base| running.record(base)).unwrap_or_default();
        let tag = if request.stream.capturing { LAUNCH_TAGS } else { self.launches % LAUNCH_TAGS };
        match field {
            Field::Log => self.log.address(),
            Field::StopFlag => self.log.flag_address,
            Field::Launch => running.number.into(),
            Field::LaunchTag => tag << cell::LAUNCH_SHIFT,
            Field::DynamicBytes => request.dynamic_shared_bytes.into(),
            Field::Table => address(&running.table),
            Field::TableLength => running.reached.len() as u64,
            Field::IsOpen => {
                // A cooperative grid meets in memory of the driver's own.
                let is_cooperative = request.cooperative_registers.is_some();
                (running.compiled.program.is_open || self.has_device_heap || is_cooperative).into()
            }
            Field::Value(root) => values[root],
            Field::Base(root) => record(root).base,
            Field::Limit(root, _) if record(root).is_freed => 0,
            Field::Limit(root, length) => (record(root).size + 1).saturating_sub(length.into()),
            Field::States(root) => record(root).states,
            Field::Cells(root) => record(root).cells,
            Field::Touched(root) => record(root).touched,
            Field::Record(root) => {
                let position = running.reached.range(..record(root).base).count();
                address(&running.table) + position as u64 * ObjectRecord::BYTES as u64
            }
        }
    }
}

impl Running {
    fn record(&self, base: u64) -> ObjectRecord {
        let reached = &self.reached[&base];
        ObjectRecord {
            base,
            size: reached.object.size,
            states: address(&reached.states),
            cells: address(&reached.cells),
            touched: reached.touched.map_or(0, |start| address(&self.touched) + start),
            id: 0,
            is_freed: reached.is_freed,
        }
    }
}
