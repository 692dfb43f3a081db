//! The structures that describe batches of copies. The driver and the CUDA runtime share them.

use super::In;
use super::pool::MemoryLocation;
use crate::error::{Result, require};
use crate::model::HostChecks;
use crate::model::arrays::{ArrayCopy, CopyEnd};
use crate::model::transfer::{Copy, Extent, Pitch, Side};

pub struct BatchedCopy {
    pub copy: Copy,
    /// Whether the caller may reuse the source as soon as the call returns.
    pub reads_during_call: bool,
}

impl BatchedCopy {
    /// `order` is a `CUmemcpySrcAccessOrder`.
    fn new(copy: Copy, order: u32) -> Result<Self> {
        const DURING_CALL: u32 = 2;
        require!((1..=3).contains(&order), "the `srcAccessOrder` of a copy is not set");
        Ok(Self { copy, reads_during_call: order == DURING_CALL })
    }
}

/// `CUmemcpyAttributes`
#[repr(C)]
pub struct CopyAttributes {
    order: u32,
    _hints: [MemoryLocation; 2],
    _flags: u32,
}

/// For each attribute of a batch of `count` parts, the first part that has it.
pub fn starts_of_attributes(
    firsts: In<usize>,
    attribute_count: usize,
    count: usize,
) -> Result<Vec<usize>> {
    require!(
        (1..=count).contains(&attribute_count),
        "the batch has {count} parts and {attribute_count} attributes"
    );
    let firsts = firsts.all(attribute_count)?;
    require!(
        firsts[0] == 0 && firsts.is_sorted_by(|a, b| a < b) && firsts[attribute_count - 1] < count,
        "the attributes' indices must start at 0, rise, and stay below the number of parts"
    );
    Ok(firsts)
}

/// Each of `attributes` holds from the copy that `firsts` names for it.
pub fn linear_copies(
    [to, from, sizes]: [In<u64>; 3],
    count: usize,
    (attributes, firsts): (In<CopyAttributes>, In<usize>),
    attribute_count: usize,
) -> Result<Vec<BatchedCopy>> {
    let firsts = starts_of_attributes(firsts, attribute_count, count)?;
    let read = |index| {
        let [to, from, size] = [to, from, sizes].map(|all| all.at(index).get());
        let size = size?;
        require!(size > 0, "copy {index} of the batch is empty");
        let own = attributes.at(firsts.partition_point(|&first| first <= index) - 1).get()?;
        BatchedCopy::new(Copy::linear(Side::any(to?), Side::any(from?), size), own.order)
    };
    (0..count).map(read).collect()
}

/// `CUmemcpy3DOperand`
#[repr(C)]
struct BoxSide {
    kind: u32,
    /// An address with its row's length and its slice's height, or an array with a position.
    fields: [u64; 4],
}

/// `CUDA_MEMCPY3D_BATCH_OP`
#[repr(C)]
pub struct BoxCopy {
    from: BoxSide,
    to: BoxSide,
    extent: [u64; 3],
    order: u32,
    _flags: u32,
}

impl BoxSide {
    const POINTER: u32 = 1;
    const ARRAY: u32 = 2;

    /// `element` is the size of what widths count.
    fn read(&self, Extent { width, height, .. }: Extent, element: u64) -> Result<CopyEnd> {
        let [first, along, rows, slices] = self.fields;
        let along = along.saturating_mul(element);
        if self.kind == Self::ARRAY {
            return Ok(CopyEnd::Array { handle: first, at: [along, rows, slices] });
        }
        require!(self.kind == Self::POINTER, "there is no type of operand {}", self.kind);
        // A length or height of 0 stands for no padding.
        let (row, rows) =
            (if along == 0 { width } else { along }, if rows == 0 { height } else { rows });
        require!(
            width <= row && height <= rows,
            "a copy is wider or higher than its rows and slices"
        );
        Ok(CopyEnd::Memory(Side {
            pitch: Pitch { row, slice: row.saturating_mul(rows) },
            ..Side::any(first)
        }))
    }
}

impl BoxCopy {
    /// The handle of an array that it names.
    pub fn array(&self) -> Option<u64> {
        [&self.from, &self.to]
            .into_iter()
            .find(|side| side.kind == BoxSide::ARRAY)
            .map(|side| side.fields[0])
    }

    pub fn read(&self, host: &HostChecks) -> Result<BatchedCopy> {
        let array = self.array().map(|handle| host.arrays.get(handle)).transpose()?;
        let ([width, height, depth], element) =
            (self.extent, array.map_or(1, |it| it.shape.format.bytes().into()));
        let extent = Extent { width: width.saturating_mul(element), height, depth };
        require!(extent.bytes() > 0, "a copy of the batch is empty");
        let (to, from) = (self.to.read(extent, element)?, self.from.read(extent, element)?);
        BatchedCopy::new(
            host.resolve_copy(&ArrayCopy { to, from, extent, wraps: false })?,
            self.order,
        )
    }
}

const _: () =
    assert!(size_of::<BoxCopy>() == size_of::<cudarc::driver::sys::CUDA_MEMCPY3D_BATCH_OP>());
