//! The one list of the kinds of finding.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What sort of fault a finding reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Kind {
            /// Every kind, in the manual's order.
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            /// The name in reports and on the command line, such as `out-of-bounds`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// An access or copy outside the object that its pointer came from.
    OutOfBounds = "out-of-bounds",
    /// An access or copy to memory that was freed.
    UseAfterFree = "use-after-free",
    /// An address that is no multiple of the access size.
    Misaligned = "misaligned",
    /// Null, unmapped host memory, or a pointer into nothing.
    InvalidAddress = "invalid-address",
    /// Calls that need more than a thread's stack.
    StackOverflow = "stack-overflow",
    /// A launch whose arguments do not fit the kernel's parameters.
    ArgumentMismatch = "argument-mismatch",
    /// A second free, a free of an interior pointer, or one by the wrong function.
    InvalidFree = "invalid-free",
    /// Memory that is neither freed nor reachable when the process ends.
    Leak = "leak",
    /// A use of bytes that were never written.
    UninitializedRead = "uninitialized-read",
    /// A NaN that a kernel made from other values, and that reaches the host.
    Nan = "nan",
    /// Conflicting, unordered accesses by two threads of one launch.
    DataRace = "data-race",
    /// Conflicting, unordered launches, copies or frees.
    StreamRace = "stream-race",
    /// The host's load or store, and conflicting device work that nothing has waited for.
    HostRace = "host-race",
    /// Threads that meet one barrier from different places.
    BarrierDivergence = "barrier-divergence",
    /// A warp-level call whose mask does not match the lanes that take part.
    InvalidWarpSync = "invalid-warp-sync",
    /// A kernel that can never go on.
    Deadlock = "deadlock",
    /// A failed `assert`, a `trap` or a panic in a kernel.
    DeviceAssert = "device-assert",
    /// A call that the driver refused.
    ApiError = "api-error",
    /// Code that gpusan ran without checks or could not run.
    Unchecked = "unchecked",
}

impl Kind {
    /// Reads a kind's name, with hyphens or underscores.
    pub fn from_name(name: &str) -> Option<Kind> {
        let name = name.replace('_', "-");
        Kind::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Whether a finding fails its test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Shown, but the test passes.
    Warning,
    /// Fails the test.
    Error,
}
