//! Starting the driver, and who may call it.

use std::sync::OnceLock;

use super::command::IN_CALLBACK;
use super::{Device, Driver};
use crate::error::{Code, Refusal, Result, require};

pub struct Startup {
    /// Like the real driver, ours does not work in the child of a process that had started it.
    is_unusable_child: bool,
    /// Set by the first `cuInit`.
    has_device: OnceLock<bool>,
}

impl Startup {
    pub fn new(is_unusable_child: bool) -> Self {
        Self { is_unusable_child, has_device: OnceLock::new() }
    }

    pub fn is_done(&self) -> bool {
        self.has_device.get() == Some(&true)
    }

    pub fn found_no_device(&self) -> bool {
        self.has_device.get() == Some(&false)
    }

    fn check_process(&self) -> Result {
        let reason = "the driver cannot be used in a process that was forked after `cuInit`";
        require!(CUDA_ERROR_NOT_INITIALIZED: !self.is_unusable_child, "{reason}");
        Ok(())
    }

    pub fn run(&self) -> Result {
        self.check_process()?;
        let listed = || std::env::var("CUDA_VISIBLE_DEVICES");
        let has_device =
            self.has_device.get_or_init(|| listed().ok().as_deref().is_none_or(names_a_device));
        has_device.then_some(()).ok_or(Refusal::expected(Code::CUDA_ERROR_NO_DEVICE))
    }
}

/// The driver reads ordinals and UUIDs up to the first entry that is neither, such as `-1`.
///
/// The emulated device stands for whichever of the machine's cards the list was written for.
fn names_a_device(listed: &str) -> bool {
    let first = listed.trim_start();
    first.starts_with(|c: char| c.is_ascii_digit())
        || first.starts_with("GPU-")
        || first.starts_with("MIG-")
}

pub fn check_device(ordinal: i32) -> Result {
    require!(CUDA_ERROR_INVALID_DEVICE: ordinal == 0, "there is no device {ordinal}; one device is emulated");
    Ok(())
}

impl Device {
    /// The driver, if the program may call it now.
    pub fn enter(&'static self) -> Result<Driver> {
        let was_started = self.startup.has_device.get().is_some();
        require!(CUDA_ERROR_NOT_INITIALIZED: was_started || self.startup.is_unusable_child, "`cuInit` has not been called");
        self.enter_to_probe()
    }

    /// The same for the calls by which libraries learn whether the program uses CUDA at all.
    pub fn enter_to_probe(&'static self) -> Result<Driver> {
        if !self.startup.is_done() {
            self.startup.check_process()?;
            return Err(Refusal::expected(Code::CUDA_ERROR_NOT_INITIALIZED));
        }
        require!(CUDA_ERROR_NOT_PERMITTED: !IN_CALLBACK.get(), "a stream's host function may not call the driver");
        Ok(self.lock())
    }
}
