//! Where the elements of a tensor's box lie, in global and in shared memory.

use gpusan_core::hopper::BadCopy;
use gpusan_core::tensor_map::TensorMap;

/// Bulk copies and swizzles move aligned pieces of this size.
pub const PIECE: u64 = 16;
/// What each 16 bits outside a tensor become, if its map asks for NaN.
pub const NAN_FILL: u64 = 0x7ff7_7ff7_7ff7_7ff7;

/// Permutes the pieces of each span of `16 << mode` bytes by the number of its 128-byte line.
pub fn swizzled(address: u64, mode: u8, first_line: u64) -> u64 {
    address ^ ((address >> 7).wrapping_sub(first_line) & ((1 << mode) - 1)) << 4
}

/// A box, as the rows along the tensor's first axis that follow each other in shared memory.
pub struct TensorBox {
    /// The global address of each row's element 0, or `None` for a row outside the tensor.
    rows: Vec<Option<u64>>,
    /// The bytes of a row that the box covers, and those that the tensor has.
    start: i64,
    length: u64,
    extent: i64,
    swizzle: u8,
    /// With an interleave: the bytes of each unit of a row, and those that a step skips after it.
    unit: u64,
    skip: u64,
}

/// A piece of a box. Its first `inside` bytes are in the tensor.
pub struct BoxPiece {
    pub shared: u64,
    pub global: u64,
    pub inside: u64,
}

impl TensorBox {
    /// `offsets` is given for `im2col`.
    pub fn new(map: &TensorMap, at: &[i64], offsets: Option<&[i64]>) -> Result<Self, BadCopy> {
        let rows = match (map.corners, offsets) {
            (None, None) if at.len() == map.rank => tiled_rows(map, at),
            (Some(corners), Some(offsets)) if at.len() == map.rank => {
                pixels(map, corners, at, offsets)?
            }
            _ => {
                let (rank, is_im2col) = (map.rank as u32, map.corners.is_some());
                return Err(BadCopy::OtherLayout { rank, is_im2col });
            }
        };
        // With an interleave, the first axis counts groups of channels, and its step counts too.
        let (element, step) = match map.interleave {
            0 => (i64::from(map.element.bytes()), 1),
            mode => (8 << mode, map.steps[0]),
        };
        let (unit, skip) = (element as u64, element as u64 * u64::from(step - 1));
        let (start, extent) = (at[0] * element, map.extents[0] as i64 * element);
        let length = u64::from(map.box_sizes[0].div_ceil(step)) * unit;
        match (start % PIECE as i64, length % PIECE) {
            (0, 0) => Ok(Self { rows, start, length, extent, swizzle: map.swizzle, unit, skip }),
            (_, 0) => Err(BadCopy::BoxStart { bytes: start }),
            _ => Err(BadCopy::Size { bytes: length }),
        }
    }

    /// What an `mbarrier` counts for it, which includes the bytes outside the tensor.
    pub fn bytes(&self) -> u64 {
        self.rows.len() as u64 * self.length
    }

    /// Its pieces, if it starts at this address in shared memory.
    pub fn pieces(&self, shared: u64) -> impl Iterator<Item = BoxPiece> {
        // A row that is shorter than the swizzle's span still takes a whole one.
        let pitch = self.length.max(PIECE << self.swizzle);
        self.rows.iter().zip(0..).flat_map(move |(row, number)| {
            (0..self.length).step_by(PIECE as usize).map(move |along| {
                let byte = self.start + (along + along / self.unit * self.skip) as i64;
                let is_inside = row.is_some() && byte >= 0;
                BoxPiece {
                    shared: swizzled(shared + number * pitch + along, self.swizzle, 0),
                    global: row.unwrap_or(0).wrapping_add_signed(byte),
                    inside: if is_inside { (self.extent - byte).clamp(0, 16) as u64 } else { 0 },
                }
            })
        })
    }
}

/// The address of the row at a position, whose first coordinate is ignored.
fn row_at(map: &TensorMap, position: impl Fn(usize) -> i64) -> Option<u64> {
    (1..map.rank).try_fold(map.address, |address, axis| {
        let index = u64::try_from(position(axis)).ok().filter(|&it| it < map.extents[axis])?;
        Some(address.wrapping_add(index.wrapping_mul(map.strides[axis])))
    })
}

/// More rows than this do not fit in any shared memory, so the copy's fault shows within them.
const MOST_ROWS: u64 = 1 << 15;

fn tiled_rows(map: &TensorMap, at: &[i64]) -> Vec<Option<u64>> {
    // A card takes one group of an interleaved tensor's channels, whatever the box says.
    let count = |axis: usize| match map.interleave != 0 && axis + 2 == map.rank {
        true => 1,
        false => u64::from(map.box_sizes[axis].div_ceil(map.steps[axis])),
    };
    let rows_below = |axis: usize| (1..axis).map(count).product::<u64>();
    let row = |number: u64| {
        let index = |axis: usize| number / rows_below(axis) % count(axis);
        row_at(map, |axis| at[axis] + index(axis) as i64 * i64::from(map.steps[axis]))
    };
    (0..rows_below(map.rank).min(MOST_ROWS)).map(row).collect()
}

/// `im2col` walks over the positions between the corners, image after image. The axes are the channel,
/// those of an image, and the batch.
fn pixels(
    map: &TensorMap,
    [lower, upper]: [[i16; 3]; 2],
    at: &[i64],
    offsets: &[i64],
) -> Result<Vec<Option<u64>>, BadCopy> {
    let (batch, mut at) = (map.rank - 1, at.to_vec());
    let range = |axis: usize| {
        i64::from(lower[axis - 1])..map.extents[axis] as i64 + i64::from(upper[axis - 1])
    };
    if !(1..batch).all(|axis| range(axis).contains(&at[axis])) {
        return Err(BadCopy::OutsideCorners);
    }
    let next = |_| {
        let row = row_at(map, |axis| at[axis] + offsets.get(axis - 1).unwrap_or(&0));
        for (axis, index) in at.iter_mut().enumerate().take(batch + 1).skip(1) {
            *index += i64::from(map.steps[axis]);
            if axis == batch || *index < range(axis).end {
                break;
            }
            *index = range(axis).start;
        }
        row
    };
    Ok((0..map.box_sizes[1]).map(next).collect())
}
