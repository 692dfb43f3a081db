//! The dispatch loop.

use std::sync::LazyLock;
use std::time::Instant;

use gpusan_core::fault::{Gap, Use};
use gpusan_core::launch::End;
use gpusan_core::memory::MemoryKind;

use super::compiled::warm_up;
use super::machine::{Machine, Next, TurnEnd};
use super::warp::merge_into;
use crate::alu::{Compute, Operands};
use crate::checks::{Computation, KernelCheck, Movement, SyncEvent};
use crate::launch::paths::LaneGroup;
use crate::memory::access::AccessPurpose;
use crate::program::{DataFlow, LoweredOp, OpKind, Pc, Rare, Value};
use crate::registers::{LaneMask, lanes_in, lanes_where};

impl Machine<'_> {
    /// Runs the warp until it waits, or has had its share. The loop, and all that is inlined into it,
    /// is compiled once for each set of vector instructions.
    pub fn run(&mut self) -> TurnEnd {
        self.cx.grid.program.vectors.run(
            #[inline(always)]
            || loop {
                match self.warp.groups.next_ready() {
                    Some(group) => {
                        if let Some(end) = self.run_group(group) {
                            return end;
                        }
                    }
                    None if self.warp.groups.at_exchange.is_empty() => return TurnEnd::Waiting,
                    None => self.break_exchange(),
                }
            },
        )
    }

    /// Runs a group until it splits, meets another or waits.
    #[inline(always)]
    fn run_group(&mut self, LaneGroup { point, mut lanes, .. }: LaneGroup) -> Option<TurnEnd> {
        let program = self.cx.grid.program;
        let (ops, compiled, mut interpreted) = (&program.ops[..], program.compiled.get(), 0);
        let code = compiled.and_then(Option::as_ref);
        self.cx.path = self.cx.grid.paths.get(point.path);
        let (mut pc, meeting_point) = (point.pc, self.warp.groups.meeting_point(point.path));
        let (rest, end) = loop {
            if pc >= meeting_point {
                break (lanes, None);
            }
            if let Some(code) = code
                && let Some(run) = code.starting_at(pc)
                && run.ops.end <= meeting_point
                && !self.checks.follows_registers(&self.cx, &run.inputs, lanes)
            {
                pc = self.run_compiled(code, run, lanes);
                continue;
            }
            let op = &ops[pc as usize];
            interpreted += 1;
            (self.cx.pc, pc) = (pc, pc + 1);
            let active = self.active_lanes(op, lanes);
            if active != 0 {
                match self.execute(&op.action, active, lanes) {
                    Next::Continue => {}
                    Next::Jump(target) => (pc, lanes) = (target, active),
                    Next::Taken => break (lanes & !active, None),
                    Next::Stop(end) => break (lanes & !active, Some(end)),
                }
            }
        };
        self.resume_at(pc, rest);
        if compiled.is_none() {
            warm_up(program, interpreted);
        }
        end
    }

    /// The lanes that an operation's guard lets through.
    #[inline(always)]
    fn active_lanes(&mut self, op: &LoweredOp, lanes: LaneMask) -> LaneMask {
        let mut active = lanes;
        if let Some(guard) = op.guard {
            active &= self.cx.registers.predicate(guard.predicate) ^ guard.inverted;
            self.note_use(guard.predicate, Use::Branch, lanes);
        }
        self.checks.on_operation(&mut self.cx, lanes, active);
        active
    }

    /// Carries out an operation for some lanes of the running group.
    #[inline(always)]
    fn execute(&mut self, action: &OpKind, lanes: LaneMask, group: LaneMask) -> Next {
        match *action {
            OpKind::Compute { compute, ref operands, ref flow } => {
                self.compute(compute, operands, flow, lanes)
            }
            OpKind::Branch(target) => return self.branch(target, lanes, group & !lanes),
            OpKind::Load(ref transfer) => self.load(transfer, lanes),
            OpKind::Store(ref transfer) => self.store(transfer, lanes),
            OpKind::Atomic(ref atomic) => return self.atomic(atomic, lanes),
            OpKind::Lookup { tag, pointer } => self.look_up(tag, pointer, lanes),
            OpKind::Barrier(_) => {
                merge_into(
                    &mut self.warp.groups.at_barrier,
                    self.cx.path.group_at(self.cx.pc, lanes),
                );
                return Next::Taken;
            }
            OpKind::Collective(ref collective) => return self.exchange(collective, lanes),
            OpKind::Exit => return self.exit(lanes),
            OpKind::Rare(ref rare) => return self.execute_rare(rare, lanes),
        }
        Next::Continue
    }

    #[inline(always)]
    pub fn compute(
        &mut self,
        compute: Compute,
        operands: &Operands,
        flow: &DataFlow,
        lanes: LaneMask,
    ) {
        self.checks.around_compute(
            &mut self.cx,
            Computation::Lanewise { compute, operands, flow },
            lanes,
            #[inline(always)]
            |cx| compute(&mut cx.registers, operands, lanes),
        )
    }

    /// Sends some of a group's lanes to `target`. The side that is further behind runs first, unless
    /// a seed sets it aside.
    #[inline(always)]
    fn branch(&mut self, target: Pc, taken: LaneMask, others: LaneMask) -> Next {
        if target <= self.cx.pc
            && let Some(is_polling) = self.burn_fuel()
        {
            return self.pause_loop(self.cx.path.group_at(target, taken), is_polling);
        }
        if others == 0 {
            return Next::Jump(target);
        }
        if target > self.cx.pc && self.toss() {
            merge_into(&mut self.warp.groups.aside, self.cx.path.group_at(self.cx.pc + 1, others));
            return Next::Jump(target);
        }
        self.resume_at(target, taken);
        Next::Taken
    }

    /// A choice that a seed fixes for this operation of this warp. With no seed it is always false.
    pub fn toss(&self) -> bool {
        let choice = u64::from(self.cx.pc) << 8 | self.cx.warp as u64;
        let random = self.cx.grid.random.as_ref();
        random.is_some_and(|random| random.fork(self.cx.block).fork(choice).below(2) == 0)
    }

    #[inline(never)]
    fn execute_rare(&mut self, rare: &Rare, lanes: LaneMask) -> Next {
        match *rare {
            Rare::Switch { index, ref targets } => return self.switch(index, targets, lanes),
            Rare::Call(ref call) => return self.call(call, lanes),
            Rare::Return => return self.leave(lanes),
            Rare::Hopper(ref op) => return self.execute_hopper(op, lanes),
            Rare::Stack(ref step) => return self.change_stack(step, lanes),
            Rare::ImageQuery(ref query) => self.query_image(query, lanes),
            Rare::Trap => return self.fail(None, lanes, End::Trapped),
            Rare::Refuse(ref gap) => return self.refuse(gap.clone(), lanes),
            Rare::FrameAddress { result, offset } => {
                self.fill(result, lanes, self.cx.path.frame.wrapping_add_signed(offset))
            }
            Rare::Unset { register, allows_branch } => {
                self.fill(register, lanes, 0);
                self.note_move(Movement::Unset { register, allows_branch }, lanes);
            }
            Rare::ActiveMask(result) => self.fill(result, lanes, u64::from(lanes)),
            Rare::Clock { result, shift, is_loop_state } => {
                static START: LazyLock<Instant> = LazyLock::new(Instant::now);
                self.activity.has_changed |= is_loop_state;
                self.warp.fuel.has_read_clock = true;
                self.fill(result, lanes, START.elapsed().as_nanos() as u64 >> shift);
            }
            Rare::CheckAlignment(ref access) => self.check_alignment(access, lanes),
            Rare::LoadField(ref load) => self.load_field(load, lanes),
            Rare::WideSwap(ref swap) => self.swap_wide(swap, lanes),
            Rare::TestConstant { result, address } => self.test_constant(result, address, lanes),
            Rare::Image(ref image) => return self.access_image(image, lanes),
            Rare::LoadRows(ref load) => {
                if self.load_rows(load, lanes).is_some() {
                    return Next::Jump(load.end);
                }
            }
            Rare::LoadGroup(ref group) => {
                if let Some(group) = group
                    && self.load_group(group, lanes).is_some()
                {
                    return Next::Jump(self.cx.pc + 1 + group.members.len() as Pc);
                }
            }
            Rare::Fence(scope) => self.note_sync(SyncEvent::Fence(scope), lanes),
            Rare::AwaitTurn => return self.await_turn(lanes),
            Rare::WaitForPreviousGrid => self.note_sync(SyncEvent::WaitForPreviousGrid, lanes),
            Rare::TriggerNextGrid => self.note_sync(SyncEvent::TriggerNextGrid, lanes),
            Rare::Sleep => self.warp.fuel.is_polling = true,
            Rare::CopyAsync(ref copy) => self.copy_async(copy, lanes),
            Rare::CommitCopies => self.note_sync(SyncEvent::CommitCopies, lanes),
            Rare::WaitForCopies(groups) => self.note_sync(SyncEvent::WaitForCopies(groups), lanes),
            Rare::TieCopies(ref barrier) => {
                let request = self.request(barrier, AccessPurpose::Transfer);
                self.note_sync(SyncEvent::TieCopies(&request.addresses), lanes);
            }
            Rare::TestedMbarrier { ref barrier, outcome } => {
                return self.after_test(barrier, outcome, lanes);
            }
            Rare::Matrix(ref matrix) => {
                self.checks.around_compute(&mut self.cx, Computation::Matrix(matrix), lanes, |cx| {
                    matrix.run(&mut cx.registers, &matrix.results, &matrix.sources)
                })
            }
        }
        Next::Continue
    }

    fn test_constant(&mut self, result: Value, address: Value, lanes: LaneMask) {
        for lane in lanes_in(lanes) {
            let (grid, address) = (self.cx.grid, address.get(&self.cx.registers, lane));
            let object = grid.describe(grid.tag_of_pointer(address, 0, &mut self.cx.worker.known));
            let is_constant = object.is_some_and(|object| object.kind == MemoryKind::Constant);
            self.fill(result, 1 << lane, is_constant.into());
        }
    }

    fn switch(&mut self, index: Value, targets: &[Pc], lanes: LaneMask) -> Next {
        self.note_use(index.slot, Use::Branch, lanes);
        let indices = index.widened(&self.cx.registers);
        let strays = lanes & lanes_where(|lane| indices[lane] >= targets.len() as u64);
        if strays != 0 {
            return self.refuse(Gap::Instruction { text: "brx.idx past its table".into() }, strays);
        }
        let (spent, groups) = (self.burn_fuel(), &mut self.warp.groups);
        for lane in lanes_in(lanes) {
            let group = self.cx.path.group_at(targets[indices[lane] as usize], 1 << lane);
            merge_into(if spent.is_some() { &mut groups.aside } else { &mut groups.ready }, group);
        }
        spent.map_or(Next::Taken, |is_polling| Next::Stop(TurnEnd::Yielded { is_polling }))
    }
}
