//! Findings in the manner of rustc's errors. The text is styled; the stream drops that if need be.

use std::collections::BTreeMap;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Renderer, Snippet};
use gpusan_core::Severity;

use crate::text::{counted, inert_in_log, inert_line, without_bracket_commands};
use crate::{Finding, Location, Status, TestReport};

/// How many findings of one test are shown in full.
const MOST_SHOWN: usize = 20;
/// How many of a finding's symptoms are named.
const MOST_SYMPTOMS: usize = 3;
/// Marks that are further apart are not laid out in one excerpt, which is padded line by line.
const WIDEST_EXCERPT_LINES: u32 = 10_000;

/// A labelled place.
struct SourceMark<'a> {
    location: &'a Location,
    label: String,
    kind: AnnotationKind,
}

pub fn finding(finding: &Finding) -> String {
    let level = if finding.severity == Severity::Warning { Level::WARNING } else { Level::ERROR };
    let title = level.primary_title(inert_line(&finding.message)).id(finding.kind.name());
    let mut group = Group::with_title(title);

    let primary = finding.location.iter().map(|location| SourceMark {
        location,
        label: finding.label.clone(),
        kind: AnnotationKind::Primary,
    });
    let related = finding.related.iter().map(|related| SourceMark {
        location: &related.location,
        label: related.full_label(),
        kind: AnnotationKind::Context,
    });
    let (in_source, sourceless): (Vec<SourceMark>, Vec<SourceMark>) =
        primary.chain(related).partition(|mark| mark.location.source_line().is_some());

    let mut by_file: Vec<Vec<SourceMark>> = Vec::new();
    for mark in in_source {
        let is_near = |first: &Location| {
            first.file == mark.location.file
                && first.line.abs_diff(mark.location.line) < WIDEST_EXCERPT_LINES
        };
        match by_file.iter_mut().find(|marks| is_near(marks[0].location)) {
            Some(marks) => marks.push(mark),
            None => by_file.push(vec![mark]),
        }
    }
    group = group.elements(by_file.iter().map(|marks| excerpt(marks)));

    let unplaced = finding.location.is_none().then(|| finding.label.clone());
    let places = sourceless.iter().map(|SourceMark { location, label, .. }| {
        format!("{}:{}: {label}", location.file, location.line)
    });
    let notes = unplaced.into_iter().chain(places).chain(finding.notes.iter().cloned());
    let notes = notes.chain(symptoms(finding));
    let notes = notes.map(|note| Level::NOTE.message(inert_line(&note).into_owned()));
    let help = finding.help.iter().map(|help| Level::HELP.message(inert_in_log(help)));
    let rendered = Renderer::styled().render(&[group.elements(notes).elements(help)]);
    // The lines of source have kept their columns until now.
    without_bracket_commands(rendered.into()).into_owned()
}

fn symptoms(finding: &Finding) -> Option<String> {
    let named = finding.hides.iter().take(MOST_SYMPTOMS).map(|symptom| match &symptom.site {
        Some(site) => format!("{} at {site}", symptom.kind),
        None => symptom.kind.to_string(),
    });
    let rest = finding.hides.len().saturating_sub(MOST_SYMPTOMS);
    let all = Vec::from_iter(named.chain((rest > 0).then(|| format!("and {rest} more"))));
    (!all.is_empty())
        .then(|| format!("not shown, since it may follow from this: {}", all.join(", ")))
}

/// Lays out the marks of one file. The lines between their excerpts are blank, and are folded away.
fn excerpt(marks: &[SourceMark]) -> Element<'static> {
    let mut lines: BTreeMap<u32, &str> = BTreeMap::new();
    for excerpt in marks.iter().filter_map(|mark| mark.location.excerpt.as_ref()) {
        lines.extend((excerpt.first_line..u32::MAX).zip(excerpt.lines.iter().map(String::as_str)));
    }
    let first = lines.keys().next().copied().unwrap_or(1);
    let (mut source, mut spans, mut at) = (String::new(), BTreeMap::new(), first);
    for (&number, text) in &lines {
        source.extend((at..number).map(|_| '\n'));
        let start = source.len();
        // One character for one, so that columns stay right.
        source
            .extend(text.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c }));
        spans.insert(number, start..source.len());
        at = number;
    }

    let mut annotations = Vec::new();
    for SourceMark { location, label, kind } in marks {
        let Some(line) = spans.get(&location.line) else { continue };
        let span = columns(&source, line.clone(), location);
        annotations.push(kind.span(span).label(inert_line(label).into_owned()));
    }
    if marks[0].location.generated {
        annotations.extend(spans.into_values().map(|line| AnnotationKind::Visible.span(line)));
    }
    let path = inert_line(&marks[0].location.file).into_owned();
    Snippet::source(source).line_start(first as usize).path(path).annotations(annotations).into()
}

fn columns(source: &str, line: Range<usize>, location: &Location) -> Range<usize> {
    let offset = |column: u32| {
        let character = source[line.clone()].char_indices().nth(column.saturating_sub(1) as usize);
        character.map_or(line.end, |(offset, _)| line.start + offset)
    };
    offset(location.column)..offset(location.end_column.max(location.column))
}

/// All that there is to say about a test: what it printed, its findings and why it failed.
pub fn test(test: &TestReport) -> String {
    let mut parts = Vec::new();
    if !test.output.trim().is_empty() {
        parts.push(inert_in_log(test.output.trim_matches('\n')));
    }
    let mut shown: Vec<&Finding> = test.shown().collect();
    shown.sort_by_key(|finding| !finding.fails_its_test());
    parts.extend(shown.iter().take(MOST_SHOWN).map(|shown| finding(shown)));
    let unshown = (shown.len().saturating_sub(MOST_SHOWN) as u64).saturating_add(test.omitted);
    if unshown > 0 {
        parts.push(remark(Level::NOTE, &format!("{} not shown", counted(unshown, "more finding"))));
    }
    parts.extend(test.failures.iter().map(|failure| remark(Level::ERROR, failure)));
    if let (Some(seed), Status::Failed) = (test.seed, test.status) {
        parts.push(remark(Level::HELP, &format!("`--seed {seed}` repeats this run")));
    }
    parts.join("\n\n")
}

fn remark(level: Level<'_>, text: &str) -> String {
    Renderer::styled().render(&[Group::with_title(level.secondary_title(inert_in_log(text)))])
}
