//! The runtime's error codes, and each thread's last one.

use std::cell::Cell;

use crate::api::call::Call;
use crate::api::error_names::{code, describe, lasting};
use crate::api::stand_in::Plain;
use crate::error::{Code, Refusal};

pub const INVALID_CONFIGURATION: u32 = 9;
pub const INVALID_PITCH: u32 = 12;
pub const INVALID_SYMBOL: u32 = 13;
pub const INVALID_CHANNELS: u32 = 20;
pub const INVALID_DIRECTION: u32 = 21;
pub const INVALID_FILTER: u32 = 26;
pub const INVALID_NORMALIZATION: u32 = 27;
pub const MISSING_CONFIGURATION: u32 = 52;
pub const INVALID_FUNCTION: u32 = 98;

/// The codes that the driver lacks or names otherwise, and what they mean.
const OWN: &[(u32, &str, &str)] = &[
    (2, "MemoryAllocation", "out of memory"),
    (3, "InitializationError", "initialization error"),
    (4, "CudartUnloading", "the runtime is shutting down"),
    (INVALID_CONFIGURATION, "InvalidConfiguration", "invalid configuration argument"),
    (INVALID_PITCH, "InvalidPitchValue", "invalid pitch argument"),
    (INVALID_SYMBOL, "InvalidSymbol", "invalid device symbol"),
    (17, "InvalidDevicePointer", "invalid device pointer"),
    (INVALID_CHANNELS, "InvalidChannelDescriptor", "invalid channel descriptor"),
    (INVALID_DIRECTION, "InvalidMemcpyDirection", "invalid copy direction"),
    (INVALID_FILTER, "InvalidFilterSetting", "integers cannot be filtered"),
    (INVALID_NORMALIZATION, "InvalidNormSetting", "the type cannot be read as a normalized float"),
    (35, "InsufficientDriver", "the driver is too old"),
    (MISSING_CONFIGURATION, "MissingConfiguration", "the launch has no configuration"),
    (INVALID_FUNCTION, "InvalidDeviceFunction", "invalid device function"),
    (200, "InvalidKernelImage", "invalid kernel image"),
    (201, "DeviceUninitialized", "invalid device context"),
    (209, "NoKernelImageForDevice", "no kernel image is available for the device"),
    (400, "InvalidResourceHandle", "invalid resource handle"),
    (500, "SymbolNotFound", "named symbol not found"),
    (719, "LaunchFailure", "unspecified launch failure"),
];

pub type CudartResult<T = ()> = Result<T, CudartError>;

/// A refusal, under the runtime's code for it.
pub struct CudartError {
    pub number: u32,
    pub refusal: Refusal,
}

impl CudartError {
    pub fn misuse(number: u32, reason: impl Into<String>) -> Self {
        Self { number, refusal: Refusal::invalid(reason) }
    }
}

/// The two APIs give the same numbers to the errors that both have.
impl From<Refusal> for CudartError {
    fn from(refusal: Refusal) -> Self {
        Self { number: refusal.code as u32, refusal }
    }
}

thread_local! {
    static LAST: Cell<u32> = const { Cell::new(0) };
}

/// Keeps an error for `cudaGetLastError`, and hands it on.
pub fn record(number: u32) -> u32 {
    if number != Code::CUDA_ERROR_NOT_READY as u32 {
        LAST.set(number);
    }
    number
}

/// The failure of the thread's context, which nothing clears.
fn sticky(call: &Call) -> Option<u32> {
    let mut driver = call.driver().ok()?;
    let context = driver.current_even_if_failed().ok()?;
    driver.context(context).err().map(|refusal| refusal.code as u32)
}

const UNKNOWN: &str = "unrecognized error code";

pub fn name(number: u32) -> String {
    let capitalized = |word: &str| format!("{}{}", &word[..1], word[1..].to_lowercase());
    match (OWN.iter().find(|own| own.0 == number), code(number)) {
        (Some((_, name, _)), _) => format!("cudaError{name}"),
        (_, Some(code)) => {
            format!(
                "cuda{}",
                format!("{code:?}").split('_').skip(1).map(capitalized).collect::<String>()
            )
        }
        _ => UNKNOWN.into(),
    }
}

entry_points! { Plain, call;
    fn cudaGetLastError() {
        let last = LAST.take();
        sticky(call).unwrap_or(last) as usize
    }

    fn cudaPeekAtLastError() {
        sticky(call).unwrap_or(LAST.get()) as usize
    }

    fn cudaGetErrorName(number: u32) {
        lasting(name(number)).as_ptr() as usize
    }

    fn cudaGetErrorString(number: u32) {
        let own = OWN.iter().find(|own| own.0 == number).map(|own| own.2.to_owned());
        lasting(own.or_else(|| code(number).map(describe)).unwrap_or(UNKNOWN.into())).as_ptr() as usize
    }
}
