//! Turns a launch of a kernel into a launch of its checked twin.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Gap;
use gpusan_core::launch::Checks;
use gpusan_core::omission::{Obstacle, Omission};
use gpusan_core::site::Dim3;

use crate::Checker;
use crate::allocations::Target;
use crate::device::{Buffer, DeviceError, Dispatch, Stream};
use crate::heap::Heap;
use crate::kernel::{Compilation, Compiled, Kernel, Unready};
use crate::layout::{LAUNCH_TAGS, ObjectRecord, cell};
use crate::plan::{Plan, Reached};
use crate::program::Program;
use crate::variant::{Field, Variant};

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

/// A checked launch. It owns what the kernel uses, so it must outlive the launch.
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
    pub(crate) gaps: Vec<Omission>,
    table: Option<Arc<Buffer>>,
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
        kernel: &mut Kernel,
        request: &Request,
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

    fn try_prepare(&mut self, kernel: &mut Kernel, request: &Request) -> Result<Prepared, Unready> {
        let program = kernel.program(self.limits.stack_bytes)?;
        self.launches += 1;
        self.has_unseen_heap |= program.uses_heap && !program.may_replace_heap;
        let mut plan = self.plan(&program, request);
        if let Some((most, loss)) = kernel.fallback() {
            plan.limit_checks(most, loss);
        }
        if program.stores_pointers {
            self.allocations.note_escapes(request.parameters);
        }
        if self.checks.init && !plan.checks.init {
            self.assume_written(request.stream, request.parameters)?;
        }
        self.find_reached(&mut plan);
        self.make_shadows(&mut plan)?;
        let variant = Variant {
            checks: plan.checks,
            roots: plan.roots(),
            shared: plan.shared_layout(self.device.shared_bytes_per_block()),
            records_touched: plan.touched_bytes > 0,
            max_registers: plan.max_registers(kernel.registers),
        };
        let compiled = kernel.compiled(self.device.clone(), program.clone(), variant)?;
        Ok(self.dispatch(compiled, plan)?)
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
            self.prepare_heap(program, request.stream)?;
        }
        let mut parameters = request.parameters.to_vec();
        parameters.resize(program.parameter_bytes.next_multiple_of(8), 0);
        for &field in &compiled.interface.fields {
            parameters
                .extend(self.field_value(field, request, &running, &plan.values).to_le_bytes());
        }
        let shared = compiled.variant.shared.dynamic_bytes(program, request);
        let (code, grid, block) = (compiled.code.code, request.grid, request.block);
        let dispatch =
            Dispatch { code, grid, block, dynamic_shared_bytes: shared as u32, parameters };
        Ok(Prepared::Checked { dispatch, running })
    }

    fn prepare_heap(&mut self, program: &Program, stream: Stream) -> Result<(), DeviceError> {
        let (device, launch) = (&self.device, self.launches);
        if self.heap.is_none() && program.replaces_heap() {
            let limit = self.limits.heap_bytes;
            self.heap = Some(Heap::new(device, limit, self.checks, stream, launch)?);
        }
        self.heap.iter_mut().try_for_each(|heap| heap.prepare(device, stream, launch))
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
        match field {
            Field::Log => self.log.address(),
            Field::StopFlag => self.log.flag_address,
            Field::Launch => running.number.into(),
            Field::LaunchTag => (self.launches % LAUNCH_TAGS) << cell::LAUNCH_SHIFT,
            Field::DynamicBytes => request.dynamic_shared_bytes.into(),
            Field::Table => address(&running.table),
            Field::TableLength => running.reached.len() as u64,
            Field::Heap => self.heap.as_ref().map_or(0, Heap::address),
            Field::IsOpen => {
                // A cooperative grid meets in memory of the driver's own.
                let is_cooperative = request.cooperative_registers.is_some();
                (running.compiled.program.is_open || self.has_unseen_heap || is_cooperative).into()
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
    /// Whether the kernel may wait for memory to change.
    pub fn may_wait(&self) -> bool {
        self.compiled.program.sync.loops.values().any(|own| own.waits_at.is_some())
    }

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
