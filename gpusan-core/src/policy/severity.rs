//! An error can harm the result on some card. A warning cannot, or is beyond the user's reach.

use crate::fault::{Fault, Gap, Leeway};
use crate::memory::MemoryKind;
use crate::mismatch::Misfit;
use crate::{Kind, Severity};

/// A fault's severity, before the user's own settings.
pub fn severity(fault: &Fault) -> Severity {
    let is_tolerated = match fault {
        Fault::UninitializedCopy { is_padding, .. } => *is_padding,
        Fault::DataRace { leeway, .. } => leeway.is_some_and(|it| it != Leeway::ReadBeforeFlag),
        Fault::ArgumentMismatch(mismatch) => matches!(
            mismatch.misfit,
            Misfit::Narrowed { is_kept: true, .. } | Misfit::FieldOrder { .. }
        ),
        // A program may expect one, and test for it.
        Fault::Nan(_) => true,
        Fault::ApiError { work_refused, .. } => !work_refused,
        Fault::Unchecked(gap) => matches!(
            gap,
            Gap::NoPtx { ran: true, .. }
                | Gap::Partial { .. }
                | Gap::NotAssembled { .. }
                | Gap::Omitted(_)
        ),
        _ => false,
    };
    if is_tolerated { Severity::Warning } else { Severity::Error }
}

/// Whether the fault is only a warning in a kernel whose every line is the CUDA toolkit's.
///
/// CUB's in-place selections store over what other blocks have read, once those have said so by a flag
/// with no fence. Users cannot add the fence. Any other race there, as between an input and an output
/// that overlap, stays an error.
pub fn is_tolerated_in_toolkit(fault: &Fault) -> bool {
    matches!(fault, Fault::DataRace { leeway: Some(Leeway::ReadBeforeFlag), .. })
}

/// Whether the fault is only a warning at a launch that a dependency makes.
///
/// That holds for arguments that are left over, which the driver ignores and users cannot take out.
pub fn is_tolerated_in_dependency(fault: &Fault) -> bool {
    matches!(fault, Fault::ArgumentMismatch(it) if matches!(it.misfit, Misfit::TooMany { .. }))
}

/// Whether a kernel stops at this fault, after which its context runs nothing more.
pub fn ends_launch(fault: &Fault) -> bool {
    matches!(fault.kind(), Kind::DeviceAssert | Kind::Deadlock) || is_own_failure(fault)
}

/// Whether the fault is a use of a kernel's own unwritten variables or shared memory, which is only a
/// warning in a kernel whose every line is the CUDA toolkit's.
///
/// CUB and Thrust compute on the unused part of a short tile, and drop those results later, where no
/// check can follow. Users cannot write that memory. Their own unwritten buffers are still errors.
pub fn is_toolkits_own_scratch(fault: &Fault) -> bool {
    use MemoryKind::{DynamicShared, Local, Shared};
    matches!(fault, Fault::UninitializedUse { object, .. }
        if object.as_ref().is_none_or(|own| matches!(own.kind, Shared | DynamicShared | Local)))
}

/// Whether gpusan itself left work undone, which even a dormant program must be told.
pub fn is_own_failure(fault: &Fault) -> bool {
    fault.kind() == Kind::Unchecked && severity(fault) == Severity::Error
}
