//! The table in which a kernel looks up the objects that are not known when it is compiled.

use super::Checker;
use super::launch::CheckedLaunch;
use super::windows::{Pieces, WindowReach};
use crate::abi::memory::{Descriptor, POOL_ROLE, WINDOW_ROLE};
use crate::device::{Buffer, DeviceError};

impl Checker {
    /// The allocations, the marked pieces, and then the windows of the launch's own pointers.
    pub(super) fn make_table(&mut self, running: &mut CheckedLaunch) -> Result<(), DeviceError> {
        let (roots, bases) = (running.bases.len(), Vec::from_iter(running.reached.keys().copied()));
        let pieces_of = |base: u64| {
            let pool = self.allocations.0.get(&base).filter(|own| !own.is_freed)?;
            (running.checks.memory && !pool.pieces.is_empty()).then_some(&pool.pieces)
        };
        let pools: Vec<_> = bases.iter().map(|&base| pieces_of(base)).collect();
        running.bases.extend(bases.iter().copied().map(Some));
        let wholes = bases.iter().zip(&pools).enumerate().map(|(position, (&base, pool))| {
            let role = if pool.is_some() { POOL_ROLE } else { 0 };
            Descriptor { id: running.id(roots + position), role, ..running.descriptor(base) }
        });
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

        let bytes: Vec<u8> = all.iter().flat_map(|own| *own.bytes()).collect();
        let table = match self.table.take() {
            Some((known, table)) if known == bytes => table,
            _ => {
                let table = Buffer::new(&self.device, bytes.len() as u64, 0)?;
                self.device.write(table.address, &bytes).map(|()| table)?
            }
        };
        running.table = Some(table.clone());
        self.table = Some((bytes, table));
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
