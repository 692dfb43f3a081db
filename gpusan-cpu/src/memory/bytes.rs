//! The only code that touches emulated memory through a pointer.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use gpusan_core::memory::Storage;

use crate::registers::{LaneMask, Lanes, WARP, for_lanes};

const CACHE_LINE: usize = 64;
/// How many accesses of a whole warp ahead memory is fetched.
const SWEEPS_AHEAD: u64 = 3;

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

    /// Has the processor fetch what follows an access whose halves start at these offsets. The next warps
    /// or blocks mostly go on there, and come too slowly for it to notice by itself.
    #[inline(always)]
    pub fn expect_sweep(self, low: u64, high: u64, size: u8) {
        let half = WARP as u64 / 2 * u64::from(size);
        for within in (0..half).step_by(CACHE_LINE) {
            for start in [low, high] {
                prefetch(
                    self.start.wrapping_add((start + within + SWEEPS_AHEAD * 2 * half) as usize),
                );
            }
        }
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
        #[cfg(target_arch = "x86_64")]
        if (size, lanes) == (4, LaneMask::MAX) && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            let is_done = unsafe { self.gather_near(offsets, into) };
            if is_done {
                return;
            }
        }
        each_lane(
            lanes,
            size,
            #[inline(always)]
            |lane, size| self.read(offsets[lane], &mut into[lane * size..][..size]),
        );
    }

    /// Gathers words with one load for each eight lanes, if theirs all lie within the 32 bytes from the
    /// first one's. That is so for a row of a tile, and where they read one word.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn gather_near(self, offsets: &Lanes<u64>, into: &mut [u8; 32 * WARP]) -> bool {
        use std::arch::x86_64::*;
        use std::mem::transmute;

        for (offsets, into) in offsets.as_chunks::<8>().0.iter().zip(into.as_chunks_mut::<32>().0) {
            // SAFETY: the sizes are equal, and any bits are vectors.
            let [low, high] = unsafe { transmute::<[u64; 8], [__m256i; 2]>(*offsets) };
            let first = _mm256_set1_epi64x(offsets[0] as i64);
            let (low, high) = (_mm256_sub_epi64(low, first), _mm256_sub_epi64(high, first));
            let are_near =
                _mm256_testz_si256(_mm256_or_si256(low, high), _mm256_set1_epi64x(!28)) == 1;
            if !are_near || self.len.saturating_sub(offsets[0]) < 32 {
                return false;
            }
            let mixed = _mm256_or_si256(_mm256_srli_epi64::<2>(low), _mm256_slli_epi64::<30>(high));
            let order =
                _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
            // SAFETY: `at` checked the range, the sizes are equal, and any bits are bytes.
            *into = unsafe {
                let words = _mm256_loadu_si256(self.at(offsets[0], 32).cast());
                transmute::<__m256i, [u8; 32]>(_mm256_permutevar8x32_epi32(words, order))
            };
        }
        true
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
        // The commonest size has its own way, since to load a word that was stored in part stalls.
        if size == 4 {
            let mut word = [0; 4];
            self.read(offset, &mut word);
            let old = u32::from_le_bytes(word).into();
            self.write(offset, &(new(old) as u32).to_le_bytes());
            return old;
        }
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

#[inline(always)]
fn prefetch(address: *const u8) {
    // SAFETY: the instruction is only a hint, and faults at no address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Copies of this type stay vector moves. Those of plain bytes the optimiser merges into one call.
#[cfg(target_arch = "x86_64")]
type VectorPiece = std::arch::x86_64::__m256i;
#[cfg(not(target_arch = "x86_64"))]
type VectorPiece = [u8; 32];

/// `memcpy`, without the call for the sizes that a lane or a warp mostly moves.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let (pieces, into) = (from.cast::<VectorPiece>(), to.cast::<VectorPiece>());
    // SAFETY: each arm copies `len` bytes, which the caller vouches for.
    unsafe {
        match len {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            64 => {
                (0..2).for_each(|at| into.add(at).write_unaligned(pieces.add(at).read_unaligned()))
            }
            128 => {
                (0..4).for_each(|at| into.add(at).write_unaligned(pieces.add(at).read_unaligned()))
            }
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SplitMix;

    #[test]
    fn each_lane_gathers_its_own_word() {
        let mut random = SplitMix::new(5);
        let mut memory: [u8; 256] = std::array::from_fn(|at| at as u8);
        for _ in 0..2000 {
            let (spread, start) = ([1, 8, 9][random.below(3) as usize], random.below(53));
            let within = |lane: usize| {
                lane as u64 / 8 + if lane.is_multiple_of(8) { 0 } else { random.below(spread) }
            };
            let (offsets, mut staged) =
                (std::array::from_fn(within).map(|word| 4 * (start + word)), [0; 32 * WARP]);
            Bytes::of_slice(&mut memory).gather(&offsets, LaneMask::MAX, 4, &mut staged);
            for (lane, offset) in offsets.into_iter().enumerate() {
                assert_eq!(staged[4 * lane..][..4], memory[offset as usize..][..4]);
            }
        }
    }
}
