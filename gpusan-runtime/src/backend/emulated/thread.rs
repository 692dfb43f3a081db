//! What the driver keeps for each host thread that has called it.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::capture::CaptureMode;
use super::{Device, Driver};
use crate::error::{Refusal, Result};
use crate::model::{ContextId, StreamId};
use crate::os::threads::Tid;

#[derive(Default)]
pub struct HostThread {
    /// The current context is the last.
    pub contexts: Vec<ContextId>,
    /// Its per-thread default stream in each context.
    pub streams: Vec<(ContextId, StreamId)>,
    pub capture_mode: CaptureMode,
    /// Whether it is inside a call that waits for the device.
    pub is_waiting: bool,
    /// When it last asked about work that was not ready.
    pub last_poll: Option<Instant>,
}

pub type Threads = FxHashMap<Tid, HostThread>;

thread_local! {
    /// Has no destructor, since the destructors of the program's thread-locals call the driver.
    static OWN_TID: Cell<Option<Tid>> = const { Cell::new(None) };
}

pub fn own_tid() -> Tid {
    let tid = OWN_TID.get().unwrap_or_else(Tid::current);
    OWN_TID.set(Some(tid));
    tid
}

/// Has [`thread_ended`] called as this thread ends, after the destructors of its thread-locals.
fn watch_for_end(device: &'static Device) {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the destructor stays loaded, since the library cannot be unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(thread_ended)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key is ours.
        unsafe { libc::pthread_setspecific(key, std::ptr::from_ref(device).cast()) };
    }
}

extern "C" fn thread_ended(device: *mut c_void) {
    // After a `fork` the thread has another id, and the device's lock may be held for good.
    if own_tid() == Tid::current() {
        // SAFETY: the key holds a device, and none is ever freed.
        let mut driver = unsafe { &*device.cast::<Device>() }.lock();
        for (_, stream) in driver.threads.remove(&own_tid()).unwrap_or_default().streams {
            driver.remove_stream(stream);
        }
    }
}

impl Driver {
    pub(super) fn thread(&mut self) -> &mut HostThread {
        let device = self.device;
        self.threads.entry(own_tid()).or_insert_with(|| {
            watch_for_end(device);
            HostThread::default()
        })
    }

    /// Sets the calling thread's capture mode, and gives the one that it had.
    pub fn exchange_capture_mode(&mut self, mode: u32) -> Result<u32> {
        let mode = CaptureMode::from_number(mode)
            .ok_or_else(|| Refusal::invalid("no such capture mode"))?;
        Ok(std::mem::replace(&mut self.thread().capture_mode, mode) as u32)
    }
}
