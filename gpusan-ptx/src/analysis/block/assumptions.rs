//! What one abstract execution takes as known of its launch.

use gpusan_core::site::Dim3;

use super::BlockLaunch;
use super::number::StridedRange;
use super::steps::LaunchValue;
use super::values::{Heritage, ValueId, Values, WARP};

/// The most blocks that a grid may have along each axis.
const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

#[derive(Clone)]
pub struct Assumptions<'a> {
    pub launch: BlockLaunch<'a>,
    /// Whether the launch's grid and parameters are known, and not only the shape of its blocks.
    pub knows_launch: bool,
    /// For each axis, the first and the last index of the blocks that it stands for.
    pub blocks: [[u32; 2]; 3],
    /// How many rounds a loop with no known end runs before it is widened.
    pub patience: usize,
    /// The loads of shared memory that may give threads different values from one address.
    pub racy: Vec<usize>,
}

fn axes(size: Dim3) -> [u32; 3] {
    [size.x, size.y, size.z]
}

impl<'a> Assumptions<'a> {
    pub fn new(launch: BlockLaunch<'a>, knows_launch: bool) -> Self {
        let (grid, patience) =
            if knows_launch { (axes(launch.grid), 40) } else { (LARGEST_GRID, 8) };
        let blocks = grid.map(|size| [0, size.saturating_sub(1)]);
        Self { launch, knows_launch, blocks, patience, racy: Vec::new() }
    }

    /// The same for the first of its blocks alone.
    pub fn first_block(&self) -> Self {
        Self { blocks: self.blocks.map(|[first, _]| [first; 2]), ..self.clone() }
    }

    /// Halves its blocks along the longest of these axes, unless each has only one.
    pub fn halves(&self, axes: u8) -> Option<[Self; 2]> {
        let length = |&axis: &usize| self.blocks[axis][1] - self.blocks[axis][0];
        let axis =
            (0..3).filter(|own| axes >> own & 1 == 1 && length(own) > 0).max_by_key(length)?;
        let [first, last] = self.blocks[axis];
        let middle = first.midpoint(last);
        Some([[first, middle], [middle + 1, last]].map(|half| {
            let mut own = self.clone();
            own.blocks[axis] = half;
            own
        }))
    }

    pub fn value(&self, given: LaunchValue, values: &mut Values) -> ValueId {
        let BlockLaunch { grid, block, dynamic_shared_bytes, parameters } = self.launch;
        let exact = |value: u32| StridedRange::exact(value.into());
        let between =
            |least: u32, most: u32| StridedRange::between(least.into(), most.into(), 0, 32);
        let threads = 0..block.volume();
        let mut heritage = Heritage::default();
        let numbers = match given {
            LaunchValue::Constant(number) => vec![number],
            LaunchValue::Unknown(uniformity) => {
                heritage.uniformity = uniformity;
                vec![StridedRange::any(64)]
            }
            LaunchValue::Parameter { offset, bytes } => {
                let known = parameters.get(offset..offset + bytes).filter(|_| self.knows_launch);
                let value =
                    |own: &[u8]| own.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
                vec![known.map_or(StridedRange::any(64), |own| StridedRange::exact(value(own)))]
            }
            LaunchValue::ThreadIndex(axis) => {
                threads.map(|own| exact(axes(block.index(own))[axis])).collect()
            }
            LaunchValue::Lane => {
                threads.map(|own| StridedRange::exact(own % WARP as u64)).collect()
            }
            LaunchValue::BlockSize(axis) => vec![exact(axes(block)[axis])],
            LaunchValue::BlockIndex(axis) => {
                heritage.axes = 1 << axis;
                vec![between(self.blocks[axis][0], self.blocks[axis][1])]
            }
            LaunchValue::GridSize(axis) if self.knows_launch => vec![exact(axes(grid)[axis])],
            LaunchValue::GridSize(axis) => vec![between(1, LARGEST_GRID[axis])],
            LaunchValue::DynamicBytes => vec![exact(dynamic_shared_bytes)],
        };
        values.add(numbers, heritage)
    }
}
