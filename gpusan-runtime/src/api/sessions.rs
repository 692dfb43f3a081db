//! The state behind a library's handles, such as a cuBLAS handle's stream.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::call::Call;
use crate::error::{Code, Refusal, Result};
use crate::model::new_handle;

/// Whether a library would crash if it used this address on the host.
pub fn is_hidden_from_host(call: &Call, address: u64) -> Result<bool> {
    let driver = call.driver()?;
    let allocation = driver.host.allocations.live_at(address);
    Ok(allocation.is_some_and(|it| !it.region.kind.is_host_visible()))
}

pub struct Sessions<T> {
    noun: &'static str,
    open: Mutex<BTreeMap<u64, T>>,
}

impl<T: Clone> Sessions<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, open: Mutex::new(BTreeMap::new()) }
    }

    pub fn open(&self, state: T) -> u64 {
        let handle = new_handle();
        self.open.lock().insert(handle, state);
        handle
    }

    /// Waits for the context's work, as NVIDIA's libraries do when they free a handle's memory.
    pub fn close(&self, call: &Call, handle: u64) -> Result {
        self.forget(handle)?;
        let mut driver = call.driver()?;
        let context = driver.current_even_if_failed()?;
        let work = driver.host.order.context_work(context);
        driver.wait_on_host(&work);
        Ok(())
    }

    pub fn forget(&self, handle: u64) -> Result {
        self.open.lock().remove(&handle).map(drop).ok_or_else(|| self.unknown())
    }

    pub fn get(&self, handle: u64) -> Result<T> {
        self.change(handle, |state| state.clone())
    }

    pub fn change<R>(&self, handle: u64, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        self.open.lock().get_mut(&handle).map(change).ok_or_else(|| self.unknown())
    }

    fn unknown(&self) -> Refusal {
        let reason = format!("the {} was destroyed, or never created", self.noun);
        Refusal::misuse(Code::CUDA_ERROR_NOT_INITIALIZED, reason)
    }
}
