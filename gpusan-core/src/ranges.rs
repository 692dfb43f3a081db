//! Sets of bytes as sorted ranges.

use std::ops::Range;

use crate::fault::BytePattern;

/// A set of offsets, kept as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many offsets it holds.
    pub fn total(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// Adds a range; quickest in ascending order.
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        match self.0.last_mut() {
            Some(last) if range.start < last.start => {}
            Some(last) if range.start <= last.end => return last.end = last.end.max(range.end),
            _ => return self.0.push(range),
        }
        let first = self.0.partition_point(|known| known.end < range.start);
        let last = self.0.partition_point(|known| known.start <= range.end);
        let merged = self.0[first..last]
            .iter()
            .fold(range, |all, known| all.start.min(known.start)..all.end.max(known.end));
        self.0.splice(first..last, [merged]);
    }

    pub fn union(&self, other: &RangeSet) -> RangeSet {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn intersection(&self, other: &RangeSet) -> RangeSet {
        let common = self.0.iter().flat_map(|range| {
            other
                .overlapping(range)
                .iter()
                .map(|with| range.start.max(with.start)..range.end.min(with.end))
        });
        RangeSet(common.collect())
    }

    pub fn difference(&self, other: &RangeSet) -> RangeSet {
        let mut rest = RangeSet::default();
        for range in &self.0 {
            let mut start = range.start;
            for hole in other.overlapping(range) {
                rest.insert(start..hole.start);
                start = hole.end;
            }
            rest.insert(start..range.end);
        }
        rest
    }

    /// The set as one pattern, if its ranges are equally long and equally spaced.
    pub fn pattern(&self) -> Option<BytePattern> {
        let first = self.0.first()?;
        let length = first.end - first.start;
        let stride = self.0.get(1).map_or(length, |second| second.start - first.start);
        let follows =
            |pair: &[Range<u64>]| pair[1] == (pair[0].start + stride..pair[0].end + stride);
        let count = self.0.len() as u64;
        self.0.windows(2).all(follows).then_some(BytePattern {
            offset: first.start,
            length,
            stride,
            count,
        })
    }

    /// Those of its ranges that share an offset with `range`.
    pub fn overlapping(&self, range: &Range<u64>) -> &[Range<u64>] {
        let first = self.0.partition_point(|known| known.end <= range.start);
        let last = self.0.partition_point(|known| known.start < range.end);
        &self.0[first..last]
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().collect();
        sorted.sort_by_key(|range| range.start);
        let mut set = RangeSet::default();
        sorted.into_iter().for_each(|range| set.insert(range));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_bits(bits: u8) -> RangeSet {
        let mut set = RangeSet::default();
        for bit in [3, 7, 0, 5, 1, 6, 2, 4].into_iter().filter(|bit| bits >> bit & 1 == 1) {
            set.insert(bit..bit + 1);
        }
        set
    }

    #[test]
    fn operations_agree_with_bit_sets() {
        for (a, b) in (0..=255).flat_map(|a| (0..=255).map(move |b| (a, b))) {
            assert_eq!(from_bits(a).union(&from_bits(b)), from_bits(a | b));
            assert_eq!(from_bits(a).intersection(&from_bits(b)), from_bits(a & b));
            assert_eq!(from_bits(a).difference(&from_bits(b)), from_bits(a & !b));
        }
    }

    #[test]
    fn only_regular_sets_have_a_pattern() {
        let pattern = BytePattern { offset: 1, length: 2, stride: 4, count: 2 };
        assert_eq!(from_bits(0b0110_0110).pattern(), Some(pattern));
        assert_eq!(from_bits(0b0010_0110).pattern(), None);
    }
}
