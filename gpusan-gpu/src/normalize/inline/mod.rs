//! Copies a kernel into a module of its own, with every call of a defined function inlined.
//!
//! In one flat function every object and every call path is known before the launch, and the
//! checks' state needs no calling convention.

mod calls;
mod lines;
mod pointers;
mod stack;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cranelift_entity::SecondaryMap;
use gpusan_core::launch::DeviceStack;
use gpusan_core::omission::Obstacle;
use gpusan_ptx::analysis::calls::{device_runtime_name, has_alloca, reachable};
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::unset::unset_registers;
use gpusan_ptx::instruction::{
    Address, Base, Guard, Instruction, Modifier, Opcode, Operand, Space,
};
use gpusan_ptx::ir::{
    Function, FunctionId, Label, LabelId, Linkage, LocationId, Module, Parameter, RegisterId,
    Statement, Symbol, Variable, VariableId,
};
use gpusan_ptx::op::Op;

use self::lines::LineState;
use super::marks::PassMark;
use super::recursion::{InlinedBody, RecursiveCall};
use crate::Placement;
use crate::builder::{Builder, compute, emit, symbol};

const MOST_STATEMENTS: usize = 400_000;
const DEEPEST_CALL: usize = 128;

pub struct Inlined {
    /// Holds the variables and the built-in functions that the kernel uses, but not the kernel.
    pub module: Module,
    pub kernel: Function,
    /// For each variable, what it was in the original module.
    pub sources: HashMap<VariableId, VariableId>,
    pub recursive_calls: Vec<RecursiveCall>,
}

pub fn inline(
    source: &Module,
    kernel: FunctionId,
    placement: &Placement,
    stack: DeviceStack,
) -> Result<Inlined, Obstacle> {
    let mut named =
        reachable(source, kernel).into_iter().flat_map(|id| source.functions[id].symbols());
    let is_runtime = |named| matches!(named, Symbol::Function(id) if device_runtime_name(&source.functions[id]).is_some());
    if named.any(is_runtime) {
        return Err(Obstacle::DeviceRuntime);
    }
    let (version, target) = (source.version, source.target.clone());
    let original = &source.functions[kernel];
    let (mut code, _) = Builder::replacing(Function {
        name: original.name.clone(),
        is_kernel: true,
        linkage: Linkage::Visible,
        directives: original.directives.clone(),
        ..Function::default()
    });
    let own_frame = stack.frames.get(kernel.as_u32() as usize);
    let stack_used = own_frame.map(|&frame| compute!(code, "mov.u32", frame));
    let block_bytes = has_alloca(source, kernel).then(|| compute!(code, "mov.u32", 0));
    let mut inliner = Inliner {
        stack,
        stack_used,
        block_bytes,
        source,
        placement,
        module: Module { version, target, files: source.files.clone(), ..Module::default() },
        code,
        sources: HashMap::new(),
        symbols: HashMap::new(),
        locations: HashMap::new(),
        unset: HashMap::new(),
        pointer_values: None,
        path: Vec::new(),
        recursive_calls: Vec::new(),
    };
    let mut instance = inliner.instance(original);
    for &parameter in &original.parameters {
        let Parameter::Variable(id) = parameter else {
            return Err(Obstacle::RegisterParameter);
        };
        let own = inliner.variable(&mut instance, id)?;
        inliner.code.function.parameters.push(Parameter::Variable(own));
    }
    inliner.code.function.variables.clear();
    // The compiler packs shared variables in their order, and a tile may owe its alignment to that.
    for id in shared_variables(source, kernel) {
        inliner.variable(&mut instance, id)?;
    }
    inliner.copy_body(kernel, &mut instance, Vec::new())?;
    emit!(inliner.code, "ret");
    let Inliner { module, code, sources, recursive_calls, .. } = inliner;
    Ok(Inlined { module, kernel: code.finish(), sources, recursive_calls })
}

fn shared_variables(module: &Module, kernel: FunctionId) -> BTreeSet<VariableId> {
    let named = reachable(module, kernel).into_iter().flat_map(|id| module.functions[id].symbols());
    let shared = named.filter_map(|symbol| match symbol {
        Symbol::Variable(id) if module.variables[id].space == Space::Shared => Some(id),
        _ => None,
    });
    shared.collect()
}

/// Whether the driver supplies the function, and it starts no kernel.
fn is_built_in(function: &Function) -> bool {
    ["vprintf", "malloc", "free", "__assertfail"].contains(&&*function.name)
}

