//! One instruction's access to part of a line, and whether two of them are ordered.

use std::num::NonZeroU16;

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::race::Clash;

use super::super::order::{Epoch, OrderView};
use crate::launch::paths::ProgramPoint;
use crate::memory::runs::{LINE, LaneRun};
use crate::program::{AccessClass, Strength};
use crate::registers::{LaneMask, WARP, first_lane, lanes_in};

/// A set of a line's bytes.
pub type LineBytes = u128;

#[inline(always)]
pub fn line_bytes(start: u32, len: u32) -> LineBytes {
    (LineBytes::MAX >> (LINE as u32 - len)) << start
}

/// What all lanes of an access have in common.
#[derive(Clone, Copy, PartialEq)]
pub struct Accessor {
    pub site: ProgramPoint,
    pub class: AccessClass,
    pub size: u8,
    /// A strong read whose value is used is ordered after the strong writes before it.
    pub observes: bool,
    pub in_place: bool,
    pub is_read_only: bool,
    /// What had poisoned the lanes, as the launch numbers such faults.
    pub cause: Option<NonZeroU16>,
}

impl Accessor {
    /// Whether it is an atomic whose result is used. That stands for all earlier strong writes.
    pub fn takes_over(&self) -> bool {
        self.observes && self.class.mode == AccessMode::Atomic
    }

    /// Whether it waits for or claims its bytes, which makes them a flag and not data.
    pub fn polls(&self) -> bool {
        self.observes && matches!(self.class.strength, Strength::Scoped(_))
    }

    pub fn is_strong_write(&self) -> bool {
        self.class.mode != AccessMode::Read && self.class.strength != Strength::Plain
    }
}

#[derive(Clone, Copy)]
pub struct AccessRecord {
    pub by: Accessor,
    pub stamp: Epoch,
    pub(super) lanes: LaneMask,
    pub(super) start: u8,
    pub(super) len: u8,
    /// Whether each lane has bytes of its own; else all have all the bytes.
    pub(super) is_spread: bool,
    /// Whether it was cut from a long run. The rest of its line is then likely to go the same way.
    pub(super) is_in_sweep: bool,
}

impl AccessRecord {
    /// A run that lies within one line.
    #[inline(always)]
    pub fn new(by: Accessor, stamp: Epoch, run: LaneRun) -> Self {
        Self::of_piece(by, stamp, run, run)
    }

