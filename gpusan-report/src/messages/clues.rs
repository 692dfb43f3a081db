//! Words for what is known of a fault's cause. Where that is known, its help replaces the general one.

use std::ops::Range;

use gpusan_core::clue::{Clue, IntegerSum, OperandShape};
use gpusan_core::fault::{Access, Fault, Object, Use};
use gpusan_core::memory::MemoryKind;
use gpusan_core::protocol::{Observation, Operation};
use gpusan_core::{Severity, policy};

use super::launch::work;
use super::{Wording, mode, object, shape};
use crate::names;
use crate::text::counted;

/// No subtraction by mistake gives an index below this.
const FAR_BEFORE: i64 = -(1 << 28);

pub fn explain(mut wording: Wording, observation: &Observation) -> Wording {
    let Observation { fault, operation, clues, .. } = observation;
    for clue in clues {
        wording = match (clue, fault) {
            (Clue::Extent(bytes), Fault::OutOfBounds { access, object, .. }) => {
                overrun(wording, bytes, *access, object, operation)
            }
            (Clue::Extent(bytes), Fault::UninitializedUse { .. })
                if bytes.end - bytes.start > 1 =>
            {
                let Range { start, end } = bytes;
                wording.note(format!("such values are read from offsets {start} to {}", end - 1))
            }
            (Clue::Writer { by, span, total, holds_fault }, _) => {
                let only = clues.iter().filter(|it| matches!(it, Clue::Writer { .. })).count() == 1;
                writer(wording, observation, by, (span, *total), (*holds_fault, only))
            }
            (Clue::NoWriter, Fault::UninitializedUse { used: Use::AtomicUpdate, .. }) => wording
                .note("no earlier launch, copy or memset has written to this allocation")
                .only_help("zero it before the launch; a new allocation is not zeroed"),
            (Clue::NoWriter, _) => wording
                .note("no earlier launch, copy or memset has written to this allocation")
                .only_help(
                    "check that the work which is to fill it comes first and is given this buffer, \
                     or else zero it; a new allocation is not zeroed",
                ),
            (Clue::RacingLine { site, is_certain, mode: how, is_earlier }, _) => {
                let which = if *is_earlier { "the earlier" } else { "the later" };
                let doubt = if *is_certain { "" } else { "may be " };
                wording.aside(site, format!("{doubt}{which} launch's {}", mode(*how)))
            }
            _ => wording,
        };
    }
    // These say more than the ones above, so their help has the last word.
    clues.iter().fold(wording, |wording, clue| root_cause(wording, clue, observation))
}

