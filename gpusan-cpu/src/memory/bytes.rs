//! The only code that touches emulated memory through a pointer.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use gpusan_core::memory::Storage;

use crate::registers::{LaneMask, Lanes, WARP, for_lanes};

/// Bytes that other threads may touch at the same time. An offset out of range is a panic.
///
/// No reference to them is ever formed. Plain copies overlap in time only where the kernel itself
/// races, and then the engine relies on nothing but getting some bytes.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    start: *mut u8,
    len: u64,
    owner: PhantomData<&'a ()>,
}

impl<'a> Bytes<'a> {
    #[inline(always)]
    pub fn of_storage(storage: &'a Storage) -> Self {
        Self { start: storage.as_ptr(), len: storage.size(), owner: PhantomData }
    }

    #[inline(always)]
    pub fn of_slice(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len() as u64, owner: PhantomData }
    }

    /// The aligned word of at most 16 bytes that holds a byte of the storage, and may reach past its ends.
    pub fn word_of_storage(storage: &'a Storage, offset: u64, size: u8) -> Self {
        // A storage is mapped in whole units of 16 bytes, aligned as its device addresses are.
        let byte = Self::of_storage(storage).at(offset, 1);
        let start = byte.wrapping_sub(byte.addr() % usize::from(size));
        Self { start, len: size.into(), owner: PhantomData }
    }

    #[inline(always)]
    fn at(self, offset: u64, len: usize) -> *mut u8 {
        assert!(
            self.len.checked_sub(len as u64).is_some_and(|last| offset <= last),
            "an access left its memory"
        );
        self.start.wrapping_add(offset as usize)
    }

    #[inline(always)]
    pub fn read(self, offset: u64, into: &mut [u8]) {
        // SAFETY: `at` checked the range, which the exclusive `into` cannot overlap.
        unsafe { copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) }
    }

    #[inline(always)]
    pub fn write(self, offset: u64, from: &[u8]) {
        // SAFETY: `at` checked the range, and no reference such as `from` points into it.
        unsafe { copy(from.as_ptr(), self.at(offset, from.len()), from.len()) }
    }

    /// Reads `size` bytes for each lane, and puts them into `into` lane after lane.
    #[inline(never)]
    pub fn gather(
        self,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        into: &mut [u8; 32 * WARP],
    ) {
        each_lane(
            lanes,
            size,
            #[inline(always)]
            |lane, size| self.read(offsets[lane], &mut into[lane * size..][..size]),
        );
    }

    /// The inverse of [`Self::gather`]. Where lanes have one offset, the highest wins.
    #[inline(never)]
    pub fn scatter(self, offsets: &Lanes<u64>, lanes: LaneMask, size: u8, from: &[u8; 32 * WARP]) {
        each_lane(
            lanes,
            size,
            #[inline(always)]
            |lane, size| self.write(offsets[lane], &from[lane * size..][..size]),
        );
    }

    /// Replaces 2, 4 or 8 bytes of private memory by a function of them, and gives the old ones.
    #[inline(always)]
    pub fn update(self, offset: u64, size: u8, new: impl Fn(u64) -> u64) -> u64 {
        let mut word = [0; 8];
        self.read(offset, &mut word[..usize::from(size)]);
        let old = u64::from_le_bytes(word);
        self.write(offset, &new(old).to_le_bytes()[..usize::from(size)]);
        old
    }

    /// The same in one step, as other threads see it.
    #[inline(always)]
    pub fn update_atomically(self, offset: u64, size: u8, new: impl Fn(u64) -> u64) -> u64 {
        macro_rules! update {
            ($atomic:ty, $word:ty) => {{
                let pointer = self.at(offset, size_of::<$word>()).cast::<$word>();
                assert!(pointer.is_aligned(), "storage is aligned as its device address is");
                // SAFETY: the word is in range and aligned, and stays mapped for the borrow.
                let atomic = unsafe { <$atomic>::from_ptr(pointer) };
                u64::from(atomic.update(SeqCst, SeqCst, |old| new(u64::from(old)) as $word))
            }};
        }
        match size {
            2 => update!(AtomicU16, u16),
            4 => update!(AtomicU32, u32),
            _ => update!(AtomicU64, u64),
        }
    }
}

/// Calls `visit` for each lane in turn, with the size of an access as a constant.
#[inline(always)]
pub fn each_lane(lanes: LaneMask, size: u8, mut visit: impl FnMut(usize, usize)) {
    macro_rules! sized {
        ($size:literal) => {
            for_lanes(
                lanes,
                #[inline(always)]
                |lane| visit(lane, $size),
            )
        };
    }
    match size {
        1 => sized!(1),
        2 => sized!(2),
        4 => sized!(4),
        8 => sized!(8),
        16 => sized!(16),
        _ => sized!(32),
    }
}

/// `memcpy`, without the call for the sizes that a lane or a warp mostly moves.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm copies `len` bytes, which the caller vouches for.
    unsafe {
        match len {
            4 => to.copy_from_nonoverlapping(from, 4),
            128 => to.copy_from_nonoverlapping(from, 128),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
