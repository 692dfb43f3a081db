//! Work that a library's stand-in does on the host, where NVIDIA's library would launch kernels.
//!
//! It runs in stream order, and reaches device memory only through [`BlasMemory`], which checks it.

use std::ops::Range;
use std::sync::Arc;

use gpusan_core::fault::{Access, AccessMode, Fault, Use};
use gpusan_core::launch::Touched;
use gpusan_core::memory::Region;
use gpusan_core::ranges::RangeSet;
use gpusan_core::site::DeviceSite;
use rustc_hash::FxHashMap;

use super::allocations::Backing;
use super::loans::Loans;
use super::routine_notes::RoutineNotes;
use super::transfer::{Block, Extent, Side};

/// A fault that ends a routine. The library's call has long returned, so it is no error code.
pub type RoutineFault = Box<Fault>;

pub trait Routine: Send + Sync {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault>;
}

/// A routine, and the memory that the program gave its library to work in.
pub struct WithWorkspace {
    pub routine: Arc<dyn Routine>,
    pub address: u64,
    /// At least 1.
    pub bytes: u64,
}

impl Routine for WithWorkspace {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let extent = Extent::linear(self.bytes);
        let block = (operands.locate)(Side::device(self.address), extent, AccessMode::Write);
        self.routine.run(operands)?;
        operands.touched.extend(block?.touched(AccessMode::Write));
        Ok(())
    }
}

/// Checks the bounds of an operand.
type Locate<'a> = &'a dyn Fn(Side, Extent, AccessMode) -> Result<Block, RoutineFault>;

pub struct BlasMemory<'a> {
    locate: Locate<'a>,
    inputs: Vec<Block>,
    outputs: Vec<Block>,
    touched: Vec<Touched>,
    unwritten: Option<Fault>,
    pub(super) loans: Loans,
    outside_view: Option<Fault>,
    pub notes: &'a mut RoutineNotes,
}

/// A place for results, within bounds.
pub struct OutputSlot(usize);

/// Gives what the routine touched, and its first fault.
pub fn run(
    routine: &dyn Routine,
    locate: Locate,
    notes: &mut RoutineNotes,
) -> (Vec<Touched>, Option<Fault>) {
    let (inputs, outputs, touched, loans) = Default::default();
    let mut operands = BlasMemory {
        locate,
        inputs,
        outputs,
        touched,
        unwritten: None,
        loans,
        outside_view: None,
        notes,
    };
    let stopped = routine.run(&mut operands).err().map(|fault| *fault);
    let overlap = overlap(&operands.inputs, &operands.outputs);
    let BlasMemory { outputs, mut touched, unwritten, outside_view, .. } = operands;
    if stopped.is_none() {
        outputs.iter().for_each(Block::mark_written);
    }
    // A stopped routine lists its outputs too, so that the policy can link their holes to its fault.
    touched.extend(outputs.iter().filter_map(|output| output.touched(AccessMode::Write)));
    (touched, stopped.or(outside_view).or(overlap).or(unwritten))
}

/// The fault of outputs that share bytes with each other or with inputs. Columns that only interleave share none.
fn overlap(inputs: &[Block], outputs: &[Block]) -> Option<Fault> {
    let mut written: FxHashMap<_, (&Region, u64, Vec<_>)> = FxHashMap::default();
    for output in outputs {
        let (region, touched) = output.region().zip(output.touched(AccessMode::Write))?;
        let (_, total, ranges) = written.entry(region.id).or_insert((region, 0, Vec::new()));
        *total += output.extent.bytes();
        ranges.extend_from_slice(touched.bytes.ranges());
    }
    let faults = written.into_values().filter_map(|(region, total, mut ranges)| {
        ranges.sort_by_key(|range| range.start);
        let bytes = RangeSet::from_iter(ranges);
        let is_written = |range: &Range<u64>| {
            let next = bytes.ranges().partition_point(|it| it.end <= range.start);
            bytes.ranges().get(next).is_some_and(|it| it.start < range.end)
        };
        let beside =
            inputs.iter().filter(|input| input.region().is_some_and(|it| it.id == region.id));
        let mut read = beside.filter_map(|input| input.touched(AccessMode::Read));
        let with_input = read.any(|input| input.bytes.ranges().iter().any(is_written));
        (with_input || bytes.total() < total).then_some((region, with_input))
    });
    let (region, with_input) = faults.min_by_key(|(region, _)| region.base)?;
    Some(Fault::OverlappingOperands { object: Some(region.object()), with_input })
}

