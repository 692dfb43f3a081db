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
    ("api", Kind::ApiError),
    ("leak", Kind::Leak),
    ("use-after-free", Kind::UseAfterFree),
    ("misaligned", Kind::Misaligned),
    ("out of bounds", Kind::OutOfBounds),
    ("race", Kind::DataRace),
    ("hazard", Kind::DataRace),
    ("analysis", Kind::DataRace),
    ("invalid arguments", Kind::InvalidWarpSync),
    ("barrier", Kind::BarrierDivergence),
    ("sync", Kind::BarrierDivergence),
    ("free", Kind::InvalidFree),
    ("assert", Kind::DeviceAssert),
    ("trap", Kind::DeviceAssert),
    ("precise", Kind::OutOfBounds),
];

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

fn rule(record: Node, file: &str) -> Result<Rule, String> {
    // The texts of the elements with this name, either inside the host's stack or outside it.
    let texts = |name: &'static str, on_host: bool| {
        let is_on_host = |node: &Node| node.ancestors().any(|it| it.has_tag_name("hostStack"));
        let named = record
            .descendants()
            .filter(move |it| it.has_tag_name(name) && is_on_host(it) == on_host);
        named.filter_map(|node| node.text()).map(str::trim).filter(|text| !text.is_empty())
    };
    let their_kind = texts("kind", false).next().unwrap_or_default();
    let described: String = texts("text", false).chain(texts("error", false)).collect();
    let is_api = their_kind.eq_ignore_ascii_case("api");
    let words = format!("{their_kind} {}", if is_api { "" } else { &described }).to_lowercase();
    let kind = KINDS.iter().find(|(word, _)| words.contains(word) && !words.contains("unused"));
    let (_, kind) = kind.ok_or(format!("gpusan has no finding like `{their_kind}`"))?;

    let is_cuda = |name: &&str| {
        let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"));
        rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let on_device = texts("func", false).next();
    let function = on_device.or_else(|| texts("func", true).find(|name| !is_cuda(name)));
    let call = texts("api", false).chain(texts("func", true).find(is_cuda)).next();
    let path = texts("path", false).next().and_then(|path| path.rsplit('/').next());
    let conditions = [
        (Field::Function, function.map(|name| glob(&names::function(&name.replace("\\(", "("))))),
        (Field::File, path.map(|name| format!("*{}", glob(name)))),
        (Field::Call, call.filter(|_| on_device.is_none()).map(|name| glob(names::call(name)))),
    ];
    let conditions = conditions.into_iter().filter_map(|(field, glob)| Some((field, glob?)));
    let conditions: Vec<(Field, Pattern)> = conditions
        .filter(|(_, glob)| !glob.trim_matches('*').is_empty())
        .map(|(field, glob)| Ok((field, Pattern::new(&glob)?)))
        .collect::<Result<_, String>>()?;
    if conditions.is_empty()
        && record.descendants().any(|it| it.has_tag_name("frame") || it.has_tag_name("where"))
    {
        return Err("it names no function, file or call, so its rule would silence too much".into());
    }
    Ok(Rule {
        kind: *kind,
        conditions,
        reason: format!("converted from {file}"),
        origin: String::new(),
    })
}

/// Their names may be regular expressions, of which `.*` is the part that people use.
fn glob(name: &str) -> String {
    let parts = name.trim_matches(['^', '$']).split(".*");
    parts.map(|part| globset::escape(&part.replace('\\', ""))).collect::<Vec<_>>().join("*")
}
