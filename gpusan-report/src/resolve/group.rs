//! Which findings of a test are lines of one fault.
//!
//! They stay findings of their own, so that rules, baselines and snapshots see each line as before.
//! Only what people read puts them together.

use std::cmp::Reverse;

use gpusan_core::fault::{Fault, Missing, Object};
use gpusan_core::protocol::Observation;

use crate::Finding;

/// More findings than this are a flood, and comparing each with each would take long.
const MOST_COMPARED: usize = 256;

/// A finding, and the occurrence that it shows.
pub type Shown<'a> = (Finding, &'a Observation);

/// Gives the findings of each such fault the fingerprint of the one that is to lead.
pub fn assign(all: &mut [Shown]) {
    let mut free = Vec::from_iter(0..all.len().min(MOST_COMPARED));
    while !free.is_empty() {
        let (mut members, mut next) = (vec![free.remove(0)], 0);
        while let Some(&member) = members.get(next) {
            members
                .extend(free.extract_if(.., |other| have_one_reason(&all[member], &all[*other])));
            next += 1;
        }
        // What cures a race between warps also cures one within a warp.
        let rank = |&&index: &&usize| (!all[index].0.is_within_warp, Reverse(index));
        let Some(&head) = members.iter().max_by_key(rank).filter(|_| members.len() > 1) else {
            continue;
        };
        let Finding { fingerprint, help, is_within_warp, .. } = all[head].0.clone();
        for member in members {
            let finding = &mut all[member].0;
            finding.group = Some(fingerprint.clone());
            if finding.is_within_warp && !is_within_warp {
                finding.help.clone_from(&help);
            }
        }
    }
}

fn have_one_reason((a, first): &Shown, (b, second): &Shown) -> bool {
    let verdict = |it: &Finding| (it.kind, it.severity, it.excuse.clone(), it.kernel.clone());
    if verdict(a) != verdict(b) || a.kernel.is_none() {
        return false;
    }
    let object = |seen: &Observation| {
        seen.fault.object().map(|it: &Object| (it.allocation, it.name.clone()))
    };
    let is_one_object = object(first).is_some() && object(first) == object(second);
    let launch = |seen: &Observation| {
        Some((seen.operation.launch.as_ref()?.number, seen.operation.call.clone()))
    };
    let is_one_launch = launch(first).is_some() && launch(first) == launch(second);
    let lowest = |seen: &Observation| seen.threads.as_ref().map(|threads| threads.lowest);
    match (&first.fault, &second.fault) {
        (&Fault::DataRace { missing: one, .. }, &Fault::DataRace { missing: other, .. }) => {
            let shares_line =
                a.sites().any(|it| b.sites().any(|site| site.position() == it.position()));
            match [one, other] {
                [Missing::WarpSync, Missing::WarpSync] => shares_line || is_one_object,
                [Missing::WarpSync | Missing::Barrier, Missing::WarpSync | Missing::Barrier] => {
                    shares_line
                }
                _ => one == other && shares_line && is_one_object,
            }
        }
        // The same threads go wrong on each line, as they do past a guard that is missing.
        (
            Fault::OutOfBounds { .. } | Fault::OutsideView { .. } | Fault::InvalidAddress { .. },
            _,
        ) => {
            is_one_launch
                && lowest(first) == lowest(second)
                && a.count == b.count
                && a.help == b.help
        }
        (
            Fault::UseAfterFree { .. } | Fault::UninitializedUse { .. } | Fault::Misaligned { .. },
            _,
        ) => is_one_launch && is_one_object,
        _ => false,
    }
}
