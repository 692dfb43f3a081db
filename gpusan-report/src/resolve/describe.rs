//! Makes a finding of one observation.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gpusan_core::clue::Clue;
use gpusan_core::fault::{Fault, Missing};
use gpusan_core::protocol::{Observation, Operation};
use gpusan_core::site::{DeviceSite, HostCall, SourceFrame};
use gpusan_core::{Kind, Severity, policy};

use super::fingerprint;
use super::stack::{Placed, Placer, Stack};
use crate::messages::{self, Wording};
use crate::picture::Picture;
use crate::source::{Ownership, parameter_names};
use crate::transcript::Entry;
use crate::{Finding, Frame, Location, Related, Transcript, names};

/// How many callers of a place are shown.
const SHOWN_CALLERS: usize = 3;
const MOST_FRAMES: usize = 48;

/// The label does not count repeats yet, and the fingerprint is not yet told from its equals.
pub fn describe(placer: &mut Placer, transcript: &Transcript, seen: &Entry) -> Finding {
    let mut observation = with_sides_in_order(&seen.observation).into_owned();
    name_arguments(&mut observation, placer, (transcript, seen.pid));
    let observation = &observation;
    let Observation { fault, threads, operation, .. } = observation;
    let Wording { message, summary, action, places, asides, call_asides, notes, help } =
        messages::word(observation);
    let host = placer.host(&operation.call, transcript);
    let mut on_device = |site: &DeviceSite| placer.device(site, (transcript, seen.pid), &host);
    let device = threads.as_ref().map(|threads| on_device(&threads.site)).unwrap_or_default();
    let is_on_device = device.chosen().is_some();
    // A kernel that is all the toolkit's, such as Thrust's, is the doing of whoever launched it.
    let is_toolkits = device.ownership() == Some(Ownership::Platform);
    let is_at_launch = is_toolkits && host.ownership() > device.ownership();
    let primary = if is_on_device && !is_at_launch { &device } else { &host };
    let kernel = operation.kernel.as_ref().map(|kernel| names::function(&kernel.name));
    let call = names::call(&operation.call.function);

    let actor = match (threads, &kernel) {
        (Some(threads), _) => messages::threads(threads.lowest, 1),
        (None, Some(kernel)) => format!("the launch of `{kernel}`"),
        (None, None) if call.is_empty() => "the host".to_owned(),
        (None, None) => format!("`{call}`"),
    };
    let mut finding = Finding {
        kind: fault.kind(),
        severity: policy::severity(fault),
        message,
        fingerprint: String::new(),
        location: primary.location(),
        related: Vec::new(),
        summary,
        label: format!("{action}{actor}"),
        notes,
        help,
        count: observation.count,
        kernel,
        call: call.to_owned(),
        stack: frames(&device, &host),
        excuse: None,
        call_paths: BTreeMap::new(),
        hides: Vec::new(),
        launch: operation.launch.as_ref().map(messages::launch_report),
        picture: Picture::of(observation),
        group: None,
        is_within_warp: matches!(fault, Fault::DataRace { missing: Missing::WarpSync, .. }),
        follows_failed_call: observation.clues.iter().any(|it| matches!(it, Clue::FreeRefused(_))),
        distinction: String::new(),
        origin: String::new(),
        has_guessed_line: false,
    };
    if let Some(site) = threads.as_ref().map(|threads| &threads.site).filter(|site| site.is_merged)
    {
        finding.help.push("the optimiser may have merged this access with one on another line; `--deep` keeps them apart".into());
        let is_from_nvrtc =
            |frame: &SourceFrame| transcript.source(seen.pid, &frame.file).is_some();
        finding.has_guessed_line = site.frames.iter().any(is_from_nvrtc);
    }
    if is_toolkits && policy::is_tolerated_in_toolkit(fault) {
        finding.severity = Severity::Warning;
        finding
            .notes
            .push("the CUDA toolkit's own kernel does this, and a card honours the flag".into());
    }
    let mut is_used_in_toolkit = || match fault {
        Fault::UninitializedUse { used_at, .. } => {
            on_device(used_at).ownership() == Some(Ownership::Platform)
        }
        _ => false,
    };
    if is_toolkits && policy::is_toolkits_own_scratch(fault) && is_used_in_toolkit() {
        finding.severity = Severity::Warning;
        finding.help.clear();
        finding.notes.push(
            "this is the library's own storage; it computes on the unused part of a tile and drops the result".into(),
        );
    }
    let launcher = host.0.iter().filter_map(Placed::ownership).find(|it| *it > Ownership::Platform);
    if launcher == Some(Ownership::Dependency) && policy::is_tolerated_in_dependency(fault) {
        finding.severity = Severity::Warning;
        finding
            .notes
            .push("a dependency makes this launch, and the driver ignores the surplus".into());
    }
    let mut distinction = match finding.kind {
        Kind::Unchecked | Kind::ApiError => finding.summary.clone(),
        _ => String::new(),
    };

    for place in places {
        let location = on_device(&place.site).location();
        if location.is_none() {
            let line = place.site.ptx_line;
            finding.notes.push(format!("{}{} (line {line} of the PTX)", place.label, place.detail));
        }
        let other_side = finding.kind == Kind::DataRace;
        finding.related.extend(related(location, place.label, place.detail, other_side));
    }
    add_callers(&mut finding, primary);
    if is_at_launch {
        finding.related.extend(related(
            device.location(),
            "in the library's kernel",
            String::new(),
            false,
        ));
    } else if is_on_device {
        add_launch(&mut finding, operation, &host);
    } else if let Some(threads) = threads {
        let (kernel, line) = (finding.kernel.as_deref().unwrap_or_default(), threads.site.ptx_line);
        distinction += &format!("{kernel}:{line}");
        finding.notes.push(format!("it happened in `{kernel}`, at line {line} of the PTX"));
        finding.help.push("the kernel has no line info here; compile it with `-lineinfo`".into());
    }
    add_host_places(&mut finding, observation, |call| placer.host(call, transcript).location());
    for (site, label) in asides {
        let location = placer.device(&site, (transcript, seen.pid), &host).location();
        finding.related.extend(location.map(|location| Related::aside(location, label)));
    }
    for (call, label) in call_asides {
        let stack = placer.host(&call, transcript);
        finding.related.extend(stack.location().map(|location| Related::aside(location, label)));
        add_helpers_callers(&mut finding, &stack, "called from here");
    }
    let allocated = observation.allocated.as_ref().filter(|_| finding.kind != Kind::Leak);
    for (call, label) in
        [(allocated, "allocated in this call"), (observation.freed.as_ref(), "freed in this call")]
    {
        call.inspect(|call| {
            add_helpers_callers(&mut finding, &placer.host(call, transcript), label)
        });
    }
    if finding.location.is_none() {
        distinction += &finding.stack.iter().map(|frame| &*frame.function).collect::<String>();
        finding.notes.extend(unplaced_stack(&finding.stack));
    }

    let function = primary.chosen_frame().and_then(|frame| frame.function.as_deref());
    let function = function.map(names::function).or(finding.kernel.clone()).unwrap_or_default();
    finding.distinction = distinction;
    finding.origin = origin(observation, &finding);
    finding.fingerprint = fingerprint::of(&finding, &function);
    finding.call_paths.extend([fingerprint::call_path(placer, transcript, seen)]);
    finding
}

