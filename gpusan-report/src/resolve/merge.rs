//! One fault is one finding. Each occurrence meets the user's rules by itself; only then are symptoms
//! hidden and repeats merged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use gpusan_core::fault::Fault;
use gpusan_core::policy::RepeatKey;
use gpusan_core::policy::cascade::{self, Link, ObservationId};
use gpusan_core::site::ThreadId;
use gpusan_core::{Kind, Severity};

use super::{fingerprint, group};
use crate::text::counted;
use crate::{Finding, Symptom, Transcript};

/// How many other faults at one site are mentioned.
const MOST_VARIANTS: usize = 3;

/// The user's settings, as they bear on one occurrence.
pub trait Rules {
    /// Sets its severity and its excuse. `is_in_check` says that a `gpusan::check` has taken it.
    fn apply(&self, finding: &mut Finding, is_in_check: bool);

    /// Whether the test fails unless it has such a fault. Like one that fails the test, it then
    /// stands for its symptoms.
    fn expects(&self, finding: &Finding) -> bool;
}

/// Observations, each described by itself.
pub struct Occurrences<'a> {
    transcript: &'a Transcript,
    findings: BTreeMap<ObservationId, Finding>,
    links: Vec<Link>,
}

impl<'a> Occurrences<'a> {
    /// Describes the `wanted` observations, and all that they may follow from.
    pub fn new(
        transcript: &'a Transcript,
        wanted: &[ObservationId],
        mut describe: impl FnMut(ObservationId) -> Finding,
    ) -> Self {
        let (mut findings, mut links, mut due) = (BTreeMap::new(), Vec::new(), wanted.to_vec());
        while let Some(id) = due.pop() {
            findings.entry(id).or_insert_with(|| {
                for link in transcript.links_of(id) {
                    due.extend(&link.causes);
                    links.push(link);
                }
                describe(id)
            });
        }
        Self { transcript, findings, links }
    }

    /// The findings of the `wanted` observations, in the order in which they were first seen.
    pub fn into_findings(mut self, wanted: &[ObservationId], rules: &dyn Rules) -> Vec<Finding> {
        self.share_fingerprints();
        for (&id, finding) in &mut self.findings {
            rules.apply(finding, self.transcript.entry(id).is_in_check);
        }
        let hidden = self.hide_symptoms(rules);
        let shown = wanted.iter().copied().filter(|id| !hidden.contains(id));
        let groups = grouped(shown, |id| {
            let finding = &self.findings[id];
            (key(finding), finding.excuse.clone())
        });
        let mut all = Vec::from_iter(groups.into_iter().map(|group| self.combine(group)));
        group::assign(&mut all);
        all.into_iter().map(|(finding, _)| finding).collect()
    }

    fn lowest_thread(&self, id: ObservationId) -> Option<ThreadId> {
        self.transcript.entry(id).observation.threads.as_ref().map(|threads| threads.lowest)
    }

    /// The least of a finding's occurrences is the one shown. The order in which threads fault
    /// depends on the schedule, and that of host calls does not.
    fn rank(&self, id: ObservationId) -> impl Ord + use<> {
        let Finding { severity, summary, message, is_within_warp, .. } = &self.findings[&id];
        let fault = &self.transcript.entry(id).observation.fault;
        let other =
            if let Fault::DataRace { other, .. } = fault { Some(other.lowest) } else { None };
        // What cures a race between blocks or warps also cures a narrower one, but not the reverse.
        let narrowness =
            |own: ThreadId| (*is_within_warp, other.is_some_and(|other| other.block == own.block));
        let in_kernel = (self.lowest_thread(id))
            .map(|it| (summary.clone(), narrowness(it), it, other, message.clone()));
        // An access that leaves its allocation is worse than one that only leaves a view.
        (Reverse(*severity), matches!(fault, Fault::OutsideView { .. }), in_kernel)
    }

