//! Compiles an operation once for each set of vector instructions, and picks one at run time.

use std::mem::transmute;

use crate::alu::{Compute, Operands};
use crate::registers::{LaneMask, Lanes, Registers, Slot, WARP, Word, lanes_where, per_lane};

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vectors(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Vectors {
    /// The sets that this processor has, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        let levels = [
            (Level::Baseline, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, x86::has_avx2()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, x86::has_avx512()),
        ];
        levels.into_iter().filter_map(|(level, is_present)| is_present.then_some(Self(level)))
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Level::Baseline))
    }

    #[inline(always)]
    pub(crate) fn has_avx2(self) -> bool {
        self.0 != Level::Baseline
    }

    /// Calls `work`, which is compiled with these instructions if it is `#[inline(always)]`. Only
    /// arithmetic is worth the time that it takes to compile a copy for AVX-512 too.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            Level::Baseline => work(),
            // SAFETY: a `Vectors` exists only for instructions that the processor has.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { x86::run_with_avx2(work) },
        }
    }

    /// The lanes whose word is all ones, where the others' is zero.
    #[inline(always)]
    pub(crate) fn lanes_set(self, words: &Lanes<u32>) -> LaneMask {
        match self.0 {
            Level::Baseline => lanes_where(|lane| words[lane] != 0),
            // SAFETY: a `Vectors` exists only for instructions that the processor has.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { x86::sign_bits(words) },
        }
    }

    /// The lanes whose word, as an `f32`, is infinite, and those where it is a NaN.
    #[inline(always)]
    pub(crate) fn non_finite_lanes(self, words: &Lanes<u32>) -> [LaneMask; 2] {
        match self.0 {
            Level::Baseline => [f32::is_infinite, f32::is_nan]
                .map(|test| lanes_where(|lane| test(f32::from_bits(words[lane])))),
            // SAFETY: as in `lanes_set`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { x86::non_finite_lanes(words) },
        }
    }

    /// For each lane, the word of the lane that it names.
    #[inline(always)]
    pub(crate) fn permuted(self, words: &Lanes<u32>, from: &Lanes<u32>) -> Lanes<u32> {
        match self.0 {
            Level::Baseline => per_lane(|lane| words[from[lane] as usize % WARP]),
            // SAFETY: as in `lanes_set`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { x86::permuted(words, from) },
        }
    }

    /// [`Registers::set`], whose blend the compiler does not always vectorise.
    #[inline(always)]
    pub(crate) fn set<T: Word>(
        self,
        registers: &mut Registers,
        slot: Slot,
        words: Lanes<T>,
        mask: LaneMask,
    ) {
        match self.0 {
            Level::Baseline => registers.set(slot, words, mask),
            // SAFETY: as in `lanes_set`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 if mask != !0 => unsafe {
                x86::blend(registers.get_mut(slot), &words, mask)
            },
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => *registers.get_mut(slot) = words,
        }
    }
}

pub trait SimdOperation {
    /// Must be `#[inline(always)]`, so that it is compiled with its caller's instructions.
    fn run(vectors: Vectors, registers: &mut Registers, operands: &Operands, mask: LaneMask);
}

/// A [`Compute`] that needs instructions which the processor may lack.
type SimdFunction = unsafe fn(&mut Registers, &Operands, LaneMask);

