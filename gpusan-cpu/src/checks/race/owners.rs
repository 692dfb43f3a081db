//! A quick proof that an access to shared memory races with no earlier one.
//!
//! It knows of two kinds of order only, a barrier of the whole block and a `__syncwarp` of the whole
//! warp, and it takes any two accesses whose classes conflict for a race. So it may suspect an access
//! that is sound, which the history then judges, but it passes none that races.
//!
//! A variable's accesses of one class and size form a [`Layer`], which has a cell for each element
//! that says who touched it. Reads fill in their cells only when a write comes near them.

use super::conflict;
use crate::program::AccessClass;
use crate::registers::{ALL_LANES, LaneMask, Lanes, WARP, lanes_in, reloaded};

/// Who touched an element, and when: an era, then a warp, then a lane. Each barrier and each
/// `__syncwarp` starts an era, so a barrier need not clear the cells.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Owner(u32);

impl Owner {
    /// With all its bits set, a field stands for several lanes, or for several warps.
    const LANE: u32 = 0x3f;
    const WARP: u32 = Self::LANE << 6;
    const ERA: u32 = 1 << 12;

    #[inline(always)]
    fn is_same_warp(self, other: Owner) -> bool {
        (self.0 ^ other.0) & Self::WARP == 0
    }

    /// Whether it is ordered before a lane of `warp`. The last barrier started the era `floor`.
    #[inline(always)]
    fn precedes(self, warp: Owner, lane: usize, floor: Owner) -> bool {
        (self < floor)
            | (self.is_same_warp(warp) & (self < warp))
            | (self.0 == warp.0 | lane as u32)
    }
}

#[derive(Default)]
pub struct Eras {
    latest: u32,
    floor: Owner,
    /// The era that each warp's last `__syncwarp` started.
    warps: Lanes<u32>,
}

impl Eras {
    /// Past the last era nothing more is ordered, which only makes more accesses suspect.
    fn next(&mut self) -> u32 {
        self.latest = self.latest.checked_add(Owner::ERA).unwrap_or(self.latest);
        self.latest
    }

    pub fn pass_barrier(&mut self) {
        self.floor = Owner(self.next());
    }

    pub fn sync_warp(&mut self, warp: usize) {
        self.warps[warp] = self.next();
    }

    pub fn are_half_spent(&self) -> bool {
        self.latest > u32::MAX / 2
    }

    /// A warp's first lane, now.
    #[inline(always)]
    pub fn owner(&self, warp: u8) -> Owner {
        Owner(self.warps[usize::from(warp) % WARP].max(self.floor.0) | u32::from(warp) << 6)
    }
}

/// Where a warp's lanes touched a variable, as offsets into it.
#[derive(Clone, Copy)]
pub struct Touch {
    pub offsets: Lanes<u32>,
    pub lanes: LaneMask,
    pub warp: Owner,
}

impl Touch {
    /// Whether `test` holds for each lane and its offset.
    #[inline(always)]
    fn all(&self, mut test: impl FnMut(usize, usize) -> bool) -> bool {
        let mut holds = true;
        if self.lanes == ALL_LANES {
            for (lane, &offset) in self.offsets.iter().enumerate() {
                holds &= test(lane, offset as usize);
            }
        } else {
            lanes_in(self.lanes).for_each(|lane| holds &= test(lane, self.offsets[lane] as usize));
        }
        holds
    }
}

/// A variable is cut into 64 zones, and this is a set of them.
type Zones = u64;

struct Layer {
    class: AccessClass,
    size: u8,
    /// Where it has been touched since the last barrier.
    zones: Zones,
    /// The accesses that are not in the cells yet, by their place in the log, and their zones.
    pending: Vec<u32>,
    pending_zones: Zones,
    cells: Vec<Owner>,
}

impl Layer {
    fn cells(&mut self, variable_bytes: u32) -> (&mut [Owner], u32) {
        let shift = self.size.trailing_zeros();
        self.cells.resize((variable_bytes >> shift) as usize + 1, Owner::default());
        (&mut self.cells, shift)
    }

    /// Adds accesses that cannot race with each other.
    fn share(&mut self, touch: &Touch, variable_bytes: u32, floor: Owner) {
        let ((cells, shift), warp) = (self.cells(variable_bytes), touch.warp);
        touch.all(|lane, offset| {
            let cell = &mut cells[offset >> shift];
            let crowd = Owner::LANE | if cell.is_same_warp(warp) { 0 } else { Owner::WARP };
            cell.0 = warp.0 | if cell.precedes(warp, lane, floor) { lane as u32 } else { crowd };
            true
        });
    }

