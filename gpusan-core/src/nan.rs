//! Where NaNs and infinities came from, and which bytes hold them.
//!
//! A value that arithmetic makes non-finite gets a [`Lineage`], and each place that it goes to gets a
//! mark that names it. A mark is only a claim: it counts where the bytes still hold such a value, so a
//! store that nobody saw, such as the host's to managed memory, leaves no false one.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::fault::{Object, ThreadsAt};

/// How many of the launches that carry a value are remembered: the first few, and the last.
const MOST_CARRIERS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FloatFormat {
    E4m3,
    E5m2,
    F16,
    Bf16,
    F32,
    F64,
}

impl FloatFormat {
    /// The widths of the exponent and the fraction.
    const fn fields(self) -> (u32, u32) {
        match self {
            Self::E4m3 => (4, 3),
            Self::E5m2 => (5, 2),
            Self::F16 => (5, 10),
            Self::Bf16 => (8, 7),
            Self::F32 => (8, 23),
            Self::F64 => (11, 52),
        }
    }

    pub const fn bits(self) -> u32 {
        1 + self.fields().0 + self.fields().1
    }

    pub const fn bytes(self) -> u64 {
        self.bits() as u64 / 8
    }

    /// The bits that are all set in just those values that are not finite.
    pub const fn non_finite_bits(self) -> u64 {
        let (exponent, fraction) = self.fields();
        // This format has one NaN, and no infinity.
        if matches!(self, Self::E4m3) { 0x7f } else { ((1 << exponent) - 1) << fraction }
    }

    /// What the low bits are, unless they are finite.
    #[inline(always)]
    pub fn classify(self, bits: u64) -> Option<NonFinite> {
        let (mask, fraction) = (self.non_finite_bits(), (1 << self.fields().1) - 1);
        let class = if bits & fraction == 0 { NonFinite::Infinity } else { NonFinite::Nan };
        (bits & mask == mask).then_some(class)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NonFinite {
    Infinity,
    Nan,
}

/// A number by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Float {
    pub format: FloatFormat,
    pub bits: u64,
}

impl Float {
    /// Takes the low bits.
    pub fn new(format: FloatFormat, bits: u64) -> Self {
        Self { format, bits: bits & u64::MAX >> (64 - format.bits()) }
    }

    pub fn value(self) -> f64 {
        let (Self { format, bits }, (exponent_bits, fraction_bits)) = (self, self.format.fields());
        let exponent = (bits >> fraction_bits) as i32 & ((1 << exponent_bits) - 1);
        let digits = bits & ((1 << fraction_bits) - 1) | u64::from(exponent != 0) << fraction_bits;
        let scale = exponent.max(1) + 1 - (1 << (exponent_bits - 1)) - fraction_bits as i32;
        let magnitude = match format.classify(bits) {
            _ if format == FloatFormat::F64 => return f64::from_bits(bits),
            Some(NonFinite::Nan) => f64::NAN,
            Some(NonFinite::Infinity) => f64::INFINITY,
            None => digits as f64 * 2f64.powi(scale),
        };
        if bits >> (format.bits() - 1) & 1 == 1 { -magnitude } else { magnitude }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FloatOperator {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Convert,
    AtomicAdd,
    /// The ones from here on give no operands.
    Power,
    MatrixProduct,
    Routine,
    Exponential,
    Logarithm,
    /// Or its cosine.
    ArcSine,
}

/// The step that made a NaN of numbers, or an infinity of finite ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatStep {
    pub operator: FloatOperator,
    pub operands: Vec<Float>,
    pub result: Float,
    /// `None` in a library's routine.
    pub at: Option<ThreadsAt>,
}

/// `count` NaNs of one origin have reached the host. The first is at `offset` in `object`, if they came
/// through memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NanArrival {
    pub made: FloatStep,
    /// What made an infinite operand of that.
    pub infinity: Option<FloatStep>,
    pub object: Option<Object>,
    pub offset: u64,
    pub format: FloatFormat,
    pub count: u64,
}

/// A launch or a routine, in a form that only the runtime reads.
pub type Actor = Arc<dyn Any + Send + Sync>;

pub struct Birth {
    pub step: FloatStep,
    pub by: Actor,
    /// For a NaN, the birth of an infinite operand.
    pub infinity: Option<Arc<Birth>>,
}

/// A non-finite value's birth, and the later work that it has passed through.
pub struct Lineage {
    pub birth: Arc<Birth>,
    pub carriers: Vec<Actor>,
    /// How many carriers came before the last one, and are not listed.
    pub omitted: u64,
}

impl Lineage {
    pub fn begin(step: FloatStep, by: &Actor, infinity: Option<&Lineage>) -> Arc<Self> {
        let infinity = infinity.map(|parent| parent.birth.clone());
        let birth = Arc::new(Birth { step, by: by.clone(), infinity });
        Arc::new(Self { birth, carriers: Vec::new(), omitted: 0 })
    }

    pub fn is(&self, class: NonFinite) -> bool {
        let Float { format, bits } = self.birth.step.result;
        format.classify(bits) == Some(class)
    }

