//! A warp's registers: one value per lane, side by side, so that an operation is a few vector
//! instructions.
//!
//! A register of up to 32 bits is one [`Row`]; narrower values lie in the low bits, and readers
//! ignore the rest. A 64-bit register is two rows, read as `[u64; 32]`. A predicate is a row whose
//! first word holds one bit per lane.

use gpusan_ptx::instruction::Type;

pub const WARP: usize = 32;

/// One value per lane.
pub type Lanes<T> = [T; WARP];

/// A set of a warp's lanes, lane 0 in the lowest bit.
pub type LaneMask = u32;

pub const ALL_LANES: LaneMask = u32::MAX;

pub const LANE_NUMBERS: Lanes<u32> = {
    let (mut numbers, mut lane) = ([0; WARP], 0);
    while lane < WARP {
        numbers[lane] = lane as u32;
        lane += 1;
    }
    numbers
};

/// The lanes in `mask`, lowest first.
#[inline(always)]
pub fn lanes_in(mut mask: LaneMask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The same as a loop that is unrolled for a whole warp.
#[inline(always)]
pub fn for_lanes(mask: LaneMask, mut visit: impl FnMut(usize)) {
    if mask == ALL_LANES {
        for lane in 0..WARP {
            visit(lane);
        }
    } else {
        for lane in lanes_in(mask) {
            visit(lane);
        }
    }
}

/// The lowest of some lanes.
#[inline(always)]
pub fn first_lane(mask: LaneMask) -> usize {
    mask.trailing_zeros() as usize % WARP
}

/// A value for each lane. Unlike `array::from_fn` it is always inlined, and so is vectorised with
/// its caller's instruction set.
#[inline(always)]
pub fn per_lane<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut values = [T::default(); WARP];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

#[inline(always)]
pub fn narrowed(values: &Lanes<u64>) -> Lanes<u32> {
    per_lane(|lane| values[lane] as u32)
}

/// Extends the low bits to 64 as `ty` asks.
#[inline(always)]
pub fn extend(bits: u64, ty: Type) -> u64 {
    let unused = 64 - ty.bits().min(64);
    if ty.is_signed() {
        ((bits << unused) as i64 >> unused) as u64
    } else {
        bits << unused >> unused
    }
}

/// The bits that are set in any lane's value.
#[inline(always)]
pub fn bits_in_any<T: Word + std::ops::BitOrAssign>(value: impl Fn(usize) -> T) -> T {
    let mut bits = T::default();
    for lane in 0..WARP {
        bits |= value(lane);
    }
    bits
}

/// Each lane's bit of a mask. Were the optimiser to see the values, it would give some lanes code of
/// their own, and the loop would not become vector code.
#[inline(always)]
fn lane_bits() -> &'static Lanes<u32> {
    static BITS: Row = {
        let (mut bits, mut lane) = ([0; WARP], 0);
        while lane < WARP {
            bits[lane] = 1 << lane;
            lane += 1;
        }
        Row(bits)
    };
    reloaded(&BITS.0)
}

/// The lanes for which `test` holds.
#[inline(always)]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> LaneMask {
    let bits = lane_bits();
    bits_in_any(
        #[inline(always)]
        |lane| bits[lane] & u32::from(test(lane)).wrapping_neg(),
    )
}

/// A value for each lane in `mask`, and `other` for the rest.
#[inline(always)]
pub fn in_lanes<T: Word>(mask: LaneMask, value: impl Fn(usize) -> T, other: T) -> Lanes<T> {
    let mut values = per_lane(value);
    if mask != ALL_LANES {
        let bits = lane_bits();
        values = per_lane(|lane| other.replaced_if(mask & bits[lane] != 0, values[lane]));
    }
    values
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Row(pub Lanes<u32>);

/// Where a register lies: in the warp's own rows, or in the constants that all warps share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot(u32);

impl Slot {
    pub const fn own(row: u32) -> Self {
        Self(row << 1)
    }

    pub const fn constant(row: u32) -> Self {
        Self(row << 1 | 1)
    }

    pub fn is_constant(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn row(self) -> usize {
        (self.0 >> 1) as usize
    }
}

/// A type that registers hold: `u32` or `u64`.
pub trait Word: Copy + Default + PartialEq + sealed::Sealed {
    /// Computed on bits, because the compiler turns an `if` here into a choice between addresses.
    fn replaced_if(self, condition: bool, new: Self) -> Self;
}

macro_rules! words {
    ($($ty:ty),*) => {$(
        impl Word for $ty {
            #[inline(always)]
            fn replaced_if(self, condition: bool, new: Self) -> Self {
                self ^ (self ^ new) & Self::from(condition).wrapping_neg()
            }
        }
    )*};
}

words!(u32, u64);

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// The registers that one warp can reach. A slot out of range is a panic, never a wild access.
pub struct Registers<'a> {
    own: &'a mut [Row],
    constants: &'a [Row],
}

impl<'a> Registers<'a> {
    #[inline(always)]
    pub fn new(own: &'a mut [Row], constants: &'a [Row]) -> Self {
        Self { own, constants }
    }

    /// The warp's own rows, and the constants.
    #[inline(always)]
    pub(crate) fn rows(&mut self) -> (&mut [Row], &[Row]) {
        (self.own, self.constants)
    }

    #[inline(always)]
    pub fn get<T: Word>(&self, slot: Slot) -> &Lanes<T> {
        let rows = if slot.is_constant() { self.constants } else { &*self.own };
        let rows = &rows[slot.row()..slot.row() + size_of::<T>() / 4];
        // SAFETY: the rows are as large as `Lanes<T>`, more aligned, and any bits are a `T`.
        unsafe { &*rows.as_ptr().cast() }
    }

    /// All lanes of one of the warp's own registers.
    #[inline(always)]
    pub fn get_mut<T: Word>(&mut self, slot: Slot) -> &mut Lanes<T> {
        debug_assert!(!slot.is_constant());
        let rows = &mut self.own[slot.row()..slot.row() + size_of::<T>() / 4];
        // SAFETY: as in `get`, and the rows are borrowed exclusively.
        unsafe { &mut *rows.as_mut_ptr().cast() }
    }

    /// Writes the lanes in `mask` and keeps the others.
    #[inline(always)]
    pub fn set<T: Word>(&mut self, slot: Slot, values: Lanes<T>, mask: LaneMask) {
        let target = self.get_mut::<T>(slot);
        if mask == ALL_LANES {
            *target = values;
        } else {
            let bits = lane_bits();
            *target =
                per_lane(|lane| target[lane].replaced_if(mask & bits[lane] != 0, values[lane]));
        }
    }

    #[inline(always)]
    pub fn predicate(&self, slot: Slot) -> LaneMask {
        self.get::<u32>(slot)[0]
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, slot: Slot, values: LaneMask, mask: LaneMask) {
        let target = &mut self.get_mut::<u32>(slot)[0];
        *target = (*target & !mask) | (values & mask);
    }
}

/// The same lanes, as the optimiser must read them anew from memory. Where it can see that two passes
/// share values, it keeps each lane in a scalar register, and neither pass becomes vector code.
#[inline(always)]
pub fn reloaded<T>(lanes: &Lanes<T>) -> &Lanes<T> {
    std::hint::black_box(lanes)
}