    /// The piece of a run that lies within one line.
    #[inline(always)]
    pub fn of_piece(by: Accessor, stamp: Epoch, piece: LaneRun, run: LaneRun) -> Self {
        Self {
            by,
            stamp,
            lanes: piece.lanes,
            start: (piece.offset % LINE) as u8,
            len: piece.len as u8,
            is_spread: piece.is_spread && piece.len > u32::from(piece.size),
            is_in_sweep: run.len >= 8 * u32::from(run.size),
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> LineBytes {
        line_bytes(self.start.into(), self.len.into())
    }

    /// How many accesses of single lanes it would take to touch its bytes.
    pub(super) fn elements(&self) -> u8 {
        self.len >> self.by.size.trailing_zeros()
    }

    /// The lanes that touch a byte, and the byte after their access.
    #[inline(always)]
    pub(super) fn lanes_at(&self, byte: u32) -> (LaneMask, u32) {
        let element = (byte - u32::from(self.start)) >> self.by.size.trailing_zeros();
        let lanes =
            if self.is_spread { 1 << (self.lanes.trailing_zeros() + element) } else { self.lanes };
        (lanes, (byte | (u32::from(self.by.size) - 1)) + 1)
    }

    /// Its parts of `len` bytes, where no lane's access is shorter.
    #[inline(always)]
    pub(super) fn cut(self, len: u8) -> impl Iterator<Item = AccessRecord> {
        (0..self.len >> len.trailing_zeros()).map(move |number| {
            let start = self.start + number * len;
            Self { lanes: self.lanes_at(start.into()).0, start, len, is_spread: false, ..self }
        })
    }

    /// Whether one site made both, to the same bytes.
    #[inline(always)]
    pub(super) fn is_like(&self, other: &AccessRecord) -> bool {
        (self.start, self.len) == (other.start, other.len) && self.by == other.by
    }

    /// Whether the same threads made both.
    #[inline(always)]
    pub(super) fn has_threads_of(&self, other: &AccessRecord) -> bool {
        (self.stamp.block, self.stamp.warp, self.lanes)
            == (other.stamp.block, other.stamp.warp, other.lanes)
    }

    /// Whether it is ordered before `new` by a barrier, or because each common byte is one thread's.
    #[inline(always)]
    pub(super) fn plainly_precedes(&self, new: &AccessRecord, view: &OrderView) -> bool {
        let lane_zero = |it: &AccessRecord| {
            let size = i32::from(it.by.size);
            (i32::from(it.start) - it.lanes.trailing_zeros() as i32 * size, size)
        };
        let is_same_threads = if self.is_spread || new.is_spread {
            self.is_spread && new.is_spread && lane_zero(self) == lane_zero(new)
        } else {
            self.lanes == new.lanes && new.lanes.is_power_of_two()
        };
        is_same_threads && view.is_same_warp(self.stamp) || view.is_below_floor(self.stamp)
    }

    /// Where within `overlap` it is not ordered before `new`.
    #[inline(always)]
    pub(super) fn unordered(
        &self,
        new: &AccessRecord,
        overlap: LineBytes,
        view: &OrderView,
    ) -> Option<Conflict> {
        if self.plainly_precedes(new, view) { None } else { self.compare(new, overlap, view) }
    }

    #[inline(never)]
    fn compare(
        &self,
        new: &AccessRecord,
        overlap: LineBytes,
        view: &OrderView,
    ) -> Option<Conflict> {
        let unknown = view.unordered(self.stamp, self.lanes, new.lanes)?;
        let (mut found, mut rest) = (None, overlap);
        while rest != 0 {
            let byte = rest.trailing_zeros();
            let ((earlier_lanes, earlier_end), (lanes, end)) =
                (self.lanes_at(byte), new.lanes_at(byte));
            let bytes = rest & line_bytes(byte, earlier_end.min(end) - byte);
            rest &= !bytes;
            for lane in lanes_in(lanes).filter(|&lane| unknown[lane] & earlier_lanes != 0) {
                let others = unknown[lane] & earlier_lanes;
                let (earlier, lowest) = (*self, [lane, first_lane(others)]);
                let all = found.get_or_insert(Conflict { earlier, lowest, lanes: [0; 2], bytes });
                all.lanes = [all.lanes[0] | 1 << lane, all.lanes[1] | others];
                all.bytes |= bytes;
            }
        }
        found
    }

    /// Where within `overlap` each lane of `new` is ordered after one of this record's lanes.
    pub(super) fn seen_by(
        &self,
        new: &AccessRecord,
        overlap: LineBytes,
        view: &OrderView,
    ) -> LineBytes {
        if self.is_spread || self.plainly_precedes(new, view) {
            return overlap & !self.unordered(new, overlap, view).map_or(0, |it| it.bytes);
        }
        let (lanes, _) = new.lanes_at(overlap.trailing_zeros());
        let unknown = view.unordered(self.stamp, self.lanes, lanes).unwrap_or([0; WARP]);
        if lanes_in(lanes).any(|lane| unknown[lane] == self.lanes) { 0 } else { overlap }
    }

    /// This store, as the conflict of a later load through the read-only cache.
    #[cold]
    pub(super) fn stale_for(&self, load: &AccessRecord, overlap: LineBytes) -> Collision {
        let lanes = [load, self].map(|record| {
            let bytes = (0..LINE as u32).filter(|byte| overlap >> byte & 1 != 0);
            bytes.fold(0, |lanes, byte| lanes | record.lanes_at(byte).0)
        });
        let conflict =
            Conflict { earlier: *self, lowest: lanes.map(first_lane), lanes, bytes: overlap };
        Collision { conflict, clash: Clash::StaleRead, is_on_flag: false }
    }
}

/// An earlier access that races with the present one.
pub struct Conflict {
    pub earlier: AccessRecord,
    /// The first two lanes that race with each other, and all that race. The present access leads.
    pub lowest: [usize; 2],
    pub lanes: [LaneMask; 2],
    pub bytes: LineBytes,
}

/// A [`Conflict`], and why it is one.
pub struct Collision {
    pub conflict: Conflict,
    pub clash: Clash,
    /// Both update a flag in place, which is sound if they take turns by it.
    pub is_on_flag: bool,
}
