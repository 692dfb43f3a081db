//! Why a call did not succeed, and whether that is a finding.

pub use cudarc::driver::sys::CUresult as Code;
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::policy::cascade::Span;

pub type Result<T = ()> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    pub cause: Cause,
    /// The bytes that the refused work was to write. The policy links reads of them to this refusal.
    pub targets: Vec<Span>,
    /// What a driver would write to the log of a load or a link.
    pub log: Option<Box<str>>,
}

#[derive(Debug)]
pub enum Cause {
    /// The answer to a probe, or the echo of a fault that is already reported.
    Expected,
    Misuse(String),
    /// A use of the call that the runtime does not implement.
    Unsupported(Option<String>),
    Fault(Box<Fault>),
    /// NVIDIA's driver refused the call, with a code that may be newer than any that we know.
    Driver {
        number: u32,
        /// Set if our own checks can say more than the code does.
        reason: Option<String>,
    },
}

impl Refusal {
    pub fn new(code: Code, cause: Cause) -> Self {
        Self { code, cause, targets: Vec::new(), log: None }
    }

    pub fn expected(code: Code) -> Self {
        Self::new(code, Cause::Expected)
    }

    pub fn misuse(code: Code, reason: impl Into<String>) -> Self {
        Self::new(code, Cause::Misuse(reason.into()))
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::misuse(Code::CUDA_ERROR_INVALID_VALUE, reason)
    }

    pub fn unsupported(detail: impl Into<String>) -> Self {
        let cause = Cause::Unsupported(Some(detail.into()));
        Self::new(Code::CUDA_ERROR_NOT_SUPPORTED, cause)
    }

    pub fn fault(code: Code, fault: Fault) -> Self {
        Self::new(code, Cause::Fault(Box::new(fault)))
    }

    pub fn by_driver(number: u32) -> Self {
        Self::new(Code::CUDA_ERROR_UNKNOWN, Cause::Driver { number, reason: None })
    }

    /// What the call returns.
    pub fn number(&self) -> u32 {
        if let Cause::Driver { number, .. } = self.cause { number } else { self.code as u32 }
    }

    pub fn is(&self, code: Code) -> bool {
        self.number() == code as u32
    }

    /// Whether it says that a module's code cannot run on the device. Like a refused launch, that
    /// leaves work undone.
    pub fn is_of_code(&self) -> bool {
        use Code::*;
        [CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION]
            .into_iter()
            .any(|code| self.is(code))
    }

    /// The same refusal under another code.
    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub fn with_targets(self, targets: impl IntoIterator<Item = Span>) -> Self {
        Self { targets: targets.into_iter().collect(), ..self }
    }

    /// The finding that a refusal of `function` makes, if any. Only the passthrough can
    /// describe a refusal by the driver.
    pub fn to_fault(&self, function: &str, work_refused: bool) -> Option<Fault> {
        match &self.cause {
            Cause::Expected | Cause::Driver { .. } => None,
            Cause::Misuse(reason) => Some(Fault::ApiError {
                error: format!("{:?}", self.code),
                reason: reason.clone(),
                work_refused,
            }),
            Cause::Unsupported(detail) => Some(Fault::Unchecked(Gap::Call {
                function: function.to_owned(),
                detail: detail.clone(),
            })),
            Cause::Fault(fault) => Some((**fault).clone()),
        }
    }
}

pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned()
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