fn root_cause(wording: Wording, clue: &Clue, observation: &Observation) -> Wording {
    match (clue, &observation.fault) {
        (&Clue::Wrapped { ref site, sum, exact, taken }, _) => {
            let sum = match sum {
                IntegerSum::Add(a, b @ ..0) => format!("{a} - {}", b.unsigned_abs()),
                IntegerSum::Add(a, b) => format!("{a} + {b}"),
                IntegerSum::Multiply(a, b) => format!("{a} * {b}"),
                IntegerSum::MultiplyAdd(a, b, c) => format!("{a} * {b} + {c}"),
            };
            let is_small = i32::try_from(exact).is_ok();
            let (what, help) = match is_small {
                true => (
                    "an unsigned value that went below zero",
                    "test for that before you subtract; an unsigned index is never negative",
                ),
                false => (
                    "an overflow in 32 bits",
                    "compute the index in 64 bits: cast to `size_t` or `long long` before you multiply",
                ),
            };
            let wording = wording.aside(site, format!("`{sum}` {}", if is_small { "wraps round" } else { "overflows" }));
            wording.note(format!("the index comes from {what}: {exact} became {taken}")).only_help(help)
        }
        (Clue::DivisionByZero { site }, _) => wording
            .aside(site, "divided by zero here")
            .note("the index comes from a division by zero, which does not trap on a card")
            .only_help("find why the divisor is zero, or treat that case apart"),
        // Its distance from any object means nothing.
        (Clue::SharedOffset(target), _) => Wording { notes: Vec::new(), ..wording }
            .note(format!("the address is a shared offset, into {}, used as a generic address", object(target)))
            .only_help(
                "keep the pointer itself, or convert back with `__cvta_shared_to_generic`; only \
                 `.shared` instructions take what `__cvta_generic_to_shared` gives",
            ),
        (Clue::BulkCopy, _) => wording
            .note("the access is part of an asynchronous copy that this thread started")
            .only_help(
                "compare the copy's size, or its tensor map's box, extents and strides, with the \
                 memory at each end; a box is clipped to its map, not to the allocation",
            ),
        (Clue::Exited { count, branch }, _) => {
            let wording = branch.iter().fold(wording, |it, site| it.aside(site, "threads leave here"));
            let threads = counted((*count).into(), "thread");
            wording.note(format!("{threads} of the block had exited before its last barrier")).only_help(
                "if those threads were to write these bytes, let every thread do its share and reach \
                 the barrier, and guard only its accesses to global memory",
            )
        }
        (Clue::BarrierInLoop(site), _) => wording
            .aside(site, "this orders them only within one round of the loop")
            .only_help("put another `__syncthreads()` after both accesses, before the loop's next round"),
        (&Clue::Rows { width, pitch }, fault) => padding(wording, fault, width, pitch),
        (Clue::Operand(operand), Fault::OutOfBounds { .. }) => {
            // cuBLASLt exchanges the factors of a product that is stored by rows.
            let is_lt = observation.operation.call.function.starts_with("cublasLt");
            let name = operand.name.filter(|_| !is_lt);
            library_operand(wording, &OperandShape { name, ..operand.clone() })
        }
        (Clue::GraphMemory, _) => wording
            .note("this memory was allocated in a graph or a capture, and exists only once that is launched")
            .only_help("launch the graph first, or allocate before the capture begins"),
        (Clue::FreeRefused(call), _) => wording
            .call_aside(call, format!("`{}` was to free it, and failed", names::call(&call.function)))
            .only_help("fix the error that made that call fail"),
        _ => wording,
    }
}

/// `bytes` holds all the faulty accesses of a kernel.
fn overrun(
    wording: Wording,
    bytes: &Range<i64>,
    touch: Access,
    target: &Object,
    by: &Operation,
) -> Wording {
    let (unit, size) = (touch.bytes.max(1) as i64, target.size as i64);
    if target.kind == MemoryKind::DynamicShared && bytes.start >= 0 {
        return wording
            .note(format!("this line needs {} bytes, and the launch gives {size}", bytes.end));
    }
    if [bytes.start, size].iter().any(|it| it % unit != 0) {
        return wording;
    }
    let (first, last, length) = (bytes.start / unit, bytes.end / unit - 1, size / unit);
    let span = format!("the faulty accesses span bytes {}..{}", bytes.start, bytes.end);
    let wording = if first < last { wording.note(span) } else { wording };
    let is_shared = target.kind == MemoryKind::Shared;
    let (whole, threads) = match &by.kernel {
        Some(kernel) if is_shared => ("a block", kernel.block.volume()),
        Some(kernel) => ("the launch", kernel.block.volume().saturating_mul(kernel.grid.volume())),
        None => return wording,
    };
    if first == length && u64::try_from(last + 1) == Ok(threads) {
        return wording.only_help(format!(
            "{whole} has {threads} threads for {} of {unit} bytes: let the others skip this access, \
             as with `if (i < n)`, or make the two agree",
            counted(length as u64, "element")
        ));
    }
    match (first, last) {
        _ if first == length && last == length => wording.only_help(
            "this is just one element too far: look for a `<=` that should be `<`, or a neighbour \
             that the last element does not have",
        ),
        (_, ..FAR_BEFORE) => wording.only_help(
            "the index is so far below zero that it has probably lost its upper bits: \
             look for an `int` that should have 64",
        ),
        (_, ..0) => wording.only_help(
            "the index is negative: check what is subtracted, and guard the first elements",
        ),
        _ => wording,
    }
}

