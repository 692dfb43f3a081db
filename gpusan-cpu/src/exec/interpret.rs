//! The dispatch loop.

use std::sync::OnceLock;
use std::time::Instant;

use gpusan_core::fault::{Gap, Use};
use gpusan_core::launch::End;

use super::machine::{Machine, Next, Turn};
use super::warp::{Group, merge_into};
use crate::program::{Action, Pc, Rare};
use crate::registers::{LaneMask, lanes_in};
use crate::taint::{Cause, Origin, Uniform};

impl Machine<'_, '_> {
    /// Runs the warp until it waits, or has had its share. The loop, and the paths of the common
    /// accesses that are inlined into it, are compiled once for each width of vector.
    pub fn run(&mut self) -> Turn {
        self.grid.program.vectors.run(
            #[inline(always)]
            || self.run_groups(),
        )
    }

    #[inline(always)]
    fn run_groups(&mut self) -> Turn {
        loop {
            while let Some(group) = self.warp.groups.next_ready() {
                if let Some(turn) = self.run_group(group) {
                    return turn;
                }
            }
            if self.warp.groups.at_exchange.is_empty() {
                return Turn::Waiting;
            }
            self.force_exchange();
        }
    }

    /// Runs a group until it splits, meets another or waits.
    #[inline(always)]
    fn run_group(&mut self, Group { place, lanes, .. }: Group) -> Option<Turn> {
        let ops = &self.grid.program.ops[..];
        let counts = self.grid.launch.coverage;
        self.path = self.grid.paths.get(place.path);
        let meeting_point = self.warp.groups.meeting_point(place.path);
        let mut pc = place.pc;
        while pc < meeting_point {
            let op = &ops[pc as usize];
            self.pc = pc;
            pc += 1;
            let mut active = lanes;
            if let Some(guard) = op.guard {
                active &= self.registers.predicate(guard.predicate) ^ guard.inverted;
                self.require_defined(guard.predicate, lanes, Use::Branch);
            }
            if counts {
                self.worker.hits.count(self.pc, lanes, active);
            }
            if active == 0 {
                continue;
            }
            let next = match &op.action {
                Action::Compute { compute, operands, flow } => {
                    if self.warp.taints.any() {
                        self.warp.taints.propagate(
                            *compute,
                            operands,
                            flow,
                            &self.registers,
                            active,
                        );
                    }
                    compute(&mut self.registers, operands, active);
                    continue;
                }
                &Action::Branch(target) => match self.pay_for_jump(target, active) {
                    Next::Continue if active == lanes => {
                        pc = target;
                        continue;
                    }
                    Next::Continue => {
                        self.split(target, active, lanes & !active);
                        return None;
                    }
                    stop => stop,
                },
                Action::Load(transfer) => self.load(transfer, active),
                Action::Store(transfer) => self.store(transfer, active),
                Action::Atomic(atomic) => self.atomic(atomic, active),
                &Action::Lookup { tag, pointer } => self.look_up(tag, pointer, active),
                Action::Barrier(_) => {
                    let waiting = self.group_at(self.pc, active);
                    merge_into(&mut self.warp.groups.at_barrier, waiting);
                    Next::Taken
                }
                Action::Collective(collective) => self.exchange(collective, active),
                Action::Exit => self.exit(active),
                Action::Rare(rare) => self.rare(rare, active),
            };
            let turn = match next {
                Next::Continue => continue,
                Next::Taken => None,
                Next::Stop(turn) => Some(turn),
            };
            self.resume_at(pc, lanes & !active);
            return turn;
        }
        self.resume_at(pc, lanes);
        None
    }

    #[inline(always)]
    fn resume_at(&mut self, pc: Pc, lanes: LaneMask) {
        let group = self.group_at(pc, lanes);
        merge_into(&mut self.warp.groups.ready, group);
    }

    /// Sends some of a group's lanes to `target`. A seed may let the later side run first.
    #[inline(always)]
    fn split(&mut self, target: Pc, taken: LaneMask, others: LaneMask) {
        self.resume_at(target, taken);
        let (others, are_deferred) =
            (self.group_at(self.pc + 1, others), target > self.pc && self.toss());
        merge_into(
            if are_deferred { &mut self.warp.groups.aside } else { &mut self.warp.groups.ready },
            others,
        );
    }

    /// A choice that a seed fixes for this operation of this warp.
    pub fn toss(&self) -> bool {
        let choice = u64::from(self.pc) << 8 | u64::from(self.warp.number);
        self.grid
            .random
            .as_ref()
            .is_some_and(|random| random.fork(self.block.index).fork(choice).below(2) == 0)
    }

    #[inline(never)]
    fn rare(&mut self, rare: &Rare, lanes: LaneMask) -> Next {
        match rare {
            Rare::Switch { index, targets } => {
                self.require_defined(index.slot, lanes, Use::Branch);
                let target = |machine: &Self, lane| {
                    targets.get(index.get(&machine.registers, lane) as usize).copied()
                };
                if let Some(lane) = lanes_in(lanes).find(|&lane| target(self, lane).is_none()) {
                    return self.refuse(
                        Gap::Instruction { text: "brx.idx past its table".into() },
                        1 << lane,
                    );
                }
                let spent = self.burn_fuel();
                for lane in lanes_in(lanes) {
                    let group = self.group_at(target(self, lane).unwrap_or_default(), 1 << lane);
                    merge_into(
                        if spent.is_some() {
                            &mut self.warp.groups.aside
                        } else {
                            &mut self.warp.groups.ready
                        },
                        group,
                    );
                }
                return spent
                    .map_or(Next::Taken, |is_polling| Next::Stop(Turn::Yielded { is_polling }));
            }
            Rare::Call(call) => return self.call(call, lanes),
            Rare::Return => return self.leave(lanes),
            Rare::Trap => return self.fail(None, lanes, End::Trapped),
            Rare::Refuse(gap) => return self.refuse(gap.clone(), lanes),
            &Rare::FrameAddress { result, offset } => {
                self.fill(result, lanes, self.path.frame.wrapping_add_signed(offset))
            }
            &Rare::Unset { register, may_steer } => {
                self.fill(register, lanes, 0);
                let origin = Origin {
                    place: self.here(),
                    cause: Cause::Unset { may_steer },
                    is_computed: false,
                };
                let lanes = if self.grid.launch.checks.init { lanes } else { 0 };
                self.warp.taints.set_uniform(register.slot, Uniform { lanes, origin, step: 0 });
            }
            &Rare::ActiveMask(result) => self.fill(result, lanes, u64::from(lanes)),
            &Rare::Clock { result, shift, steers } => {
                static START: OnceLock<Instant> = OnceLock::new();
                self.worker.activity.has_changed |= steers;
                self.warp.pace.has_read_clock = true;
                self.fill(
                    result,
                    lanes,
                    START.get_or_init(Instant::now).elapsed().as_nanos() as u64 >> shift,
                );
            }
            &Rare::Fence(scope) => {
                self.orderer().into_iter().for_each(|mut orderer| orderer.fence(lanes, scope))
            }
            Rare::Sleep => self.warp.pace.is_polling = true,
            Rare::CopyAsync(copy) => self.start_copy(copy, lanes),
            Rare::CommitCopies => self.warp.copies.commit(lanes),
            &Rare::WaitForCopies(groups) => self.wait_for_copies(groups, lanes),
            Rare::Matrix(compute) => self.multiply_matrices(compute),
        }
        Next::Continue
    }
}
