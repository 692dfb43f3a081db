//! What is noted of a library's routine, so that its faults can be explained and its NaNs followed.
//!
//! A routine counts as one step. A NaN in its results is put down to one in the elements of its inputs
//! that it was computed from, such as its row of `A` and its column of `B`.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use gpusan_core::clue::OperandShape;
use gpusan_core::fault::AccessMode;
use gpusan_core::nan::NonFinite::{Infinity, Nan};
use gpusan_core::nan::{
    Actor, Float, FloatFormat, FloatMark, FloatOperator, FloatStep, Lineage, NonFinite,
};
use rustc_hash::FxHashMap;

use super::nans::{Delivered, classes};
use super::transfer::{Block, Extent, Side};

/// The results that an element of an input goes into. In a batch they are those of its own matrix.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum InputReach {
    #[default]
    All,
    Row,
    Column,
    /// The column that has the number of its row.
    ColumnOfRow,
    Element,
    Nothing,
}

/// How the stored elements of an operand are the routine's rows and columns.
#[derive(Clone, Copy, Default)]
pub struct Arrangement {
    pub shape: [u64; 2],
    pub matrices: u64,
    pub is_transposed: bool,
    /// Whether the elements of each matrix are stored last to first, and whether the matrices are.
    pub is_reversed: [bool; 2],
}

/// A matrix of a batch, and a row and a column in that.
type BatchPosition = [u64; 3];

impl Arrangement {
    fn position(self, stored: u64) -> BatchPosition {
        let [rows, columns] = self.shape.map(|it| it.max(1));
        let ordered = |index: u64, count: u64, is_reversed| match is_reversed {
            true => count - 1 - index % count,
            false => index % count,
        };
        let index = ordered(stored, rows * columns, self.is_reversed[0]);
        let matrix = ordered(stored / (rows * columns), self.matrices.max(1), self.is_reversed[1]);
        match self.is_transposed {
            true => [matrix, index / columns, index % columns],
            false => [matrix, index % rows, index / rows],
        }
    }
}

/// What some elements hold of one class.
#[derive(Clone)]
enum HeldByElements {
    Nothing,
    Given,
    Marked(Arc<Lineage>),
}

struct RoutineInput {
    block: Block,
    format: FloatFormat,
    arrangement: Arrangement,
    reach: InputReach,
    /// By class and then by [`Self::group`]. It is filled only once a result is not finite.
    held: [OnceCell<Vec<HeldByElements>>; 2],
}

impl RoutineInput {
    /// Numbers the elements that go into the result at this position.
    fn group(&self, [matrix, row, column]: BatchPosition) -> usize {
        let Arrangement { shape: [rows, columns], matrices, .. } = self.arrangement;
        let matrix = if matrices > 1 { matrix } else { 0 };
        (match self.reach {
            InputReach::All | InputReach::Nothing => 0,
            InputReach::Row => matrix * rows + row,
            InputReach::Column => matrix * columns + column,
            InputReach::ColumnOfRow => column,
            InputReach::Element => (matrix * columns + column) * rows + row,
        }) as usize
    }

    fn held(&self, class: NonFinite) -> &[HeldByElements] {
        self.held[class as usize].get_or_init(|| {
            let (mut held, size) = (Vec::new(), self.format.bytes());
            let Some(storage) = self.block.storage() else { return held };
            let firsts = (0..).step_by((self.block.extent.width / size).max(1) as usize);
            for (bytes, first) in self.block.rows().zip(firsts) {
                let marks = OnceCell::new();
                for (at, _) in
                    classes(storage, bytes.clone(), self.format).filter(|it| it.1 == class)
                {
                    let [matrix, row, column] =
                        self.arrangement.position(first + (at + size - 1 - bytes.start) / size);
                    let column = if self.reach == InputReach::ColumnOfRow { row } else { column };
                    let group = self.group([matrix, row, column]);
                    held.resize(held.len().max(group + 1), HeldByElements::Nothing);
                    if matches!(held[group], HeldByElements::Marked(_)) {
                        continue;
                    }
                    let marks = marks.get_or_init(|| storage.non_finite.read(bytes.clone()));
                    let last = at + size - 1;
                    let own = marks.get(marks.partition_point(|(own, _)| own.end <= last));
                    let own = own.filter(|(own, it)| own.start <= last && it.lineage.is(class));
                    held[group] = own.map_or(HeldByElements::Given, |(_, it)| {
                        HeldByElements::Marked(it.lineage.clone())
                    });
                }
            }
            held
        })
    }
}

