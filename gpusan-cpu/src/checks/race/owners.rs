//! A quick proof that an access to shared memory races with no earlier one.
//!
//! It knows of two kinds of order only, a barrier of the whole block and a `__syncwarp` of the whole
//! warp, and it takes any two accesses whose classes conflict for a race. So it may suspect an access
//! that is sound, which the history then judges, but it passes none that races.
//!
//! A variable's accesses of one class and size form a [`Layer`], which has a cell for each element
//! that says who touched it. Reads fill in their cells only when a write comes near them.

use std::ops::Range;

use super::conflict;
use crate::alu::Vectors;
use crate::memory::runs::extent;
use crate::program::AccessClass;
use crate::registers::{
    LANE_NUMBERS, LaneMask, Lanes, WARP, bits_in_any, for_lanes, lanes_where, per_lane, reloaded,
};

/// Who touched an element, and when: an era, then a warp, then a lane. Each barrier and each
/// `__syncwarp` starts an era, so a barrier need not clear the cells.
#[derive(Clone, Copy, Default)]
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
    fn precedes(self, warp: Owner, lane: u32, floor: Owner) -> bool {
        (self.0 < floor.0)
            | (self.is_same_warp(warp) & (self.0 < warp.0))
            | (self.0 == warp.0 | lane)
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
    /// Calls `visit` with each lane and the index of its element.
    #[inline(always)]
    fn each(&self, shift: u32, mut visit: impl FnMut(usize, usize)) {
        let elements = per_lane(|lane| self.offsets[lane] >> shift);
        let elements = reloaded(&elements);
        for_lanes(
            self.lanes,
            #[inline(always)]
            |lane| visit(lane, elements[lane] as usize),
        );
    }

    /// Whether each lane is ordered after the one that `cell` gives for it and its element.
    #[inline(always)]
    fn follows(
        &self,
        shift: u32,
        floor: Owner,
        mut cell: impl FnMut(usize, usize) -> Owner,
    ) -> bool {
        let mut earlier = [Owner::default(); WARP];
        self.each(
            shift,
            #[inline(always)]
            |lane, element| earlier[lane] = cell(lane, element),
        );
        let earlier = reloaded(&earlier);
        // Mostly nobody has been there since the last barrier.
        bits_in_any(|lane| u32::from(earlier[lane].0 >= floor.0).wrapping_neg()) == 0 || {
            let (earlier, numbers) = (reloaded(earlier), reloaded(&LANE_NUMBERS));
            lanes_where(|lane| !earlier[lane].precedes(self.warp, numbers[lane], floor)) == 0
        }
    }
}

/// Bytes of a variable that hold all those of some accesses: a range, and some of 64 zones.
#[derive(Clone, Copy)]
struct Vicinity {
    first: u32,
    last: u32,
    zones: u64,
}

impl Vicinity {
    const NONE: Self = Self { first: u32::MAX, last: 0, zones: 0 };

    #[inline(always)]
    fn meets(self, other: Vicinity) -> bool {
        self.zones & other.zones != 0 && self.first <= other.last && other.first <= self.last
    }

    #[inline(always)]
    fn add(&mut self, Vicinity { first, last, zones }: Vicinity) {
        *self = Vicinity {
            first: self.first.min(first),
            last: self.last.max(last),
            zones: self.zones | zones,
        };
    }
}

struct Layer {
    class: AccessClass,
    size: u8,
    /// What has been touched since the last barrier.
    reach: Vicinity,
    /// The accesses that are not in the cells yet, by their place in the log.
    pending: Vec<u32>,
    pending_reach: Vicinity,
    cells: Vec<Owner>,
}

impl Layer {
    #[inline(always)]
    fn cells(&mut self, variable_bytes: u32) -> (&mut [Owner], u32) {
        let shift = self.size.trailing_zeros();
        if self.cells.is_empty() {
            self.cells = vec![Owner::default(); (variable_bytes >> shift) as usize + 1];
        }
        (&mut self.cells, shift)
    }

    /// Puts the pending accesses, which cannot race with each other, into the cells.
    #[inline(never)]
    fn settle(&mut self, log: &[Touch], variable_bytes: u32, floor: Owner) {
        for number in 0..self.pending.len() {
            let touch @ &Touch { warp, .. } = &log[self.pending[number] as usize];
            let (cells, shift) = self.cells(variable_bytes);
            touch.each(
                shift,
                #[inline(always)]
                |lane, element| {
                    let (cell, lane) = (&mut cells[element], lane as u32);
                    cell.0 = warp.0
                        | match cell.is_same_warp(warp) {
                            _ if cell.0 < floor.0 || cell.precedes(warp, lane, floor) => lane,
                            true => Owner::LANE,
                            false => Owner::LANE | Owner::WARP,
                        };
                },
            );
        }
        self.pending.clear();
        self.pending_reach = Vicinity::NONE;
    }

