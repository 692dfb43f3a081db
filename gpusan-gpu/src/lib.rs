//! Checks kernels on a real device, by instrumenting their PTX and decoding what they record.
//!
//! The program's module is loaded as it is. When a kernel is first launched, an instrumented copy is
//! compiled alone and launched in its place. That takes the bounds and shadows of its pointers as
//! extra parameters, and is specialised on which of them exist.
//!
//! The caller tells a [`Checker`] of every allocation, copy and launch, and supplies a [`Device`].
//!
//! Each folder imports only those above it:
//!
//! | Folder | Job |
//! |---|---|
//! | `abi` | The structs and constants that are shared with the device code |
//! | `normalize` | Makes one flat function of a kernel |
//! | `plan` | Lists the checks that each operation needs, as data |
//! | `optimize` | Drops, merges and hoists checks |
//! | `emit` | Writes the PTX |
//! | `host` | Keeps the shadows, and sets up each launch |
//! | `decode` | Turns a launch's records into faults |

mod abi;
mod builder;
mod decode;
mod device;
mod emit;
mod host;
mod normalize;
mod optimize;
mod placement;
mod plan;

pub use self::decode::Findings;
pub use self::device::{Code, Device, DeviceError, Dispatch, Result, Stream};
pub use self::host::{
    ByteSource, CheckedKernel, CheckedLaunch, Checker, Compilation, HolesOnCard, LaunchRequest,
    Prepared, Rows, Snapshot, StopFlag, TensorShapes,
};
pub use self::placement::{Limits, Placement};