/// What tells apart different mistakes that show at one call, as in a helper that every test downloads with.
fn origin(seen: &Observation, finding: &Finding) -> String {
    let writers = seen.clues.iter().filter_map(|clue| match clue {
        Clue::Writer { by, .. } => {
            Some(by.kernel.as_ref().map_or(&*by.call.function, |it| &it.name))
        }
        _ => None,
    });
    match seen.fault {
        Fault::UninitializedCopy { .. } => Vec::from_iter(writers).join(" "),
        Fault::ApiError { .. } => {
            let words = finding.message.split(' ');
            words.filter(|word| !word.starts_with(|it: char| it.is_ascii_digit())).collect()
        }
        _ => String::new(),
    }
}

/// Looks for the names that launches lack in the faulty kernel's file, and in that of each launch.
fn name_arguments(seen: &mut Observation, placer: &mut Placer, process: (&Transcript, u32)) {
    let site = seen.threads.as_ref().map(|threads| threads.site.clone()).unwrap_or_default();
    let faulty = seen.operation.kernel.as_ref().map(|kernel| kernel.name.clone());
    for Operation { call, kernel, launch } in seen.operations_mut() {
        let (Some(kernel), Some(launch)) = (kernel, launch) else { continue };
        if launch.arguments.iter().all(|argument| argument.name.is_some()) {
            continue;
        }
        let host = placer.host(call, process.0);
        let device = placer.device(&site, process, &host);
        let line = device.0.last().and_then(Placed::location).map(|it| it.line);
        let line = line.filter(|_| faulty.as_ref() == Some(&kernel.name));
        let (kernel, count) = (names::variable(&kernel.name), launch.arguments.len());
        let sources = [(device.0.last(), line), (host.chosen_frame(), None)];
        let found = sources
            .into_iter()
            .find_map(|(frame, line)| parameter_names(&frame?.source()?, (&kernel, count), line));
        for (argument, name) in launch.arguments.iter_mut().zip(found.into_iter().flatten()) {
            argument.name = Some(name);
        }
    }
}

