//! Functions and their instructions.

use std::collections::BTreeMap;
use std::fmt::{Formatter, Result};

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{linkage, module_scope_name, separated, string_label, variable};
use crate::syntax::instruction::{Address, Base, Instruction, Operand, Type};
use crate::syntax::ir::{
    Function, Label, LabelId, LocationId, Module, Parameter, RegisterId, Statement, Symbol,
    VariableId,
};

pub struct FunctionPrinter<'a> {
    module: &'a Module,
    function: &'a Function,
    variable_names: FxHashMap<VariableId, String>,
    /// A register's number among those of its type; `None` for a parameter.
    register_numbers: SecondaryMap<RegisterId, Option<u32>>,
    register_counts: BTreeMap<Type, u32>,
}

impl<'a> FunctionPrinter<'a> {
    pub fn new(module: &'a Module, function: &'a Function) -> Self {
        let signature: Vec<_> = function.results.iter().chain(&function.parameters).collect();
        let mut register_numbers = SecondaryMap::new();
        let mut register_counts = BTreeMap::new();
        for (id, register) in &function.registers {
            if !signature.contains(&&Parameter::Register(id)) {
                let count = register_counts.entry(register.ty).or_insert(0);
                register_numbers[id] = Some(*count);
                *count += 1;
            }
        }
        let variable_names = variable_names(module, function);
        Self { module, function, variable_names, register_numbers, register_counts }
    }

    pub fn declaration(&self, f: &mut Formatter) -> Result {
        self.signature(f)?;
        // The other directives belong to the definition.
        let diverges = self.function.directives.iter().any(|(name, _)| name == "noreturn");
        f.write_str(if diverges { " .noreturn;\n" } else { ";\n" })
    }

    pub fn definition(&self, f: &mut Formatter) -> Result {
        let Some(body) = &self.function.body else { return Ok(()) };
        f.write_str("\n")?;
        self.signature(f)?;
        for (name, values) in &self.function.directives {
            write!(f, "\n.{name} ")?;
            separated(f, values, |f, value| write!(f, "{value}"))?;
        }
        f.write_str("\n{\n")?;
        self.locals(f)?;
        let mut location = None;
        for statement in body {
            match statement {
                Statement::Label(id) => writeln!(f, "{}:", label(*id))?,
                Statement::Pragma(text) => writeln!(f, "\t.pragma \"{text}\";")?,
                Statement::Instruction(instruction) => {
                    if let Some(id) = instruction.location.filter(|&id| Some(id) != location) {
                        self.location(f, id)?;
                        location = Some(id);
                    }
                    self.instruction(f, instruction)?;
                }
            }
        }
        f.write_str("}\n")
    }

    fn signature(&self, f: &mut Formatter) -> Result {
        let function = self.function;
        let kind = if function.is_kernel { "entry" } else { "func" };
        write!(f, "{}.{kind} ", linkage(function.linkage))?;
        if !function.results.is_empty() {
            self.parameters(f, &function.results)?;
            f.write_str(" ")?;
        }
        f.write_str(&function.name)?;
        self.parameters(f, &function.parameters)
    }

    fn parameters(&self, f: &mut Formatter, parameters: &[Parameter]) -> Result {
        f.write_str("(")?;
        separated(f, parameters, |f, parameter| match *parameter {
            Parameter::Variable(id) => self.variable(f, id),
            Parameter::Register(id) => {
                write!(f, ".reg .{} ", self.function.registers[id].ty.word())?;
                self.register(f, id)
            }
        })?;
        f.write_str(")")
    }

    fn locals(&self, f: &mut Formatter) -> Result {
        for (ty, count) in &self.register_counts {
            writeln!(f, "\t.reg .{0} %{0}_<{count}>;", ty.word())?;
        }
        for &id in &self.function.variables {
            f.write_str("\t")?;
            self.variable(f, id)?;
            f.write_str(";\n")?;
        }
        for (id, kind) in &self.function.labels {
            match kind {
                Label::Code => {}
                Label::CallSignature(text) => writeln!(f, "{}: {text};", label(id))?,
                Label::BranchTargets(targets) => {
                    write!(f, "{}: .branchtargets ", label(id))?;
                    separated(f, targets, |f, &target| f.write_str(&label(target)))?;
                    f.write_str(";\n")?;
                }
            }
        }
        Ok(())
    }

    fn variable(&self, f: &mut Formatter, id: VariableId) -> Result {
        let name = self.name(Symbol::Variable(id));
        variable::declare(f, &self.module.variables[id], name, |symbol| self.name(symbol))
    }

