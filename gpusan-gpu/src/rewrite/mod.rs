//! Adds the checks to a program.
//!
//! The common case of each check is a few inline instructions, or a call for the race check. All
//! else is out of line, after the kernel's end, and calls the functions in `device/`.

mod async_copies;
mod barriers;
mod bounds;
mod built_ins;
mod ending;
mod finish;
mod interface;
mod memory;
mod objects;
mod races;
mod shared;
mod states;
mod tags;
mod taint;
mod taint_masks;
mod taint_rules;
mod time;
mod warps;

use std::collections::HashMap;

use gpusan_core::fault::Use;
use gpusan_core::omission::Obstacle;
use gpusan_ptx::instruction::{Address, Base, Guard, Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{
    Function, FunctionId, Linkage, LocationId, Module, Parameter, RegisterId, Statement, Symbol,
    VariableId,
};

use self::async_copies::Groups;
use self::ending::Ending;
pub use self::interface::{Interface, Role, Site};
use self::shared::SharedParts;
use self::tags::Tags;
use self::taint::Taints;
use self::time::Clock;
use crate::code::{Code, bytes_variable, compute};
use crate::layout::{Kind, NO_OBJECT, SITE_BITS};
use crate::program::Program;
use crate::program::marks::Mark;
use crate::program::sync::{BlockBarrier, mask_of};
use crate::program::tiles::Tile;
use crate::variant::{Field, Variant};

/// Calls a function of `device/`, and gives its result's register if a type comes first.
macro_rules! call {
    ($rewriter:expr, $ty:ident = $name:expr $(, $argument:expr)* $(,)?) => {{
        let arguments = vec![$(gpusan_ptx::instruction::Operand::from($argument)),*];
        let result = $rewriter.code.register(gpusan_ptx::instruction::Type::$ty);
        $rewriter.call(Some(result), $name, arguments);
        result
    }};
    ($rewriter:expr, $name:expr $(, $argument:expr)* $(,)?) => {{
        let arguments = vec![$(gpusan_ptx::instruction::Operand::from($argument)),*];
        $rewriter.call(None, $name, arguments)
    }};
}
use call;

/// The driver's compiler takes about as long over a call as over this many other statements.
const CALL_COST: usize = 25;
/// A kernel of this cost takes it about a minute.
const HIGHEST_COST: usize = 200_000;

pub fn rewrite(program: &Program, variant: &Variant) -> Result<(String, Interface), Obstacle> {
    let mut rewriter = Rewriter::new(program, variant);
    rewriter.prepare_shared();
    rewriter.prepare_frames();
    rewriter.prepare_tags();
    rewriter.prepare_taints();
    rewriter.prepare_clock();
    rewriter.prepare_ending();
    let (mut index, has_segments) = (0, rewriter.segments_pay());
    while index < program.body().len() {
        rewriter.watch_stop_flag(index);
        index = has_segments.then(|| rewriter.segment(index)).flatten().unwrap_or_else(|| {
            rewriter.statement(index, Bounds::Unchecked);
            index + 1
        });
        let statements = rewriter.code.statements.len() + rewriter.rare.len();
        if statements + CALL_COST * rewriter.calls > HIGHEST_COST {
            return Err(Obstacle::TooLarge);
        }
    }
    rewriter.finish()
}

/// Whether an access is yet to be tested against its object's bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bounds {
    Unchecked,
    Checked,
}

struct Rewriter<'a> {
    program: &'a Program,
    variant: &'a Variant,
    module: Module,
    code: Code,
    /// The rank of the statement being rewritten.
    rank: usize,
    /// What goes after the kernel's end.
    rare: Vec<Statement>,
    calls: usize,
    interface: Interface,
    extra_parameter: VariableId,
    /// By role and location, or by line of PTX where there is no location.
    site_numbers: HashMap<(Role, Result<LocationId, u32>), u32>,
    support_functions: HashMap<&'static str, FunctionId>,
    shared: SharedParts,
    /// The states of each frame, by its object.
    frame_states: HashMap<usize, VariableId>,
    tags: Tags,
    taints: Taints,
    clock: Clock,
    groups: Groups,
    /// The kinds of warp-level call so far. Lanes meet only at calls of one kind.
    warp_calls: Vec<(Opcode, String)>,
    ending: Ending,
}

impl<'a> Rewriter<'a> {
    fn new(program: &'a Program, variant: &'a Variant) -> Self {
        let mut module = program.module.clone();
        let (mut code, _) = Code::replacing(program.kernel.clone());
        let extra_parameter =
            module.variables.push(bytes_variable("gpusan_fields", Space::Param, Some(8)));
        code.function.parameters.push(Parameter::Variable(extra_parameter));
        Self {
            program,
            variant,
            module,
            shared: SharedParts::new(&mut code),
            tags: Tags::new(&mut code),
            clock: Clock::new(&mut code),
            groups: Groups::new(&mut code),
            ending: Ending::new(&mut code),
            code,
            rank: 0,
            rare: Vec::new(),
            calls: 0,
            interface: Interface::default(),
            extra_parameter,
            site_numbers: HashMap::new(),
            support_functions: HashMap::new(),
            frame_states: HashMap::new(),
            taints: Taints::default(),
            warp_calls: Vec::new(),
        }
    }