#[derive(Clone, Copy)]
struct RoutineOutput {
    format: FloatFormat,
    arrangement: Arrangement,
    /// How many inputs had been read before it was located. Only scalars among those go into it.
    earlier_inputs: usize,
}

/// The lineages that a result has given out: by class, whether it began them, and the one that they
/// come from.
type GivenLineages = FxHashMap<(NonFinite, bool, usize), Arc<Lineage>>;

#[derive(Default)]
pub struct RoutineNotes {
    /// `None` if NaNs are not followed.
    actor: Option<Actor>,
    /// Of the operand that is located next.
    name: Option<char>,
    format: Option<FloatFormat>,
    arrangement: Arrangement,
    reach: InputReach,
    /// The last operand that was sought.
    pub operand: Option<OperandShape>,
    inputs: Vec<RoutineInput>,
    /// By the address of the first byte.
    outputs: FxHashMap<usize, RoutineOutput>,
    /// The factors that the host gave and that are not finite.
    given: Vec<NonFinite>,
    pub delivered: Vec<Delivered>,
}

impl RoutineNotes {
    pub fn new(actor: Option<Actor>) -> Self {
        Self { actor, ..Self::default() }
    }

    /// Gives the next operand the letter by which the library's manual knows it.
    pub fn name(&mut self, letter: char) {
        self.name = Some(letter);
    }

    /// Says what floats the next operand holds.
    pub fn expect(&mut self, format: Option<FloatFormat>, arrangement: Arrangement) {
        (self.format, self.arrangement) = (format, arrangement);
    }

    /// Says which results the next operand's elements go into, unless that is all of them.
    pub fn relate(&mut self, reach: InputReach) {
        self.reach = reach;
    }

    pub fn note_factor(&mut self, value: f64) {
        self.given.extend(FloatFormat::F64.classify(value.to_bits()));
    }

    pub(super) fn seek(&mut self, side: Side, extent: Extent, alignment: u64) {
        let element_bytes = self.format.map_or(alignment, FloatFormat::bytes);
        let count = |bytes: u64| bytes / element_bytes.max(1);
        self.operand = Some(OperandShape {
            name: self.name.take(),
            element_bytes,
            rows: count(extent.width),
            columns: extent.height,
            leading: count(side.pitch.row),
            batch: extent.depth,
            stride: count(side.pitch.slice),
        });
    }

    pub(super) fn found(&mut self, block: &Block, mode: AccessMode) {
        let (arrangement, reach) = (self.arrangement, std::mem::take(&mut self.reach));
        let Some(format) = self.format.take().filter(|_| reach != InputReach::Nothing) else {
            return;
        };
        if mode == AccessMode::Read {
            let (block, held) = (block.clone(), Default::default());
            self.inputs.push(RoutineInput { block, format, arrangement, reach, held });
        } else {
            let output = RoutineOutput { format, arrangement, earlier_inputs: self.inputs.len() };
            self.outputs.insert(block.first_byte().addr(), output);
        }
    }