    /// Gives all occurrences at one site one fingerprint, whatever the rules will make of them.
    fn share_fingerprints(&mut self) {
        let mut sites = Vec::new();
        for group in grouped(self.findings.keys().copied(), |id| key(&self.findings[id])) {
            // Symptoms come and go with their causes, and must not renumber other faults.
            let is_symptom = |&id: &ObservationId| self.transcript.links_of(id).next().is_some();
            let first = group.iter().min_by_key(|&id| (is_symptom(id), self.rank(*id)));
            let first = first.expect("a group is not empty");
            let lines = Vec::from_iter(self.findings[first].sites().map(|site| site.line));
            sites.push((
                (is_symptom(first), lines),
                self.findings[first].fingerprint.clone(),
                group,
            ));
        }
        sites.sort_by(|a, b| a.0.cmp(&b.0));
        fingerprint::number_equals(sites.iter_mut().map(|(_, fingerprint, _)| fingerprint));
        for (_, fingerprint, group) in sites {
            group.iter().for_each(|id| self.get_mut(id).fingerprint.clone_from(&fingerprint));
        }
    }

    /// Moves the counts of symptoms to their causes, and gives the observations that have none left.
    fn hide_symptoms(&mut self, rules: &dyn Rules) -> BTreeSet<ObservationId> {
        let errors = self.findings.iter().filter(|(_, it)| {
            it.fails_its_test() || it.severity == Severity::Error && rules.expects(it)
        });
        let errors = errors.map(|(&id, finding)| (id, finding.count)).collect();
        let mut hidden = BTreeSet::new();
        for (id, causes) in cascade::hidden(&errors, &self.links) {
            for (cause, count) in causes {
                let symptom = self.get_mut(&id);
                symptom.count = symptom.count.saturating_sub(count);
                hidden.extend((symptom.count == 0).then_some(id));
                let symptom = Symptom::of(symptom, count);
                self.get_mut(&cause).hides.push(symptom);
            }
        }
        hidden
    }

    fn get_mut(&mut self, id: &ObservationId) -> &mut Finding {
        self.findings.get_mut(id).expect("each symptom and cause was described")
    }

    fn combine(&self, mut group: Vec<ObservationId>) -> group::Shown<'a> {
        group.sort_by_cached_key(|&id| self.rank(id));
        let mut all: Vec<&Finding> = group.iter().map(|id| &self.findings[id]).collect();
        let count = all.iter().map(|finding| finding.count).fold(0, u64::saturating_add);
        let mut hides = BTreeMap::<_, u64>::new();
        for Symptom { kind, site, count } in all.iter().flat_map(|finding| &finding.hides) {
            let total = hides.entry((*kind, site.clone())).or_default();
            *total = total.saturating_add(*count);
        }
        let mut finding = Finding {
            count,
            call_paths: all.iter().flat_map(|finding| finding.call_paths.clone()).collect(),
            hides: hides
                .into_iter()
                .map(|((kind, site), count)| Symptom { kind, site, count })
                .collect(),
            ..all[0].clone()
        };
        if count > 1 {
            finding.label += &match self.lowest_thread(group[0]) {
                Some(_) => format!(", and {} more", count - 1),
                None => format!(", {count} times"),
            };
        }
        if finding.kind != Kind::Leak {
            all.dedup_by_key(|finding| &finding.summary);
            let variants = all.iter().skip(1).take(MOST_VARIANTS);
            finding.notes.extend(variants.map(|variant| format!("also here: {}", variant.message)));
        } else if count > 1 {
            let bytes = group.iter().map(|&id| self.leaked_bytes(id)).fold(0, u64::saturating_add);
            finding.notes.push(format!("{} leaked here in all", counted(bytes, "byte")));
        }
        (finding, &self.transcript.entry(group[0]).observation)
    }

    fn leaked_bytes(&self, id: ObservationId) -> u64 {
        let observation = &self.transcript.entry(id).observation;
        match &observation.fault {
            Fault::Leak { object } => object.size.saturating_mul(observation.count),
            _ => 0,
        }
    }
}

fn key(finding: &Finding) -> (RepeatKey<Option<(String, u32)>>, String) {
    let mut sites = finding.sites().map(|site| (site.file.clone(), site.line));
    let key = RepeatKey::new(finding.kind, sites.next(), sites.next().map(Some));
    (key, finding.distinction.clone())
}

/// In the order of each group's first member.
fn grouped<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut group_of) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let group = *group_of.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(item);
    }
    groups
}