impl BlasMemory<'_> {
    /// Checks an operand's bounds, and that it starts at a multiple of `alignment`.
    pub fn block(
        &mut self,
        side: Side,
        extent: Extent,
        alignment: u64,
        mode: AccessMode,
    ) -> Result<Block, RoutineFault> {
        self.notes.seek(side, extent, alignment);
        let block = (self.locate)(side, extent, mode)?;
        self.notes.found(&block, mode);
        self.outside_view = self.outside_view.take().or_else(|| self.loans.check(&block, mode));
        match &block.place {
            Backing::Allocated { region, offset } if !side.address.is_multiple_of(alignment) => {
                let (access, object) = (Access { mode, bytes: alignment }, Some(region.object()));
                let (offset, alignment) = (*offset as i64, alignment as u32);
                Err(Box::new(Fault::Misaligned { access, object, offset, alignment }))
            }
            _ => Ok(block),
        }
    }

    /// The rows of an input, one after the other. The extent must not be empty.
    pub fn read(
        &mut self,
        side: Side,
        extent: Extent,
        alignment: u64,
    ) -> Result<Vec<u8>, RoutineFault> {
        let block = self.block(side, extent, alignment, AccessMode::Read)?;
        let bytes = self.copy_of(&block);
        self.inputs.push(block);
        Ok(bytes)
    }

    /// Runs `read`, whose inputs may be the outputs: each element is read just before it is written.
    pub fn in_place<T>(&mut self, is_in_place: bool, read: impl FnOnce(&mut Self) -> T) -> T {
        let apart = self.inputs.len();
        let values = read(self);
        if is_in_place {
            self.inputs.truncate(apart);
        }
        values
    }

    fn copy_of(&mut self, block: &Block) -> Vec<u8> {
        let Block { extent, pitch, .. } = *block;
        self.touched.extend(block.touched(AccessMode::Read));
        if let Some(Fault::UninitializedCopy { object, first, .. }) = block.check_written() {
            let (object, offset, used_at) = (Some(object), first as i64, DeviceSite::default());
            let fault = Fault::UninitializedUse { object, offset, used: Use::Stored, used_at };
            self.unwritten.get_or_insert(fault);
        }
        let mut bytes = Vec::with_capacity(extent.bytes() as usize);
        for row in extent.rows(pitch) {
            let start = block.first_byte().wrapping_add(row as usize);
            // SAFETY: the block was checked to lie in memory that it keeps alive.
            bytes.extend(unsafe { std::slice::from_raw_parts(start, extent.width as usize) });
        }
        bytes
    }

    /// The extent must not be empty.
    pub fn output(
        &mut self,
        side: Side,
        extent: Extent,
        alignment: u64,
    ) -> Result<OutputSlot, RoutineFault> {
        let block = self.block(side, extent, alignment, AccessMode::Write)?;
        self.outputs.push(block);
        Ok(OutputSlot(self.outputs.len() - 1))
    }

    /// Fills an output's rows, one after the other.
    pub fn write(&mut self, OutputSlot(index): OutputSlot, bytes: &[u8]) {
        let block = &self.outputs[index];
        self.notes.before_write(block, bytes);
        let rows = bytes.chunks(block.extent.width as usize);
        for (offset, row) in block.extent.rows(block.pitch).zip(rows) {
            // SAFETY: as in `read`, and no chunk is longer than a row.
            unsafe { block.first_byte().add(offset as usize).copy_from(row.as_ptr(), row.len()) };
        }
    }
}