    /// What the inputs of the result at a position hold of a class.
    fn in_inputs(
        &self,
        class: NonFinite,
        earlier_inputs: usize,
        position: BatchPosition,
    ) -> &HeldByElements {
        let mut found = if self.given.contains(&class) {
            &HeldByElements::Given
        } else {
            &HeldByElements::Nothing
        };
        let (earlier, own) = self.inputs.split_at(earlier_inputs.min(self.inputs.len()));
        for input in earlier.iter().filter(|it| it.reach == InputReach::All).chain(own) {
            match input.held(class).get(input.group(position)) {
                Some(marked @ HeldByElements::Marked(_)) => return marked,
                Some(HeldByElements::Given) => found = &HeldByElements::Given,
                _ => {}
            }
        }
        found
    }

    fn mark_of(
        &self,
        result: Float,
        (earlier_inputs, position): (usize, BatchPosition),
        known: &mut GivenLineages,
    ) -> Option<FloatMark> {
        let (actor, class) = (self.actor.as_ref()?, result.format.classify(result.bits)?);
        let (is_new, parent) = match self.in_inputs(class, earlier_inputs, position) {
            HeldByElements::Marked(lineage) => (false, Some(lineage)),
            HeldByElements::Given => return None,
            HeldByElements::Nothing => match self.in_inputs(Infinity, earlier_inputs, position) {
                HeldByElements::Marked(infinity) => (true, Some(infinity)),
                _ => (true, None),
            },
        };
        let key = (class, is_new, parent.map_or(0, |it| Arc::as_ptr(it).addr()));
        let lineage = known.entry(key).or_insert_with(|| match parent {
            Some(lineage) if !is_new => lineage.carried_by(actor),
            _ => {
                let (operator, operands) = (FloatOperator::Routine, Vec::new());
                let step = FloatStep { operator, operands, result, at: None };
                Lineage::begin(step, actor, parent.map(|it| &**it))
            }
        });
        Some(FloatMark { lineage: lineage.clone(), format: result.format })
    }

    /// Marks an output, which is about to get these bytes. It may be an input too.
    pub(super) fn before_write(&mut self, block: &Block, bytes: &[u8]) {
        let (Some(&RoutineOutput { format, arrangement, earlier_inputs }), Some(storage)) = (
            self.outputs.get(&block.first_byte().addr()).filter(|_| self.actor.is_some()),
            block.storage(),
        ) else {
            return block.clear_float_marks();
        };
        let (size, mut known, mut stored) = (format.bytes(), GivenLineages::default(), 0);
        let mut marks = Vec::<(Range<u64>, FloatMark)>::new();
        for (row, bytes) in block.rows().zip(bytes.chunks(block.extent.width as usize)) {
            for (number, at) in bytes.chunks_exact(size as usize).zip(row.step_by(size as usize)) {
                let (number, index) = (number_in(number, format), stored);
                stored += 1;
                let Some(_) = format.classify(number.bits) else { continue };
                let place = (earlier_inputs, arrangement.position(index));
                match (self.mark_of(number, place, &mut known), marks.last_mut()) {
                    (Some(mark), Some((last, own))) if last.end == at && *own == mark => {
                        last.end += size
                    }
                    (mark, _) => marks.extend(mark.map(|mark| (at..at + size, mark))),
                }
            }
        }
        self.inputs.truncate(earlier_inputs);
        // A swap still needs what is about to be overwritten.
        for input in self.inputs.iter().filter(|it| it.block.first_byte() == block.first_byte()) {
            _ = [Nan, Infinity].map(|class| input.held(class));
        }
        block.clear_float_marks();
        if !marks.is_empty() {
            storage.non_finite.write(0..0, marks);
        }
    }

    /// The routine hands this result straight to the host.
    pub fn give_to_host(&mut self, value: f64) {
        let result = Float::new(FloatFormat::F64, value.to_bits());
        let mark = value
            .is_nan()
            .then(|| self.mark_of(result, (0, [0; 3]), &mut GivenLineages::default()));
        self.delivered.extend(mark.flatten().map(Delivered::by_value));
    }
}

fn number_in(bytes: &[u8], format: FloatFormat) -> Float {
    Float::new(format, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}
