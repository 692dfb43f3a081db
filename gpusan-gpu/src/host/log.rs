//! The host's side of the log in which kernels record their faults.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::abi::log::{HAS_CAUSE, KEY_LAUNCH_SHIFT, Log, LogEntry, Mirror, RecordKind, SITE_BITS};
use crate::device::{Buffer, Device, Result};
use crate::emit::site_of_origin;

/// Tells the checked kernels of one context to end. Any thread may hold one.
#[derive(Clone)]
pub struct StopFlag {
    mirror: NonNull<Mirror>,
    /// Keeps the mirror mapped.
    device: Arc<dyn Device>,
}

// SAFETY: the pointer is only ever used to reach atomics.
unsafe impl Send for StopFlag {}
// SAFETY: as for `Send`.
unsafe impl Sync for StopFlag {}

impl StopFlag {
    /// Makes every thread that goes on looping say where it is and exit. It cannot be undone.
    pub fn raise(&self) {
        self.mirror().stop.store(1, SeqCst);
    }

    fn mirror(&self) -> &Mirror {
        // SAFETY: the device vouches for the memory while it lives, and any bytes are valid atomics.
        unsafe { self.mirror.as_ref() }
    }
}

/// One fault, as its lowest thread saw it.
#[derive(Clone, Copy, Debug)]
pub struct RawFault {
    pub kind: Option<RecordKind>,
    pub site: u32,
    /// What else sets it apart from the site's other faults of this kind.
    pub other: u32,
    /// See [`crate::abi::log::THREAD_BITS`].
    pub thread: u64,
    pub count: u64,
    pub object: u32,
    pub offset: u64,
    pub detail: u64,
    /// The site that made the value which poisoned the thread.
    pub cause: Option<u32>,
}

pub struct LogReader {
    flag: StopFlag,
    /// Where kernels find the flag.
    pub flag_address: u64,
    entries: Arc<Buffer>,
    /// The launches that have records waiting, by the part of their number that a key holds.
    waiting: Vec<u64>,
}

impl LogReader {
    pub fn new(device: &Arc<dyn Device>) -> Result<Self> {
        let (mirror, mirror_address) = device.allocate_mapped(size_of::<Mirror>())?;
        let entries = Buffer::new(device, size_of::<Log>() as u64, 0)?;
        device.write(
            entries.address + offset_of!(Log, mirror) as u64,
            &mirror_address.to_le_bytes(),
        )?;
        let flag = StopFlag { mirror: mirror.cast(), device: device.clone() };
        Ok(Self { flag, flag_address: mirror_address, entries, waiting: Vec::new() })
    }

    pub fn address(&self) -> u64 {
        self.entries.address
    }

    pub fn stop_flag(&self) -> StopFlag {
        self.flag.clone()
    }

    /// Clears the answer of the survey with this number, and gives its address on the device.
    pub fn new_survey(&self, slot: usize) -> u64 {
        self.flag.mirror().holes[slot].store(0, SeqCst);
        self.flag_address + (offset_of!(Mirror, holes) + slot * size_of::<u32>()) as u64
    }

    pub fn has_found_holes(&self, slot: usize) -> bool {
        self.flag.mirror().holes[slot].load(SeqCst) != 0
    }

    /// Whether a fault has found no room since the last call.
    pub fn take_overflow(&self) -> bool {
        let overflowed = &self.flag.mirror().overflowed;
        overflowed.load(SeqCst) != 0 && overflowed.swap(0, SeqCst) != 0
    }

    /// Removes a launch's records.
    pub fn take(&mut self, launch: u32) -> Vec<RawFault> {
        let launch = u64::from(launch) << KEY_LAUNCH_SHIFT >> KEY_LAUNCH_SHIFT;
        let mirror = self.flag.mirror();
        if mirror.dirty.load(SeqCst) == 0 && !self.waiting.contains(&launch) {
            return Vec::new();
        }
        mirror.dirty.store(0, SeqCst);
        self.waiting.clear();
        let mut records = Vec::new();
        for (index, entry) in mirror.entries.iter().enumerate() {
            match entry.key.load(SeqCst) {
                0 => {}
                key if key >> KEY_LAUNCH_SHIFT == launch => records.push(self.take_record(index)),
                key => self.waiting.push(key >> KEY_LAUNCH_SHIFT),
            }
        }
        records
    }

    fn take_record(&self, index: usize) -> RawFault {
        let seen = &self.flag.mirror().entries[index];
        let [key, thread, offset, detail] =
            [&seen.key, &seen.thread, &seen.offset, &seen.detail].map(|own| own.swap(0, SeqCst));
        let (object, cause) = (seen.object.load(SeqCst), site_of_origin(seen.cause.load(SeqCst)));
        // The count is lost with a context that has died.
        let entry =
            self.address() + (offset_of!(Log, entries) + index * size_of::<LogEntry>()) as u64;
        let (device, mut count) = (&self.flag.device, [0; 8]);
        let _ =
            device.read(entry + offset_of!(LogEntry, count) as u64, &mut count).and_then(|()| {
                // The key goes last, since a kernel may claim the entry as soon as that is zero.
                const { assert!(offset_of!(LogEntry, key) == 0) };
                device.write(entry + 8, &[0; size_of::<LogEntry>() - 8])?;
                device.write(entry, &[0; 8])
            });
        let bits = |from: u32, to: u32| ((key % (1 << to)) >> from) as u32;
        RawFault {
            kind: RecordKind::from_u32(bits(2 * SITE_BITS, KEY_LAUNCH_SHIFT)),
            site: bits(SITE_BITS, 2 * SITE_BITS),
            other: bits(0, SITE_BITS) & !HAS_CAUSE,
            thread,
            count: u64::from_le_bytes(count).max(1),
            object,
            offset,
            detail,
            cause,
        }
    }
}
