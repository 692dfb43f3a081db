//! One fault is one finding: merges repeats by kind and site, and gives each a fingerprint.

use std::cmp::Reverse;
use std::collections::HashMap;

use gpusan_core::Kind;

use super::describe::Draft;
use crate::text::{counted, stable_hash};
use crate::{Finding, Location};

/// How many other faults at one site are mentioned.
const MOST_VARIANTS: usize = 3;

pub fn merge(drafts: impl Iterator<Item = Draft>) -> Vec<Finding> {
    let (mut groups, mut group_of) = (Vec::<Vec<Draft>>::new(), HashMap::new());
    for draft in drafts {
        let sites = draft.finding.sites().map(|site| (site.file.clone(), site.line));
        let mut sites: Vec<_> = sites.collect();
        sites.sort();
        let key = (draft.finding.kind, sites, draft.distinction.clone());
        let group = *group_of.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(draft);
    }
    let mut findings: Vec<Finding> = groups.into_iter().map(combine).collect();
    tell_twins_apart(&mut findings);
    findings
}

fn combine(mut group: Vec<Draft>) -> Finding {
    // The order in which threads fault depends on the schedule, and that of host calls does not.
    group.sort_by_cached_key(|Draft { finding, thread, .. }| {
        let in_kernel =
            thread.map(|thread| (finding.summary.clone(), thread, finding.message.clone()));
        (Reverse(finding.severity), in_kernel)
    });
    let sum = |part: fn(&Draft) -> u64| group.iter().map(part).fold(0, u64::saturating_add);
    let (count, leaked_bytes) = (sum(|draft| draft.finding.count), sum(|draft| draft.leaked_bytes));
    group.dedup_by(|later, earlier| later.finding.summary == earlier.finding.summary);

    let first = group.remove(0);
    let fingerprint = fingerprint(&first);
    let mut finding = Finding { count, fingerprint, ..first.finding };
    if count > 1 {
        finding.label += &match first.thread {
            Some(_) => format!(", and {} more", count - 1),
            None => format!(", {count} times"),
        };
    }
    if finding.kind != Kind::Leak {
        let variants = group.iter().take(MOST_VARIANTS);
        finding.notes.extend(variants.map(|draft| format!("also here: {}", draft.finding.message)));
    } else if count > 1 {
        finding.notes.push(format!("{} leaked here in all", counted(leaked_bytes, "byte")));
    }
    finding
}

/// Made of what a site says rather than of where it is, so that lines may move.
fn fingerprint(draft: &Draft) -> String {
    let content = |site: &Location| {
        let line = site.source_line().unwrap_or_default();
        let code = line.split("//").next().unwrap_or_default();
        format!("{}:{}", site.portable_file(), code.split_whitespace().collect::<String>())
    };
    let finding = &draft.finding;
    let mut sites: Vec<String> = finding.sites().map(content).collect();
    sites.sort();
    let identity = [finding.kind.name(), &draft.function, &draft.distinction];
    format!("{:016x}", stable_hash(identity.into_iter().chain(sites.iter().map(String::as_str))))
}

/// Numbers the findings on equal lines of one function, from the top.
fn tell_twins_apart(findings: &mut [Finding]) {
    let mut in_order: Vec<&mut Finding> = findings.iter_mut().collect();
    in_order
        .sort_by_cached_key(|finding| finding.sites().map(|site| site.line).collect::<Vec<_>>());
    let mut copies: HashMap<String, u32> = HashMap::new();
    for finding in in_order {
        let copy = copies.entry(finding.fingerprint.clone()).or_default();
        *copy += 1;
        if *copy > 1 {
            finding.fingerprint += &format!("-{copy}");
        }
    }
}
