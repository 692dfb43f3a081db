//! Work that a library's stand-in does on the host, where NVIDIA's library would launch kernels.
//!
//! It runs in stream order, and reaches device memory only through [`BlasMemory`], which checks it.

use gpusan_core::fault::{AccessMode, Fault, Use};
use gpusan_core::launch::Touched;
use gpusan_core::site::DeviceSite;

use super::loans::Loans;
use super::transfer::{Block, Extent, Side};

/// A fault that ends a routine. The library's call has long returned, so it is no error code.
pub type RoutineFault = Box<Fault>;

pub trait Routine: Send + Sync {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault>;
}

/// Checks the bounds of an operand.
type Locate<'a> = &'a dyn Fn(Side, Extent, AccessMode) -> Result<Block, RoutineFault>;

pub struct BlasMemory<'a> {
    locate: Locate<'a>,
    outputs: Vec<Block>,
    touched: Vec<Touched>,
    unwritten: Option<Fault>,
    pub(super) loans: Loans,
    outside_view: Option<Fault>,
}

/// A place for results, within bounds.
pub struct OutputSlot(usize);

/// Gives what the routine touched, and its first fault.
pub fn run(routine: &dyn Routine, locate: Locate) -> (Vec<Touched>, Option<Fault>) {
    let mut operands = BlasMemory {
        locate,
        outputs: Vec::new(),
        touched: Vec::new(),
        unwritten: None,
        loans: Loans::default(),
        outside_view: None,
    };
    let stopped = routine.run(&mut operands).err().map(|fault| *fault);
    let BlasMemory { outputs, mut touched, unwritten, outside_view, .. } = operands;
    if stopped.is_none() {
        outputs.iter().for_each(Block::mark_written);
    }
    // A stopped routine lists its outputs too, so that the policy can link their holes to its fault.
    touched.extend(outputs.iter().filter_map(|output| output.touched(AccessMode::Write)));
    (touched, stopped.or(outside_view).or(unwritten))
}

impl BlasMemory<'_> {
    fn checked(
        &mut self,
        side: Side,
        extent: Extent,
        mode: AccessMode,
    ) -> Result<Block, RoutineFault> {
        let block = (self.locate)(side, extent, mode)?;
        self.outside_view = self.outside_view.take().or_else(|| self.loans.check(&block, mode));
        Ok(block)
    }

    /// The rows of an input, one after the other. The extent must not be empty.
    pub fn read(&mut self, side: Side, extent: Extent) -> Result<Vec<u8>, RoutineFault> {
        let block = self.checked(side, extent, AccessMode::Read)?;
        self.touched.extend(block.touched(AccessMode::Read));
        if let Some(Fault::UninitializedCopy { object, first, .. }) = block.check_written() {
            let (object, offset, used_at) = (Some(object), first as i64, DeviceSite::default());
            let fault = Fault::UninitializedUse { object, offset, used: Use::Stored, used_at };
            self.unwritten.get_or_insert(fault);
        }
        let mut bytes = Vec::with_capacity(extent.bytes() as usize);
        for row in extent.rows(side.pitch) {
            let start = block.first_byte().wrapping_add(row as usize);
            // SAFETY: the block was checked to lie in memory that it keeps alive.
            bytes.extend(unsafe { std::slice::from_raw_parts(start, extent.width as usize) });
        }
        Ok(bytes)
    }

    /// The extent must not be empty.
    pub fn output(&mut self, side: Side, extent: Extent) -> Result<OutputSlot, RoutineFault> {
        let block = self.checked(side, extent, AccessMode::Write)?;
        self.outputs.push(block);
        Ok(OutputSlot(self.outputs.len() - 1))
    }

    /// Fills an output's rows, one after the other.
    pub fn write(&mut self, OutputSlot(index): OutputSlot, bytes: &[u8]) {
        let block = &self.outputs[index];
        let rows = bytes.chunks(block.extent.width as usize);
        for (offset, row) in block.extent.rows(block.pitch).zip(rows) {
            // SAFETY: as in `read`, and no chunk is longer than a row.
            unsafe { block.first_byte().add(offset as usize).copy_from(row.as_ptr(), row.len()) };
        }
    }
}
