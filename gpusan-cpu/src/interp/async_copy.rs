//! `cp.async`. The bytes move at once; the race check counts them as in flight until they are awaited.

use gpusan_core::fault::Use;

use super::machine::Machine;
use crate::checks::Movement;
use crate::memory::access::{AccessPurpose, WarpAccess};
use crate::memory::staging::{WIDEST_ACCESS, lane_bytes};
use crate::program::{CopyAsync, LoweredAccess};
use crate::registers::{LaneMask, WARP, lanes_in, lanes_where};

impl Machine<'_> {
    /// Reads as many bytes as each lane asks for, and fills the rest of its target with zeros.
    pub fn copy_async(&mut self, copy: &CopyAsync, lanes: LaneMask) {
        let (size, wanted) = (copy.from.size, copy.read_bytes.widened(&self.cx.registers));
        let wanting = |bytes: u8| lanes & lanes_where(|lane| wanted[lane] >= u64::from(bytes));
        self.note_move(Movement::Stage(None), lanes);
        self.note_use(copy.from.base.slot, Use::Address, wanting(1));
        let source = self.request(&copy.from, AccessPurpose::AsyncCopy { first_byte: 0 });

        // Only the bytes that are asked for need be in bounds, so a short source is read byte by byte.
        let (whole, access) = (wanting(size), &LoweredAccess { size: 1, ..copy.from });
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
        self.read_slowly(&source, whole);
        for lane in lanes_in(lanes & !whole) {
            let staged = &mut self.cx.worker.staging.data[lane_bytes(lane, size)];
            staged.copy_from_slice(&short[lane][..size.into()]);
        }

        self.note_use(copy.to.base.slot, Use::Address, lanes);
        self.write(&self.request(&copy.to, source.purpose), lanes);
    }
}
