//! Moves the words of a group of loads straight from shared memory into registers.

#[cfg(target_arch = "x86_64")]
pub use self::x86::read_words;

#[cfg(not(target_arch = "x86_64"))]
pub fn read_words(
    _: &[u8],
    _: &super::access::GroupAccess,
    _: &mut crate::registers::Registers,
) -> Option<()> {
    None
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use crate::memory::access::GroupAccess;
    use crate::memory::transpose::x86::transposed;
    use crate::registers::{ALL_LANES, Lanes, Registers, WARP, narrowed};

    /// `None` says that it has done nothing, since it has no way for such a group.
    #[inline]
    pub fn read_words(
        shared: &[u8],
        access: &GroupAccess,
        registers: &mut Registers,
    ) -> Option<()> {
        let GroupAccess { first, group, .. } = access;
        if !group.fills_words || first.lanes != ALL_LANES || !is_x86_feature_detected!("avx2") {
            return None;
        }
        // SAFETY: the processor has AVX2.
        unsafe {
            match first.access.size {
                4 => read_near(shared, access, registers),
                16 => read_fours(shared, access, registers),
                _ => None,
            }
        }
    }

    /// One load for each eight lanes, if their words all lie within the 32 bytes from the first one's.
    #[target_feature(enable = "avx2")]
    fn read_near(shared: &[u8], access: &GroupAccess, registers: &mut Registers) -> Option<()> {
        let (offsets, group) = (narrowed(access.first.offsets), access.group);
        // SAFETY: the sizes are equal, and any bits are vectors.
        let mut orders = unsafe { transmute::<Lanes<u32>, [__m256i; 4]>(offsets) };
        for (eighth, order) in orders.iter_mut().enumerate() {
            let within = _mm256_sub_epi32(*order, _mm256_set1_epi32(offsets[8 * eighth] as i32));
            if _mm256_testz_si256(within, _mm256_set1_epi32(!28)) == 0 {
                return None;
            }
            *order = _mm256_srli_epi32::<2>(within);
        }
        for (member, result) in group.members.iter().zip(&group.results) {
            let row = registers.get_mut::<u32>(result.slot).as_chunks_mut().0;
            for (eighth, order) in orders.into_iter().enumerate() {
                let near = &shared[(offsets[8 * eighth] + member.delta) as usize..];
                let bytes = near.first_chunk().copied().unwrap_or_else(|| padded(near));
                // SAFETY: the sizes are equal, and any bits are a vector or words.
                row[eighth] = unsafe {
                    let words = transmute::<[u8; 32], __m256i>(bytes);
                    transmute::<__m256i, [u32; 8]>(_mm256_permutevar8x32_epi32(words, order))
                };
            }
        }
        Some(())
    }

    #[cold]
    fn padded(last: &[u8]) -> [u8; 32] {
        std::array::from_fn(|at| last.get(at).copied().unwrap_or(0))
    }

    #[target_feature(enable = "avx2")]
    fn read_fours(shared: &[u8], access: &GroupAccess, registers: &mut Registers) -> Option<()> {
        let (offsets, group) = (narrowed(access.first.offsets), access.group);
        let reach = offsets.iter().copied().fold(0, u32::max) as usize + size_of::<__m128>();
        for (member, results) in group.members.iter().zip(group.results.as_chunks::<4>().0) {
            let bytes = shared[member.delta as usize..][..reach].as_ptr();
            let mut rows = [[_mm256_setzero_ps(); WARP / 8]; 4];
            for (eighth, offsets) in offsets.as_chunks::<8>().0.iter().enumerate() {
                // SAFETY: `reach` bytes lie at the pointer, and they hold each lane's.
                let pair = |lane: usize| unsafe {
                    let at = |lane: usize| bytes.add(offsets[lane] as usize).cast();
                    _mm256_loadu2_m128(at(lane + 4), at(lane))
                };
                let words = transposed([pair(0), pair(1), pair(2), pair(3)]);
                (0..4).for_each(|row| rows[row][eighth] = words[row]);
            }
            for (result, row) in results.iter().zip(rows) {
                // SAFETY: the sizes are equal, and any bits are words.
                *registers.get_mut(result.slot) =
                    unsafe { transmute::<[__m256; 4], Lanes<u32>>(row) };
            }
        }
        Some(())
    }
}
