//! Why a call did not succeed, and whether that is a finding.

pub use cudarc::driver::sys::CUresult as Code;
use gpusan_core::fault::{Fault, Gap};

pub type Result<T = ()> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    pub cause: Cause,
}

#[derive(Debug)]
pub enum Cause {
    /// The answer to a probe, or the echo of a fault that is already reported.
    Expected,
    Misuse(String),
    /// A use of the call that the runtime does not implement.
    Unsupported(Option<String>),
    Fault(Box<Fault>),
}

impl Refusal {
    pub fn expected(code: Code) -> Self {
        Self { code, cause: Cause::Expected }
    }

    pub fn misuse(code: Code, reason: impl Into<String>) -> Self {
        Self { code, cause: Cause::Misuse(reason.into()) }
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::misuse(Code::CUDA_ERROR_INVALID_VALUE, reason)
    }

    pub fn unsupported(detail: impl Into<String>) -> Self {
        let cause = Cause::Unsupported(Some(detail.into()));
        Self { code: Code::CUDA_ERROR_NOT_SUPPORTED, cause }
    }

    pub fn fault(code: Code, fault: Fault) -> Self {
        Self { code, cause: Cause::Fault(Box::new(fault)) }
    }

    /// The same refusal under another code.
    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// The finding that a refusal of `function` makes, if any.
    pub fn into_fault(self, function: &str, work_refused: bool) -> Option<Fault> {
        match self.cause {
            Cause::Expected => None,
            Cause::Misuse(reason) => {
                Some(Fault::ApiError { error: format!("{:?}", self.code), reason, work_refused })
            }
            Cause::Unsupported(detail) => {
                Some(Fault::Unchecked(Gap::Call { function: function.to_owned(), detail }))
            }
            Cause::Fault(fault) => Some(*fault),
        }
    }
}

/// Refuses the call with `CUDA_ERROR_INVALID_VALUE`, or the code given first, unless a condition holds.
macro_rules! require {
    ($code:ident: $condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Refusal::misuse($crate::error::Code::$code, format!($($reason)+)));
        }
    };
    ($condition:expr, $($reason:tt)+) => {
        $crate::error::require!(CUDA_ERROR_INVALID_VALUE: $condition, $($reason)+)
    };
}
pub(crate) use require;
