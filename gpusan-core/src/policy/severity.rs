//! An error can harm the result on some card. A warning cannot, or is beyond the user's reach.

use crate::fault::{AccessMode, Fault, Gap, Missing};
use crate::mismatch::Misfit;
use crate::{Kind, Severity};

/// A fault's severity, before the user's own settings.
pub fn severity(fault: &Fault) -> Severity {
    let is_tolerated = match fault {
        Fault::UninitializedCopy { is_padding, .. } => *is_padding,
        Fault::DataRace { same_value, .. } => *same_value,
        Fault::ArgumentMismatch(mismatch) => matches!(
            mismatch.misfit,
            Misfit::Narrowed { is_kept: true, .. } | Misfit::FieldOrder { .. }
        ),
        Fault::ApiError { work_refused, .. } => !work_refused,
        Fault::Unchecked(gap) => matches!(
            gap,
            Gap::NoPtx { ran: true, .. }
                | Gap::Partial { .. }
                | Gap::NotInstrumented(_)
                | Gap::Omitted(_)
        ),
        _ => false,
    };
    if is_tolerated { Severity::Warning } else { Severity::Error }
}

/// Whether the fault is only a warning in a kernel whose every line is the CUDA toolkit's.
///
/// That holds for a read and a write that a flag orders without a fence. CUB's in-place selections
/// store over what other blocks have read once those have said so, and users cannot change that.
pub fn is_tolerated_in_toolkit(fault: &Fault) -> bool {
    matches!(fault, Fault::DataRace { access, other_access, missing: Missing::Fence, .. }
        if access.mode == AccessMode::Read || other_access.mode == AccessMode::Read)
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

/// Whether gpusan itself left work undone, which even a dormant program must be told.
pub fn is_own_failure(fault: &Fault) -> bool {
    fault.kind() == Kind::Unchecked && severity(fault) == Severity::Error
}
