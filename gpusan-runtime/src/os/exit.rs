//! Whether the process is on its way out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub fn note_exiting() {
    IS_EXITING.store(true, Relaxed);
}

/// Whether our exit handler has run, so that nothing will drain or flush later.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}
