//! A kernel's shared variables.

use std::collections::HashMap;

use crate::syntax::instruction::Space;
use crate::syntax::ir::{Function, Module, Symbol, VariableId};

/// More than any card has.
const MOST_BYTES: u64 = 1 << 20;

pub struct VariableShape {
    /// `None` for dynamic shared memory, all of whose names are one variable.
    pub size: Option<u64>,
    pub alignment: u32,
}

#[derive(Default)]
pub struct SharedVariables {
    pub list: Vec<VariableShape>,
    numbers: HashMap<VariableId, usize>,
}

impl SharedVariables {
    /// Those that the function names.
    pub fn of(module: &Module, function: &Function) -> Self {
        let mut all = Self::default();
        for symbol in function.symbols() {
            let Symbol::Variable(id) = symbol else { continue };
            let variable = &module.variables[id];
            if variable.space != Space::Shared || all.numbers.contains_key(&id) {
                continue;
            }
            let (size, alignment) = (variable.size, variable.alignment.max(1));
            let alias = all.list.iter().position(|own| own.size.or(size).is_none());
            all.numbers.insert(id, alias.unwrap_or(all.list.len()));
            match alias {
                Some(own) => all.list[own].alignment = all.list[own].alignment.max(alignment),
                None => all.list.push(VariableShape { size, alignment }),
            }
        }
        all
    }

    pub fn number(&self, id: VariableId) -> Option<usize> {
        self.numbers.get(&id).copied()
    }

    /// Where each starts if they are laid end to end, and then where the last ends.
    pub fn starts(&self, dynamic_bytes: u32) -> Option<Vec<u32>> {
        let mut starts = vec![0];
        let mut end = 0u64;
        for variable in &self.list {
            end = end.saturating_add(variable.size.unwrap_or(dynamic_bytes.into()));
            starts.push(end as u32);
        }
        (end <= MOST_BYTES && self.list.len() <= u16::MAX.into()).then_some(starts)
    }
}