/// An operation as compiled for each [`Level`].
#[derive(Clone, Copy)]
pub struct SimdVersions(&'static [SimdFunction]);

impl SimdVersions {
    pub const fn of<O: SimdOperation>() -> Self {
        Self(&[
            baseline::<O>,
            #[cfg(target_arch = "x86_64")]
            x86::with_avx2::<O>,
            #[cfg(target_arch = "x86_64")]
            x86::with_avx512::<O>,
        ])
    }

    pub fn for_processor(self, vectors: Vectors) -> Compute {
        // SAFETY: the signatures are the same, and the version's only requirement is the
        // instructions that `vectors` vouches for.
        unsafe { transmute::<SimdFunction, Compute>(self.0[vectors.0 as usize]) }
    }
}

fn baseline<O: SimdOperation>(registers: &mut Registers, operands: &Operands, mask: LaneMask) {
    O::run(Vectors(Level::Baseline), registers, operands, mask);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    /// Defines the test for a set of features, and the functions that are compiled with it.
    macro_rules! level {
        ($level:ident, $has:ident, $compute:ident: $($feature:tt)*) => {
            pub fn $has() -> bool {
                $(is_x86_feature_detected!($feature))&&*
            }



            $(#[target_feature(enable = $feature)])*
            pub fn $compute<O: SimdOperation>(registers: &mut Registers, of: &Operands, mask: LaneMask) {
                O::run(Vectors(Level::$level), registers, of, mask);
            }
        };
    }

    level!(Avx2, has_avx2, with_avx2: "avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt");
    level!(Avx512, has_avx512, with_avx512: "avx2" "fma" "avx512bw" "avx512dq" "avx512vl" "bmi1" "bmi2" "lzcnt" "popcnt");

    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    pub fn run_with_avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn blend<T: Word>(target: &mut Lanes<T>, words: &Lanes<T>, mask: LaneMask) {
        let mut lanes = match size_of::<T>() {
            4 => _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            _ => _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3),
        };
        let step = _mm256_set1_epi32((size_of::<__m256i>() / size_of::<T>()) as i32);
        let (target, words) =
            (target.as_mut_ptr().cast::<[u32; 8]>(), words.as_ptr().cast::<[u32; 8]>());
        for index in 0..size_of::<T>() {
            // `vpsignd` keeps or clears a word. A true blend would be compiled to a masked store,
            // which is several times slower on AMD's processors.
            let chosen = _mm256_and_si256(
                _mm256_srlv_epi32(_mm256_set1_epi32(mask as i32), lanes),
                _mm256_set1_epi32(1),
            );
            lanes = _mm256_add_epi32(lanes, step);
            // SAFETY: 32 lanes fill one vector for each byte of `T`, and any bits are valid in all three types.
            unsafe {
                let old = transmute::<[u32; 8], __m256i>(*target.add(index));
                let new = transmute::<[u32; 8], __m256i>(*words.add(index));
                let change = _mm256_sign_epi32(_mm256_xor_si256(old, new), chosen);
                *target.add(index) = transmute::<__m256i, [u32; 8]>(_mm256_xor_si256(old, change));
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn permuted(words: &Lanes<u32>, from: &Lanes<u32>) -> Lanes<u32> {
        // SAFETY: the sizes are equal, and any bits are vectors.
        let ([a, b, c, d], from) = unsafe {
            (
                transmute::<Lanes<u32>, [__m256; 4]>(*words),
                transmute::<Lanes<u32>, [__m256i; 4]>(*from),
            )
        };
        let eight = |from: __m256i| {
            let pick = |words| _mm256_permutevar8x32_ps(words, from);
            let is_odd = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(from));
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<27>(from));
            let low = _mm256_blendv_ps(pick(a), pick(b), is_odd);
            _mm256_blendv_ps(low, _mm256_blendv_ps(pick(c), pick(d), is_odd), is_high)
        };
        // SAFETY: the sizes are equal, and any bits are words.
        unsafe { transmute([eight(from[0]), eight(from[1]), eight(from[2]), eight(from[3])]) }
    }

    #[inline]
    #[target_feature(enable = "avx")]
    pub fn non_finite_lanes(words: &Lanes<u32>) -> [LaneMask; 2] {
        // SAFETY: the sizes are equal, and any bits are a vector.
        let quarters = unsafe { transmute::<Lanes<u32>, [__m256; 4]>(*words) };
        let (sign, infinity) = (_mm256_set1_ps(-0.0), _mm256_set1_ps(f32::INFINITY));
        let (mut infinite, mut nan) = (0, 0);
        for (quarter, &values) in quarters.iter().enumerate() {
            let is_infinite = _mm256_cmp_ps::<_CMP_EQ_OQ>(_mm256_andnot_ps(sign, values), infinity);
            infinite |= _mm256_movemask_ps(is_infinite) << (8 * quarter);
            nan |=
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(values, values)) << (8 * quarter);
        }
        [infinite as LaneMask, nan as LaneMask]
    }

    #[inline]
    #[target_feature(enable = "avx")]
    pub fn sign_bits(words: &Lanes<u32>) -> LaneMask {
        // SAFETY: the sizes are equal, and any bits are a vector.
        let [a, b, c, d] = unsafe { transmute::<Lanes<u32>, [__m256; 4]>(*words) };
        let low = _mm256_movemask_ps(a) | _mm256_movemask_ps(b) << 8;
        (low | _mm256_movemask_ps(c) << 16 | _mm256_movemask_ps(d) << 24) as LaneMask
    }
}
