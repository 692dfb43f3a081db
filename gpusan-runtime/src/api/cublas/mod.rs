//! cuBLAS and cuBLASLt for real numbers: handles and statuses here, and its routines in the modules.

/// Declares routines. In `fn a: F32 | b: F64`, the body of each name sees its type as `element`.
macro_rules! routines {
    ($call:ident, $element:ident; $($(#[doc = $doc:literal])* fn $($name:ident $(: $type:ident)?)|+ ($($arguments:tt)*) $body:block)*) => {
        routines! { @each $call, $element; $([$($name [$($type)?])+] ($($arguments)*) $body)* }
    };
    (@each $call:ident, $element:ident; $([$($name:ident [$($type:ident)?])+] $arguments:tt $body:block)*) => {
        entry_points! { $crate::api::cublas::Cublas, $call; $($(
            fn $name $arguments as Work {
                $(let $element = $crate::routines::element::RoutineElement::$type;)?
                $body
            }
        )+)*}
    };
}

mod copy;
mod elementwise;
mod gemm;
mod kernels;
mod lt;
mod operands;
mod reduction;

use super::call::{Call, Library};
use super::cudart;
use super::declare::EntryTable;
use super::sessions::Sessions;
use crate::abi::Out;
use crate::error::{Code, Refusal, Result, require};
use crate::model::StreamId;

pub const TABLES: &[EntryTable] = &[
    ENTRIES,
    copy::ENTRIES,
    describe::ENTRIES,
    elementwise::ENTRIES,
    gemm::ENTRIES,
    lt::ENTRIES,
    lt::descriptors::ENTRIES,
    reduction::ENTRIES,
];

const VERSION: i32 = 130000;
/// A math mode is made of five bits, of which cuBLAS takes any mixture.
const MATH_MODES: u32 = 32;

#[derive(Clone, Copy, Default)]
struct BlasHandle {
    stream: StreamId,
    /// Whether single numbers, such as `alpha`, lie in device memory.
    has_scalars_on_device: bool,
    /// The address and size of the memory that the program gave it to work in.
    workspace: Option<(u64, u64)>,
    math_mode: u32,
    /// These two change only how a card shares out its work.
    atomics_mode: u32,
    multiprocessors: i32,
}

static SESSIONS: Sessions<BlasHandle> = Sessions::new("cuBLAS handle");

const STATUSES: [(u32, &str); 7] = [
    (0, "CUBLAS_STATUS_SUCCESS"),
    (1, "CUBLAS_STATUS_NOT_INITIALIZED"),
    (7, "CUBLAS_STATUS_INVALID_VALUE"),
    (11, "CUBLAS_STATUS_MAPPING_ERROR"),
    (13, "CUBLAS_STATUS_EXECUTION_FAILED"),
    (14, "CUBLAS_STATUS_INTERNAL_ERROR"),
    (15, "CUBLAS_STATUS_NOT_SUPPORTED"),
];

pub struct Cublas;

impl Library for Cublas {
    type Outcome = Result;
    type Returned = u32;
    const AFTER_PANIC: u32 = 14;

    fn begin(call: &Call) {
        cudart::activate(call);
    }

    fn refusal(outcome: &mut Result) -> Option<&mut Refusal> {
        outcome.as_mut().err()
    }

    fn finish(call: &Call, outcome: Result) -> u32 {
        let [success, not_initialized, invalid, not_copied, failed, internal, unsupported] =
            STATUSES;
        let Err(refusal) = outcome else { return success.0 };
        let (status, name) = match refusal.code {
            Code::CUDA_ERROR_NOT_INITIALIZED => not_initialized,
            Code::CUDA_ERROR_INVALID_VALUE => invalid,
            Code::CUDA_ERROR_MAP_FAILED => not_copied,
            Code::CUDA_ERROR_NOT_SUPPORTED => unsupported,
            Code::CUDA_ERROR_UNKNOWN => internal,
            _ => failed,
        };
        call.report_refusal(&refusal, || name.into());
        status
    }
}

mod describe {
    use crate::api::error_names::lasting;
    use crate::api::stand_in::Plain;

    entry_points! { Plain, call;
        fn cublasGetStatusName | cublasGetStatusString | cublasLtGetStatusName | cublasLtGetStatusString(status: u32) {
            let known = super::STATUSES.iter().find(|(number, _)| *number == status);
            lasting(known.map_or(format!("cuBLAS status {status}"), |(_, name)| (*name).into())).as_ptr() as usize
        }

        fn cublasLtGetVersion() {
            super::VERSION as usize
        }
    }
}

entry_points! { Cublas, call;
    fn cublasCreate_v2(out: Out<u64>) {
        out.make(|| Ok(SESSIONS.open(BlasHandle::default())))
    }

    fn cublasDestroy_v2(handle: u64) {
        SESSIONS.close(call, handle)
    }

    fn cublasGetVersion_v2(handle: u64, out: Out<i32>) {
        out.set(VERSION)
    }

    /// The handle goes back to cuBLAS's own workspace.
    fn cublasSetStream_v2(handle: u64, stream: StreamId) {
        SESSIONS.change(handle, |session| (session.stream, session.workspace) = (stream, None))
    }

    fn cublasGetStream_v2(handle: u64, out: Out<StreamId>) {
        out.set(SESSIONS.get(handle)?.stream)
    }

    fn cublasSetPointerMode_v2(handle: u64, mode: u32) {
        SESSIONS.get(handle)?;
        require!(mode <= 1, "there is no pointer mode {mode}");
        SESSIONS.change(handle, |session| session.has_scalars_on_device = mode == 1)
    }

    fn cublasGetPointerMode_v2(handle: u64, out: Out<u32>) {
        out.set(SESSIONS.get(handle)?.has_scalars_on_device.into())
    }

    fn cublasSetMathMode(handle: u64, mode: u32) {
        SESSIONS.get(handle)?;
        require!(mode < MATH_MODES, "there is no math mode {mode}");
        SESSIONS.change(handle, |session| session.math_mode = mode)
    }

    fn cublasGetMathMode(handle: u64, out: Out<u32>) {
        out.set(SESSIONS.get(handle)?.math_mode)
    }

    fn cublasSetAtomicsMode(handle: u64, mode: u32) {
        SESSIONS.get(handle)?;
        require!(mode <= 1, "there is no atomics mode {mode}");
        SESSIONS.change(handle, |session| session.atomics_mode = mode)
    }

    fn cublasGetAtomicsMode(handle: u64, out: Out<u32>) {
        out.set(SESSIONS.get(handle)?.atomics_mode)
    }

    fn cublasSetSmCountTarget(handle: u64, count: i32) {
        SESSIONS.get(handle)?;
        require!(count >= 0, "the count is negative");
        SESSIONS.change(handle, |session| session.multiprocessors = count)
    }

    fn cublasGetSmCountTarget(handle: u64, out: Out<i32>) {
        out.set(SESSIONS.get(handle)?.multiprocessors)
    }

    fn cublasSetWorkspace_v2(handle: u64, address: u64, bytes: u64) {
        SESSIONS.change(handle, |session| session.workspace = Some((address, bytes)))
    }
}