    /// Adds accesses that must each follow the last one to their element, and says whether they do.
    #[inline(always)]
    fn claim(&mut self, touch: &Touch, variable_bytes: u32, floor: Owner) -> bool {
        let (cells, shift) = self.cells(variable_bytes);
        touch.follows(
            shift,
            floor,
            #[inline(always)]
            |lane, element| {
                std::mem::replace(&mut cells[element], Owner(touch.warp.0 | lane as u32))
            },
        )
    }

    /// Whether all that the cells hold of the bytes of an access is ordered before that.
    #[inline(always)]
    fn precedes(&mut self, touch: &Touch, size: u8, variable_bytes: u32, floor: Owner) -> bool {
        let (cells, shift) = self.cells(variable_bytes);
        for part in 0..usize::from(size >> shift).max(1) {
            if !touch.follows(
                shift,
                floor,
                #[inline(always)]
                |_, element| cells[element + part],
            ) {
                return false;
            }
        }
        true
    }
}

/// The accesses to one shared variable since the last barrier.
pub struct Owners {
    bytes: u32,
    zone_shift: u32,
    layers: Vec<Layer>,
    vectors: Vectors,
}

impl Owners {
    pub fn new(bytes: u32, vectors: Vectors) -> Self {
        let zone_shift = bytes.div_ceil(u64::BITS).next_power_of_two().trailing_zeros();
        Self { bytes, zone_shift, layers: Vec::new(), vectors }
    }

    /// `starts_over` says that the eras count from zero again.
    pub fn pass_barrier(&mut self, starts_over: bool) {
        if starts_over {
            self.layers.clear();
        }
        for layer in &mut self.layers {
            (layer.reach, layer.pending_reach) = (Vicinity::NONE, Vicinity::NONE);
            layer.pending.clear();
        }
    }

    /// Stops relying on the log, which is about to change.
    pub fn settle(&mut self, log: &[Touch], eras: &Eras) {
        self.layers.iter_mut().for_each(|layer| layer.settle(log, self.bytes, eras.floor));
    }

    #[inline(always)]
    fn reach(&self, bytes: Range<u32>) -> Vicinity {
        let (first, last) = (bytes.start, bytes.end - 1);
        let zones = u64::MAX << (first >> self.zone_shift)
            & u64::MAX >> (u64::BITS - 1 - (last >> self.zone_shift));
        Vicinity { first, last, zones }
    }

    /// Whether no access that conflicts with this class has come near these bytes.
    #[inline(always)]
    pub fn is_clear(&self, bytes: Range<u32>, class: AccessClass) -> bool {
        let reach = self.reach(bytes);
        !self.layers.iter().any(|it| it.reach.meets(reach) && conflict(it.class, class, true))
    }

    /// Adds reads that lie within clear bytes, by their places in the log.
    #[inline(always)]
    pub fn add_clear(
        &mut self,
        bytes: Range<u32>,
        (class, size): (AccessClass, u8),
        numbers: impl Iterator<Item = u32>,
    ) {
        let own = self.layers.iter().position(|layer| (layer.class, layer.size) == (class, size));
        let (reach, own) = (self.reach(bytes), own.unwrap_or_else(|| self.add_layer(class, size)));
        let layer = &mut self.layers[own];
        layer.reach.add(reach);
        layer.pending_reach.add(reach);
        layer.pending.extend(numbers);
    }

    /// Adds the last access of a log, unless it is suspect. After that the cells mean nothing until
    /// the next barrier.
    #[inline(never)]
    pub fn admit(&mut self, log: &[Touch], class: AccessClass, size: u8, eras: &Eras) -> bool {
        self.vectors.run(
            #[inline(always)]
            || {
                let touch = &log[log.len() - 1];
                let (first, highest) = extent(&touch.offsets, touch.lanes).into_inner();
                let (reach, mut own) = (self.reach(first..highest + u32::from(size)), None);
                for (index, layer) in self.layers.iter_mut().enumerate() {
                    if (layer.class, layer.size) == (class, size) {
                        own = Some(index);
                    } else if layer.reach.meets(reach) && conflict(layer.class, class, true) {
                        if layer.pending_reach.meets(reach) {
                            layer.settle(log, self.bytes, eras.floor);
                        }
                        if !layer.precedes(touch, size, self.bytes, eras.floor) {
                            return false;
                        }
                    }
                }
                let own = own.unwrap_or_else(|| self.add_layer(class, size));
                let layer = &mut self.layers[own];
                layer.reach.add(reach);
                if conflict(class, class, true) {
                    return layer.claim(touch, self.bytes, eras.floor);
                }
                layer.pending_reach.add(reach);
                layer.pending.push(log.len() as u32 - 1);
                true
            },
        )
    }

    #[cold]
    fn add_layer(&mut self, class: AccessClass, size: u8) -> usize {
        let (reach, pending, cells) = (Vicinity::NONE, Vec::new(), Vec::new());
        self.layers.push(Layer { class, size, reach, pending, pending_reach: reach, cells });
        self.layers.len() - 1
    }
}
