//! Whether the unwritten bytes in a copy to the host are the padding of structs, or missed data.

use std::ops::Range;

use crate::ranges::RangeSet;

/// A copy longer than this must hold several records, so that its holes can be seen to repeat.
const LARGEST_LONE_RECORD: u64 = 64;

/// How the elements of a buffer are laid out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElementLayout {
    pub size: u64,
    /// The bytes of an element that belong to no member.
    pub padding: RangeSet,
}

/// The unwritten bytes of one copy.
pub struct CopyHoles<'a> {
    /// Counted from the copy's first byte, as if its rows had no gaps between them.
    pub holes: &'a RangeSet,
    pub copied: u64,
    /// The largest [`stored_member`] of the source, or zero.
    pub widest_store: u64,
}

/// How wide a member a store of `size` bytes may have written, if its parts have `part` bytes each.
///
/// A compiler merges neighbouring members into a short vector. One of 16 bytes may move a whole struct.
pub fn stored_member(size: u32, part: u32) -> u32 {
    if size < 16 { part.min(size) } else { size }
}

/// Whether every hole is padding. With a `layout`, the copy must start at an element.
///
/// A type decides alone, except that a buffer of bytes may hold anything. With no type, the holes
/// must repeat record by record and be narrower than the record's widest member.
pub fn is_padding(copy: &CopyHoles, layout: Option<&ElementLayout>) -> bool {
    let holes = copy.holes.ranges();
    if let Some(ElementLayout { size, padding }) = layout.filter(|layout| layout.size > 1) {
        let is_within = |hole: &Range<u64>| {
            let (start, length) = (hole.start % size, hole.end - hole.start);
            padding.ranges().iter().any(|gap| gap.start <= start && start + length <= gap.end)
        };
        return holes.iter().all(is_within);
    }
    let Some((size, first)) = shortest_record(holes, copy.copied) else { return false };
    let widest = widest_member(first, size).min(copy.widest_store);
    // Padding leads up to a member, or to the next record, whose alignment made it necessary.
    first.iter().all(|hole| {
        let alignment = (hole.end - hole.start + 1).next_power_of_two();
        hole.start != 0 && alignment <= widest && hole.end.is_multiple_of(alignment)
    })
}

/// The least size at which the holes repeat, and those of the first record.
fn shortest_record(holes: &[Range<u64>], copied: u64) -> Option<(u64, &[Range<u64>])> {
    (1..=holes.len()).filter(|&each| holes.len().is_multiple_of(each)).find_map(|each| {
        let records = (holes.len() / each) as u64;
        let size = copied / records;
        let follows = |(hole, next): (&Range<u64>, &Range<u64>)| {
            *next == (hole.start + size..hole.end + size)
        };
        let repeats = size * records == copied && holes.iter().zip(&holes[each..]).all(follows);
        (repeats && (records > 1 || size <= LARGEST_LONE_RECORD)).then(|| (size, &holes[..each]))
    })
}

/// The widest member that fits, aligned, between the holes of a record.
fn widest_member(holes: &[Range<u64>], size: u64) -> u64 {
    let written = RangeSet::from_iter(Some(0..size)).difference(&holes.iter().cloned().collect());
    let fits = |width: u64| {
        written.ranges().iter().any(|run| run.start.next_multiple_of(width) + width <= run.end)
    };
    (0..=size.trailing_zeros()).map(|log| 1 << log).take_while(|&it| fits(it)).last().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `.` of the record is an unwritten byte.
    fn judge(record: &str, count: usize, widest_store: u64, typed: Option<&str>) -> bool {
        let dots = |text: &str| {
            RangeSet::from_iter(text.match_indices('.').map(|(at, _)| at as u64..at as u64 + 1))
        };
        let layout = typed.map(|it| ElementLayout { size: it.len() as u64, padding: dots(it) });
        let (holes, copied) = (&dots(&record.repeat(count)), (record.len() * count) as u64);
        is_padding(&CopyHoles { holes, copied, widest_store }, layout.as_ref())
    }

    #[test]
    fn holes_that_alignment_explains_are_padding() {
        for count in [1, 2, 7] {
            assert!(judge("c.......dddddddd", count, 8, None));
            assert!(judge("ddddddddiiii....", count, 8, None));
            assert!(judge("c.ssc...iiiic...", count, 4, None));
        }
    }

    #[test]
    fn missed_elements_are_not() {
        assert!(!judge("xxxx....", 500, 16, None), "every second float");
        assert!(!judge("xxxxyyyyzzzz....", 8, 4, None), "one channel of four");
        assert!(!judge("rgb.", 8, 1, None));
        assert!(!judge("...cdddd", 8, 4, None), "no struct starts with padding");
        assert!(!judge("dddddddds..sssss", 8, 8, None), "no alignment asks for it");
        assert!(!judge(&format!("{}....", "xxxx".repeat(31)), 1, 16, None), "the last float");
        assert!(!judge("ddddddddiiii....ddddddddiiiiiiii", 3, 4, None));
        assert!(!judge("....", 1, 8, None));
    }

    #[test]
    fn a_type_decides_unless_it_is_bytes() {
        assert!(judge("xxxxyyyyzzzz....", 8, 4, Some("xxxxyyyyzzzz....")));
        assert!(!judge("ddddddddiiii....", 8, 8, Some("xxxx")));
        assert!(!judge("........dddddddd", 8, 8, Some("c.......dddddddd")));
        assert!(judge("c.......dddddddd", 8, 8, Some("b")));
    }
}