    pub fn carried_by(self: &Arc<Self>, actor: &Actor) -> Arc<Self> {
        if Arc::ptr_eq(self.carriers.last().unwrap_or(&self.birth.by), actor) {
            return self.clone();
        }
        let kept = self.carriers.iter().take(MOST_CARRIERS - 1);
        let omitted = self.omitted + u64::from(self.carriers.len() == MOST_CARRIERS);
        let carriers = kept.chain([actor]).cloned().collect();
        Arc::new(Self { birth: self.birth.clone(), carriers, omitted })
    }
}

/// Says that the non-finite values of this format in some bytes have this lineage.
#[derive(Clone)]
pub struct FloatMark {
    pub lineage: Arc<Lineage>,
    pub format: FloatFormat,
}

impl PartialEq for FloatMark {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lineage, &other.lineage) && self.format == other.format
    }
}

/// A value for each of some stretches of bytes. Neighbours with equal values are one stretch.
pub struct Stretches<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Stretches<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> Stretches<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parts of the stretches that lie within `bytes`, in order.
    pub fn within(&self, bytes: Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let Range { start, end } = bytes;
        let astride = self.0.range(..start).next_back();
        let all = astride.into_iter().chain(self.0.range(start..end));
        let parts = all.map(move |(&from, (to, value))| (from.max(start)..end.min(*to), value));
        parts.filter(|(part, _)| !part.is_empty())
    }

    pub fn clear(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&from, (to, _))) = self.0.range(..end).next_back()
            && *to > start
            && start < end
            && let Some((to, value)) = self.0.remove(&from)
        {
            self.0.extend((to > end).then(|| (end, (to, value.clone()))));
            self.0.extend((from < start).then_some((from, (start, value))));
        }
    }

    pub fn set(&mut self, bytes: Range<u64>, value: T) {
        self.clear(bytes.clone());
        let Range { start, mut end } = bytes;
        if let Some(&(further, _)) = self.0.get(&end).filter(|(_, next)| *next == value) {
            self.0.remove(&std::mem::replace(&mut end, further));
        }
        match self.0.range_mut(..start).next_back() {
            Some((_, (to, before))) if *to == start && *before == value => *to = end,
            _ => _ = self.0.insert(start, (end, value)),
        }
    }
}

/// The marks of an allocation's bytes from some offset on.
#[derive(Default)]
pub struct FloatMarks {
    start: u64,
    whole: Arc<SharedMarks>,
}

#[derive(Default)]
struct SharedMarks {
    has_any: AtomicBool,
    is_unread: AtomicBool,
    stretches: Mutex<Stretches<FloatMark>>,
}

impl FloatMarks {
    /// The same marks, shared, with offsets that count from `start`.
    pub fn window(&self, start: u64) -> Self {
        Self { start: self.start + start, whole: self.whole.clone() }
    }

    /// Whether the whole allocation has any. This is all that an access pays in a clean run.
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.whole.has_any.load(Acquire)
    }

    /// Whether no work has read a marked byte since the last mark was made.
    pub fn is_unread(&self) -> bool {
        self.has_any() && self.whole.is_unread.load(Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, Stretches<FloatMark>> {
        self.whole.stretches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn in_whole(&self, bytes: Range<u64>) -> Range<u64> {
        self.start + bytes.start..self.start + bytes.end
    }

    /// The marks of bytes that are being read.
    pub fn read(&self, bytes: Range<u64>) -> Vec<(Range<u64>, FloatMark)> {
        let own = |(part, mark): (Range<u64>, &FloatMark)| {
            (part.start - self.start..part.end - self.start, mark.clone())
        };
        let found = Vec::from_iter(self.lock().within(self.in_whole(bytes)).map(own));
        self.whole.is_unread.fetch_and(found.is_empty(), Relaxed);
        found
    }

    /// Takes the marks off bytes that are being written, and then sets these.
    pub fn write(
        &self,
        bytes: Range<u64>,
        marks: impl IntoIterator<Item = (Range<u64>, FloatMark)>,
    ) {
        let mut stretches = self.lock();
        stretches.clear(self.in_whole(bytes));
        for (part, mark) in marks {
            stretches.set(self.in_whole(part), mark);
            self.whole.is_unread.store(true, Relaxed);
        }
        self.whole.has_any.store(!stretches.is_empty(), Release);
    }
}

#[cfg(test)]
mod tests {
    use super::FloatFormat::*;
    use super::*;

    #[test]
    fn each_format_gives_its_extreme_values() {
        let value = |format, bits| Float::new(format, bits).value();
        assert_eq!([value(F16, 0x7bff), value(F16, 0x8001)], [65504.0, -(0.5f64.powi(24))]);
        assert_eq!([value(E4m3, 0x7e), value(E5m2, 0xfc)], [448.0, f64::NEG_INFINITY]);
        assert_eq!(value(F32, f32::MAX.to_bits().into()), f64::from(f32::MAX));
        assert_eq!(value(Bf16, 0xdead_3f80), 1.0);
        assert!(value(E4m3, 0xff).is_nan() && value(F64, u64::MAX).is_nan());
    }

    #[test]
    fn stretches_agree_with_an_array() {
        let (mut stretches, mut plain) = (Stretches::default(), [None; 16]);
        for step in 0..2000u64 {
            let dice = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let (start, value) = (dice % 16, (dice / 256 % 3).checked_sub(1));
            let end = (start + 1 + dice / 16 % 6).min(16);
            match value {
                Some(value) => stretches.set(start..end, value),
                None => stretches.clear(start..end),
            }
            plain[start as usize..end as usize].fill(value);
            let at = |byte| stretches.within(byte..byte + 1).next().map(|(_, &value)| value);
            assert_eq!(Vec::from_iter((0..16).map(at)), plain);
            let runs = plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some());
            assert_eq!(stretches.within(0..16).count(), runs.count());
        }
    }
}
