//! Which symptoms are hidden, once it is known which faults fail their test.

use std::collections::{BTreeMap, HashMap};

use super::{Link, ObservationId};

/// For each symptom, how many of its occurrences are hidden behind which shown fault.
///
/// `errors` has the count of each observation that fails its test; no other hides anything. A symptom
/// of a hidden symptom is put down to the first cause. Where faults only follow from each other, the
/// earliest of them is shown, so something that fails the test always is.
pub fn hidden(
    errors: &BTreeMap<ObservationId, u64>,
    links: &[Link],
) -> BTreeMap<ObservationId, Vec<(ObservationId, u64)>> {
    let mut by_cause = HashMap::<ObservationId, Vec<usize>>::new();
    let mut explained = HashMap::<ObservationId, u64>::new();
    for (index, link) in links.iter().enumerate() {
        let causes = Vec::from_iter(link.causes.iter().filter(|it| errors.contains_key(it)));
        causes.iter().for_each(|&&cause| by_cause.entry(cause).or_default().push(index));
        if !causes.is_empty() {
            let sum = explained.entry(link.symptom).or_default();
            *sum = sum.saturating_add(link.count);
        }
    }

    let is_first_cause = |id: &ObservationId| explained.get(id).is_none_or(|&sum| sum < errors[id]);
    let (first_causes, symptoms): (Vec<_>, Vec<_>) =
        errors.keys().copied().partition(is_first_cause);
    let mut hidden = BTreeMap::<ObservationId, Vec<_>>::new();
    let mut is_spent = vec![false; links.len()];
    for root in first_causes.into_iter().chain(symptoms) {
        if !is_first_cause(&root) && hidden.contains_key(&root) {
            continue;
        }
        let mut reached = vec![root];
        while let Some(cause) = reached.pop() {
            for index in by_cause.remove(&cause).unwrap_or_default() {
                let Link { symptom, count, .. } = links[index];
                if std::mem::replace(&mut is_spent[index], true) || symptom == root {
                    continue;
                }
                hidden.entry(symptom).or_default().push((root, count));
                if errors.contains_key(&symptom) && !is_first_cause(&symptom) {
                    reached.push(symptom);
                }
            }
        }
    }
    hidden
}
