//! The IR to PTX text that `ptxas` accepts.
//!
//! Scopes are flattened, so registers and labels are renamed. Of the debugging information only
//! the line table is kept.

mod function;
mod variable;

use std::fmt::{Display, Formatter, Result};

use cranelift_entity::{EntityRef, EntitySet};

use self::function::FunctionPrinter;
use crate::syntax::ir::{FunctionId, Linkage, Module, Symbol, VariableId};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, ".version {}.{}", self.version.0, self.version.1)?;
        // `debug` promises DWARF sections.
        let target = self.target.iter().filter(|word| *word != "debug");
        f.write_str(".target ")?;
        separated(f, target, |f, word| f.write_str(word))?;
        f.write_str("\n.address_size 64\n\n")?;

        let printers: Vec<_> =
            self.functions.values().map(|f| FunctionPrinter::new(self, f)).collect();
        needed_early(self).iter().try_for_each(|id| printers[id.index()].declaration(f))?;
        for id in variables_in_order(self) {
            let name = |symbol| module_scope_name(self, symbol);
            variable::declare(f, &self.variables[id], &self.variables[id].name, name)?;
            f.write_str(";\n")?;
        }
        printers.iter().try_for_each(|printer| printer.definition(f))?;
        for &(alias, target) in &self.aliases {
            writeln!(f, ".alias {}, {};", self.functions[alias].name, self.functions[target].name)?;
        }
        line_table(f, self)
    }
}

fn module_scope_name(module: &Module, symbol: Symbol) -> &str {
    match symbol {
        Symbol::Variable(id) => &module.variables[id].name,
        Symbol::Function(id) => &module.functions[id].name,
    }
}

fn separated<T>(
    f: &mut Formatter,
    items: impl IntoIterator<Item = T>,
    mut item: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    for (index, value) in items.into_iter().enumerate() {
        if index > 0 {
            f.write_str(", ")?;
        }
        item(f, value)?;
    }
    Ok(())
}

fn linkage(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Internal => "",
        Linkage::Visible => ".visible ",
        Linkage::Extern => ".extern ",
        Linkage::Weak => ".weak ",
        Linkage::Common => ".common ",
    }
}

/// The functions that are named before their definition. `ptxas` is stricter with declared ones.
fn needed_early(module: &Module) -> EntitySet<FunctionId> {
    let function = |symbol| match symbol {
        Symbol::Function(id) => Some(id),
        Symbol::Variable(_) => None,
    };
    let initializers = module.variables.values().flat_map(|variable| &variable.initializer);
    let relocations = initializers.flat_map(|initializer| &initializer.relocations);
    let mut needed = EntitySet::new();
    needed.extend(relocations.filter_map(|relocation| function(relocation.symbol)));
    for (id, user) in &module.functions {
        needed.extend(user.body.is_none().then_some(id));
        needed.extend(user.symbols().filter_map(function).filter(|&named| named > id));
    }
    needed
}

/// The variables at module scope, each after those that its initialiser names.
fn variables_in_order(module: &Module) -> Vec<VariableId> {
    let mut pending: Vec<_> = module.variables.keys().rev().map(|id| (id, false)).collect();
    let (mut seen, mut order) = (EntitySet::new(), Vec::new());
    while let Some((id, ready)) = pending.pop() {
        let variable = &module.variables[id];
        if ready {
            order.push(id);
        } else if variable.owner.is_none() && seen.insert(id) {
            pending.push((id, true));
            for relocation in variable.initializer.iter().flat_map(|i| &i.relocations) {
                if let Symbol::Variable(named) = relocation.symbol {
                    pending.push((named, false));
                }
            }
        }
    }
    order
}

fn line_table(f: &mut Formatter, module: &Module) -> Result {
    for (id, path) in &module.files {
        write!(f, ".file {} \"", id.index() + 1)?;
        for byte in path.bytes() {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => write!(f, "{}", byte as char)?,
                _ => write!(f, "\\{byte:03o}")?,
            }
        }
        f.write_str("\"\n")?;
    }
    let inlined = module.locations.values().filter(|location| location.inlined_at.is_some());
    let names = inlined.map(|location| location.function.as_deref().unwrap_or_default());
    let names: std::collections::BTreeMap<_, _> = names.map(|n| (string_label(n), n)).collect();
    if names.is_empty() {
        return Ok(());
    }
    f.write_str(".section .debug_str\n{\n")?;
    for (label, name) in names {
        write!(f, "{label}:\n.b8 ")?;
        separated(f, name.bytes().chain([0]), |f, byte| write!(f, "{byte}"))?;
        f.write_str("\n")?;
    }
    f.write_str("}\n")
}

/// The label of an inlined function's name in `.debug_str`.
fn string_label(name: &str) -> String {
    use std::hash::BuildHasher;
    format!("$L__name_{:x}", rustc_hash::FxBuildHasher.hash_one(name))
}
