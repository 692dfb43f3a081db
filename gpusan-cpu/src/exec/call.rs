//! Calls and returns.
//!
//! Each function has registers of its own, so a call saves nothing unless it is recursive.

use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::fault::{Access, AccessMode, BadAddress, Fault, Gap, Use};

use super::block::{LOCAL_LIMIT, local_limit};
use super::machine::{Machine, Next};
use super::paths::{Path, Place};
use super::warp::{Group, merge_into};
use crate::address::function_address;
use crate::memory::scratch::{LOCAL_PIECE, local_offset};
use crate::program::{Action, Call, Callee, Rare};
use crate::registers::{ALL_LANES, LaneMask, Lanes, WARP, lanes_in, lanes_where};
use crate::taint::Taint;

const DEEPEST_CALL: u32 = 2048;

/// For each lane, the registers of the outer activations of recursive functions.
#[derive(Default)]
pub struct SavedRegisters(Option<Box<Lanes<Vec<Saved>>>>);

type Saved = (u64, Option<Box<Taint>>);

impl Machine<'_, '_> {
    pub fn call(&mut self, call: &Call, lanes: LaneMask) -> Next {
        let pointer = match call.callee {
            Callee::Direct(function) => return self.enter(call, function, lanes),
            Callee::Builtin(builtin) => return self.call_builtin(builtin, call, lanes),
            Callee::Indirect(pointer) => pointer,
        };
        let skipped = self.require_defined(pointer.slot, lanes, Use::Address);
        let (targets, mut rest) = (pointer.widened(&self.registers), lanes & !skipped);
        let (mut next, mut skipped) = (Next::Taken, skipped);
        while rest != 0 {
            let address = targets[rest.trailing_zeros() as usize];
            let same = rest & lanes_where(|lane| targets[lane] == address);
            rest &= !same;
            let mut functions = self.grid.program.functions.iter().enumerate().skip(1);
            match functions.find(|(_, function)| function_address(function.id) == address) {
                Some((function, _)) => match self.enter(call, function, same) {
                    stop @ Next::Stop(super::machine::Turn::Ended(_)) => return stop,
                    stop @ Next::Stop(_) => next = stop,
                    _ => {}
                },
                None => {
                    let (access, why) =
                        (Access { mode: AccessMode::Read, bytes: 0 }, BadAddress::NotAFunction);
                    self.report(self.here(), Kind::InvalidAddress, same, || {
                        Fault::InvalidAddress { access, address, why }
                    });
                    skipped |= same;
                }
            }
        }
        lanes_in(skipped).for_each(|lane| self.set_results(call, lane, 0));
        self.warp.derailed |= skipped;
        let after = self.group_at(self.pc + 1, skipped);
        merge_into(&mut self.warp.groups.ready, after);
        next
    }

    /// Gives a call that ran no code of the kernel's its result.
    pub fn set_results(&mut self, call: &Call, lane: usize, value: u64) {
        for bytes in &call.results {
            self.warp.local.set_local_word(lane, in_frame(self.path, bytes), value);
        }
    }

    fn enter(&mut self, call: &Call, function: usize, lanes: LaneMask) -> Next {
        let (program, callee) = (self.grid.program, &self.grid.program.functions[function]);
        let path = self.grid.paths.call(program, self.here(), function);
        if path.depth > DEEPEST_CALL {
            return self.refuse(
                Gap::Limit { what: "nested calls".into(), limit: u64::from(DEEPEST_CALL) },
                lanes,
            );
        }
        if path.frame_end(program) > LOCAL_LIMIT {
            return self.refuse(local_limit(), lanes);
        }
        self.warp.local.grow(path.frame_end(program).next_multiple_of(LOCAL_PIECE) * WARP as u64);
        let checks_init = self.grid.launch.checks.init;
        for address in (path.frame..path.frame + u64::from(callee.frame.variable_bytes))
            .step_by(LOCAL_PIECE as usize)
        {
            let pieces = if lanes == ALL_LANES { (1, WARP as u64) } else { (lanes, 1) };
            for start in lanes_in(pieces.0).map(|lane| local_offset(lane, address)) {
                self.warp.local.forget(start..start + pieces.1 * LOCAL_PIECE, checks_init);
            }
        }
        self.copy_between_frames(
            (self.path, &call.arguments),
            (path, &callee.frame.parameters),
            lanes,
        );
        if path.is_recursive {
            // What is saved is state that no hash of the block shows.
            self.worker.activity.has_changed = true;
            let saved = self.warp.saved.0.get_or_insert_default();
            for lane in lanes_in(lanes) {
                let taints = &self.warp.taints;
                saved[lane].extend(callee.registers.iter().map(|r| {
                    (r.get(&self.registers, lane), taints.get(r.slot, lane).map(Box::new))
                }));
            }
        }
        let group =
            Group { place: Place { path: path.id, pc: callee.entry }, depth: path.depth, lanes };
        if let Some(is_polling) = path.is_recursive.then(|| self.burn_fuel()).flatten() {
            return self.give_way(group, is_polling);
        }
        merge_into(&mut self.warp.groups.ready, group);
        Next::Taken
    }

    pub fn leave(&mut self, lanes: LaneMask) -> Next {
        let Some(from) = self.path.caller else { return self.exit(lanes) };
        let (program, caller) = (self.grid.program, self.grid.paths.get(from.path));
        let function = &program.functions[self.path.function];
        if let Action::Rare(rare) = &program.ops[from.pc as usize].action
            && let Rare::Call(call) = &**rare
        {
            self.copy_between_frames(
                (self.path, &function.frame.results),
                (caller, &call.results),
                lanes,
            );
        }
        if let Some(saved) = self.warp.saved.0.as_mut().filter(|_| self.path.is_recursive) {
            for lane in lanes_in(lanes) {
                let start = saved[lane].len() - function.registers.len();
                for (register, (bits, taint)) in
                    function.registers.iter().zip(saved[lane].drain(start..))
                {
                    register.set(&mut self.registers, lane, bits);
                    self.warp.taints.set(register.slot, lane, taint.map(|taint| *taint));
                }
            }
        }
        merge_into(
            &mut self.warp.groups.ready,
            Group { place: from, depth: caller.depth, lanes }.advanced(),
        );
        Next::Taken
    }

    fn copy_between_frames(
        &mut self,
        from: (&Path, &[Range<u32>]),
        to: (&Path, &[Range<u32>]),
        lanes: LaneMask,
    ) {
        for (source, target) in from.1.iter().zip(to.1) {
            let (len, source, target) = (
                source.len().min(target.len()) as u64,
                in_frame(from.0, source),
                in_frame(to.0, target),
            );
            lanes_in(lanes)
                .for_each(|lane| self.warp.local.copy_local(lane, source.start, target.start, len));
        }
    }
}

pub fn in_frame(path: &Path, bytes: &Range<u32>) -> Range<u64> {
    path.frame + u64::from(bytes.start)..path.frame + u64::from(bytes.end)
}
