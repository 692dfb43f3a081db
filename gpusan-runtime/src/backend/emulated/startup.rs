//! Starting the driver, and who may call it.

use std::sync::OnceLock;

use super::command::IN_CALLBACK;
use super::profile::UUID;
use super::{Device, Driver};
use crate::error::{Code, Refusal, Result, require};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Default)]
pub struct Startup {
    /// Like the real driver, ours does not work in the child of a process that had started it.
    is_unusable_child: bool,
    /// What the first `cuInit` gave, which all later ones give too.
    result: OnceLock<Code>,
}

impl Startup {
    pub fn new(is_unusable_child: bool) -> Self {
        Self { is_unusable_child, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.result.get() == Some(&Code::CUDA_SUCCESS)
    }

    /// Why `cuInit` found no device.
    pub fn failure(&self) -> Option<Code> {
        self.result.get().copied().filter(|_| !self.is_done())
    }

    fn check_process(&self) -> Result {
        let reason = "the driver cannot be used in a process that was forked after `cuInit`";
        require!(CUDA_ERROR_NOT_INITIALIZED: !self.is_unusable_child, "{reason}");
        Ok(())
    }

    pub fn run(&self) -> Result {
        self.check_process()?;
        let mut first = Ok(());
        let result = *self.result.get_or_init(|| {
            let listed = std::env::var_os(VISIBLE);
            first = listed.map_or(Ok(()), |listed| check_visible(&listed.to_string_lossy()));
            first.as_ref().map_or_else(|refusal| refusal.code, |()| Code::CUDA_SUCCESS)
        });
        first.and(if self.is_done() { Ok(()) } else { Err(Refusal::expected(result)) })
    }
}

/// The driver takes ordinals and prefixes of UUIDs, up to the first entry that names no device.
fn check_visible(listed: &str) -> Result {
    let ordinal = |entry: &str| {
        let entry = entry.trim_start().trim_start_matches('+');
        entry.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let uuid = format!("{:032x}", u128::from_be_bytes(UUID));
    let is_ours = |entry: &&str| match entry.strip_prefix("GPU-") {
        Some(prefix) => !prefix.is_empty() && uuid.starts_with(&prefix.replace('-', "")),
        None => ordinal(entry) == Some(0),
    };
    let count = listed.split(',').take_while(is_ours).count();
    require!(CUDA_ERROR_INVALID_DEVICE: count <= 1, "{VISIBLE} names device 0 twice");
    // A value that was meant for the machine's cards must not turn the checks off in silence.
    let names_a_card = ordinal(listed).is_some() || listed.starts_with("GPU-") || listed.starts_with("MIG-");
    require!(
        CUDA_ERROR_NO_DEVICE: count == 1 || !names_a_card,
        "{VISIBLE} is `{listed}`, which hides the emulated device 0; unset it"
    );
    if count == 1 { Ok(()) } else { Err(Refusal::expected(Code::CUDA_ERROR_NO_DEVICE)) }
}

pub fn check_device(ordinal: i32) -> Result {
    require!(CUDA_ERROR_INVALID_DEVICE: ordinal == 0, "there is no device {ordinal}; one device is emulated");
    Ok(())
}

impl Device {
    /// The driver, if the program may call it now.
    pub fn enter(&'static self) -> Result<Driver> {
        let was_started = self.startup.result.get().is_some();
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
