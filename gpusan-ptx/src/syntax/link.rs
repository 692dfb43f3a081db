//! Merges modules into one, as the device linker does.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::syntax::ir::{FileId, Linkage, Location, LocationId, Module, Parameter, Symbol};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("`{0}` is defined in more than one module")]
    DefinedTwice(String),
    #[error("`{0}` is a function in one module and a variable in another")]
    KindsDiffer(String),
}

/// A symbol, with the index of its module.
type Qualified = (usize, Symbol);

/// Of the symbols of one name, the one with the highest precedence replaces the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Declared,
    /// With its size, since the largest of the common variables wins.
    Weak(u64),
    Strong,
}

/// Links the modules. What none of them defines, such as `vprintf`, stays declared.
///
/// An internal symbol whose name is taken gets a suffix. A `ptx_line` stays that of its own module.
pub fn link(modules: Vec<Module>) -> Result<Module, LinkError> {
    let replaced = resolve(&modules)?;
    let ids = number(&modules, &replaced);
    let mut linked = Module::default();
    for (index, module) in modules.into_iter().enumerate() {
        let kept = |symbol| !replaced.contains_key(&(index, symbol));
        append(&mut linked, module, kept, |symbol| ids.get(&(index, symbol)).copied());
    }
    linked.resolve_aliases();
    rename_clashes(&mut linked);
    Ok(linked)
}

/// The symbols that other modules can see.
fn exported(module: &Module) -> impl Iterator<Item = (&str, Symbol, Precedence)> {
    let strength = |linkage, defined: bool, size| match linkage {
        Linkage::Internal => None,
        _ if !defined => Some(Precedence::Declared),
        Linkage::Weak => Some(Precedence::Weak(0)),
        Linkage::Common => Some(Precedence::Weak(size)),
        Linkage::Visible | Linkage::Extern => Some(Precedence::Strong),
    };
    let aliases: FxHashSet<_> = module.aliases.iter().map(|&(alias, _)| alias).collect();
    let functions = module.functions.iter().filter_map(move |(id, function)| {
        let defined = function.body.is_some() || aliases.contains(&id);
        Some((&*function.name, Symbol::Function(id), strength(function.linkage, defined, 0)?))
    });
    let variables = module.variables.iter().filter(|(_, variable)| variable.owner.is_none());
    functions.chain(variables.filter_map(move |(id, variable)| {
        let (defined, size) = (variable.linkage != Linkage::Extern, variable.size.unwrap_or(0));
        Some((&*variable.name, Symbol::Variable(id), strength(variable.linkage, defined, size)?))
    }))
}

/// Each symbol that gives way to another, with that other.
fn resolve(modules: &[Module]) -> Result<FxHashMap<Qualified, Qualified>, LinkError> {
    let symbols = || {
        modules.iter().enumerate().flat_map(|(index, module)| {
            exported(module).map(move |(name, symbol, strength)| (name, (index, symbol), strength))
        })
    };
    let mut strongest = FxHashMap::default();
    for (name, symbol, strength) in symbols() {
        let best = strongest.entry(name).or_insert((symbol, strength));
        if std::mem::discriminant(&best.0.1) != std::mem::discriminant(&symbol.1) {
            return Err(LinkError::KindsDiffer(name.to_owned()));
        } else if strength > best.1 {
            *best = (symbol, strength);
        } else if strength == Precedence::Strong && best.0 != symbol {
            return Err(LinkError::DefinedTwice(name.to_owned()));
        }
    }
    let choices = symbols().map(|(name, symbol, _)| (symbol, strongest[name].0));
    Ok(choices.filter(|(symbol, chosen)| symbol != chosen).collect())
}

/// The id in the linked module of every symbol but the variables of replaced functions.
fn number(
    modules: &[Module],
    replaced: &FxHashMap<Qualified, Qualified>,
) -> FxHashMap<Qualified, Symbol> {
    let mut ids = FxHashMap::default();
    let (mut functions, mut variables) = (0.., 0..);
    for (index, module) in modules.iter().enumerate() {
        let kept = |symbol| !replaced.contains_key(&(index, symbol));
        let own = module.functions.keys().map(Symbol::Function).filter(|&symbol| kept(symbol));
        for (symbol, id) in own.zip(&mut functions) {
            ids.insert((index, symbol), Symbol::Function(EntityRef::new(id)));
        }
        let own = module.variables.iter().filter(|&(id, variable)| {
            kept(variable.owner.map_or(Symbol::Variable(id), Symbol::Function))
        });
        for ((old, _), id) in own.zip(&mut variables) {
            ids.insert((index, Symbol::Variable(old)), Symbol::Variable(EntityRef::new(id)));
        }
    }
    for (symbol, chosen) in replaced {
        ids.insert(*symbol, ids[chosen]);
    }
    ids
}

fn append(
    linked: &mut Module,
    mut module: Module,
    kept: impl Fn(Symbol) -> bool,
    new_id: impl Fn(Symbol) -> Option<Symbol>,
) {
    let function_id = |id| match new_id(Symbol::Function(id)) {
        Some(Symbol::Function(new)) => new,
        _ => id,
    };
    let variable_id = |id| match new_id(Symbol::Variable(id)) {
        Some(Symbol::Variable(new)) => new,
        _ => id,
    };
    module.map_symbols(|symbol| new_id(symbol).unwrap_or(symbol));
    linked.notes.append(&mut module.notes);
    linked.version = linked.version.max(module.version);
    if linked.target.is_empty() || module.architecture() > linked.architecture() {
        linked.target = module.target;
    }

    let (first_file, first_location) = (linked.files.len(), linked.locations.len());
    let location_id = |id: LocationId| LocationId::new(first_location + id.index());
    for (_, file) in module.files {
        linked.files.push(file);
    }
    for (_, location) in module.locations {
        let file = FileId::new(first_file + location.file.index());
        let inlined_at = location.inlined_at.map(location_id);
        linked.locations.push(Location { file, inlined_at, ..location });
    }
    for (id, mut variable) in module.variables {
        if kept(variable.owner.map_or(Symbol::Variable(id), Symbol::Function)) {
            variable.owner = variable.owner.map(function_id);
            linked.variables.push(variable);
        }
    }
    for (_, mut function) in module.functions.into_iter().filter(|f| kept(Symbol::Function(f.0))) {
        for parameter in function.parameters.iter_mut().chain(&mut function.results) {
            if let Parameter::Variable(id) = parameter {
                *id = variable_id(*id);
            }
        }
        function.variables.iter_mut().for_each(|id| *id = variable_id(*id));
        for instruction in function.instructions_mut() {
            instruction.location = instruction.location.map(location_id);
        }
        linked.functions.push(function);
    }
    let aliases = module.aliases.into_iter().filter(|&(alias, _)| kept(Symbol::Function(alias)));
    linked.aliases.extend(aliases.map(|(alias, target)| (function_id(alias), function_id(target))));
}

fn rename_clashes(module: &mut Module) {
    let functions = module.functions.values_mut().map(|f| (f.linkage, &mut f.name));
    let variables = module.variables.values_mut().filter(|variable| variable.owner.is_none());
    let mut names: Vec<_> = functions.chain(variables.map(|v| (v.linkage, &mut v.name))).collect();
    names.sort_by_key(|&(linkage, _)| linkage == Linkage::Internal);
    let mut taken = FxHashSet::default();
    for (index, (_, name)) in names.into_iter().enumerate() {
        while !taken.insert(name.clone()) {
            *name += &format!("${index}");
        }
    }
}
