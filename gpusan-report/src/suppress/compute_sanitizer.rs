//! Converts compute-sanitizer's XML suppressions.
//!
//! Their records hold addresses, sizes and whole stacks, none of which a rule has. So a rule is
//! wider than its record: it keeps the kind, the call, and the innermost function and file.

use gpusan_core::Kind;
use roxmltree::{Document, Node};

use super::{Field, Pattern, Rule};
use crate::names;

/// Words in a record's kind or text, and the kind that the first of them to occur stands for.
const KINDS: &[(&str, Kind)] = &[
    ("uninitialized", Kind::UninitializedRead),
    ("initcheck", Kind::UninitializedRead),
    ("leak", Kind::Leak),
    ("use-after-free", Kind::UseAfterFree),
    ("misaligned", Kind::Misaligned),
    ("out of bounds", Kind::OutOfBounds),
    ("assert", Kind::DeviceAssert),
    ("trap", Kind::DeviceAssert),
    ("race", Kind::DataRace),
    ("hazard", Kind::DataRace),
    ("analysis", Kind::DataRace),
    ("invalid arguments", Kind::InvalidWarpSync),
    ("barrier", Kind::BarrierDivergence),
    ("sync", Kind::BarrierDivergence),
    ("free", Kind::InvalidFree),
    ("precise", Kind::OutOfBounds),
];

/// The codes with which every call fails once a kernel has.
const STICKY_RESULTS: [&str; 9] = ["700", "710", "714", "715", "716", "717", "718", "719", "720"];
const NULL_PAGE: u64 = 4096;

/// Deeper XML would overflow the parser's stack.
const DEEPEST: usize = 64;

#[derive(Debug, Default)]
pub struct Conversion {
    pub rules: Vec<Rule>,
    /// The line of each record that has no rule, and why.
    pub skipped: Vec<(u32, String)>,
}

/// `file` is the name that the rules' reasons give.
pub fn convert(xml: &str, file: &str) -> Result<Conversion, String> {
    if depth(xml) > DEEPEST {
        return Err(format!("its elements are nested more than {DEEPEST} deep"));
    }
    let document = Document::parse(xml.trim_start()).map_err(|error| error.to_string())?;
    if !document.root_element().has_tag_name("ComputeSanitizerOutput") {
        return Err("its root element is not `ComputeSanitizerOutput`".to_owned());
    }
    let mut conversion = Conversion::default();
    let mut written = std::collections::HashSet::new();
    for record in document.root_element().children().filter(Node::is_element) {
        match rule(record, file) {
            Ok(rule) => conversion.rules.extend(written.insert(rule.to_string()).then_some(rule)),
            Err(why) => {
                conversion.skipped.push((document.text_pos_at(record.range().start).row, why))
            }
        }
    }
    Ok(conversion)
}

fn depth(xml: &str) -> usize {
    let depths = xml.split('<').skip(1).scan(0usize, |depth, tag| {
        let is_empty = tag.split_once('>').is_some_and(|(tag, _)| tag.ends_with('/'));
        *depth = match tag.bytes().next() {
            Some(b'/') => depth.saturating_sub(1),
            Some(b'?' | b'!') => *depth,
            _ => *depth + usize::from(!is_empty),
        };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// The texts of the elements with this name, at any depth.
fn texts<'a>(node: Node<'a, '_>, name: &'static str) -> impl Iterator<Item = &'a str> {
    let named = node.descendants().filter(move |it| it.has_tag_name(name));
    named.filter_map(|node| node.text()).map(str::trim).filter(|text| !text.is_empty())
}

fn kind(record: Node) -> Result<Kind, String> {
    let first = |name| texts(record, name).next().unwrap_or_default();
    if first("kind").eq_ignore_ascii_case("api") {
        if STICKY_RESULTS.contains(&first("result")) {
            return Err("it only echoes a kernel's fault, which gpusan reports once".into());
        }
        let is_free = first("api").contains("Free");
        return Ok(if is_free { Kind::InvalidFree } else { Kind::ApiError });
    }
    let words = ["kind", "text", "error", "type", "exception"].map(first).join(" ").to_lowercase();
    let known = KINDS.iter().find(|(word, _)| words.contains(word) && !words.contains("unused"));
    let (_, kind) = known.ok_or(format!("gpusan has no finding like `{}`", first("kind")))?;
    let address = u64::from_str_radix(first("address").trim_start_matches("0x"), 16);
    let is_null = first("space") == "__global__" && address.is_ok_and(|it| it < NULL_PAGE);
    Ok(if *kind == Kind::OutOfBounds && is_null { Kind::InvalidAddress } else { *kind })
}

fn is_cuda_call(function: &str) -> bool {
    let rest = function.strip_prefix("cuda").or(function.strip_prefix("cu"));
    rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// The toolkit's frames differ under gpusan, so no rule may name one.
fn is_toolkits(function: &str) -> bool {
    let name = function.rsplit("::").next().unwrap_or(function);
    is_cuda_call(name) || name.starts_with("__") || name.starts_with("libcudart")
}

fn function_of(frame: Node) -> Option<String> {
    Some(names::function(&texts(frame, "func").next()?.replace("\\(", "(")))
}

/// The call that the record is about. gpusan names the runtime's on the CPU, and the driver's
/// beneath it on a card.
fn call_glob(record: Node) -> Option<String> {
    let on_stack = texts(record, "func").map(names::function).filter(|name| is_cuda_call(name));
    let named = texts(record, "api").map(str::to_owned);
    let mut calls: Vec<String> =
        named.chain(on_stack).map(|name| glob(names::call(&name))).collect();
    calls.dedup();
    if calls.len() > 1 { Some(format!("{{{}}}", calls.join(","))) } else { calls.pop() }
}

fn rule(record: Node, file: &str) -> Result<Rule, String> {
    let kind = kind(record)?;
    // Innermost first, and the device's before the host's.
    let frames =
        || record.descendants().filter(|it| matches!(it.tag_name().name(), "where" | "frame"));
    let is_on_host = |frame: Node| frame.ancestors().any(|it| it.has_tag_name("hostStack"));
    let own = frames().find(|&frame| match function_of(frame) {
        Some(function) => !is_toolkits(&function),
        None => texts(frame, "path").next().is_some(),
    });
    let path = own.and_then(|frame| texts(frame, "path").next()?.rsplit('/').next());
    let conditions = [
        (Field::Function, own.and_then(function_of).map(|name| glob(&name))),
        (Field::File, path.map(|name| format!("*{}", glob(name)))),
        (Field::Call, call_glob(record).filter(|_| frames().all(is_on_host))),
    ];
    let conditions = conditions.into_iter().filter_map(|(field, glob)| Some((field, glob?)));
    let conditions: Vec<(Field, Pattern)> = conditions
        .filter(|(_, glob)| !glob.trim_matches('*').is_empty())
        .map(|(field, glob)| Ok((field, Pattern::new(&glob)?)))
        .collect::<Result<_, String>>()?;
    if conditions.is_empty() && frames().next().is_some() {
        return Err("it names no function, file or call, so its rule would silence too much".into());
    }
    Ok(Rule { kind, conditions, reason: format!("converted from {file}"), origin: String::new() })
}

/// Their names may be regular expressions, of which `.*` is the part that people use.
fn glob(name: &str) -> String {
    let parts = name.trim_matches(['^', '$']).split(".*");
    parts.map(|part| globset::escape(&part.replace('\\', ""))).collect::<Vec<_>>().join("*")
}