/// Which side of a data race was noticed second depends on the schedule; the report must not.
fn with_sides_in_order(observation: &Observation) -> Cow<'_, Observation> {
    let mut ordered = Cow::Borrowed(observation);
    if let (Fault::DataRace { other, .. }, Some(threads)) =
        (&observation.fault, &observation.threads)
        && other.site < threads.site
        && let Observation {
            fault: Fault::DataRace { access, other_access, other, .. },
            threads: Some(threads),
            ..
        } = ordered.to_mut()
    {
        std::mem::swap(access, other_access);
        std::mem::swap(other, threads);
    }
    ordered
}

fn related(
    location: Option<Location>,
    label: impl Into<String>,
    detail: String,
    other_side: bool,
) -> Option<Related> {
    Some(Related { label: label.into(), detail, location: location?, other_side, aside: false })
}

/// The user's lines that led to a stack's location.
fn callers(stack: &Stack) -> Vec<Location> {
    let mut shown: Vec<Location> = stack.location().into_iter().collect();
    // A test's function is called from a closure that `#[test]` puts on its first line.
    let is_test_head = |location: &Location| {
        let line = location.source_line().unwrap_or_default().trim_start();
        line.starts_with("#[")
            || line.split(' ').take(3).any(|word| word == "fn") && line.ends_with('{')
    };
    for caller in stack.callers().filter_map(Placed::location).take(SHOWN_CALLERS) {
        if !is_test_head(&caller) && shown.iter().all(|known| known.position() != caller.position())
        {
            shown.push(caller);
        }
    }
    shown.into_iter().skip(1).collect()
}

fn add_callers(finding: &mut Finding, stack: &Stack) {
    for caller in callers(stack) {
        finding.related.extend(related(Some(caller), "called from here", String::new(), false));
    }
}

/// A helper's line is the same for every buffer, so its callers follow, as far as they are news.
fn add_helpers_callers(finding: &mut Finding, stack: &Stack, label: &str) {
    let is_new = |caller: &Location| {
        let known = finding.related.iter().map(|related| &related.location);
        known.chain(&finding.location).all(|known| known.position() != caller.position())
    };
    let news = Vec::from_iter(callers(stack).into_iter().filter(is_new));
    finding.related.extend(news.into_iter().map(|caller| Related::aside(caller, label)));
}

fn add_launch(finding: &mut Finding, launch: &Operation, host: &Stack) {
    let Some(kernel) = &launch.kernel else { return };
    let (name, shape) = (names::function(&kernel.name), messages::shape(kernel));
    match related(
        host.location(),
        format!("`{name}` launched here"),
        format!(" with {shape}"),
        false,
    ) {
        Some(launched) => finding.related.push(launched),
        None => finding.notes.push(format!("`{name}` was launched with {shape}")),
    }
    add_callers(finding, host);
    let instance = names::demangled(&kernel.name);
    if instance.contains('<') {
        finding.notes.push(format!("the kernel is `{instance}`"));
    }
}

fn add_host_places(
    finding: &mut Finding,
    observation: &Observation,
    mut locate: impl FnMut(&HostCall) -> Option<Location>,
) {
    if let Some(other) = &observation.other_operation {
        let actor = match &other.kernel {
            Some(kernel) => format!("the launch of `{}`", names::function(&kernel.name)),
            None => format!("`{}`", names::call(&other.call.function)),
        };
        let access = match &observation.fault {
            Fault::StreamRace { other_mode, .. } => messages::mode(*other_mode),
            Fault::HostRace { device_mode, .. } => messages::mode(*device_mode),
            _ => "access",
        };
        let label = format!("the earlier {access}, by {actor}");
        match related(locate(&other.call), &label, String::new(), true) {
            Some(other) => finding.related.push(other),
            None => finding.notes.push(label),
        }
    }
    // A leak's primary location is its allocation.
    let allocated = observation.allocated.as_ref().filter(|_| finding.kind != Kind::Leak);
    let mut add = |call: Option<&HostCall>, label: &str| {
        let location = call.and_then(&mut locate);
        finding.related.extend(related(location, label, String::new(), false));
    };
    add(allocated, "allocated here");
    add(observation.freed.as_ref(), "freed here");
}

fn frames(device: &Stack, host: &Stack) -> Vec<Frame> {
    let named = device.0.iter().chain(&host.0).filter_map(|placed| {
        let mangled = placed.function.as_deref()?;
        let crate_name = names::crate_of(mangled);
        let is_standard = matches!(crate_name.as_deref(), Some("std" | "core" | "alloc" | "test"));
        let is_noise = is_standard && placed.ownership() != Some(Ownership::Workspace);
        (!is_noise).then(|| Frame { function: names::function(mangled), crate_name })
    });
    let mut frames: Vec<Frame> = named.take(MOST_FRAMES).collect();
    frames.dedup();
    frames
}

fn unplaced_stack(stack: &[Frame]) -> Option<String> {
    let functions: Vec<_> =
        stack.iter().take(8).map(|frame| format!("`{}`", frame.function)).collect();
    let callers = functions.join(", from ");
    (!stack.is_empty()).then(|| format!("the program has no line info; called from {callers}"))
}