    fn instruction(&self, index: usize) -> Option<&'a Instruction> {
        match &self.program.body()[index] {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        }
    }

    fn statement(&mut self, index: usize, bounds: Bounds) {
        let instruction = match &self.program.body()[index] {
            Statement::Instruction(instruction) => instruction,
            // The others describe the next instruction, or the original's resources.
            Statement::Pragma(text) if text != "nounroll" => return,
            other => return self.code.statements.push(other.clone()),
        };
        self.code.place = (instruction.location, instruction.ptx_line);
        self.rank = self.program.ranks[index];
        if let Some(guard) = instruction.guard {
            self.require_defined(guard.predicate, Use::Branch);
        }
        // What the checks add must run under the instruction's guard too.
        let start = self.code.statements.len();
        let unguarded = Instruction { guard: None, ..instruction.clone() };
        self.update_tags(index, |this| this.checked_instruction(index, unguarded, bounds));
        self.guard_from(start, instruction.guard);
    }

    fn checked_instruction(&mut self, index: usize, instruction: Instruction, bounds: Bounds) {
        if let Some((mark, operands)) = Mark::of(&instruction) {
            return self.mark(mark, operands);
        }
        self.follow_groups(&instruction);
        self.release_before(&instruction);
        if let Some(access) = self.program.accesses.get(&index) {
            return self.access(access, instruction, bounds);
        }
        match (instruction.opcode, instruction.operands.first()) {
            (Opcode::Ret | Opcode::Exit, _) => self.before_exit(),
            (Opcode::Brx, Some(&Operand::Register(choice))) => {
                self.require_defined(choice, Use::Branch);
            }
            (Opcode::Trap, _) => self.report_fatal(Role::Assertion(index)),
            (Opcode::Call, _) => return self.built_in(index, instruction),
            _ if BlockBarrier::of(&instruction).is_some() => return self.barrier(instruction),
            _ if mask_of(&instruction).is_some() => return self.warp_call(instruction),
            _ if Tile::of(&instruction).is_some() => return self.move_tile(instruction),
            _ => {}
        }
        self.propagate(&instruction);
        self.push_original(instruction);
    }

    fn mark(&mut self, mark: Mark, operands: &[Operand]) {
        match (mark, operands) {
            (Mark::EnterFrame, _) => self.enter_frame(operands),
            (Mark::Unset, &[Operand::Register(id)]) => self.mark_unset(id),
            (Mark::Printed, &[Operand::Register(id)]) => self.require_defined(id, Use::Printed),
            (Mark::BadCall, &[Operand::Register(pointer)]) => self.bad_call(pointer),
            (Mark::Look, _) => self.look_at_flag(false),
            (Mark::TooDeep, _) => {
                self.report_fatal(Role::Recursion);
                self.code.push(Instruction::new("trap", Vec::new()));
            }
            _ => {}
        }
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
        let (start, after, place) = (self.code.label(), self.code.label(), self.code.place);
        self.code.branch(Some(guard), start);
        usual(self);
        self.code.put(after);
        let main = std::mem::take(&mut self.code.statements);
        self.code.place = place;
        self.code.put(start);
        rare(self);
        self.code.branch(None, after);
        self.rare.extend(std::mem::replace(&mut self.code.statements, main));
    }

    fn field(&mut self, field: Field) -> RegisterId {
        self.load_field(field, "ld.param.u64")
    }

    fn narrow_field(&mut self, field: Field) -> RegisterId {
        self.load_field(field, "ld.param.u32")
    }

    fn launch(&mut self) -> RegisterId {
        self.narrow_field(Field::Launch)
    }

    /// Loads it where it is used: a parameter is as cheap as a register, and takes up none.
    fn load_field(&mut self, field: Field, mnemonic: &str) -> RegisterId {
        let fields = &mut self.interface.fields;
        let index = fields.iter().position(|&known| known == field).unwrap_or_else(|| {
            fields.push(field);
            fields.len() - 1
        });
        let address =
            Address { base: Base::Variable(self.extra_parameter), offset: 8 * index as i64 };
        compute!(self.code, mnemonic, Operand::Address(address))
    }

    /// The number of the current place in this role. Copies of one source location share it.
    fn site(&mut self, role: Role) -> u32 {
        let ((location, ptx_line), sites) = (self.code.place, &mut self.interface.sites);
        *self.site_numbers.entry((role, location.ok_or(ptx_line))).or_insert_with(|| {
            sites.push(Site { role, location, ptx_line, rank: self.rank });
            sites.len() as u32 - 1
        })
    }

    fn what(kind: Kind, site: u32) -> u32 {
        (kind as u32) << SITE_BITS | site
    }

    /// Records a fault that concerns no object.
    fn report(&mut self, kind: Kind, site: u32, other: Operand, [offset, detail]: [Operand; 2]) {
        let (log, launch) = (self.field(Field::Log), self.launch());
        call!(
            self,
            "gpusan_report",
            log,
            launch,
            Self::what(kind, site),
            other,
            NO_OBJECT,
            offset,
            detail
        );
    }

    /// Comes before an instruction that ends the context.
    fn report_fatal(&mut self, role: Role) {
        let what = Self::what(Kind::Asserted, self.site(role));
        call!(self, "gpusan_report_fatal", self.field(Field::Log), self.launch(), what);
    }

    fn call(&mut self, result: Option<RegisterId>, name: &'static str, arguments: Vec<Operand>) {
        self.calls += 1;
        let declaration =
            || Function { name: name.to_owned(), linkage: Linkage::Extern, ..Function::default() };
        let functions = &mut self.module.functions;
        let id =
            *self.support_functions.entry(name).or_insert_with(|| functions.push(declaration()));
        let result = result.map(|result| Operand::List(vec![result.into()]));
        let rest = [Operand::Symbol(Symbol::Function(id), 0), Operand::List(arguments)];
        self.code.push(Instruction::new("call", result.into_iter().chain(rest).collect()));
    }

    fn add_local(&mut self, name: &str, bytes: u64) -> VariableId {
        let id = self.module.variables.push(bytes_variable(name, Space::Local, Some(bytes)));
        self.code.function.variables.push(id);
        id
    }
}
