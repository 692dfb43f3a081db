//! Words for a launch, its arguments, and a kernel that was not found.

use std::collections::BTreeSet;

use gpusan_core::clue::{ArgumentValue, LaunchDetails, NamedValue};
use gpusan_core::protocol::{Observation, Operation};

use super::Wording;
use super::nan::number;
use crate::text::{counted, listed};
use crate::{ArgumentReport, LaunchReport, names};

/// How the note on the faulty launch starts.
pub const THIS_LAUNCH: &str = "this is launch ";
/// How many of a module's kernels are named in place of one that is not there.
const MOST_SUGGESTED: usize = 3;

/// "launch 9 of rope(x, heads = 2)", or "`cuMemcpyHtoD`".
pub fn work(operation: &Operation) -> String {
    let Some(kernel) = operation.kernel.as_ref().map(|kernel| names::function(&kernel.name)) else {
        return format!("`{}`", names::call(&operation.call.function));
    };
    match &operation.launch {
        Some(launch) => {
            format!("launch {} of {kernel}({})", launch.number, list(&launch.arguments))
        }
        None => format!("a launch of `{kernel}`"),
    }
}

fn list(values: &[NamedValue]) -> String {
    let each = values.iter().map(|NamedValue { name, value }| match (name, value) {
        (Some(name), ArgumentValue::Buffer { .. } | ArgumentValue::Opaque) => name.clone(),
        (Some(name), value) => format!("{name} = {}", spelt(value)),
        (None, value) => spelt(value),
    });
    Vec::from_iter(each).join(", ")
}

fn spelt(value: &ArgumentValue) -> String {
    match value {
        ArgumentValue::Integer(value) => value.to_string(),
        ArgumentValue::Bool(value) => value.to_string(),
        ArgumentValue::Float(value) => number(*value),
        ArgumentValue::Buffer { .. } => "buffer".into(),
        ArgumentValue::Address(0) => "null".into(),
        ArgumentValue::Address(address) => format!("{address:#x}"),
        ArgumentValue::Fields(fields) => format!("{{{}}}", list(fields)),
        ArgumentValue::Opaque => "_".into(),
    }
}

/// The parameters, or fields of them, that point into the faulty object, each with its offset there.
fn pointers_to_fault(values: &[NamedValue], owner: Option<&str>) -> Vec<(String, u64)> {
    let each = values.iter().enumerate().flat_map(|(index, NamedValue { name, value })| {
        let path = match (owner, name) {
            (Some(owner), Some(name)) => format!("{owner}.{name}"),
            (Some(owner), None) => format!("{owner}[{index}]"),
            (None, Some(name)) => name.clone(),
            (None, None) => format!("argument {}", index + 1),
        };
        match value {
            ArgumentValue::Buffer { offset, is_faulty: true } => vec![(path, *offset)],
            ArgumentValue::Fields(fields) => pointers_to_fault(fields, Some(&path)),
            _ => Vec::new(),
        }
    });
    each.collect()
}

pub fn report(launch: &LaunchDetails) -> LaunchReport {
    let argument =
        |it: &NamedValue| ArgumentReport { name: it.name.clone(), value: spelt(&it.value) };
    LaunchReport {
        number: launch.number,
        arguments: launch.arguments.iter().map(argument).collect(),
        pointers: pointers_to_fault(&launch.arguments, None).into_iter().map(|it| it.0).collect(),
    }
}

/// Says which launches take part in a fault, and by which parameters they reach its object.
pub fn identify(mut wording: Wording, observation: &Observation) -> Wording {
    let earlier =
        observation.other_operation.iter().map(|other| ("the earlier one is launch ", other));
    for (which, operation) in [(THIS_LAUNCH, &observation.operation)].into_iter().chain(earlier) {
        let is_telling =
            |launch: &&LaunchDetails| launch.number > 1 || !launch.arguments.is_empty();
        let Some(launch) = operation.launch.as_ref().filter(is_telling) else { continue };
        let pointers = pointers_to_fault(&launch.arguments, None);
        let quoted =
            |path: &String| if path.contains(' ') { path.clone() } else { format!("`{path}`") };
        let source = match &pointers[..] {
            [] => String::new(),
            [(path, 0)] => format!(", and the pointer came from {}", quoted(path)),
            [(path, offset)] => format!(
                ", and the pointer came from {}, which starts {} into the allocation",
                quoted(path),
                counted(*offset, "byte")
            ),
            all => format!(
                ", and {} point into the same allocation",
                listed(all.iter().map(|it| quoted(&it.0)))
            ),
        };
        wording
            .notes
            .push(format!("{which}{}{source}", work(operation).trim_start_matches("launch ")));
    }
    wording
}

/// For a test that failed after it had asked for a kernel that its module does not have.
pub fn kernel_not_found(name: &str, present: &BTreeSet<String>) -> String {
    let closeness = |symbol: &String| {
        let path = names::function(symbol);
        let spellings = [symbol, &path, &names::variable(symbol), &names::instance(symbol)];
        spellings.into_iter().map(|it| strsim::jaro_winkler(name, it)).fold(0.0, f64::max)
    };
    let mut nearest = Vec::from_iter(present.iter().map(|symbol| (closeness(symbol), symbol)));
    nearest.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    let is_mangled = nearest.first().is_some_and(|&(closeness, _)| closeness == 1.0);
    nearest.retain(|&(closeness, _)| !is_mangled || closeness == 1.0);
    let named =
        nearest.iter().take(MOST_SUGGESTED).map(|&(_, symbol)| match names::demangled(symbol) {
            plain if plain == symbol.as_str() => format!("`{symbol}`"),
            plain => format!("`{symbol}` (`{plain}`)"),
        });
    let rest = match listed(named) {
        _ if present.is_empty() => "no kernel is known to be in that module".to_owned(),
        named if is_mangled => {
            format!(
                "the module has {named}: ask for that symbol, or declare the kernel `extern \"C\"` if it is no template"
            )
        }
        named if present.len() <= MOST_SUGGESTED => format!("the module has {named}"),
        named => format!("the nearest of the module's {} are {named}", present.len()),
    };
    format!("the kernel `{name}` was not found; {rest}")
}
