//! What is noted of a library's routine, so that its faults can be explained and its NaNs followed.
//!
//! A routine counts as one step: each NaN in its results is put down to a NaN anywhere in its inputs.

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

#[derive(Default)]
pub struct RoutineNotes {
    /// `None` if NaNs are not followed.
    actor: Option<Actor>,
    /// Of the operand that is located next.
    name: Option<char>,
    format: Option<FloatFormat>,
    /// The last operand that was sought.
    pub operand: Option<OperandShape>,
    inputs: Vec<(Block, FloatFormat)>,
    /// By the address of the first byte.
    outputs: FxHashMap<usize, FloatFormat>,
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
    pub fn expect(&mut self, format: Option<FloatFormat>) {
        self.format = format;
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
        match (mode, self.format.take()) {
            (AccessMode::Read, format) => self.inputs.extend(format.map(|it| (block.clone(), it))),
            (_, format) => self.outputs.extend(format.map(|it| (block.first_byte().addr(), it))),
        }
    }

    /// The lineage of a marked value of this class in the inputs, and whether they hold one at all.
    fn in_inputs(&self, class: NonFinite) -> (Option<Arc<Lineage>>, bool) {
        let mut has_any = self.given.contains(&class);
        for (block, format) in &self.inputs {
            let Some(storage) = block.storage() else { continue };
            let holds = |bytes| classes(storage, bytes, *format).any(|(_, own)| own == class);
            for row in block.rows() {
                let mut marks = storage.non_finite.read(row.clone()).into_iter();
                if let Some((_, mark)) =
                    marks.find(|(bytes, it)| it.lineage.is(class) && holds(bytes.clone()))
                {
                    return (Some(mark.lineage), true);
                }
                has_any = has_any || holds(row);
            }
        }
        (None, has_any)
    }

    fn mark_of(&self, result: Float) -> Option<FloatMark> {
        let (actor, class) = (self.actor.as_ref()?, result.format.classify(result.bits)?);
        let lineage = match self.in_inputs(class) {
            (Some(lineage), _) => lineage.carried_by(actor),
            (None, true) => return None,
            (None, false) => {
                let step = FloatStep {
                    operator: FloatOperator::Routine,
                    operands: Vec::new(),
                    result,
                    at: None,
                };
                let infinity = self.in_inputs(Infinity).0.filter(|_| class == Nan);
                Lineage::begin(step, actor, infinity.as_deref())
            }
        };
        Some(FloatMark { lineage, format: result.format })
    }

    /// Marks an output, which is about to get these bytes. It may be an input too.
    pub(super) fn before_write(&mut self, block: &Block, bytes: &[u8]) {
        let (Some(&format), Some(storage)) = (
            self.outputs.get(&block.first_byte().addr()).filter(|_| self.actor.is_some()),
            block.storage(),
        ) else {
            return block.clear_float_marks();
        };
        let (size, mut by_class, mut marks) = (format.bytes(), [None, None], Vec::new());
        for (row, bytes) in block.rows().zip(bytes.chunks(block.extent.width as usize)) {
            for (number, at) in bytes.chunks_exact(size as usize).zip(row.step_by(size as usize)) {
                let number = number_in(number, format);
                let Some(class) = format.classify(number.bits) else { continue };
                let mark = by_class[class as usize].get_or_insert_with(|| self.mark_of(number));
                marks.extend(mark.clone().map(|mark| (at..at + size, mark)));
            }
        }
        block.clear_float_marks();
        if !marks.is_empty() {
            storage.non_finite.write(0..0, marks);
        }
    }

    /// The routine hands this result straight to the host.
    pub fn give_to_host(&mut self, value: f64) {
        let mark =
            value.is_nan().then(|| self.mark_of(Float::new(FloatFormat::F64, value.to_bits())));
        self.delivered.extend(mark.flatten().map(Delivered::by_value));
    }
}

fn number_in(bytes: &[u8], format: FloatFormat) -> Float {
    Float::new(format, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}