struct Inliner<'a> {
    source: &'a Module,
    placement: &'a Placement,
    stack: DeviceStack<'a>,
    /// Counts the bytes of stack that the original kernel would be using, if its frames are known.
    stack_used: Option<RegisterId>,
    /// Counts those that its blocks from `alloca` would add, if it has any.
    block_bytes: Option<RegisterId>,
    module: Module,
    code: Builder,
    sources: HashMap<VariableId, VariableId>,
    /// All but arguments. No function is on the path twice, so its inlined copies share one frame.
    symbols: HashMap<Symbol, Symbol>,
    /// By the original location and that of the call.
    locations: HashMap<(LocationId, Option<LocationId>), LocationId>,
    /// See [`unset_registers`].
    unset: HashMap<FunctionId, BTreeMap<RegisterId, usize>>,
    pointer_values: Option<BTreeMap<FunctionId, u64>>,
    path: Vec<Active>,
    recursive_calls: Vec<RecursiveCall>,
}

/// One inlined copy of a function.
struct Instance<'a> {
    function: &'a Function,
    lines: LineState,
    registers: SecondaryMap<RegisterId, Option<RegisterId>>,
    labels: Vec<LabelId>,
    arguments: HashMap<VariableId, VariableId>,
}

/// What a recursive call needs to know of a copy that is being made.
struct Active {
    id: FunctionId,
    body: InlinedBody,
    /// Its results and then its parameters.
    formals: Vec<Operand>,
    frames: Vec<VariableId>,
}

