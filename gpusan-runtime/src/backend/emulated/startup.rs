//! Starting the driver, and who may call it.

use std::sync::OnceLock;

use super::command::IN_CALLBACK;
use super::{Device, Driver};
use crate::error::{Code, Refusal, Result, require};

pub struct Startup {
    /// Like the real driver, ours does not work in the child of a process that had started it.
    is_unusable_child: bool,
    /// How many devices the first `cuInit` found.
    visible: OnceLock<u32>,
}

impl Startup {
    pub fn new(is_unusable_child: bool) -> Self {
        Self { is_unusable_child, visible: OnceLock::new() }
    }

    pub fn is_done(&self) -> bool {
        self.visible.get() > Some(&0)
    }

    pub fn found_no_device(&self) -> bool {
        self.visible.get() == Some(&0)
    }

    fn check_process(&self) -> Result {
        let reason = "the driver cannot be used in a process that was forked after `cuInit`";
        require!(CUDA_ERROR_NOT_INITIALIZED: !self.is_unusable_child, "{reason}");
        Ok(())
    }
}

/// How many cards a value of `CUDA_VISIBLE_DEVICES` names. The driver reads ordinals and UUIDs up to
/// the first entry that is neither, such as `-1`.
///
/// The emulated devices stand for whichever of the machine's cards the list was written for.
fn count_named(listed: &str) -> u32 {
    let names_a_device = |entry: &&str| {
        entry.starts_with(|c: char| c.is_ascii_digit())
            || entry.starts_with("GPU-")
            || entry.starts_with("MIG-")
    };
    listed.split(',').map(str::trim_start).take_while(names_a_device).count() as u32
}

impl Device {
    /// What `cuInit` does.
    pub fn start(&self) -> Result {
        self.startup.check_process()?;
        let named =
            || std::env::var("CUDA_VISIBLE_DEVICES").map_or(u32::MAX, |it| count_named(&it));
        let visible = *self.startup.visible.get_or_init(|| named().min(self.settings.devices));
        (visible > 0).then_some(()).ok_or(Refusal::expected(Code::CUDA_ERROR_NO_DEVICE))
    }

    /// How many devices the program sees.
    pub fn count(&self) -> u32 {
        self.startup.visible.get().copied().unwrap_or(0)
    }

    /// Checks the number by which a call names a device.
    pub fn ordinal(&self, number: i32) -> Result<u32> {
        let count = self.count();
        require!(
            CUDA_ERROR_INVALID_DEVICE: (0..count as i32).contains(&number),
            "there is no device {number}, only {count} emulated; `--devices` sets how many"
        );
        Ok(number as u32)
    }

    /// The driver, if the program may call it now.
    pub fn enter(&'static self) -> Result<Driver> {
        let was_started = self.startup.visible.get().is_some();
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
