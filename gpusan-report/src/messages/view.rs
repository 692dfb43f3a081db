//! Words for an access that leaves a view.

use gpusan_core::fault::{Access, Object, View};

use super::memory::overrun;
use super::{Wording, article, object};

pub fn outside(
    touch: Access,
    buffer: &Object,
    offset: i64,
    view: View,
    in_kernel: bool,
) -> Wording {
    let View { offset: first, size } = view;
    let within = format!("{} {size}-byte view of {}", article(size), object(buffer));
    let offset = offset.wrapping_sub_unsigned(first);
    let wording = overrun(touch, &within, size, offset, &within);
    let unit = touch.bytes.max(1);
    let is_whole = [first, size, offset.unsigned_abs()].iter().all(|own| own.is_multiple_of(unit));
    let note = if in_kernel && is_whole {
        let (start, length, index) = (first / unit, size / unit, offset / unit as i64);
        let end = start + length;
        format!(
            "in {unit}-byte elements, the view is {start}..{end} of the allocation, the index \
             {index} and the length {length}"
        )
    } else {
        format!("the view is bytes {first}..{} of the allocation", first + size)
    };
    wording.note(note).help("keep within the view, or pass one that covers all that is to be used")
}
