//! The operands of operations.

use gpusan_ptx::instruction::Type;

use crate::registers::{LaneMask, Lanes, Registers, Slot, WARP, lanes_where, per_lane};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Predicate,
    /// Up to 32 bits.
    Narrow,
    Wide,
}

impl Width {
    pub fn of(ty: Type) -> Width {
        match ty.bits() {
            1 => Width::Predicate,
            ..=32 => Width::Narrow,
            _ => Width::Wide,
        }
    }

    pub fn rows(self) -> u32 {
        if self == Width::Wide { 2 } else { 1 }
    }
}

/// A register or constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub slot: Slot,
    pub width: Width,
}

impl Value {
    #[inline(always)]
    pub fn get(self, registers: &Registers, lane: usize) -> u64 {
        match self.width {
            Width::Predicate => u64::from(registers.predicate(self.slot) >> lane & 1),
            Width::Narrow => u64::from(registers.get::<u32>(self.slot)[lane]),
            Width::Wide => registers.get::<u64>(self.slot)[lane],
        }
    }

    #[inline(always)]
    pub fn set(self, registers: &mut Registers, lane: usize, bits: u64) {
        match self.width {
            Width::Predicate => {
                registers.set_predicate(self.slot, (bits as u32 & 1) << lane, 1 << lane)
            }
            Width::Narrow => registers.get_mut::<u32>(self.slot)[lane] = bits as u32,
            Width::Wide => registers.get_mut::<u64>(self.slot)[lane] = bits,
        }
    }

    /// All lanes of a value that is no predicate.
    #[inline(always)]
    pub fn widened(self, registers: &Registers) -> Lanes<u64> {
        if self.width == Width::Wide {
            return *registers.get(self.slot);
        }
        let narrow = registers.get::<u32>(self.slot);
        per_lane(|lane| u64::from(narrow[lane]))
    }

    #[inline(always)]
    pub fn set_lanes(self, registers: &mut Registers, values: &Lanes<u64>, lanes: LaneMask) {
        match self.width {
            Width::Predicate => {
                registers.set_predicate(self.slot, lanes_where(|lane| values[lane] & 1 == 1), lanes)
            }
            Width::Narrow => registers.set(self.slot, per_lane(|lane| values[lane] as u32), lanes),
            Width::Wide => registers.set(self.slot, *values, lanes),
        }
    }

    pub fn fill(self, registers: &mut Registers, lanes: LaneMask, bits: u64) {
        self.set_lanes(registers, &[bits; WARP], lanes);
    }
}
