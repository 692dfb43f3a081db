//! Copies a kernel into a module of its own, with every call of a defined function inlined.
//!
//! In one flat function every object and every call path is known before the launch, and the
//! checks' state needs no calling convention.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use gpusan_ptx::idioms::callee;
use gpusan_ptx::instruction::{Address, Base, Instruction, Modifier, Opcode, Operand, Space};
use gpusan_ptx::ir::{
    Function, FunctionId, Label, LabelId, Linkage, Location, LocationId, Module, Parameter,
    RegisterId, Statement, Symbol, Variable, VariableId,
};

use super::Unsupported;

const MOST_STATEMENTS: usize = 400_000;
const DEEPEST_CALL: usize = 128;
/// The functions that the driver supplies, and that start no kernel.
const BUILT_IN: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];
/// The pseudo-instruction at which a function's local variable becomes unwritten.
pub const ENTER_FRAME: &str = "enter_frame";

pub struct Inlined {
    /// Holds the variables and the built-in functions that the kernel uses, but not the kernel.
    pub module: Module,
    pub kernel: Function,
    /// For each variable, what it was in the original module.
    pub sources: HashMap<VariableId, VariableId>,
}

pub fn inline(source: &Module, kernel: FunctionId) -> Result<Inlined, Unsupported> {
    let (version, target) = (source.version, source.target.clone());
    let module = Module { version, target, files: source.files.clone(), ..Module::default() };
    let original = &source.functions[kernel];
    let flat = Function {
        name: original.name.clone(),
        is_kernel: true,
        linkage: Linkage::Visible,
        directives: original.directives.clone(),
        ..Function::default()
    };
    let mut inliner = Inliner {
        source,
        output: Inlined { module, kernel: flat, sources: HashMap::new() },
        body: Vec::new(),
        symbols: HashMap::new(),
        locations: HashMap::new(),
        path: Vec::new(),
    };
    let mut instance = inliner.instance(original, None);
    for &parameter in &original.parameters {
        let Parameter::Variable(id) = parameter else {
            return Err(Unsupported("has a parameter in a register"));
        };
        let own = inliner.variable(&mut instance, id)?;
        inliner.output.kernel.parameters.push(Parameter::Variable(own));
    }
    inliner.output.kernel.variables.clear();
    inliner.copy_body(kernel, &mut instance)?;
    inliner.body.push(Statement::Instruction(Instruction::new("ret", Vec::new())));
    inliner.output.kernel.body = Some(inliner.body);
    Ok(inliner.output)
}

struct Inliner<'a> {
    source: &'a Module,
    output: Inlined,
    body: Vec<Statement>,
    /// All but arguments. No function is active twice, so its inlined copies share one frame.
    symbols: HashMap<Symbol, Symbol>,
    /// By the original location and that of the call.
    locations: HashMap<(LocationId, Option<LocationId>), LocationId>,
    path: Vec<FunctionId>,
}

/// One inlined copy of a function.
struct Instance<'a> {
    function: &'a Function,
    called_at: Option<LocationId>,
    registers: SecondaryMap<RegisterId, Option<RegisterId>>,
    labels: Vec<LabelId>,
    arguments: HashMap<VariableId, VariableId>,
}

