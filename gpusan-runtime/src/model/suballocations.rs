//! Suballocations: the pieces of an allocation that a program has marked as objects of their own.
//!
//! An allocation with marks is called a pool. It is divided into tiles: its pieces, and the unmarked
//! stretches between them. A tile has no bytes of its own. It refers to a range of the pool's bytes
//! and init shadow, so a copy of the whole pool agrees with every tile. As with allocations, an
//! operation sees the marks as they were when it was issued.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use gpusan_core::fault::{Access, BadFree, Fault};
use gpusan_core::launch::Touched;
use gpusan_core::memory::{AllocationId, Region, Storage};
use gpusan_core::policy::cascade::Span;
use rustc_hash::FxHashMap;

use super::CallSite;
use super::HostChecks;
use super::allocations::{Allocation, Allocations, Backing, NOW};
use super::clock::Seq;
use crate::error::{Code, Refusal, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkKind {
    /// It starts unwritten, and may not be used once it is released.
    Fresh,
    /// It only lends bounds to what is there.
    View,
    /// As a fresh one, but pointers into it may reach the rest of the pool.
    Page,
}

pub struct Suballocation {
    id: AllocationId,
    /// Of the call that marked it.
    since: Seq,
    pool: AllocationId,
    addresses: Range<u64>,
    /// From the pool's start.
    offset: u64,
    role: MarkKind,
    pub marked: CallSite,
    pub released: Option<(Seq, CallSite)>,
    /// From when its addresses no longer lead to it.
    erased: Option<Seq>,
}

impl Suballocation {
    fn exists_at(&self, seq: Seq) -> bool {
        self.since <= seq && self.erased.is_none_or(|erased| seq < erased)
    }

    fn region(&self, pool: &Region, seq: Seq) -> Region {
        let mut region = window(pool, self.id, self.addresses.clone());
        region.storage.take_if(|_| self.released.as_ref().is_some_and(|(at, _)| *at < seq));
        region
    }
}

pub(super) fn window(pool: &Region, id: AllocationId, addresses: Range<u64>) -> Region {
    let (base, size) = (addresses.start, addresses.end - addresses.start);
    let bytes = base - pool.base..addresses.end - pool.base;
    // The bytes of a card's memory are not in this process, and its storage only shows that it is live.
    let part = |whole: &Arc<Storage>| match whole.size() {
        0 => whole.clone(),
        _ => Arc::new(Storage::window(whole, bytes)),
    };
    let storage = pool.storage.as_ref().map(part);
    Region { id, kind: pool.kind, name: None, base, size, storage }
}

#[derive(Default)]
pub struct Suballocations {
    by_id: FxHashMap<AllocationId, Suballocation>,
    /// For each pool that was ever marked.
    by_address: FxHashMap<AllocationId, BTreeSet<(u64, AllocationId)>>,
    /// Erased, but perhaps still seen by earlier work.
    retiring: VecDeque<(Seq, AllocationId)>,
}

impl Suballocations {
    pub fn get(&self, id: AllocationId) -> Option<&Suballocation> {
        self.by_id.get(&id)
    }

    pub fn is_marked(&self, pool: AllocationId) -> bool {
        self.by_address.contains_key(&pool)
    }

    /// The pieces that start at or before `address`, from the last one down.
    fn down_from(
        &self,
        pool: AllocationId,
        address: u64,
        seq: Seq,
    ) -> impl Iterator<Item = &Suballocation> {
        let all = self.by_address.get(&pool).into_iter();
        let before = all.flat_map(move |all| all.range(..=(address, AllocationId(NOW.0))).rev());
        before.map(|(_, id)| &self.by_id[id]).filter(move |piece| piece.exists_at(seq))
    }

    /// Those that overlap the addresses, from the last one down.
    fn overlapping(
        &self,
        pool: AllocationId,
        Range { start, end }: Range<u64>,
        seq: Seq,
    ) -> impl Iterator<Item = &Suballocation> {
        self.down_from(pool, end - 1, seq).take_while(move |piece| start < piece.addresses.end)
    }

    fn after(&self, pool: AllocationId, address: u64, seq: Seq) -> Option<&Suballocation> {
        let after = self.by_address.get(&pool)?.range((address, AllocationId(NOW.0))..);
        after.map(|(_, id)| &self.by_id[id]).find(|piece| piece.exists_at(seq))
    }

    /// The tile of a live pool that is at or nearest to `address`; any other allocation as it is.
    pub fn tile(&self, pool: Region, address: u64, seq: Seq) -> Region {
        if !self.is_marked(pool.id) || pool.storage.is_none() {
            return pool;
        }
        let end = pool.base + pool.size;
        let address = address.clamp(pool.base, end - 1);
        let start = match self.down_from(pool.id, address, seq).next() {
            Some(piece) if address < piece.addresses.end => return piece.region(&pool, seq),
            Some(piece) => piece.addresses.end,
            None => pool.base,
        };
        let end = self.after(pool.id, address, seq).map_or(end, |piece| piece.addresses.start);
        window(&pool, AllocationId::of_unmarked(start), start..end)
    }

    /// Checks a call's access that starts in a piece. One of the whole pool is the pool's own, and
    /// so is one from a page that meets nothing released.
    pub fn place(
        &self,
        pool: &Region,
        address: u64,
        access: Access,
        seq: Seq,
    ) -> Option<std::result::Result<Backing, Fault>> {
        let piece = self.down_from(pool.id, address, seq).next()?;
        if address >= piece.addresses.end || (address, access.bytes) == (pool.base, pool.size) {
            return None;
        }
        if piece.role == MarkKind::Page {
            let end = address.saturating_add(access.bytes.max(1));
            let reached = self.overlapping(pool.id, address..end, seq);
            let regions = reached.map(|piece| piece.region(pool, seq));
            let released = regions.filter(|region| region.storage.is_none()).last()?;
            let offset = address.wrapping_sub(released.base) as i64;
            return Some(Err(Fault::UseAfterFree { access, object: released.object(), offset }));
        }
        let region = piece.region(pool, seq);
        let (object, offset) = (region.object(), address - region.base);
        Some(match region.storage {
            None => Err(Fault::UseAfterFree { access, object, offset: offset as i64 }),
            Some(_) if access.bytes > region.size - offset => {
                Err(Fault::OutOfBounds { access, object, offset: offset as i64 })
            }
            Some(_) => Ok(Backing::Allocated { region, offset }),
        })
    }

    fn erase(&mut self, id: AllocationId, seq: Seq) {
        self.by_id.entry(id).and_modify(|piece| piece.erased = Some(seq));
        self.retiring.push_back((seq, id));
    }

    /// Drops the erased pieces that no unfinished operation can see.
    pub fn retire(&mut self, oldest_unfinished: Seq) {
        while let Some((_, id)) = self.retiring.pop_front_if(|(at, _)| *at < oldest_unfinished) {
            if let Some(piece) = self.by_id.remove(&id)
                && let Some(all) = self.by_address.get_mut(&piece.pool)
            {
                all.remove(&(piece.addresses.start, id));
            }
        }
    }

    pub fn forget(&mut self, pool: AllocationId) {
        for (_, id) in self.by_address.remove(&pool).unwrap_or_default() {
            self.by_id.remove(&id);
        }
    }
}

impl Allocations {
    /// The pool that a tile lies in, and how far in. `None` for what is no tile.
    fn around(&self, tile: AllocationId, seq: Seq) -> Option<(&Region, u64)> {
        if let Some(start) = tile.unmarked_start() {
            let pool = &self.nearest(start, seq)?.region;
            return Some((pool, start - pool.base));
        }
        let piece = self.suballocations.get(tile)?;
        Some((&self.get(piece.pool)?.region, piece.offset))
    }

    /// The bytes that an allocation, or a piece or unmarked stretch of a pool, takes of the whole.
    pub fn span(&self, id: AllocationId, seq: Seq) -> Option<Span> {
        let (whole, start) = self.around(id, seq).or_else(|| Some((&self.get(id)?.region, 0)))?;
        let end = self
            .suballocations
            .get(id)
            .map_or(whole.size, |piece| piece.addresses.end - whole.base);
        Some(Span { allocation: whole.id, bytes: start..end })
    }

    /// The pieces that now overlap the addresses, which must not be empty.
    pub fn pieces_at(&self, addresses: Range<u64>) -> Vec<Region> {
        let Some(pool) = self.live_at(addresses.start) else { return Vec::new() };
        let pieces = self.suballocations.overlapping(pool.region.id, addresses, NOW);
        pieces.map(|piece| piece.region(&pool.region, NOW)).collect()
    }

    /// How far into its pool a piece starts; zero for an allocation.
    pub fn offset_in_pool(&self, id: AllocationId) -> u64 {
        self.suballocations.get(id).map_or(0, |piece| piece.offset)
    }

    /// Stream races go by the pool, since pieces that follow each other in time share its bytes.
    pub(super) fn widen_touched(&self, touched: &mut Touched, seq: Seq) {
        if let Some((pool, offset)) = self.around(touched.allocation, seq) {
            let moved = |bytes: &Range<u64>| bytes.start + offset..bytes.end + offset;
            touched.bytes = touched.bytes.ranges().iter().map(moved).collect();
            touched.allocation = pool.id;
        }
    }

    /// Gives a fault in a pool the object that the program knows, whichever its back end named.
    ///
    /// That is the piece in which it lies, or else the pool. What has no bounds cannot be overrun.
    pub(super) fn attribute_fault(&self, fault: &mut Fault, seq: Seq) {
        let is_overrun = matches!(fault, Fault::OutOfBounds { .. });
        let (Fault::OutOfBounds { object, offset, .. }
        | Fault::DataRace { object, offset, .. }
        | Fault::Misaligned { object: Some(object), offset, .. }
        | Fault::UninitializedUse { object: Some(object), offset, .. }) = fault
        else {
            return;
        };
        if let Some(tile) = object.allocation.filter(|id| !id.sets_bounds())
            && let Some((pool, start)) = self.around(tile, seq)
        {
            *object = pool.object();
            *offset += start as i64;
        }
        if !is_overrun
            && let Some(Allocation { region: pool, .. }) =
                object.allocation.and_then(|id| self.get(id))
            && let address = pool.base.wrapping_add_signed(*offset)
            && let Some(piece) = self.suballocations.down_from(pool.id, address, seq).next()
            && address < piece.addresses.end
        {
            *object = piece.region(pool, seq).object();
            *offset -= piece.offset as i64;
        }
    }
}

impl HostChecks {
    /// Makes the bytes an object of their own for all later calls, and gives that object.
    pub fn mark(
        &mut self,
        address: u64,
        bytes: u64,
        role: MarkKind,
        call: CallSite,
    ) -> Result<Region> {
        let holds = |pool: &Region| bytes <= pool.base + pool.size - address;
        let pool = self.allocations.live_at(address).map(|found| found.region.clone());
        let pool = pool.filter(holds).ok_or_else(|| {
            Refusal::invalid(format!("the {bytes} bytes do not lie within one live allocation"))
        })?;
        let (seq, suballocations) = (self.order.next_seq(), &mut self.allocations.suballocations);
        let overlapped = suballocations.overlapping(pool.id, address..address + bytes, seq);
        let overlapped: Vec<_> = overlapped.map(|old| (old.id, old.released.is_some())).collect();
        overlapped.iter().for_each(|&(id, _)| suballocations.erase(id, seq));
        require!(
            overlapped.iter().all(|&(_, is_released)| is_released),
            "the bytes overlap a piece that was not released, so neither has bounds of its own"
        );
        let id =
            if role == MarkKind::Page { AllocationId::of_page(seq.0) } else { AllocationId(seq.0) };
        let piece = Suballocation {
            id,
            since: seq,
            pool: pool.id,
            addresses: address..address + bytes,
            offset: address - pool.base,
            role,
            marked: call,
            released: None,
            erased: None,
        };
        let region = piece.region(&pool, seq);
        suballocations.by_address.entry(pool.id).or_default().insert((address, id));
        suballocations.by_id.insert(id, piece);
        Ok(region)
    }

    /// Ends the piece that starts at `address` for all later calls.
    pub fn release(&mut self, address: u64, call: CallSite) -> Result {
        let (seq, allocations) = (self.order.next_seq(), &mut self.allocations);
        // A pool may be freed before the handles to its pieces are dropped.
        let Some(pool) = allocations.live_at(address).map(|found| found.region.clone()) else {
            return Ok(());
        };
        let suballocations = &mut allocations.suballocations;
        let found = suballocations.down_from(pool.id, address, seq).next();
        let piece = found.filter(|piece| piece.addresses.start == address);
        let piece = piece.ok_or_else(|| Refusal::invalid("no marked piece starts there"))?;
        if piece.released.is_some() {
            let object = Some(piece.region(&pool, seq).object());
            let fault = Fault::InvalidFree { object, why: BadFree::Twice };
            return Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault));
        }
        let (id, role) = (piece.id, piece.role);
        match role {
            MarkKind::View => suballocations.erase(id, seq),
            MarkKind::Fresh | MarkKind::Page => {
                suballocations
                    .by_id
                    .entry(id)
                    .and_modify(|piece| piece.released = Some((seq, call)));
            }
        }
        Ok(())
    }
}