    fn name(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Variable(id) if let Some(name) = self.variable_names.get(&id) => name,
            _ => module_scope_name(self.module, symbol),
        }
    }

    /// Writes the whole chain, outermost first, since `inlined_at` means the latest `.loc` there.
    fn location(&self, f: &mut Formatter, id: LocationId) -> Result {
        let locations = &self.module.locations;
        let position = |id: LocationId| {
            let location = &locations[id];
            format!("{} {} {}", location.file.index() + 1, location.line, location.column)
        };
        let chain: Vec<_> =
            std::iter::successors(Some(id), |&id| locations[id].inlined_at).collect();
        for &id in chain.iter().rev() {
            write!(f, "\t.loc {}", position(id))?;
            if let Some(caller) = locations[id].inlined_at {
                let name = string_label(locations[id].function.as_deref().unwrap_or_default());
                write!(f, ", function_name {name}, inlined_at {}", position(caller))?;
            }
            f.write_str("\n")?;
        }
        Ok(())
    }

    fn instruction(&self, f: &mut Formatter, instruction: &Instruction) -> Result {
        f.write_str("\t")?;
        if let Some(guard) = instruction.guard {
            f.write_str(if guard.negated { "@!" } else { "@" })?;
            self.register(f, guard.predicate)?;
            f.write_str(" ")?;
        }
        f.write_str(&instruction.mnemonic())?;
        if !instruction.operands.is_empty() {
            self.enclosed(f, " ", &instruction.operands, "")?;
        }
        f.write_str(";\n")
    }

    fn register(&self, f: &mut Formatter, id: RegisterId) -> Result {
        match self.register_numbers[id] {
            Some(number) => write!(f, "%{}_{number}", self.function.registers[id].ty.word()),
            None => write!(f, "%parameter_{}", id.index()),
        }
    }

    fn enclosed(&self, f: &mut Formatter, open: &str, operands: &[Operand], close: &str) -> Result {
        f.write_str(open)?;
        separated(f, operands, |f, operand| self.operand(f, operand))?;
        f.write_str(close)
    }

    fn operand(&self, f: &mut Formatter, operand: &Operand) -> Result {
        match operand {
            Operand::Register(id) => self.register(f, *id),
            Operand::Not(id) => f.write_str("!").and_then(|()| self.register(f, *id)),
            Operand::Integer(value) => write!(f, "{value}"),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::F64(bits) => write!(f, "0d{bits:016X}"),
            Operand::Special(name) => write!(f, "%{name}"),
            Operand::Symbol(symbol, 0) => f.write_str(self.name(*symbol)),
            Operand::Symbol(symbol, offset) => write!(f, "{}+{offset}", self.name(*symbol)),
            Operand::Label(id) => f.write_str(&label(*id)),
            Operand::Address(address) => self.address(f, address),
            Operand::Vector(elements) => self.enclosed(f, "{", elements, "}"),
            Operand::List(elements) => self.enclosed(f, "(", elements, ")"),
            Operand::Pair(pair) => {
                self.operand(f, &pair[0])?;
                self.enclosed(f, "|", &pair[1..], "")
            }
            Operand::Sink => f.write_str("_"),
            Operand::Opaque { text, operands } => {
                text.iter().enumerate().try_for_each(|(i, text)| {
                    f.write_str(text)?;
                    operands.get(i).map_or(Ok(()), |operand| self.operand(f, operand))
                })
            }
        }
    }

    fn address(&self, f: &mut Formatter, address: &Address) -> Result {
        f.write_str("[")?;
        match address.base {
            Base::Register(id) => self.register(f, id)?,
            Base::Variable(id) => f.write_str(self.name(Symbol::Variable(id)))?,
            Base::Absolute => return write!(f, "{}]", address.offset),
        }
        match address.offset {
            0 => f.write_str("]"),
            offset => write!(f, "+{offset}]"),
        }
    }
}

fn label(id: LabelId) -> String {
    format!("$L__{}", id.index())
}

/// Names for a function's variables that hide neither each other nor a symbol that it uses.
fn variable_names(module: &Module, function: &Function) -> FxHashMap<VariableId, String> {
    let is_outer = |symbol: &Symbol| match *symbol {
        Symbol::Variable(id) => module.variables[id].owner.is_none(),
        Symbol::Function(_) => true,
    };
    let outer = function.symbols().filter(is_outer).map(|symbol| module_scope_name(module, symbol));
    let mut taken: FxHashSet<String> = outer.chain(["_"]).map(str::to_owned).collect();
    let signature = function.results.iter().chain(&function.parameters);
    let parameters = signature.filter_map(|parameter| match *parameter {
        Parameter::Variable(id) => Some(id),
        Parameter::Register(_) => None,
    });
    let variables = parameters.chain(function.variables.iter().copied()).enumerate();
    variables
        .map(|(index, id)| {
            let mut name = module.variables[id].name.clone();
            while !taken.insert(name.clone()) {
                name += &format!("${index}");
            }
            (id, name)
        })
        .collect()
}
