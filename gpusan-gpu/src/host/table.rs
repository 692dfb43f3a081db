//! The table in which a kernel looks up the objects that are not known when it is compiled.

use std::sync::Arc;

use super::Checker;
use super::heap::HeapArena;
use super::launch::CheckedLaunch;
use super::windows::{Pieces, WindowReach};
use crate::abi::log::NO_OBJECT;
use crate::abi::memory::{
    BaseSlot, Descriptor, PLAIN_TAG, POOL_ROLE, SLOT_FACTOR, TableHead, WINDOW_ROLE,
};
use crate::device::{Buffer, DeviceError};

/// A [`TableHead`], descriptors, and then [`BaseSlot`]s.
pub struct Table {
    /// All but the slots, which follow from it.
    bytes: Vec<u8>,
    slot_count: usize,
    buffer: Arc<Buffer>,
}

impl Table {
    pub fn address(&self) -> u64 {
        self.buffer.address
    }

    pub fn slots(&self) -> u64 {
        self.address() + self.bytes.len() as u64
    }

    pub fn slot_shift(&self) -> u64 {
        (u32::BITS - self.slot_count.ilog2()).into()
    }
}

/// Where the descriptor in this position lies in a table.
fn place(position: usize) -> u64 {
    (size_of::<TableHead>() + position * size_of::<Descriptor>()) as u64
}

/// Each slot's pointer and tag, as `gpusan_tag` would give that. Of two that want a slot, one goes without.
fn slots(allocations: &[Descriptor]) -> Vec<[u64; 2]> {
    const SLOTS_FOR_EACH: usize = 8;
    let count = (SLOTS_FOR_EACH * allocations.len().max(1)).next_power_of_two();
    // An empty slot names a pointer that belongs in another, so that no pointer matches it.
    let mut slots = vec![[0; 2]; count];
    slots[0][0] = 1 << 8;
    for (position, own) in allocations.iter().enumerate() {
        let abuts = allocations[..position].last().is_some_and(|it| it.base + it.size == own.base);
        if own.role == 0 && own.is_freed == 0 && !abuts {
            let hash = ((own.base >> 8) as u32).wrapping_mul(SLOT_FACTOR);
            let slot = hash >> (u32::BITS - count.ilog2());
            slots[slot as usize] = [own.base, place(position) + PLAIN_TAG];
        }
    }
    slots
}

impl Checker {
    /// The tag of a pointer that came from this root, less the table's address.
    pub(super) fn tag_of_root(&self, running: &CheckedLaunch, root: usize) -> u64 {
        if let Some(&position) = running.window_positions.get(&root) {
            return place(position);
        }
        let base = running.bases[root].unwrap_or_default();
        let is_plain =
            self.allocations.0.get(&base).is_some_and(|own| !own.is_freed && own.pieces.is_empty());
        place(running.reached.range(..base).count()) + if is_plain { PLAIN_TAG } else { 0 }
    }

    /// The allocations, the marked pieces, and then the windows of the launch's own pointers.
    pub(super) fn make_table(
        &mut self,
        running: &mut CheckedLaunch,
        is_open: bool,
    ) -> Result<(), DeviceError> {
        let (roots, bases) = (running.bases.len(), Vec::from_iter(running.reached.keys().copied()));
        let pools = running.reached.iter().map(|(base, own)| {
            (running.checks.memory && own.has_pieces && !own.is_freed)
                .then(|| &self.allocations.0[base].pieces)
        });
        let pools: Vec<_> = pools.collect();
        running.bases.extend(bases.iter().copied().map(Some));
        let wholes = running.reached.iter().zip(&pools).enumerate().map(
            |(position, ((&base, own), pool))| {
                let role = if pool.is_some() { POOL_ROLE } else { 0 };
                Descriptor {
                    id: running.id(roots + position),
                    role,
                    ..running.descriptor(base, own)
                }
            },
        );
        let wholes: Vec<_> = wholes.collect();
        let count: usize = pools.iter().flatten().map(|pieces| pieces.checked().count()).sum();
        let mut all = [&wholes[..], &[Descriptor::global(0, count as u64)]].concat();
        for (whole, pool) in wholes.iter().zip(pools) {
            all.extend(pool.into_iter().flat_map(|pieces| running.add_pieces(*whole, pieces)));
        }
        for (&root, reach) in running.windows.range(..roots) {
            let position = bases.partition_point(|&base| Some(base) < running.bases[root]);
            running.window_positions.insert(root, all.len());
            all.extend([window(reach, running.id(root)), wholes[position]]);
        }

        let head = TableHead {
            log: self.log.address().into(),
            heap: self.heap.as_ref().map_or(0, HeapArena::address).into(),
            length: wholes.len() as u32,
            is_open: is_open.into(),
            unseen: Descriptor { id: NO_OBJECT, ..Descriptor::global(0, u64::MAX) },
        };
        let mut bytes = head.bytes().to_vec();
        all.iter().for_each(|own| bytes.extend_from_slice(own.bytes()));
        bytes.resize(bytes.len().next_multiple_of(size_of::<BaseSlot>()), 0);
        if self.table.as_ref().is_none_or(|known| known.bytes != bytes) {
            let slots = slots(&wholes);
            let mut whole = bytes.clone();
            whole.extend(slots.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
            let buffer = Buffer::new(&self.device, whole.len() as u64, 0)?;
            self.device.write(buffer.address, &whole)?;
            self.table = Some(Arc::new(Table { bytes, slot_count: slots.len(), buffer }));
        }
        running.table = self.table.clone();
        Ok(())
    }
}

fn window(reach: &WindowReach, id: u32) -> Descriptor {
    let addresses = reach.addresses();
    let bounds = Descriptor::global(addresses.start, addresses.end - addresses.start);
    Descriptor { id, role: WINDOW_ROLE, ..bounds }
}

impl CheckedLaunch {
    /// By which records name the object with this index in `bases`.
    fn id(&self, index: usize) -> u32 {
        (self.compiled.flat.objects.len() + index) as u32
    }

    fn add_window(&mut self, pool: u64, reach: WindowReach) -> Descriptor {
        let descriptor = window(&reach, self.id(self.bases.len()));
        self.windows.insert(self.bases.len(), reach);
        self.bases.push(Some(pool));
        descriptor
    }

    /// Gives a [`crate::abi::memory::PieceWindows`] for each.
    fn add_pieces(&mut self, pool: Descriptor, pieces: &Pieces) -> Vec<Descriptor> {
        let mut all = Vec::new();
        for piece in pieces.checked() {
            // Pieces are found by their addresses, so a released one keeps its size.
            let own = self.add_window(pool.base, WindowReach::within(piece));
            let own =
                Descriptor { size: piece.object.size, is_freed: piece.is_freed.into(), ..own };
            let from_start = pieces.reach_of(piece.base).map(|it| self.add_window(pool.base, it));
            all.extend([own, pool, from_start.unwrap_or(pool), pool]);
        }
        all
    }
}
