//! The device functions that the driver supplies.

use gpusan_core::Kind;
use gpusan_core::fault::{AccessMode, Fault, Use};
use gpusan_core::launch::End;

use super::call::in_frame;
use super::locate::Request;
use super::machine::{Machine, Next};
use super::printf::{self, Arguments};
use crate::memory::objects::Found;
use crate::memory::staging::{lane_bytes, little_endian};
use crate::program::{Access, Builtin, Call, Class, Strength, ZERO};
use crate::registers::{LaneMask, WARP, lanes_in};

/// A string that is not terminated by then is cut.
const LONGEST_STRING: usize = 64 * 1024;

/// Reads one lane's memory for a builtin, with the checks of any load.
struct Reader<'a, 'm, 'l> {
    machine: &'a mut Machine<'m, 'l>,
    lane: usize,
    next_argument: u64,
}

impl Reader<'_, '_, '_> {
    fn word(&mut self, address: u64, size: u8) -> u64 {
        let machine = &mut *self.machine;
        let class = Class { mode: AccessMode::Read, strength: Strength::Plain };
        let access = Access::plain(ZERO, ZERO.slot, size, class, machine.pc);
        machine
            .read_slowly(&Request { access: &access, addresses: [address; WARP] }, 1 << self.lane);
        if let Some(taint) =
            machine.worker.staging.value_taint(self.lane, size, 0..usize::from(size))
        {
            machine.report_use(taint, Use::Printed, self.lane);
        }
        little_endian(&machine.worker.staging.data[lane_bytes(self.lane, size)])
    }
}

impl Arguments for Reader<'_, '_, '_> {
    fn next(&mut self, size: u8) -> u64 {
        let address = self.next_argument.checked_next_multiple_of(u64::from(size)).unwrap_or(0);
        self.next_argument = address.wrapping_add(u64::from(size));
        self.word(address, size)
    }

    fn string(&mut self, address: u64, longest: usize) -> Vec<u8> {
        let bytes = (0..longest.min(LONGEST_STRING) as u64)
            .map(|n| self.word(address.wrapping_add(n), 1) as u8);
        bytes.take_while(|&byte| byte != 0).collect()
    }
}

impl Machine<'_, '_> {
    /// [`Machine::read`] for rare callers, which need no copy of it of their own.
    #[inline(never)]
    pub fn read_slowly(&mut self, request: &Request, lanes: LaneMask) {
        self.read(request, lanes);
    }

    fn argument(&self, call: &Call, number: usize, lane: usize) -> u64 {
        call.arguments
            .get(number)
            .map_or(0, |bytes| self.warp.local.local_word(lane, in_frame(self.path, bytes)))
    }

    pub fn call_builtin(&mut self, builtin: Builtin, call: &Call, lanes: LaneMask) -> Next {
        let (grid, host) = (self.grid, self.grid.host);
        self.worker.activity.has_changed |= builtin != Builtin::Printf;
        for lane in lanes_in(lanes) {
            let (first, next_argument) =
                (self.argument(call, 0, lane), self.argument(call, 1, lane));
            let mut reader = Reader { machine: self, lane, next_argument };
            let result = match builtin {
                Builtin::Printf => {
                    let format = reader.string(first, usize::MAX);
                    let (text, arguments) = printf::format(&format, &mut reader);
                    host.print(&text);
                    arguments
                }
                Builtin::AssertFail => {
                    let message =
                        String::from_utf8_lossy(&reader.string(first, usize::MAX)).into_owned();
                    return self.fail(Some(message), lanes, End::Asserted);
                }
                Builtin::Panic(function) => {
                    return self.fail(
                        Some(grid.program.module.functions[function].name.clone()),
                        lanes,
                        End::Trapped,
                    );
                }
                Builtin::Malloc => host.allocate(first).unwrap_or(0),
                Builtin::Free => {
                    self.free(first, lane);
                    0
                }
            };
            self.set_results(call, lane, result);
        }
        Next::Continue
    }

    fn free(&mut self, address: u64, lane: usize) {
        if address == 0 {
            return;
        }
        let grid = self.grid;
        let object = match grid.objects.find_global(address, &mut self.worker.known, grid.host) {
            Found::Within(index) => Some(grid.objects.get(index)),
            _ => None,
        };
        match grid.host.free(address) {
            Ok(()) => object
                .and_then(|object| object.global.as_ref())
                .into_iter()
                .for_each(|global| global.free()),
            Err(why) => {
                let fault = || Fault::InvalidFree {
                    object: object.map(|object| object.description.clone()),
                    why,
                };
                self.report(self.here(), Kind::InvalidFree, 1 << lane, fault);
            }
        }
    }
}
