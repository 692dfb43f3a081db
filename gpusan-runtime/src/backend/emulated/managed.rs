//! Which bytes of managed memory nobody has written.
//!
//! The host's stores make no call, but the kernel knows which pages were never touched. Before each
//! operation, every other page counts as written. So no page is closed, and a fill costs nothing.

use std::sync::{Arc, Weak};

use gpusan_core::memory::Storage;

use crate::os::mapping;

/// Beyond these, an allocation counts as written, which bounds what each operation costs.
const MOST_ALLOCATIONS: usize = 64;
const LARGEST: u64 = 256 << 20;
const MOST_LOOKS: u32 = 128;

/// Each allocation that has an unwritten state, and how often its pages were looked at.
#[derive(Default)]
pub struct ManagedMemory(Vec<(Weak<Storage>, u32)>);

impl ManagedMemory {
    pub fn has_room_for(&mut self, size: u64) -> bool {
        self.0.retain(|(storage, _)| storage.strong_count() > 0);
        self.0.len() < MOST_ALLOCATIONS && size <= LARGEST
    }

    pub fn add(&mut self, storage: &Arc<Storage>) {
        self.0.push((Arc::downgrade(storage), 0));
    }

    /// Comes before an operation. One that `may_wait` for the host can see its later stores too.
    pub fn note_host_stores(&mut self, may_wait: bool) {
        for (storage, looks) in &mut self.0 {
            let Some(storage) = storage.upgrade() else { continue };
            let Some(state) = storage.definedness.as_ref().filter(|it| !it.is_known_written())
            else {
                continue;
            };
            let (start, size) = (storage.as_ptr() as u64, storage.size());
            *looks = looks.saturating_add(1);
            let may_look = !may_wait && *looks <= MOST_LOOKS;
            match may_look.then(|| mapping::touched_offsets(start, size)).flatten() {
                Some(touched) => {
                    touched.ranges().iter().for_each(|run| state.mark_written(run.clone()))
                }
                None => state.mark_written(0..size),
            }
        }
    }
}