    /// Adds accesses that must each follow the last one to their element, and says whether they do.
    #[inline(never)]
    fn claim(&mut self, touch: &Touch, variable_bytes: u32, floor: Owner) -> bool {
        let ((cells, shift), warp) = (self.cells(variable_bytes), touch.warp);
        touch.all(|lane, offset| {
            std::mem::replace(&mut cells[offset >> shift], Owner(warp.0 | lane as u32))
                .precedes(warp, lane, floor)
        })
    }

    /// Whether all that it holds of the bytes of an access is ordered before that.
    fn precedes(&mut self, touch: &Touch, size: u8, variable_bytes: u32, floor: Owner) -> bool {
        let (cells, shift) = self.cells(variable_bytes);
        let elements = 0..usize::from(size >> shift).max(1);
        elements.into_iter().all(|element| {
            touch.all(|lane, offset| {
                cells[(offset >> shift) + element].precedes(touch.warp, lane, floor)
            })
        })
    }
}

/// The accesses to one shared variable since the last barrier.
pub struct Owners {
    bytes: u32,
    zone_shift: u32,
    layers: Vec<Layer>,
}

impl Owners {
    pub fn new(bytes: u32) -> Self {
        let zone_shift = bytes.div_ceil(Zones::BITS).next_power_of_two().trailing_zeros();
        Self { bytes, zone_shift, layers: Vec::new() }
    }

    /// `starts_over` says that the eras count from zero again.
    pub fn pass_barrier(&mut self, starts_over: bool) {
        if starts_over {
            self.layers.clear();
        }
        for layer in &mut self.layers {
            (layer.zones, layer.pending_zones) = (0, 0);
            layer.pending.clear();
        }
    }

    /// Adds the last access of a log, unless it is suspect. After that the cells mean nothing until
    /// the next barrier. Its lanes that take no part must have the offset of one that does.
    #[inline(always)]
    pub fn admit(&mut self, log: &[Touch], class: AccessClass, size: u8, eras: &Eras) -> bool {
        let touch = &log[log.len() - 1];
        let (lowest, highest) = (reloaded(&touch.offsets).iter())
            .fold((u32::MAX, 0), |(low, high), &offset| (low.min(offset), high.max(offset)));
        let last = highest + u32::from(size) - 1;
        let zones = Zones::MAX << (lowest >> self.zone_shift)
            & Zones::MAX >> (Zones::BITS - 1 - (last >> self.zone_shift));
        let mut own = None;
        for index in 0..self.layers.len() {
            let layer = &self.layers[index];
            if (layer.class, layer.size) == (class, size) {
                own = Some(index);
            } else if layer.zones & zones != 0
                && conflict(layer.class, class, true)
                && !self.follows(index, log, size, zones, eras.floor)
            {
                return false;
            }
        }
        let own = own.unwrap_or_else(|| self.add_layer(class, size));
        let layer = &mut self.layers[own];
        layer.zones |= zones;
        if conflict(class, class, true) {
            return layer.claim(touch, self.bytes, eras.floor);
        }
        layer.pending_zones |= zones;
        layer.pending.push(log.len() as u32 - 1);
        true
    }

    #[cold]
    fn add_layer(&mut self, class: AccessClass, size: u8) -> usize {
        let (zones, pending, pending_zones, cells) = Default::default();
        self.layers.push(Layer { class, size, zones, pending, pending_zones, cells });
        self.layers.len() - 1
    }

    /// Whether the last access of the log is ordered after those of a layer to its bytes.
    #[inline(never)]
    fn follows(
        &mut self,
        layer: usize,
        log: &[Touch],
        size: u8,
        zones: Zones,
        floor: Owner,
    ) -> bool {
        let layer = &mut self.layers[layer];
        if layer.pending_zones & zones != 0 {
            for number in 0..layer.pending.len() {
                layer.share(&log[layer.pending[number] as usize], self.bytes, floor);
            }
            layer.pending.clear();
            layer.pending_zones = 0;
        }
        layer.precedes(&log[log.len() - 1], size, self.bytes, floor)
    }
}
