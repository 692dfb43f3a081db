//! Decides which of a test's faults count against it.

use gpusan_core::harness::Annotation;
use gpusan_core::{Kind, Severity};
use gpusan_report::suppress::Suppressions;
use gpusan_report::{Excuse, Finding, Rules};

use super::Subject;

pub struct SubjectRules<'a> {
    pub suppressions: &'a Suppressions,
    pub subject: &'a Subject,
    pub annotation: Option<&'a Annotation>,
}

impl Rules for SubjectRules<'_> {
    fn apply(&self, finding: &mut Finding, is_in_check: bool) {
        let (kind, options) = (finding.kind, &self.subject.options);
        let names = |kinds: &Option<Vec<Kind>>| kinds.as_ref().is_some_and(|it| it.contains(&kind));
        if names(&options.deny) {
            finding.severity = Severity::Error;
        }
        finding.place_in_test(&self.subject.name);
        let suppressed = self.suppressions.excuse(finding, &self.subject.name);
        finding.excuse = suppressed.or(match self.annotation {
            _ if names(&options.allow) => Some(Excuse::Allowed),
            // The rest are about the test's verdict, in which such a finding has no part.
            _ if is_in_check => None,
            Some(annotation) if annotation.forgives(kind) => Some(Excuse::Allowed),
            _ if options.write_baseline.is_some() => Some(Excuse::Baseline),
            None if options.only_annotated == Some(true) => Some(Excuse::Unannotated),
            _ => None,
        });
    }

    fn expects(&self, finding: &Finding) -> bool {
        let expected = self.annotation.into_iter().flat_map(|annotation| &annotation.expect);
        !finding.is_suppressed() && expected.into_iter().any(|name| name == finding.kind.name())
    }
}