/// `by` wrote so many bytes within the span. The flags say whether the faulty byte is among them, and
/// whether it is the only writer.
fn writer(
    wording: Wording,
    observation: &Observation,
    by: &Operation,
    (Range { start, end }, total): (&Range<u64>, u64),
    (holds_fault, is_only): (bool, bool),
) -> Wording {
    let bytes = match total == end - start {
        true => format!("bytes {start}..{end}"),
        false => format!("{total} of the bytes {start}..{end}"),
    };
    let threads = by.kernel.as_ref().map(|kernel| format!(", with {}", shape(kernel)));
    let who = format!("{}{}", work(by), threads.unwrap_or_default());
    let wording = wording.call_aside(&by.call, format!("wrote {bytes}"));
    if policy::severity(&observation.fault) == Severity::Warning {
        return wording;
    }
    if holds_fault {
        return wording
            .note(format!(
                "{bytes} were written by {who}, which passed on bytes that were never written"
            ))
            .only_help("write all of the memory that those bytes are moved from");
    }
    let rest = if is_only { "; the rest never" } else { "" };
    wording.note(format!("{bytes} were written by {who}{rest}")).only_help(match by.kernel {
        Some(_) => {
            "if that launch was to write these bytes too, check its number of threads and its bounds; \
             else use only what is written, or zero the rest"
        }
        None => {
            "if that call was to write these bytes too, check its size, which is in bytes; else use \
             only what is written, or zero the rest"
        }
    })
}

fn padding(wording: Wording, fault: &Fault, width: u64, pitch: u64) -> Wording {
    let (offset, help) = match *fault {
        Fault::UninitializedUse { offset, .. } => (
            offset as u64,
            "start each row at a multiple of the pitch, in bytes, and stop at its width",
        ),
        Fault::UninitializedCopy { first, .. } => {
            (first, "copy only the rows, with `cudaMemcpy2D` or `cuMemcpy2D`")
        }
        _ => {
            return wording.note(format!(
                "the allocation has rows of {width} bytes, with a pitch of {pitch}"
            ));
        }
    };
    let rows = format!("each row has {width} bytes, and the pitch is {pitch}");
    match offset.checked_rem(pitch).is_some_and(|column| column >= width) {
        true => wording
            .note(format!("offset {offset} is in the padding after row {}: {rows}", offset / pitch))
            .only_help(help),
        false => wording
            .note(rows)
            .help("check that the writer steps from row to row by the pitch, not by the width"),
    }
}

fn library_operand(wording: Wording, operand: &OperandShape) -> Wording {
    let &OperandShape { name, element_bytes, rows, columns, leading, batch, stride } = operand;
    let (which, step) = match name {
        Some(name) => (format!("`{name}`"), format!("`ld{}`", name.to_ascii_lowercase())),
        None if rows == 1 => ("the vector".into(), "its increment".into()),
        None => ("the operand".into(), "its leading dimension".into()),
    };
    let layout = match (name, rows, columns) {
        (None, count, 1) => format!("has {}", counted(count, "element")),
        (None, 1, count) => format!("has {count} elements, and {step} is {leading}"),
        _ => format!("is stored as {rows} x {columns}, by columns, and {step} is {leading}"),
    };
    let batch = if batch > 1 {
        format!(", {batch} times with a stride of {stride}")
    } else {
        String::new()
    };
    wording
        .note(format!("{which} {layout}{batch}; an element has {}", counted(element_bytes, "byte")))
        .only_help(
            "check the sizes, transpositions and leading dimensions against the buffer; they count \
         elements, and a matrix is stored by columns",
        )
}
