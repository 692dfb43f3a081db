//! `cp.async`. The bytes move at once; the race check counts them as in flight until they are awaited.

use gpusan_core::fault::Use;

use super::machine::Machine;
use crate::checks::Movement;
use crate::memory::access::{AccessPurpose, WarpAccess};
use crate::memory::staging::{WIDEST_ACCESS, lane_bytes};
use crate::program::{CopyAsync, LoweredAccess};
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, lanes_where};

impl Machine<'_> {
    /// Reads as many bytes as each lane asks for, and fills the rest of its target with zeros.
    #[inline(never)]
    pub fn copy_async(&mut self, copy: &CopyAsync, lanes: LaneMask) {
        self.cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                let wanted = copy.read_bytes.widened(&self.cx.registers);
                self.note_move(Movement::Stage(None), lanes);
                self.note_use(copy.from.base.slot, Use::Address, wanting(&wanted, 1) & lanes);
                let source = self.request(&copy.from, AccessPurpose::AsyncCopy { first_byte: 0 });
                if wanting(&wanted, copy.from.size) & lanes == lanes {
                    self.read_slowly(&source, lanes);
                } else {
                    self.read_short(&source, &wanted, lanes);
                }
                self.note_use(copy.to.base.slot, Use::Address, lanes);
                self.write(&self.request(&copy.to, source.purpose), lanes);
            },
        )
    }

    /// Only the bytes that are asked for need be in bounds, so a short source is read byte by byte.
    #[inline(never)]
    fn read_short(&mut self, source: &WarpAccess, wanted: &Lanes<u64>, lanes: LaneMask) {
        let (size, wanting) = (source.access.size, |bytes: u8| lanes & wanting(wanted, bytes));
        let (whole, access) = (wanting(size), &LoweredAccess { size: 1, ..*source.access });
        let mut short = [[0; WIDEST_ACCESS]; WARP];
        for first_byte in (0..size).take_while(|byte| wanting(byte + 1) != whole) {
            let addresses = source.addresses.map(|it| it.wrapping_add(first_byte.into()));
            let (purpose, readers) =
                (AccessPurpose::AsyncCopy { first_byte }, wanting(first_byte + 1) & !whole);
            self.read_slowly(&WarpAccess { access, purpose, addresses }, readers);
            for lane in lanes_in(readers) {
                short[lane][usize::from(first_byte)] = self.cx.worker.staging.data[lane];
            }
        }
        self.read_slowly(source, whole);
        for lane in lanes_in(lanes & !whole) {
            let staged = &mut self.cx.worker.staging.data[lane_bytes(lane, size)];
            staged.copy_from_slice(&short[lane][..size.into()]);
        }
    }
}

/// The lanes that ask for at least this many bytes.
#[inline(always)]
fn wanting(wanted: &Lanes<u64>, bytes: u8) -> LaneMask {
    lanes_where(|lane| wanted[lane] >= u64::from(bytes))
}
