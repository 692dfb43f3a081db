//! Findings in the manner of rustc's errors. The text is styled; the stream drops that if need be.

use std::collections::BTreeMap;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Renderer, Snippet};
use gpusan_core::Severity;

use super::picture;
use crate::messages::THIS_LAUNCH;
use crate::text::{counted, inert_in_log, inert_line, without_bracket_commands};
use crate::{Finding, Location, Related, Status, TestReport, faults};

/// How many findings of one test are shown in full.
const MOST_SHOWN: usize = 20;
/// How many more lines of one fault are marked.
const MOST_LINES: usize = 12;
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

/// The findings of one of the [`faults`], as one.
pub fn fault(lines: &[&Finding]) -> String {
    let Some((&head, rest)) = lines.split_first() else { return String::new() };
    let (mut whole, mut has_more) = (head.clone(), false);
    for line in rest {
        let is_race = line.sites().count() > 1;
        let label =
            if is_race { "also races here".into() } else { format!("also: {}", line.message) };
        let sites = line.sites().map(|site| Related::aside(site.clone(), &label));
        for place in sites.chain(line.related.iter().filter(|it| !it.other_side).cloned()) {
            let at = |location: &Location| location.position() == place.location.position();
            let is_marked = whole.sites().any(at)
                || whole.related.iter().any(|it| at(&it.location) && it.label == place.label);
            match whole.related.len() < head.related.len() + MOST_LINES {
                _ if is_marked => {}
                true => whole.related.push(place),
                false => has_more = true,
            }
        }
        whole.hides.extend(line.hides.iter().filter(|it| !head.hides.contains(it)).cloned());
    }
    whole.notes.extend(has_more.then(|| "more lines fail for the same reason".to_owned()));
    finding(&whole)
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
    let notes = notes.chain(symptoms(finding)).map(|note| inert_line(&note).into_owned());
    let notes = notes.chain(picture::notes(&finding.picture)).map(|it| Level::NOTE.message(it));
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
    test_among_others(test, |_| None)
}

/// The same, but brief about each fault for which `shown_with` names another test.
pub fn test_among_others(
    test: &TestReport,
    mut shown_with: impl FnMut(&[&Finding]) -> Option<String>,
) -> String {
    let mut parts = Vec::new();
    if !test.output.trim().is_empty() {
        parts.push(inert_in_log(test.output.trim_matches('\n')));
    }
    let mut shown = faults(test.shown());
    shown.sort_by_key(|lines| lines[0].prominence());
    parts.extend(shown.iter().take(MOST_SHOWN).map(|lines| match shown_with(lines) {
        Some(other) => reminder(lines[0], &other),
        None => fault(lines),
    }));
    let unshown = (shown.len().saturating_sub(MOST_SHOWN) as u64).saturating_add(test.omitted);
    if unshown > 0 {
        parts.push(remark(Level::NOTE, &format!("{} not shown", counted(unshown, "more finding"))));
    }
    parts.extend(test.failures.iter().map(|failure| remark(Level::ERROR, failure)));
    parts.extend(test.notes.iter().map(|note| remark(Level::NOTE, &inert_line(note))));
    if let (Some(seed), Status::Failed) = (test.seed, test.status) {
        parts.push(remark(Level::HELP, &format!("`--seed {seed}` repeats this run")));
    }
    parts.join("\n\n")
}

/// A finding without its source, which is shown with the `other` test.
fn reminder(whole: &Finding, other: &str) -> String {
    let place = whole.location.as_ref().map(|it| format!("at {}:{}, ", it.file, it.line));
    let label = format!("{}as shown in full for `{other}`", place.unwrap_or_default());
    let notes = whole.notes.iter().filter(|it| it.starts_with(THIS_LAUNCH)).cloned().collect();
    let (related, help, hides, picture) = Default::default();
    finding(&Finding {
        location: None,
        label,
        related,
        notes,
        help,
        hides,
        picture,
        ..whole.clone()
    })
}

fn remark(level: Level<'_>, text: &str) -> String {
    Renderer::styled().render(&[Group::with_title(level.secondary_title(inert_in_log(text)))])
}
