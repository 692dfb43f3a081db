//! Words for arguments that do not fit their kernel, and for places in typed buffers.

use gpusan_core::fault::Fault;
use gpusan_core::mismatch::{Misfit, Mismatch, PlacedField};
use gpusan_core::protocol::Element;
use gpusan_core::site::DeviceSite;

use super::Wording;
use crate::text::counted;

pub fn mismatch(mismatch: &Mismatch, kernel: &str) -> Wording {
    let Mismatch { misfit, index, passed, declared, declared_at, is_refused } = mismatch;
    let own = |list: &[String]| list.get(*index).cloned().unwrap_or_default();
    let message = match misfit {
        Misfit::TooFew { given } | Misfit::TooMany { given } => {
            let (given, taken) = (counted(*given as u64, "argument"), declared.len());
            format!("the launch has {given}; `{kernel}` takes {taken}")
        }
        _ => {
            let (number, passed, declared) = (index + 1, own(passed), own(declared));
            format!("argument {number} is `{passed}`; `{kernel}` takes `{declared}`")
        }
    };
    let mut wording = explain(Wording::new(message), misfit);
    if let Misfit::TooFew { .. } | Misfit::TooMany { .. } = misfit {
        wording
            .notes
            .extend((!passed.is_empty()).then(|| format!("given `({})`", passed.join(", "))));
        wording = wording.note(format!("declared as `{kernel}({})`", declared.join(", ")));
    }
    if *is_refused {
        wording = wording.note("the launch was refused: the driver would read past its arguments");
    }
    let Some(frame) = declared_at else { return wording };
    let site = DeviceSite { frames: vec![frame.clone()], ..DeviceSite::default() };
    wording.place(&site, "declared here", String::new())
}

fn explain(wording: Wording, misfit: &Misfit) -> Wording {
    const CONVERT: &str = "convert the argument to the parameter's type; a launch converts nothing";
    const WIDEN: &str = "pass a value that fits, through `try_from`, or widen the parameter";
    const ORDER: &str = "check the order of the arguments";
    const FIELDS: &str =
        "give the Rust struct `#[repr(C)]`, and the kernel's fields in their order and types";
    let bytes = |size: &u64| counted(*size, "byte");
    match misfit {
        Misfit::TooFew { .. } | Misfit::TooMany { .. } => {
            wording.help("pass one argument for each parameter, in their order")
        }
        Misfit::Size { passed, declared } => wording
            .note(format!("it has {}, and the parameter {declared}", bytes(passed)))
            .help("give the argument the parameter's type; for a struct, that takes `#[repr(C)]`"),
        Misfit::Narrowed { value, is_kept } => {
            let outcome = if *is_kept { "fits this time" } else { "does not fit" };
            let note = format!("the kernel gets only its low bytes, in which {value} {outcome}");
            wording.note(note).help(if *is_kept { CONVERT } else { WIDEN })
        }
        Misfit::Representation => {
            wording.note("the kernel takes its bits for another sort of number").help(CONVERT)
        }
        Misfit::BufferForScalar => {
            wording.note("the kernel gets the buffer's address, not what it holds").help(ORDER)
        }
        Misfit::ScalarForBuffer => wording
            .note("the kernel takes the value for an address")
            .help(format!("{ORDER}; a null pointer is `0usize`")),
        Misfit::Element { passed, declared } => wording
            .note(match passed == declared {
                true => "the kernel takes the elements' bits for another sort of number".into(),
                false => {
                    format!("its elements have {}, and the kernel's {declared}", bytes(passed))
                }
            })
            .help("give the buffer the kernel's element type, or launch the kernel for this one"),
        Misfit::Field { passed, declared } => {
            let passed = passed.as_ref().map_or("padding".to_owned(), field);
            wording
                .note(format!("the kernel has {}, where Rust has {passed}", field(declared)))
                .help(FIELDS)
        }
        Misfit::FieldOrder { declared, passed_offset } => wording
            .note(format!("the kernel has {}, and Rust at {passed_offset}", field(declared)))
            .help(FIELDS),
    }
}

/// "`start` (`u32`) at offset 4".
fn field(PlacedField { path, type_name, offset }: &PlacedField) -> String {
    match path.as_str() {
        "" => format!("`{type_name}` at offset {offset}"),
        _ => format!("`{path}` (`{type_name}`) at offset {offset}"),
    }
}

/// Says where a fault is in elements. Notes are no part of the snapshot text.
pub fn count_in_elements(mut wording: Wording, fault: &Fault, element: &Element) -> Wording {
    let (what, offset) = match fault {
        Fault::OutOfBounds { offset, object, .. } => {
            // An access that starts inside goes wrong at the end.
            let is_astride = u64::try_from(*offset).is_ok_and(|at| at < object.size);
            wording.notes.retain(|note| !note.contains("-byte elements"));
            ("the index", if is_astride { object.size as i64 } else { *offset })
        }
        Fault::UseAfterFree { offset, .. }
        | Fault::UninitializedUse { offset, .. }
        | Fault::DataRace { offset, .. } => ("the index", *offset),
        Fault::UninitializedCopy { first, .. } => ("the first such index", *first as i64),
        Fault::StreamRace { bytes, .. } => ("the first such index", bytes.offset as i64),
        _ => return wording,
    };
    let (Some(object), Ok(size @ 1..)) = (fault.object(), i64::try_from(element.size)) else {
        return wording;
    };
    let (name, index, length) =
        (&element.name, offset.div_euclid(size), object.size / element.size);
    wording.note(format!("in elements of `{name}`, {what} is {index} and the length {length}"))
}