impl<'a> Inliner<'a> {
    /// A copy that is called from the present place.
    fn instance(&mut self, function: &'a Function) -> Instance<'a> {
        let own = &mut self.code.function.labels;
        let labels: Vec<_> = function.labels.keys().map(|_| own.push(Label::Code)).collect();
        for (label, &id) in function.labels.values().zip(&labels) {
            if let Label::BranchTargets(targets) = label {
                let targets = targets.iter().map(|target| labels[target.as_u32() as usize]);
                own[id] = Label::BranchTargets(targets.collect());
            }
        }
        let (registers, arguments) = Default::default();
        Instance {
            function,
            lines: LineState::called_at(self.code.position.0),
            registers,
            labels,
            arguments,
        }
    }

    fn copy_body(
        &mut self,
        id: FunctionId,
        instance: &mut Instance<'a>,
        formals: Vec<Operand>,
    ) -> Result<(), Obstacle> {
        if self.path.len() == DEEPEST_CALL {
            return Err(Obstacle::CallsNestTooDeeply);
        }
        let function = instance.function;
        let body = InlinedBody { entry: self.code.label(), end: self.code.label() };
        self.code.put(body.entry);
        let frames = self.enter_frames(instance)?;
        self.mark_unset_registers(id, instance);
        self.path.push(Active { id, body, formals, frames });
        let instructions: Vec<_> = function.instructions().map(|(_, own)| own).collect();
        let mut index = 0;
        for statement in function.body.iter().flatten() {
            match statement {
                Statement::Label(label) => self.code.put(instance.labels[label.as_u32() as usize]),
                Statement::Pragma(_) => self.code.statements.push(statement.clone()),
                Statement::Instruction(instruction) => {
                    self.move_to(instance, instruction);
                    match instruction.opcode {
                        Opcode::Call => self.copy_call(instance, &instructions, index)?,
                        _ => self.copy(instruction, instance, body.end)?,
                    }
                    index += 1;
                }
            }
        }
        self.code.put(body.end);
        self.path.pop();
        let fits = self.code.statements.len() <= MOST_STATEMENTS;
        if fits { Ok(()) } else { Err(Obstacle::TooLarge) }
    }

    fn enter_frames(&mut self, instance: &mut Instance) -> Result<Vec<VariableId>, Obstacle> {
        let mut frames = Vec::new();
        for &id in &instance.function.variables {
            if let Variable { space: Space::Local, size, .. } = self.source.variables[id] {
                let frame = self.variable(instance, id)?;
                self.code
                    .push(PassMark::EnterFrame.with([symbol(frame), size.unwrap_or(0).into()]));
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    /// An unset variable has no load to blame, so each is marked under the line that first reads it.
    fn mark_unset_registers(&mut self, id: FunctionId, instance: &mut Instance) {
        let (function, lines) = (instance.function, instance.lines);
        let find = || unset_registers(function, &Flow::of(function));
        let mut unset = Vec::from_iter(self.unset.entry(id).or_insert_with(find).clone());
        unset.sort_by_key(|&(_, reader)| reader);
        let mut instructions = function.instructions().peekable();
        for (register, reader) in unset {
            while let Some((_, passed)) = instructions.next_if(|&(index, _)| index <= reader) {
                self.move_to(instance, passed);
            }
            let register = self.register(instance, register);
            self.code.push(PassMark::Unset.with([register.into()]));
        }
        instance.lines = lines;
    }

    fn guard(&mut self, instance: &mut Instance, instruction: &Instruction) -> Option<Guard> {
        let guard = instruction.guard?;
        Some(Guard { predicate: self.register(instance, guard.predicate), ..guard })
    }

    fn copy(
        &mut self,
        original: &Instruction,
        instance: &mut Instance<'a>,
        end: LabelId,
    ) -> Result<(), Obstacle> {
        let (guard, location) = (self.guard(instance, original), self.code.position.0);
        let mut copy = Instruction { guard, location, ..original.clone() };
        let mut obstacles = Vec::new();
        for operand in &mut copy.operands {
            operand.for_each_leaf(&mut |leaf| obstacles.extend(self.rename(instance, leaf).err()));
        }
        let is_callee = !instance.function.is_kernel;
        if is_callee && copy.opcode == Opcode::Ret {
            (copy.opcode, copy.operands) = (Opcode::Bra, vec![Operand::Label(end)]);
            copy.modifiers.clear();
        }
        // The address of a function's parameter is a local one.
        let is_indirect =
            |o: &Operand| matches!(o, Operand::Address(a) if matches!(a.base, Base::Register(_)));
        if is_callee && copy.operands.iter().any(is_indirect) {
            replace_space(&mut copy, Space::Param, Space::Local);
        }
        if let (Op::Stack(op), Some(blocks)) = (copy.op(), self.block_bytes) {
            let end = self.code.open(guard);
            self.change_stack(op, blocks);
            self.code.close(end);
        } else {
            self.code.push(copy);
        }
        obstacles.pop().map_or(Ok(()), Err)
    }

    fn rename(
        &mut self,
        instance: &mut Instance<'a>,
        operand: &mut Operand,
    ) -> Result<(), Obstacle> {
        match operand {
            Operand::Register(id)
            | Operand::Not(id)
            | Operand::Address(Address { base: Base::Register(id), .. }) => {
                *id = self.register(instance, *id);
            }
            Operand::Symbol(Symbol::Variable(id), _)
            | Operand::Address(Address { base: Base::Variable(id), .. }) => {
                *id = self.variable(instance, *id)?;
            }
            Operand::Symbol(Symbol::Function(id), _) => {
                let foreign = Obstacle::UncallableAddress;
                *operand = (*self.pointer_values()?.get(id).ok_or(foreign)?).into();
            }
            Operand::Label(id) => *id = instance.labels[id.as_u32() as usize],
            _ => {}
        }
        Ok(())
    }

    fn pointer_values(&mut self) -> Result<&BTreeMap<FunctionId, u64>, Obstacle> {
        Ok(match &mut self.pointer_values {
            Some(values) => values,
            none => none.insert(pointers::values(self.source, self.placement)?),
        })
    }

    fn register(&mut self, instance: &mut Instance, id: RegisterId) -> RegisterId {
        let (own, original) = (&mut self.code.function.registers, &instance.function.registers[id]);
        *instance.registers[id].get_or_insert_with(|| own.push(original.clone()))
    }

    fn variable(
        &mut self,
        instance: &mut Instance,
        id: VariableId,
    ) -> Result<VariableId, Obstacle> {
        if let Some(&Symbol::Variable(own)) = self.symbols.get(&Symbol::Variable(id)) {
            return Ok(own);
        } else if let Some(&own) = instance.arguments.get(&id) {
            return Ok(own);
        }
        let original = &self.source.variables[id];
        if original.handle.is_some() {
            return Err(Obstacle::TextureReference);
        }
        // An initialiser may be large, so it is copied later, and only if it is needed.
        let name = original.name.clone();
        let own = self.module.variables.push(Variable { name, initializer: None, ..*original });
        self.sources.insert(own, id);
        if original.space == Space::Param {
            instance.arguments.insert(id, own);
        } else {
            self.symbols.insert(Symbol::Variable(id), Symbol::Variable(own));
        }
        if original.owner.is_some() {
            self.code.function.variables.push(own);
        }
        Ok(own)
    }
}

pub fn replace_space(instruction: &mut Instruction, old: Space, new: Space) {
    let named = instruction.modifiers.iter_mut().filter(|named| **named == Modifier::Space(old));
    named.for_each(|modifier| *modifier = Modifier::Space(new));
}
