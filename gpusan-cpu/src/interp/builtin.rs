//! The device functions that the driver supplies.

use gpusan_core::Kind;
use gpusan_core::fault::{AccessMode, Fault};
use gpusan_core::launch::End;

use super::machine::{Machine, Next};
use super::printf::{self, PrintfArguments};
use crate::checks::Movement;
use crate::memory::access::{AccessPurpose, WarpAccess};
use crate::memory::objects::Proximity;
use crate::memory::scratch::local_offset;
use crate::memory::staging::{lane_bytes, little_endian};
use crate::program::{AccessClass, Builtin, LoweredAccess, LoweredCall, Strength, ZERO};
use crate::registers::{LaneMask, WARP, lanes_in};

/// A string that is not terminated by then is cut.
const LONGEST_STRING: usize = 64 * 1024;

/// Reads one lane's memory for a builtin, with the checks of any load.
struct LaneReader<'a, 'm> {
    machine: &'a mut Machine<'m>,
    lane: usize,
    next_argument: u64,
}

impl LaneReader<'_, '_> {
    fn word(&mut self, address: u64, size: u8) -> u64 {
        let machine = &mut *self.machine;
        let class = AccessClass { mode: AccessMode::Read, strength: Strength::Plain };
        let access = &LoweredAccess::plain(ZERO, ZERO.slot, size, class, machine.cx.pc);
        let request =
            WarpAccess { access, purpose: AccessPurpose::Printing, addresses: [address; WARP] };
        machine.note_move(Movement::Stage(None), 1 << self.lane);
        machine.read_slowly(&request, 1 << self.lane);
        little_endian(&machine.cx.worker.staging.data[lane_bytes(self.lane, size)])
    }
}

impl PrintfArguments for LaneReader<'_, '_> {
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

impl Machine<'_> {
    fn argument(&self, call: &LoweredCall, number: usize, lane: usize) -> u64 {
        let addresses = call.arguments.get(number).map_or(0..0, |it| self.cx.path.addresses(it));
        let byte = |address| u64::from(self.cx.scratch.local[local_offset(lane, address) as usize]);
        addresses.zip(0..8).map(|(address, n)| byte(address) << (8 * n)).sum()
    }

    pub fn call_builtin(&mut self, builtin: Builtin, call: &LoweredCall, lanes: LaneMask) -> Next {
        let (grid, host) = (self.cx.grid, self.cx.grid.host);
        self.activity.has_changed |= builtin != Builtin::Printf;
        for lane in lanes_in(lanes) {
            let (first, next_argument) =
                (self.argument(call, 0, lane), self.argument(call, 1, lane));
            let mut reader = LaneReader { machine: self, lane, next_argument };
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
                    let name = grid.program.module.functions[function].name.clone();
                    return self.fail(Some(name), lanes, End::Trapped);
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
        let grid = self.cx.grid;
        let object = match grid.objects.find_global(address, &mut self.cx.worker.known, grid.host) {
            Proximity::Within(index) => Some(grid.objects.get(index)),
            _ => None,
        };
        match grid.host.free(address) {
            Ok(()) => object.iter().flat_map(|object| &object.global).for_each(|it| it.free()),
            Err(why) => self.cx.report(self.cx.here(), Kind::InvalidFree, 1 << lane, |_| {
                let object = object.map(|object| object.description.clone());
                Fault::InvalidFree { object, why: why.clone() }
            }),
        }
    }
}
