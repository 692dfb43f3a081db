//! A finding as one of rustc's JSON diagnostics, which editors know how to show.

use std::path::Path;

use serde_json::{Value, json};

use super::{level, plain, terminal};
use crate::{Finding, Location, source};

/// `root` is what the finding's files are relative to.
pub fn diagnostic(finding: &Finding, root: &Path, is_coloured: bool) -> Value {
    let primary = finding.location_on_disk();
    let labelled = finding.location.iter().map(|location| (location, finding.label.clone()));
    let labelled = labelled.chain(finding.related.iter().map(|it| (&it.location, it.full_label())));
    let spans = labelled.filter(|(location, _)| !location.generated).map(|(location, label)| {
        span(location, &label, primary.is_some_and(|primary| std::ptr::eq(primary, location)), root)
    });
    let notes = finding.notes.iter().map(|note| ("note", note));
    let children = notes.chain(finding.help.iter().map(|help| ("help", help))).map(|(level, message)| {
        json!({"message": message, "code": null, "level": level, "spans": [], "children": [], "rendered": null})
    });
    let rendered = terminal::finding(finding) + "\n\n";
    json!({
        "$message_type": "diagnostic",
        "message": finding.message,
        "code": {"code": format!("gpusan::{}", finding.kind), "explanation": null},
        "level": level(finding.severity),
        "spans": spans.collect::<Vec<_>>(),
        "children": children.collect::<Vec<_>>(),
        "rendered": if is_coloured { rendered } else { plain(&rendered) },
    })
}

fn span(location: &Location, label: &str, is_primary: bool, root: &Path) -> Value {
    let [start, end] = [location.column, location.end_column].map(|column| column.max(1));
    let file = source::read(&root.join(&location.file)).unwrap_or_default();
    let lines_before = file.split_inclusive('\n').take(location.line.saturating_sub(1) as usize);
    let line_start: usize = lines_before.map(str::len).sum();
    let byte = |column: u32| {
        line_start
            + file[line_start..]
                .chars()
                .take(column as usize - 1)
                .map(char::len_utf8)
                .sum::<usize>()
    };
    let text = location
        .source_line()
        .map(|text| json!({"text": text, "highlight_start": start, "highlight_end": end}));
    json!({
        "file_name": location.file,
        "byte_start": byte(start),
        "byte_end": byte(end),
        "line_start": location.line,
        "line_end": location.line,
        "column_start": start,
        "column_end": end,
        "is_primary": is_primary,
        "text": Vec::from_iter(text),
        "label": label,
        "suggested_replacement": null,
        "suggestion_applicability": null,
        "expansion": null,
    })
}
