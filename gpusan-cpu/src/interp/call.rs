//! Calls and returns.
//!
//! Each function has registers of its own, so a call saves nothing unless it is recursive.

use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::fault::{Access, AccessMode, BadAddress, Fault, Gap, Use};
use gpusan_core::launch::{DeviceStack, End};

use super::machine::{Machine, Next, TurnEnd};
use super::warp::merge_into;
use crate::address::function_address;
use crate::checks::Movement;
use crate::launch::paths::CallPath;
use crate::memory::scratch::{local_offset, local_pieces, local_size};
use crate::program::{Callee, LoweredCall, OpKind, Program, Rare};
use crate::registers::{LaneMask, first_lane, lanes_in, lanes_where};

const DEEPEST_CALL: u32 = 2048;
/// The most local memory that a thread can have, as on a card.
const LOCAL_LIMIT: u64 = 512 * 1024;

/// The limit that a thread on this call path would pass, if any.
pub fn passed_limit(program: &Program, path: &CallPath) -> Option<Gap> {
    let (what, limit) = if path.depth > DEEPEST_CALL {
        ("nested calls", u64::from(DEEPEST_CALL))
    } else if path.frame_end(program) > LOCAL_LIMIT {
        ("bytes of local memory in one thread", LOCAL_LIMIT)
    } else {
        return None;
    };
    Some(Gap::Limit { what: what.into(), limit })
}

impl Machine<'_> {
    pub fn call(&mut self, call: &LoweredCall, lanes: LaneMask) -> Next {
        let pointer = match call.callee {
            Callee::Direct(function) => return self.enter(call, function, lanes),
            Callee::Builtin(builtin) => return self.call_builtin(builtin, call, lanes),
            Callee::Indirect(pointer) => pointer,
        };
        self.note_use(pointer.slot, Use::Address, lanes);
        let (targets, mut rest, mut next) =
            (pointer.widened(&self.cx.registers), lanes, Next::Taken);
        while rest != 0 {
            let address = targets[first_lane(rest)];
            let same = rest & lanes_where(|lane| targets[lane] == address);
            rest &= !same;
            let mut functions = self.cx.grid.program.functions.iter().enumerate().skip(1);
            match functions.find(|(_, function)| function_address(function.id) == address) {
                Some((function, _)) => match self.enter(call, function, same) {
                    stop @ Next::Stop(TurnEnd::Ended(_)) => return stop,
                    stop @ Next::Stop(_) => next = stop,
                    _ => {}
                },
                None => self.skip_call(call, address, same),
            }
        }
        next
    }

    /// Reports a call to something that is no function, and goes on after it.
    fn skip_call(&mut self, call: &LoweredCall, address: u64, lanes: LaneMask) {
        let (here, access) = (self.cx.here(), Access { mode: AccessMode::Read, bytes: 0 });
        let fault = |_| Fault::InvalidAddress { access, address, why: BadAddress::NotAFunction };
        self.cx.report(here, Kind::InvalidAddress, lanes, fault);
        self.cx.poison(lanes, here);
        lanes_in(lanes).for_each(|lane| self.set_results(call, lane, 0));
        self.resume_at(here.pc + 1, lanes);
    }

    /// Gives a call that ran no code of the kernel's its result.
    pub fn set_results(&mut self, call: &LoweredCall, lane: usize, value: u64) {
        for bytes in &call.results {
            let (to, len) = (self.cx.path.addresses(bytes).start, bytes.len().min(8) as u64);
            for (address, byte) in (to..to + len).zip(value.to_le_bytes()) {
                self.cx.scratch.local[local_offset(lane, address) as usize] = byte;
            }
            self.note_move(Movement::Argument { from: None, to, len }, 1 << lane);
        }
    }

    fn enter(&mut self, call: &LoweredCall, function: usize, lanes: LaneMask) -> Next {
        let (grid, caller) = (self.cx.grid, self.cx.path);
        let path = grid.paths.call(grid.program, self.cx.here(), function);
        if let Some(DeviceStack { limit, .. }) = grid.launch.stack
            && path.stack_bytes + self.warp.allocas.most_used(lanes) > limit
        {
            let frame = path.stack_bytes - caller.stack_bytes;
            return self.end_at(Fault::StackOverflow { limit, frame }, lanes, End::StackOverflowed);
        }
        if let Some(gap) = passed_limit(grid.program, path) {
            return self.refuse(gap, lanes);
        }
        let (callee, local) = (&grid.program.functions[function], &mut *self.cx.scratch.local);
        local.resize(local.len().max(local_size(path.frame_end(grid.program))), 0);
        local_pieces(path.variables(grid.program), lanes).for_each(|piece| local[piece].fill(0));
        self.note_move(Movement::Enter(path), lanes);
        self.copy_between_frames(
            (caller, &call.arguments),
            (path, &callee.frame.parameters),
            lanes,
        );
        let group = path.group_at(callee.entry, lanes);
        if path.is_recursive {
            // What is saved is state that no hash of the block shows.
            self.activity.has_changed = true;
            let saved = self.warp.saved.get_or_insert_default();
            for lane in lanes_in(lanes) {
                saved[lane]
                    .extend(callee.registers.iter().map(|it| it.get(&self.cx.registers, lane)));
            }
            if let Some(is_polling) = self.burn_fuel() {
                return self.give_way(group, is_polling);
            }
        }
        merge_into(&mut self.warp.groups.ready, group);
        Next::Taken
    }

    pub fn leave(&mut self, lanes: LaneMask) -> Next {
        let (grid, path) = (self.cx.grid, self.cx.path);
        let Some(from) = path.caller else { return self.exit(lanes) };
        let (function, caller) =
            (&grid.program.functions[path.function], grid.paths.get(from.path));
        if let OpKind::Rare(rare) = &grid.program.ops[from.pc as usize].action
            && let Rare::Call(call) = &**rare
        {
            self.copy_between_frames(
                (path, &function.frame.results),
                (caller, &call.results),
                lanes,
            );
        }
        self.note_move(Movement::Leave, lanes);
        self.warp.allocas.leave(path.id, lanes);
        if let Some(saved) = self.warp.saved.as_mut().filter(|_| path.is_recursive) {
            for lane in lanes_in(lanes) {
                let start = saved[lane].len() - function.registers.len();
                for (register, bits) in function.registers.iter().zip(saved[lane].drain(start..)) {
                    register.set(&mut self.cx.registers, lane, bits);
                }
            }
        }
        merge_into(&mut self.warp.groups.ready, caller.group_at(from.pc + 1, lanes));
        Next::Taken
    }

    fn copy_between_frames(
        &mut self,
        (source, sources): (&CallPath, &[Range<u32>]),
        (target, targets): (&CallPath, &[Range<u32>]),
        lanes: LaneMask,
    ) {
        for (from, to) in sources.iter().zip(targets) {
            let len = from.len().min(to.len()) as u64;
            let (from, to) = (source.addresses(from).start, target.addresses(to).start);
            let local = &mut self.cx.scratch.local[..];
            for lane in lanes_in(lanes) {
                let at = |address| local_offset(lane, address) as usize;
                (0..len).for_each(|byte| local[at(to + byte)] = local[at(from + byte)]);
            }
            self.note_move(Movement::Argument { from: Some(from), to, len }, lanes);
        }
    }
}
