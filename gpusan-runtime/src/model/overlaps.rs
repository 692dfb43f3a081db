//! Finds which of many ranges of bytes overlap a given one.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges, each with a number. Those of about one length are sorted by where they start, so the ones
/// that may reach a byte lie together.
#[derive(Default)]
pub struct Overlaps {
    /// The ends, by the logarithm of the length, the start and the number.
    ends: BTreeMap<(u32, u64, usize), u64>,
    /// A bit for each logarithm that has been used.
    lengths: u64,
}

fn key(range: &Range<u64>, number: usize) -> (u32, u64, usize) {
    ((range.end - range.start).max(1).ilog2(), range.start, number)
}

impl Overlaps {
    pub fn insert(&mut self, range: &Range<u64>, number: usize) {
        let key = key(range, number);
        self.lengths |= 1 << key.0;
        self.ends.insert(key, range.end);
    }

    pub fn remove(&mut self, range: &Range<u64>, number: usize) {
        self.ends.remove(&key(range, number));
    }

    /// The numbers of the ranges that share a byte with this one.
    pub fn find(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = usize> {
        let rests =
            std::iter::successors(Some(self.lengths), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).flat_map(move |rest| {
            let length = rest.trailing_zeros();
            let earliest = start.saturating_sub(u64::MAX >> (63 - length));
            let near = self.ends.range((length, earliest, 0)..(length, end, 0));
            near.filter(move |&(_, &own_end)| start < own_end).map(|(key, _)| key.2)
        })
    }
}