impl<'a> Inliner<'a> {
    fn instance(&mut self, function: &'a Function, called_at: Option<LocationId>) -> Instance<'a> {
        let own = &mut self.output.kernel.labels;
        let labels: Vec<_> = function.labels.keys().map(|_| own.push(Label::Code)).collect();
        for (label, &id) in function.labels.values().zip(&labels) {
            if let Label::BranchTargets(targets) = label {
                let targets = targets.iter().map(|target| labels[target.as_u32() as usize]);
                own[id] = Label::BranchTargets(targets.collect());
            }
        }
        let (registers, arguments) = Default::default();
        Instance { function, called_at, registers, labels, arguments }
    }

    fn copy_body(
        &mut self,
        id: FunctionId,
        instance: &mut Instance<'a>,
    ) -> Result<(), Unsupported> {
        if self.path.contains(&id) || self.path.len() == DEEPEST_CALL {
            return Err(Unsupported("is recursive"));
        }
        self.path.push(id);
        let function = instance.function;
        let is_local = |&&id: &&VariableId| self.source.variables[id].space == Space::Local;
        for &local in function.variables.iter().filter(is_local).collect::<Vec<_>>() {
            let frame = Operand::Symbol(Symbol::Variable(self.variable(instance, local)?), 0);
            self.push(Instruction::new(ENTER_FRAME, vec![frame]));
        }
        let end = self.output.kernel.labels.push(Label::Code);
        for statement in function.body.iter().flatten() {
            match statement {
                Statement::Label(label) => {
                    self.body.push(Statement::Label(instance.labels[label.as_u32() as usize]));
                }
                Statement::Pragma(_) => self.body.push(statement.clone()),
                Statement::Instruction(instruction) => self.copy(instruction, instance, end)?,
            }
        }
        self.body.push(Statement::Label(end));
        self.path.pop();
        if self.body.len() > MOST_STATEMENTS { Err(Unsupported("is too large")) } else { Ok(()) }
    }

    fn push(&mut self, instruction: Instruction) {
        self.body.push(Statement::Instruction(instruction));
    }

    fn copy(
        &mut self,
        original: &Instruction,
        instance: &mut Instance<'a>,
        end: LabelId,
    ) -> Result<(), Unsupported> {
        let mut copy = original.clone();
        let target = callee(original).map(|id| (id, &self.source.functions[id]));
        let inlined = target.filter(|(_, function)| function.body.is_some());
        if original.opcode == Opcode::Call && target.is_none() {
            return Err(Unsupported("calls through a function pointer"));
        }
        if let Some(guard) = &mut copy.guard {
            guard.predicate = self.register(instance, guard.predicate);
        }
        copy.location = match original.location {
            Some(location) => Some(self.location(instance, location)),
            None => instance.called_at,
        };
        let mut outcome = Ok(());
        for operand in &mut copy.operands {
            if inlined.is_none() || matches!(operand, Operand::List(_)) {
                operand
                    .for_each_leaf(&mut |leaf| outcome = outcome.and(self.rename(instance, leaf)));
            }
        }
        outcome?;
        if let Some((id, function)) = inlined {
            return self.inline_call(&copy, id, function);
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
        self.push(copy);
        Ok(())
    }

    fn inline_call(
        &mut self,
        call: &Instruction,
        id: FunctionId,
        function: &'a Function,
    ) -> Result<(), Unsupported> {
        let list = |operand: Option<&Operand>| match operand {
            Some(Operand::List(list)) => list.clone(),
            _ => Vec::new(),
        };
        let results = list(call.operands.first());
        let arguments = list(call.operands.get(1..).unwrap_or_default().last());
        if results.len() != function.results.len() || arguments.len() != function.parameters.len() {
            return Err(Unsupported("has a call that does not match its callee"));
        }
        let after = self.output.kernel.labels.push(Label::Code);
        if let Some(mut guard) = call.guard {
            guard.negated ^= true;
            let skip = Instruction::new("bra", vec![Operand::Label(after)]);
            self.push(Instruction { guard: Some(guard), location: call.location, ..skip });
        }
        let mut instance = self.instance(function, call.location);
        let mut returns = Vec::new();
        for (&formal, actual) in function.results.iter().zip(results) {
            returns.extend(
                self.bind(&mut instance, formal, actual)?.map(|(f, a)| self.transfer(a, f)),
            );
        }
        for (&formal, actual) in function.parameters.iter().zip(arguments) {
            if let Some((formal, actual)) = self.bind(&mut instance, formal, actual)? {
                self.push(self.transfer(formal, actual));
            }
        }
        self.copy_body(id, &mut instance)?;
        returns.into_iter().for_each(|instruction| self.push(instruction));
        self.body.push(Statement::Label(after));
        Ok(())
    }

    /// Makes a formal variable one with its actual variable, or else gives both as operands.
    fn bind(
        &mut self,
        instance: &mut Instance<'a>,
        formal: Parameter,
        actual: Operand,
    ) -> Result<Option<(Operand, Operand)>, Unsupported> {
        let formal = match (formal, &actual) {
            (Parameter::Variable(formal), &Operand::Symbol(Symbol::Variable(actual), _)) => {
                instance.arguments.insert(formal, actual);
                return Ok(None);
            }
            (Parameter::Variable(id), _) => {
                Operand::Symbol(Symbol::Variable(self.variable(instance, id)?), 0)
            }
            (Parameter::Register(id), _) => self.register(instance, id).into(),
        };
        Ok(Some((formal, actual)))
    }

    /// Moves a scalar between registers, or between a register and an argument's variable.
    fn transfer(&self, to: Operand, from: Operand) -> Instruction {
        let Inlined { module, kernel, .. } = &self.output;
        let place = |id| Operand::Address(Address { base: Base::Variable(id), offset: 0 });
        let (opcode, ty, operands) = match (to, from) {
            (Operand::Symbol(Symbol::Variable(id), _), from) => {
                ("st.param", module.variables[id].element.word(), [place(id), from])
            }
            (to, Operand::Symbol(Symbol::Variable(id), _)) => {
                ("ld.param", module.variables[id].element.word(), [to, place(id)])
            }
            (Operand::Register(id), from) => {
                ("mov", kernel.registers[id].ty.word(), [id.into(), from])
            }
            (to, from) => ("mov", "b32", [to, from]),
        };
        Instruction::new(&format!("{opcode}.{ty}"), operands.into())
    }

    fn rename(
        &mut self,
        instance: &mut Instance<'a>,
        operand: &mut Operand,
    ) -> Result<(), Unsupported> {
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
            Operand::Symbol(symbol, _) => *symbol = self.built_in(*symbol)?,
            Operand::Label(id) => *id = instance.labels[id.as_u32() as usize],
            _ => {}
        }
        Ok(())
    }

    fn register(&mut self, instance: &mut Instance, id: RegisterId) -> RegisterId {
        let (own, original) = (&mut self.output.kernel.registers, &instance.function.registers[id]);
        *instance.registers[id].get_or_insert_with(|| own.push(original.clone()))
    }

    fn variable(
        &mut self,
        instance: &mut Instance,
        id: VariableId,
    ) -> Result<VariableId, Unsupported> {
        if let Some(&Symbol::Variable(own)) = self.symbols.get(&Symbol::Variable(id)) {
            return Ok(own);
        } else if let Some(&own) = instance.arguments.get(&id) {
            return Ok(own);
        }
        let original = &self.source.variables[id];
        if original.handle.is_some() {
            return Err(Unsupported("uses a texture or surface reference"));
        }
        // The rewriter copies an initialiser only if it needs it, since one may be large.
        let name = original.name.clone();
        let own =
            self.output.module.variables.push(Variable { name, initializer: None, ..*original });
        self.output.sources.insert(own, id);
        if original.space == Space::Param {
            instance.arguments.insert(id, own);
        } else {
            self.symbols.insert(Symbol::Variable(id), Symbol::Variable(own));
        }
        if original.owner.is_some() {
            self.output.kernel.variables.push(own);
        }
        Ok(own)
    }

    fn built_in(&mut self, symbol: Symbol) -> Result<Symbol, Unsupported> {
        let (None, Symbol::Function(id)) = (self.symbols.get(&symbol), symbol) else {
            return Ok(self.symbols[&symbol]);
        };
        let mut function = self.source.functions[id].clone();
        if function.body.is_some() {
            return Err(Unsupported("takes the address of a function"));
        } else if !BUILT_IN.contains(&&*function.name) {
            return Err(Unsupported("calls a function that its module does not define"));
        }
        let module = &mut self.output.module;
        let owner = Some(module.functions.next_key());
        for parameter in function.parameters.iter_mut().chain(&mut function.results) {
            if let Parameter::Variable(id) = parameter {
                *id =
                    module.variables.push(Variable { owner, ..self.source.variables[*id].clone() });
            }
        }
        let own = Symbol::Function(module.functions.push(function));
        self.symbols.insert(symbol, own);
        Ok(own)
    }

    /// The location's chain, carried on through the call.
    fn location(&mut self, instance: &Instance, id: LocationId) -> LocationId {
        if let Some(&own) = self.locations.get(&(id, instance.called_at)) {
            return own;
        }
        let original = &self.source.locations[id];
        let inlined_at = original.inlined_at.map(|caller| self.location(instance, caller));
        let function = original.function.clone().or_else(|| Some(instance.function.name.clone()));
        let location =
            Location { inlined_at: inlined_at.or(instance.called_at), function, ..*original };
        let own = self.output.module.locations.push(location);
        self.locations.insert((id, instance.called_at), own);
        own
    }
}

pub fn replace_space(instruction: &mut Instruction, old: Space, new: Space) {
    let named = instruction.modifiers.iter_mut().filter(|named| **named == Modifier::Space(old));
    named.for_each(|modifier| *modifier = Modifier::Space(new));
}
