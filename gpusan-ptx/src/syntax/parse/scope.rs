//! The names within a function: registers, variables and labels, in nested scopes.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{ParseError, Result};
use crate::syntax::instruction::{Operand, Type};
use crate::syntax::ir::{Function, FunctionId, Label, LabelId, Register, RegisterId, VariableId};

#[derive(Clone, Copy)]
pub struct RegisterShape {
    pub ty: Type,
    /// 1 unless it is a vector.
    pub elements: u8,
}

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Local {
    /// Consecutive registers.
    Registers {
        first: RegisterId,
        elements: u8,
    },
    Variable(VariableId),
}

#[derive(Clone, Copy)]
pub enum Binding {
    Used(Local),
    /// A register gets its id at its first use, so that unused ones cost nothing.
    Unused(RegisterShape),
}

#[derive(Default)]
struct NameScope<'a> {
    /// Its index in [`Locals::parents`].
    number: usize,
    names: FxHashMap<&'a str, Binding>,
    /// `%r<9>` declarations, by prefix.
    ranges: FxHashMap<&'a str, (RegisterShape, u32)>,
}

/// A use of a name that can only be a label, which may be defined further on.
struct LabelUse<'a> {
    scope: usize,
    name: &'a str,
    line: u32,
}

#[derive(Default)]
pub struct Locals<'a> {
    /// `None` outside functions.
    pub id: Option<FunctionId>,
    pub function: Function,
    open: Vec<NameScope<'a>>,
    /// The parent of every scope that was ever opened.
    parents: Vec<Option<usize>>,
    labels: FxHashMap<(usize, &'a str), LabelId>,
    label_uses: Vec<LabelUse<'a>>,
}

impl<'a> Locals<'a> {
    pub fn open_scope(&mut self) {
        self.parents.push(self.open.last().map(|scope| scope.number));
        self.open.push(NameScope { number: self.parents.len() - 1, ..NameScope::default() });
    }

    pub fn close_scope(&mut self) {
        self.open.pop();
    }

    fn scope_number(&self) -> usize {
        self.open.last().map_or(0, |scope| scope.number)
    }

    /// Whether the name was free in the innermost scope.
    pub fn declare(&mut self, name: &'a str, binding: Binding) -> bool {
        // Any number of parameters may be unnamed.
        let fresh = |scope: &mut NameScope<'a>| scope.names.insert(name, binding).is_none();
        self.open.last_mut().is_some_and(fresh) || name == "_"
    }

    /// Whether the prefix was free in the innermost scope.
    pub fn declare_range(&mut self, prefix: &'a str, shape: RegisterShape, count: u32) -> bool {
        self.open.last_mut().is_some_and(|s| s.ranges.insert(prefix, (shape, count)).is_none())
    }

    pub fn resolve(&mut self, name: &'a str) -> Option<Local> {
        for scope in self.open.iter_mut().rev() {
            let shape = match scope.names.get(name) {
                Some(Binding::Used(local)) => return Some(*local),
                Some(Binding::Unused(shape)) => Some(*shape),
                None => scope.in_range(name),
            };
            if let Some(RegisterShape { ty, elements }) = shape {
                let registers = &mut self.function.registers;
                let local = Local::Registers { first: registers.next_key(), elements };
                for element in 0..elements {
                    let name =
                        if elements == 1 { name.into() } else { format!("{name}.{element}") };
                    registers.push(Register { name, ty });
                }
                scope.names.insert(name, Binding::Used(local));
                return Some(local);
            }
        }
        None
    }

    /// `None` if the innermost scope has such a label already.
    pub fn define_label(&mut self, name: &'a str, label: Label) -> Option<LabelId> {
        let id = self.function.labels.push(label);
        self.labels.insert((self.scope_number(), name), id).is_none().then_some(id)
    }

    /// A provisional id, which [`Locals::finish`] replaces.
    pub fn use_label(&mut self, name: &'a str, line: u32) -> LabelId {
        self.label_uses.push(LabelUse { scope: self.scope_number(), name, line });
        LabelId::new(self.label_uses.len() - 1)
    }

    pub fn finish(mut self) -> Result<Function> {
        let resolve = |used: &LabelUse| {
            let mut scopes = std::iter::successors(Some(used.scope), |&scope| self.parents[scope]);
            scopes.find_map(|scope| self.labels.get(&(scope, used.name)).copied()).ok_or_else(
                || ParseError {
                    line: used.line,
                    message: format!("`{}` is not declared", used.name),
                },
            )
        };
        let resolved = self.label_uses.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        self.function.for_each_operand(|operand| {
            if let Operand::Label(id) = operand {
                *id = resolved[id.index()];
            }
        });
        for label in self.function.labels.values_mut() {
            if let Label::BranchTargets(targets) = label {
                targets.iter_mut().for_each(|id| *id = resolved[id.index()]);
            }
        }
        Ok(self.function)
    }
}

impl NameScope<'_> {
    fn in_range(&self, name: &str) -> Option<RegisterShape> {
        // A prefix may itself end in digits, and an index has at most ten.
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        (name.len() - digits..name.len()).find_map(|split| {
            let &(shape, count) = self.ranges.get(&name[..split])?;
            (name[split..].parse::<u32>().ok()? < count).then_some(shape)
        })
    }
}

/// The registers of a [`Local::Registers`].
pub fn consecutive(first: RegisterId, elements: u8) -> impl Iterator<Item = RegisterId> {
    (0..usize::from(elements)).map(move |element| RegisterId::new(first.index() + element))
}
