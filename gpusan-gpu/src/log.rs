//! The host's side of the log in which kernels record their faults.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::device::{Buffer, Device, Result};
use crate::layout::{Kind, SITE_BITS};

pub const ENTRIES: usize = 1 << 14;
const HEADER_BYTES: u64 = 16;
const ENTRY_BYTES: u64 = 32;
const RELEASE_TABLE_BYTES: u64 = 16 << 14;
const LAUNCH_SHIFT: u32 = 44;

/// `struct Mirror`.
#[repr(C)]
struct Mirror {
    stop: AtomicU32,
    dirty: AtomicU32,
    overflowed: AtomicU32,
    /// For each entry: its key, thread, offset, detail and object.
    records: [[AtomicU64; 5]; ENTRIES],
}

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
pub struct Record {
    kind: u32,
    pub site: u32,
    /// What else sets it apart from the site's other faults of this kind.
    pub other: u32,
    /// The block's place in the grid, times 1024, plus the thread's in the block.
    pub thread: u64,
    pub count: u64,
    pub object: u32,
    pub offset: u64,
    pub detail: u64,
}

impl Record {
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind as u32
    }
}

pub struct Log {
    flag: StopFlag,
    /// Where kernels find the flag.
    pub flag_address: u64,
    entries: Arc<Buffer>,
    /// The launches that have records waiting, by the part of their number that a key holds.
    waiting: Vec<u64>,
}

impl Log {
    pub fn new(device: &Arc<dyn Device>) -> Result<Self> {
        let (mirror, mirror_address) = device.allocate_mapped(size_of::<Mirror>())?;
        let bytes = HEADER_BYTES + ENTRIES as u64 * ENTRY_BYTES + RELEASE_TABLE_BYTES;
        let entries = Buffer::new(device, bytes, 0)?;
        device.write(entries.address, &mirror_address.to_le_bytes())?;
        let flag = StopFlag { mirror: mirror.cast(), device: device.clone() };
        Ok(Self { flag, flag_address: mirror_address, entries, waiting: Vec::new() })
    }

    pub fn address(&self) -> u64 {
        self.entries.address
    }

    pub fn stop_flag(&self) -> StopFlag {
        self.flag.clone()
    }

    /// Whether a fault has found no room since the last call.
    pub fn take_overflow(&self) -> bool {
        let overflowed = &self.flag.mirror().overflowed;
        overflowed.load(SeqCst) != 0 && overflowed.swap(0, SeqCst) != 0
    }

    /// Removes a launch's records.
    pub fn take(&mut self, launch: u32) -> Vec<Record> {
        let launch = u64::from(launch) << LAUNCH_SHIFT >> LAUNCH_SHIFT;
        let mirror = self.flag.mirror();
        if mirror.dirty.load(SeqCst) == 0 && !self.waiting.contains(&launch) {
            return Vec::new();
        }
        mirror.dirty.store(0, SeqCst);
        self.waiting.clear();
        let mut records = Vec::new();
        for (index, [key, ..]) in mirror.records.iter().enumerate() {
            match key.load(SeqCst) {
                0 => {}
                key if key >> LAUNCH_SHIFT == launch => records.push(self.take_record(index)),
                key => self.waiting.push(key >> LAUNCH_SHIFT),
            }
        }
        records
    }

    fn take_record(&self, index: usize) -> Record {
        let words = self.flag.mirror().records[index].each_ref();
        let [key, thread, offset, detail, object] = words.map(|word| word.swap(0, SeqCst));
        // The count is lost with a context that has died.
        let entry = self.address() + HEADER_BYTES + index as u64 * ENTRY_BYTES;
        let (device, mut count) = (&self.flag.device, [0; 8]);
        let _ = device.read(entry + 8, &mut count).and_then(|()| {
            // The key goes last, since a kernel may claim the entry as soon as that is zero.
            device.write(entry + 8, &[0; ENTRY_BYTES as usize - 8])?;
            device.write(entry, &[0; 8])
        });
        let field = |shift: u32| (key >> shift) as u32 % (1 << SITE_BITS);
        Record {
            kind: field(2 * SITE_BITS) & 0xf,
            site: field(SITE_BITS),
            other: field(0),
            thread,
            count: u64::from_le_bytes(count).max(1),
            object: object as u32,
            offset,
            detail,
        }
    }
}
