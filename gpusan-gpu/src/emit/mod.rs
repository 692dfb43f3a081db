//! The last stage: writes the PTX of a kernel with the checks of its plan.
//!
//! The common case of each check is a few inline instructions, or a call for the race check. All
//! else is out of line, after the kernel's end, and calls the functions in `device/`.

mod access;
mod async_copies;
mod ballots;
mod barriers;
mod bounds;
mod ending;
mod finish;
mod global_init;
mod global_races;
mod hopper;
mod init;
mod interface;
mod lookup;
mod objects;
mod races;
mod shadow_masks;
mod shadow_registers;
mod shadow_rules;
mod shared;
mod stack;
mod time;
mod warps;

use std::collections::HashMap;
use std::slice;

use gpusan_core::omission::Obstacle;
use gpusan_ptx::instruction::{Guard, Instruction, Space};
use gpusan_ptx::ir::{FunctionId, LocationId, Module, Parameter, Statement, VariableId};

use self::async_copies::CopyGroups;
use self::bounds::BatchState;
use self::ending::Ending;
use self::hopper::HopperLocals;
use self::interface::call;
pub use self::interface::{CheckSite, ExtraField, Interface, SiteRole, site_of_origin};
use self::lookup::Tags;
use self::shadow_registers::ShadowRegisters;
use self::shared::SharedParts;
use self::time::LogicalTime;
use crate::builder::{Builder, bytes_variable};
use crate::normalize::FlatKernel;
use crate::plan::{Check, CheckPlan, StepAction};

/// The driver's compiler takes about as long over a call as over this many other statements.
const CALL_COST: usize = 25;
/// A kernel of this cost takes it about a minute.
const HIGHEST_COST: usize = 200_000;

pub fn emit(plan: &CheckPlan) -> Result<(String, Interface), Obstacle> {
    let mut emitter = Emitter::new(plan);
    emitter.prepare_shared();
    emitter.prepare_frames();
    emitter.prepare_tags();
    emitter.prepare_shadow_registers();
    emitter.prepare_time();
    emitter.prepare_hopper();
    emitter.prepare_ending();
    let mut index = 0;
    while let Some(step) = plan.steps.get(index) {
        step.starts_loop.into_iter().for_each(|own| emitter.count_round(index, own));
        match plan.batches.get(&index) {
            Some(batch) => emitter.batch(index, batch),
            None => emitter.statement(index, Bounds::Untested),
        }
        index = plan.batches.get(&index).map_or(index + 1, |batch| batch.end);
        let statements = emitter.code.statements.len() + emitter.rare.len();
        if statements + CALL_COST * emitter.calls > HIGHEST_COST {
            return Err(Obstacle::TooLarge);
        }
    }
    emitter.finish()
}

/// Whether a batch has already tested the bounds of an access whose object is known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bounds {
    Untested,
    Passed,
}

struct Emitter<'a> {
    plan: &'a CheckPlan<'a>,
    flat: &'a FlatKernel,
    module: Module,
    code: Builder,
    /// The rank of the statement being emitted.
    rank: usize,
    /// What goes after the kernel's end.
    rare: Vec<Statement>,
    calls: usize,
    interface: Interface,
    extra_parameter: VariableId,
    /// By role and location, or by line of PTX where there is no location.
    site_numbers: HashMap<(SiteRole, Result<LocationId, u32>), u32>,
    device_functions: HashMap<&'static str, FunctionId>,
    shared: SharedParts,
    /// The init shadow of each frame, by its object.
    frame_shadows: HashMap<usize, VariableId>,
    tags: Tags,
    shadows: ShadowRegisters,
    clock: LogicalTime,
    groups: CopyGroups,
    hopper: HopperLocals,
    ending: Ending,
    batched: BatchState,
    /// How many ballots on a test against zero there have been.
    bit_tests: u32,
}

impl<'a> Emitter<'a> {
    fn new(plan: &'a CheckPlan<'a>) -> Self {
        let mut module = plan.flat.module.clone();
        let (mut code, _) = Builder::replacing(plan.flat.kernel.clone());
        let fields = bytes_variable("gpusan_fields", Space::Param, Some(8));
        let extra_parameter = module.variables.push(fields);
        code.function.parameters.push(Parameter::Variable(extra_parameter));
        Self {
            plan,
            flat: plan.flat,
            module,
            shared: SharedParts::new(&mut code),
            tags: Tags::new(&mut code),
            clock: LogicalTime::new(&mut code),
            groups: CopyGroups::new(&mut code),
            ending: Ending::new(&mut code),
            code,
            rank: 0,
            rare: Vec::new(),
            calls: 0,
            interface: Interface::default(),
            extra_parameter,
            site_numbers: HashMap::new(),
            device_functions: HashMap::new(),
            frame_shadows: HashMap::new(),
            shadows: ShadowRegisters::default(),
            batched: BatchState::default(),
            hopper: HopperLocals::default(),
            bit_tests: 0,
        }
    }

