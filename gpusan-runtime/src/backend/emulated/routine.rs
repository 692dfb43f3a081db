//! Work that a library's stand-in does on the host, where NVIDIA's library would launch kernels.
//!
//! It runs in stream order, and reaches device memory only through [`Operands`], which checks it.

use gpusan_core::fault::{Access, AccessMode, Fault, Use};
use gpusan_core::launch::Touched;
use gpusan_core::site::DeviceSite;

use super::Device;
use super::scheduler::Ran;
use super::transfer::first_byte;
use crate::model::clock::Seq;
use crate::model::transfer::{Block, Extent, Side};

/// A fault that ends a routine. The library's call has long returned, so it is no error code.
pub type Stopped = Box<Fault>;

pub trait Routine: Send + Sync {
    fn run(&self, operands: &mut Operands) -> Result<(), Stopped>;
}

pub struct Operands {
    device: &'static Device,
    seq: Seq,
    outputs: Vec<Block>,
    touched: Vec<Touched>,
    unwritten: Option<Fault>,
}

/// A place for results, within bounds.
pub struct Output(usize);

pub(super) fn run(device: &'static Device, seq: Seq, routine: &dyn Routine) -> Ran {
    let mut operands =
        Operands { device, seq, outputs: Vec::new(), touched: Vec::new(), unwritten: None };
    let stopped = routine.run(&mut operands).err().map(|fault| *fault);
    let Operands { outputs, mut touched, unwritten, .. } = operands;
    // Even after a fault, so that one fault stays one finding.
    outputs.iter().for_each(Block::mark_written);
    touched.extend(outputs.iter().filter_map(|output| output.touched(AccessMode::Write)));
    Ran { touched, fault: stopped.or(unwritten), ..Ran::default() }
}

impl Operands {
    fn block(&self, side: Side, extent: Extent, mode: AccessMode) -> Result<Block, Stopped> {
        let access = Access { mode, bytes: extent.span(side.pitch) };
        let driver = self.device.lock();
        let place = driver.host.allocations.place_as_of(self.seq, side.address, access, false);
        if place.is_err() && mode == AccessMode::Write {
            driver.host.forgive_target(side, extent);
        }
        Ok(Block { place: place?, pitch: side.pitch, extent })
    }

    /// The rows of an input, one after the other. The extent must not be empty.
    pub fn read(&mut self, side: Side, extent: Extent) -> Result<Vec<u8>, Stopped> {
        let block = self.block(side, extent, AccessMode::Read)?;
        self.touched.extend(block.touched(AccessMode::Read));
        if let Some(Fault::UninitializedCopy { object, first, .. }) = block.check_written() {
            let (object, offset, used_at) = (Some(object), first as i64, DeviceSite::default());
            let fault = Fault::UninitializedUse { object, offset, used: Use::Stored, used_at };
            self.unwritten.get_or_insert(fault);
        }
        let mut bytes = Vec::with_capacity(extent.bytes() as usize);
        for row in extent.rows(side.pitch) {
            let start = first_byte(&block).wrapping_add(row as usize);
            // SAFETY: the block was checked to lie in memory that it keeps alive.
            bytes.extend(unsafe { std::slice::from_raw_parts(start, extent.width as usize) });
        }
        Ok(bytes)
    }

    /// The extent must not be empty.
    pub fn output(&mut self, side: Side, extent: Extent) -> Result<Output, Stopped> {
        self.outputs.push(self.block(side, extent, AccessMode::Write)?);
        Ok(Output(self.outputs.len() - 1))
    }

    /// Fills an output's rows, one after the other.
    pub fn write(&mut self, Output(index): Output, bytes: &[u8]) {
        let block = &self.outputs[index];
        let rows = bytes.chunks(block.extent.width as usize);
        for (offset, row) in block.extent.rows(block.pitch).zip(rows) {
            // SAFETY: as in `read`, and no chunk is longer than a row.
            unsafe { first_byte(block).add(offset as usize).copy_from(row.as_ptr(), row.len()) };
        }
    }
}
