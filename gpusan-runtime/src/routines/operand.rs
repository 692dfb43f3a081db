//! How BLAS lays out its numbers, vectors and matrices in device memory.

use gpusan_core::fault::AccessMode;

use super::element::RoutineElement;
use crate::model::routine::{BlasMemory, OutputSlot, RoutineFault};
use crate::model::routine_notes::{Arrangement, InputReach};
use crate::model::transfer::{Extent, Pitch, Side};

#[derive(Clone, Copy)]
pub enum Factor {
    Value(f64),
    OnDevice(Vector),
}

impl Factor {
    /// Whether the host knows that it is this number.
    pub fn is(self, number: f64) -> bool {
        matches!(self, Factor::Value(value) if value == number)
    }

    pub fn read(self, operands: &mut BlasMemory) -> Result<f64, RoutineFault> {
        match self {
            Factor::Value(value) => {
                operands.notes.note_factor(value);
                Ok(value)
            }
            Factor::OnDevice(scalar) => Ok(scalar.read(operands)?[0]),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Vector {
    /// The lowest address, which a negative step makes that of the last element.
    pub address: u64,
    pub element: RoutineElement,
    /// At least 1.
    pub count: u64,
    /// The elements from one to the next. With 0, all are the same one.
    pub step: i64,
}

impl Vector {
    pub fn scalar(address: u64, element: RoutineElement) -> Self {
        Self { address, element, count: 1, step: 1 }
    }

    fn stored(self) -> (Side, Extent) {
        let (side, width) = (Side::device(self.address), self.element.bytes());
        match self.step.unsigned_abs() {
            0 => (side, Extent::linear(width)),
            1 => (side, Extent::linear(width * self.count)),
            step => (
                Side { pitch: Pitch { row: step * width, slice: 0 }, ..side },
                Extent { width, height: self.count, depth: 1 },
            ),
        }
    }

    fn announce(self, operands: &mut BlasMemory) {
        let (shape, is_reversed) = ([self.count, 1], [self.step < 0, false]);
        let arrangement = Arrangement { shape, matrices: 1, is_transposed: false, is_reversed };
        operands.notes.expect(self.element.float_format(), arrangement);
    }

    pub fn read(self, operands: &mut BlasMemory) -> Result<Vec<f64>, RoutineFault> {
        let (side, extent) = self.stored();
        self.announce(operands);
        let bytes = operands.read(side, extent, self.element.bytes())?;
        let mut values = self.element.decode(&bytes, |value| value);
        values.resize(self.count as usize, values[0]);
        if self.step < 0 {
            values.reverse();
        }
        Ok(values)
    }

    /// Whether each of its elements is the one at that place in `other`.
    pub fn is(self, other: Self) -> bool {
        self.address == other.address && (self.step == other.step || self.count == 1)
    }

    /// Says which results its elements go into. Without a step, its one element goes into all.
    pub fn relate(self, reach: InputReach, operands: &mut BlasMemory) {
        operands.notes.relate(if self.step == 0 { InputReach::All } else { reach });
    }

    /// Reads an input of a routine that gives each element of `output` from those at its own place.
    pub fn read_for(
        self,
        output: Self,
        operands: &mut BlasMemory,
    ) -> Result<Vec<f64>, RoutineFault> {
        self.relate(InputReach::Element, operands);
        operands.in_place(self.is(output), |operands| self.read(operands))
    }

    /// Fills it with what `compute` gives.
    pub fn assign(
        self,
        operands: &mut BlasMemory,
        compute: impl FnOnce(&mut BlasMemory) -> Result<Vec<f64>, RoutineFault>,
    ) -> Result<(), RoutineFault> {
        let (side, extent) = self.stored();
        // Without a step, every element is written to the first.
        let extent = Extent { depth: if self.step == 0 { self.count } else { 1 }, ..extent };
        self.announce(operands);
        let output = operands.output(side, extent, self.element.bytes())?;
        let mut values = compute(operands)?;
        if self.step < 0 {
            values.reverse();
        }
        operands.write(output, &self.element.encode(values.into_iter()));
        Ok(())
    }
}

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
pub struct BlasMatrix {
    /// Of its first element, or of the list of a listed batch.
    pub address: u64,
    pub element: RoutineElement,
    /// The rows and columns that the routine sees.
    pub shape: [u64; 2],
    /// The elements from one stored column to the next.
    pub leading: u64,
    /// The elements from one matrix of the batch to the next.
    pub stride: i64,
    /// Whether it is stored as the transpose of what the routine sees.
    pub is_transposed: bool,
    /// Whether its elements are stored last to first, as those of a vector with a negative step are.
    pub is_reversed: bool,
}

/// A batch of matrices without gaps. One that the whole batch shares is there once.
pub struct Packed<T> {
    pub values: Vec<T>,
    /// From one row to the next, and from one column to the next.
    pub steps: [usize; 2],
}

impl BlasMatrix {
    /// The elements of one matrix.
    pub fn size(self) -> usize {
        self.shape[0].saturating_mul(self.shape[1]) as usize
    }

    /// Whether each of its elements is the one at that place in `other`.
    pub fn is(self, other: Self) -> bool {
        let layout =
            |it: Self| (it.address, it.leading, it.stride, it.is_transposed, it.element.bytes());
        layout(self) == layout(other)
    }

    /// The same elements, with rows and columns changing places.
    pub fn transpose(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], is_transposed: !self.is_transposed, ..self }
    }

    pub fn is_aligned(self) -> bool {
        self.address.is_multiple_of(self.element.bytes())
    }

    /// The elements of one stored column.
    pub fn stored_rows(self) -> u64 {
        self.shape[usize::from(self.is_transposed)]
    }

    /// Whether every column of a batch starts a multiple of `bytes` after the first.
    pub fn has_steps_of(self, bytes: u64, batch: u64) -> bool {
        let stride = if batch > 1 { self.stride.unsigned_abs() } else { 0 };
        (self.leading | stride).wrapping_mul(self.element.bytes()).is_multiple_of(bytes)
    }

    /// The bytes that a tensor core's kernel loads at once, if it takes the address to be aligned.
    pub fn widest_load(self, batch: u64) -> u64 {
        let column = self.stored_rows().wrapping_mul(self.element.bytes());
        let fits = |bytes: &u64| column.is_multiple_of(*bytes) && self.has_steps_of(*bytes, batch);
        [16, 8, 4].into_iter().find(fits).unwrap_or(self.element.bytes())
    }

    /// How many different matrices a batch holds.
    pub fn distinct(self, batch: u64) -> u64 {
        if self.stride == 0 { 1 } else { batch }
    }

    fn stored(self, batch: u64) -> (Side, Extent) {
        let [rows, columns] = self.shape;
        let (rows, columns) = if self.is_transposed { (columns, rows) } else { (rows, columns) };
        let bytes = |elements: u64| elements.saturating_mul(self.element.bytes());
        let pitch = Pitch { row: bytes(self.leading), slice: bytes(self.stride.unsigned_abs()) };
        let below = if self.stride < 0 { pitch.slice.saturating_mul(batch - 1) } else { 0 };
        (
            Side { pitch, ..Side::device(self.address.saturating_sub(below)) },
            Extent { width: bytes(rows), height: columns, depth: batch },
        )
    }

    fn announce(self, matrices: u64, operands: &mut BlasMemory) {
        let (Self { shape, is_transposed, .. }, is_reversed) =
            (self, [self.is_reversed, self.stride < 0]);
        let arrangement = Arrangement { shape, matrices, is_transposed, is_reversed };
        operands.notes.expect(self.element.float_format(), arrangement);
    }

    /// Checks that a single matrix starts at a multiple of `alignment`.
    pub fn require_aligned(
        self,
        alignment: u64,
        mode: AccessMode,
        operands: &mut BlasMemory,
    ) -> Result<(), RoutineFault> {
        let (side, extent) = self.stored(1);
        self.announce(1, operands);
        operands.notes.relate(InputReach::Nothing);
        operands.block(side, extent, alignment, mode).map(drop)
    }

    pub fn read<T>(
        self,
        (batch, reach): (u64, InputReach),
        narrow: impl Fn(f64) -> T,
        operands: &mut BlasMemory,
    ) -> Result<Packed<T>, RoutineFault> {
        let (side, extent) = self.stored(self.distinct(batch));
        self.announce(self.distinct(batch), operands);
        operands.notes.relate(reach);
        let bytes = operands.read(side, extent, self.element.bytes())?;
        let mut values = self.element.decode(&bytes, narrow);
        self.reorder(&mut values);
        let [rows, columns] = self.shape.map(|size| size as usize);
        Ok(Packed { values, steps: if self.is_transposed { [columns, 1] } else { [1, rows] } })
    }

    /// Turns a batch from the order in which it is stored to that of the routine, or back.
    pub fn reorder<T>(self, values: &mut [T]) {
        if self.stride < 0 {
            values.reverse();
        }
        if self.is_reversed != (self.stride < 0) {
            values.chunks_mut(self.size().max(1)).for_each(<[T]>::reverse);
        }
    }

    pub fn output(self, batch: u64, operands: &mut BlasMemory) -> Result<OutputSlot, RoutineFault> {
        let (side, extent) = self.stored(batch);
        self.announce(batch, operands);
        operands.output(side, extent, self.element.bytes())
    }
}