    fn statement(&mut self, index: usize, bounds: Bounds) {
        let instruction = match &self.flat.body()[index] {
            Statement::Instruction(instruction) => instruction,
            // The others describe the next instruction, or the original's resources.
            Statement::Pragma(text) if text != "nounroll" => return,
            other => return self.code.statements.push(other.clone()),
        };
        self.code.move_to(instruction);
        self.rank = self.flat.ranks[index];
        self.batched.enter(index, instruction, bounds);
        let step = &self.plan.steps[index];
        step.unguarded.iter().for_each(|check| self.check(index, check));
        let start = self.code.statements.len();
        self.update_tags(index, |this| {
            step.before.iter().for_each(|check| this.check(index, check));
            let mut own = Instruction { guard: None, ..instruction.clone() };
            this.break_up_bit_tests(index, &mut own);
            this.action(&step.action, &own, bounds);
        });
        self.guard_from(start, instruction.guard);
    }

    fn check(&mut self, index: usize, check: &Check) {
        match *check {
            Check::Defined(register, used) => self.require_defined(register, used),
            Check::Unset(register) => self.mark_unset(register),
            Check::EnterFrame { frame, ref offset, bytes } => {
                self.enter_frame(frame, offset, bytes)
            }
            Check::BadCall(pointer) => self.bad_call(pointer),
            Check::Assertion => self.report_fatal(SiteRole::Assertion(index), None),
            Check::TooDeep => self.end_context(SiteRole::Recursion, None),
            Check::StackOverflow { frame } => {
                self.end_context(SiteRole::StackOverflow { frame }, None)
            }
            Check::AllocaOverflow { used, bytes } => {
                self.end_context(SiteRole::AllocaOverflow, Some([used, bytes]))
            }
            Check::StopFlag => self.look_at_flag(false),
            Check::CommitCopies => self.commit_copies(),
            Check::AwaitCopies(left) => self.await_copies(left),
            Check::PublishCopies { is_immediate } => self.publish_copies(is_immediate),
            Check::Release { is_device_wide, is_for_peers } => {
                self.release(is_device_wide, is_for_peers)
            }
            Check::Exit => self.before_exit(),
        }
    }

    fn action(&mut self, action: &StepAction, instruction: &Instruction, bounds: Bounds) {
        match *action {
            StepAction::Skip => {}
            StepAction::Run => self.run(instruction),
            StepAction::Compute { rule, refinement, is_stored } => {
                self.propagate(instruction, rule, refinement, is_stored);
                self.push_original(instruction.clone());
            }
            StepAction::Access(ref checks) => self.access(checks, instruction, bounds),
            StepAction::MoveTile => self.move_tile(instruction),
            StepAction::Barrier(ref checks) => self.barrier(checks, instruction.clone()),
            StepAction::WarpCall(ref checks) => self.warp_call(checks, instruction.clone()),
            StepAction::Hopper(ref op) => self.hopper_step(op, instruction),
            StepAction::Stack(op, room) => self.change_stack(op, room, instruction),
            StepAction::Malloc(size) => {
                let is_tracked = u32::from(self.plan.variant.checks.init);
                self.call_heap(instruction, "gpusan_malloc", &[is_tracked.into(), size.clone()]);
            }
            StepAction::Free(block) => {
                self.call_heap(instruction, "gpusan_free", slice::from_ref(block))
            }
        }
    }

    /// Emits an instruction whose results count as defined.
    fn run(&mut self, instruction: &Instruction) {
        self.make_defined(instruction);
        self.push_original(instruction.clone());
    }

    /// Puts the statements from `start` on under a guard.
    fn guard_from(&mut self, start: usize, guard: Option<Guard>) {
        match &mut self.code.statements[start..] {
            _ if guard.is_none() => {}
            [Statement::Instruction(only)] => only.guard = guard,
            _ => {
                let guarded = self.code.statements.split_off(start);
                let end = self.code.open(guard);
                self.code.statements.extend(guarded);
                self.code.close(end);
            }
        }
    }

    /// Emits code that runs under the guard, which seldom holds, and keeps it out of the way.
    fn rarely(&mut self, guard: Guard, emit: impl FnOnce(&mut Self)) {
        self.either(guard, emit, |_| {});
    }

    /// The same, with other code for when the guard does not hold.
    fn either(
        &mut self,
        guard: Guard,
        rare: impl FnOnce(&mut Self),
        usual: impl FnOnce(&mut Self),
    ) {
        let (start, after, position) = (self.code.label(), self.code.label(), self.code.position);
        self.code.branch(Some(guard), start);
        usual(self);
        self.code.put(after);
        let main = std::mem::take(&mut self.code.statements);
        self.code.position = position;
        self.code.put(start);
        rare(self);
        self.code.branch(None, after);
        self.rare.extend(std::mem::replace(&mut self.code.statements, main));
    }
}
