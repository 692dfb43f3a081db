//! Copies and memsets done by a kernel, for memory that only kernels may touch.

use gpusan_core::site::Dim3;

use super::{Checker, Rows};
use crate::device::{Dispatch, LoadedCode, Result, Stream};

const PTX: &str = include_str!("../../device/bytes.ptx");

/// Where the bytes of some rows come from.
#[derive(Clone, Copy, Debug)]
pub enum ByteSource {
    /// As many rows of the same width, in memory that kernels can read.
    Rows { address: u64, pitch: u64 },
    /// These bytes over and over, from the start of each row.
    Pattern([u8; 4]),
}

impl Checker {
    /// Queues the writing of `to`. The record of written bytes does not change.
    pub fn write_by_kernel(&mut self, stream: Stream, to: Rows, from: ByteSource) -> Result<()> {
        const BLOCK: u32 = 256;
        const MOST_BLOCKS: u64 = 4096;
        let kernel = match &mut self.bytes_kernel {
            Some(kernel) => kernel,
            none => none.insert(LoadedCode::new(&self.device, PTX, "gpusan_bytes")?),
        };
        let (address, pitch, pattern) = match from {
            ByteSource::Rows { address, pitch } => (address, pitch, 0),
            ByteSource::Pattern(bytes) => (0, 0, u32::from_le_bytes(bytes).into()),
        };
        let values = [to.address, to.pitch, address, pitch, pattern, to.width, to.height];
        let blocks = (to.width * to.height).div_ceil(BLOCK.into()).clamp(1, MOST_BLOCKS);
        let dispatch = Dispatch {
            code: kernel.code,
            grid: Dim3::new(blocks as u32, 1, 1),
            block: Dim3::new(BLOCK, 1, 1),
            dynamic_shared_bytes: 0,
            parameters: values.into_iter().flat_map(u64::to_le_bytes).collect(),
        };
        self.device.launch(stream, &dispatch)
    }
}
