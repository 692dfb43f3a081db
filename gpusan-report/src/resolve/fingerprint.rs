//! The names by which a baseline knows a fault. They are made of what lines say rather than of where
//! they are, so that lines may move. Users have stored them, so they must not change.

use std::collections::HashMap;

use gpusan_core::fault::Fault;
use gpusan_core::protocol::{Observation, Operation};

use super::stack::{Placed, Placer, Stack};
use crate::text::stable_hash;
use crate::transcript::Entry;
use crate::{Finding, Location, Transcript, names};

/// Names the faulty line. `function` holds it.
pub fn of(finding: &Finding, function: &str) -> String {
    let mut sites: Vec<String> = finding.sites().map(content).collect();
    sites.sort();
    let identity = [finding.kind.name(), function, &finding.distinction];
    format!("{:016x}", stable_hash(identity.into_iter().chain(sites.iter().map(String::as_str))))
}

fn content(site: &Location) -> String {
    let line = site.source_line().unwrap_or_default();
    let code = line.split("//").next().unwrap_or_default();
    format!("{}:{}", site.portable_file(), code.split_whitespace().collect::<String>())
}

/// Tells apart equal lines of one function, which must be given from the top.
pub fn number_equals<'a>(fingerprints: impl Iterator<Item = &'a mut String>) {
    let mut copies: HashMap<String, u32> = HashMap::new();
    for fingerprint in fingerprints {
        let copy = copies.entry(fingerprint.clone()).or_default();
        *copy += 1;
        if *copy > 1 {
            *fingerprint += &format!("-{copy}");
        }
    }
}

/// Names how the program came to the faulty line: through which kernels and callers, and with memory
/// from which allocation. Gives a key, and a description for people who review a baseline.
pub fn call_path(placer: &mut Placer, transcript: &Transcript, seen: &Entry) -> (String, String) {
    let Observation { fault, threads, operation, other_operation, allocated, .. } =
        &seen.observation;
    let launch = placer.host(&operation.call, transcript);
    let other_threads = match fault {
        Fault::DataRace { other, .. } => Some(other),
        _ => None,
    };
    let in_kernel = threads.iter().chain(other_threads);
    let mut stacks: Vec<Vec<String>> = in_kernel
        .map(|threads| placer.device(&threads.site, (transcript, seen.pid), &launch))
        .map(|stack| own_frames(&stack).map(frame_key).collect())
        .collect();

    let mut calls = Vec::new();
    for Operation { call, kernel, .. } in [operation].into_iter().chain(other_operation) {
        let actor = kernel.as_ref().map(|kernel| names::function(&kernel.name));
        let actor = actor.unwrap_or_else(|| names::call(&call.function).to_owned());
        let stack = placer.host(call, transcript);
        let callers = Vec::from_iter(own_frames(&stack).filter_map(function));
        calls.push([actor.clone()].into_iter().chain(callers).collect::<Vec<_>>().join(" < "));
        stacks.push([actor].into_iter().chain(own_frames(&stack).map(frame_key)).collect());
    }
    // Which side of a race came first is the schedule's choice.
    stacks.sort();
    calls.sort();
    let allocation = allocated.as_ref().map(|call| placer.host(call, transcript));
    stacks.extend(allocation.map(|stack| own_frames(&stack).map(frame_key).collect()));
    stacks.extend(
        fault.object().and_then(|it| it.name.as_deref()).map(|it| vec![names::function(it)]),
    );

    let stacks: Vec<String> = stacks.iter().map(|frames| frames.join("\n")).collect();
    (format!("{:016x}", stable_hash(stacks.iter().map(String::as_str))), calls.join("; "))
}

/// The frames that are most the user's own, or all where none has a line. It stops at the test
/// harness, which calls a test in one way or another as its flags say.
fn own_frames(stack: &Stack) -> impl Iterator<Item = &Placed> {
    let ownership = stack.ownership();
    let frames = stack.0.iter().take_while(|frame| crate_of(frame).as_deref() != Some("test"));
    frames.filter(move |frame| frame.ownership() == ownership)
}

fn crate_of(frame: &Placed) -> Option<String> {
    frame.function.as_deref().and_then(names::crate_of)
}

/// A doctest's functions are named by its line or its number, so they count as nameless.
fn function(frame: &Placed) -> Option<String> {
    let is_doctest =
        crate_of(frame).is_some_and(|it| it == "rust_out" || it.starts_with("doctest_bundle_"));
    frame.function.as_deref().filter(|_| !is_doctest).map(names::function)
}

fn frame_key(frame: &Placed) -> String {
    let line = frame.location().as_ref().map(content);
    format!("{} {}", function(frame).unwrap_or_default(), line.unwrap_or_default())
}
