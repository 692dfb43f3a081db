//! The text that users commit as snapshots. It must not change between releases.

use super::level;
use crate::text::on_one_line;
use crate::{Finding, Location};

/// A finding's kind, sites and object, without anything that depends on the machine or the run.
pub fn snapshot(finding: &Finding) -> String {
    let place = |location: &Location| format!("{}:{}", location.portable_file(), location.line);
    let mut lines =
        vec![format!("{}[{}]: {}", level(finding.severity), finding.kind, finding.summary)];
    lines.extend(finding.location.iter().map(|location| format!("  at {}", place(location))));
    // Callers come and go with inlining and tail calls, and waiting groups with the schedule.
    let is_stable = |label: &str| !matches!(label, "called from here" | "also stuck here");
    for related in finding.related.iter().filter(|it| !it.aside && is_stable(&it.label)) {
        lines.push(format!("  {}: {}", related.label, place(&related.location)));
    }
    lines.dedup();
    lines.iter().map(|line| on_one_line(line)).collect::<Vec<_>>().join("\n")
}
