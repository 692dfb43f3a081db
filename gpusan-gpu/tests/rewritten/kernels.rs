//! Each case in `kernels/` gives the findings that it is marked with, as the CPU back end words them.
//! It gives the same with its plan optimised and without.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{Fault, KernelFault};
use gpusan_core::launch::{Checks, Touched};
use gpusan_core::memory::{AllocationId, MemoryKind};
use gpusan_core::policy::cascade::{
    Cascade, ObservationId, Occurrence, Span, Traffic, Turn, hidden,
};
use gpusan_core::policy::severity;
use gpusan_core::site::DeviceSite;
use gpusan_core::{Kind, Severity};
use gpusan_gpu::Findings;

use crate::bench::{Bench, Source};

pub struct Case<'a> {
    pub name: &'a str,
    pub shape: [u32; 2],
    /// Each kind that a comment names, with its line.
    pub marks: BTreeSet<(Kind, u32)>,
}

pub fn cases(source: &Source) -> Vec<Case<'_>> {
    let (mut cases, mut marks) = (Vec::new(), BTreeSet::new());
    // A mark belongs to the next case that ends, so it may be in a function before it.
    let mut open = None;
    for (line, number) in source.text.lines().zip(1..) {
        if let Some((arguments, _)) =
            line.strip_prefix("CASE(").and_then(|rest| rest.split_once(')'))
        {
            let words: Vec<_> = arguments.split(", ").collect();
            open = Some((words[0], [1, 2].map(|index| words[index].parse().unwrap())));
        }
        let kind = line.rsplit_once("// ").and_then(|(_, comment)| Kind::from_name(comment));
        marks.extend(kind.map(|kind| (kind, number)));
        if let Some((name, shape)) = open.take_if(|_| line == "}") {
            cases.push(Case { name, shape, marks: std::mem::take(&mut marks) });
        }
    }
    cases
}

fn line(site: &DeviceSite) -> u32 {
    site.frames.iter().find(|frame| frame.file.ends_with(".cu")).map_or(0, |frame| frame.line)
}

fn errors(faults: &[KernelFault]) -> impl Iterator<Item = &KernelFault> {
    faults.iter().filter(|found| severity(&found.fault) == Severity::Error)
}

/// The errors that the policy does not put down to others.
fn shown(Findings { faults, effects, .. }: &Findings) -> Vec<KernelFault> {
    let span = |&allocation: &AllocationId| Span { allocation, bytes: 0..u64::MAX };
    let numbered = || (0..).map(ObservationId).zip(errors(faults));
    let mut cascade = Cascade::default();
    for (id, KernelFault { fault, at, cause, .. }) in numbered() {
        let object = fault.object().and_then(|object| object.allocation.as_ref()).map(span);
        let (fault, threads, poisoned_by) = (fault.clone(), Some(at.clone()), cause.clone());
        cascade.met(Turn(0), Occurrence { id, count: 1, fault, threads, poisoned_by, object });
    }
    let (stored, steered_by) =
        (effects.stored.iter().map(span).collect(), effects.steered_by.clone());
    cascade.finished(Turn(0), Traffic { stored, steered_by, ..Traffic::default() });
    let counts: BTreeMap<_, _> = numbered().map(|(id, _)| (id, 1)).collect();
    let hidden = hidden(&counts, &cascade.close(Turn(0)));
    numbered().filter(|(id, _)| !hidden.contains_key(id)).map(|(_, own)| own.clone()).collect()
}

/// The fault without what depends on the schedule.
fn steady(found: &KernelFault) -> String {
    let (mut frames, object) = (found.at.site.frames.clone(), found.fault.object());
    // A card knows only the first call of a recursion.
    frames.dedup_by_key(|frame| frame.function.clone());
    let details = match &found.fault {
        Fault::DataRace { missing, access, other_access, other, .. } => {
            format!(
                "{object:?} {missing:?} {access:?} {:?} {:?}",
                other_access.mode, other.site.frames
            )
        }
        Fault::UninitializedUse { used, .. } => format!("{object:?} {used:?}"),
        Fault::BarrierDivergence { split_warp, others } => {
            format!("{split_warp} {}", line(&others[0].site))
        }
        // Which lane moves which part of a matrix is not defined.
        Fault::OutOfBounds { access, .. } if frames[0].file.ends_with("mma.hpp") => {
            format!("{object:?} {access:?}")
        }
        fault => format!("{fault:?} {:?}", found.at.lowest),
    };
    // On a card, the host knows nothing of a block of the heap.
    let unknown = object.filter(|object| object.kind == MemoryKind::DeviceHeap);
    let details = unknown.map_or(details.clone(), |object| {
        details.replace(&format!("allocation: {:?}", object.allocation), "")
    });
    format!("{} {details} {frames:?}", found.fault.kind())
}

/// The case's errors must be those that it is marked with, and among those of the CPU back end.
fn compare(
    marks: &BTreeSet<(Kind, u32)>,
    found: &[KernelFault],
    on_cpu: &[KernelFault],
) -> Result<(), String> {
    let places: BTreeSet<_> =
        errors(found).map(|own| (own.fault.kind(), line(&own.at.site))).collect();
    if places != *marks {
        return Err(format!("found {places:?}, not {marks:?}"));
    }
    let known: BTreeSet<_> = errors(on_cpu).map(steady).collect();
    match errors(found).map(steady).find(|own| !known.contains(own)) {
        Some(other) => Err(format!("found\n{other}\nbut the CPU back end found\n{known:#?}")),
        None => Ok(()),
    }
}

/// Gives all the faults that a case meets, hidden ones too, and the length of its PTX.
fn check(
    case: &Case,
    source: &Source,
    checks: Checks,
    is_optimized: bool,
) -> Result<(BTreeSet<String>, u64), String> {
    let (mut bench, cpu) = (Bench::new(source), Bench::new(source));
    let (outcome, on_cpu) = cpu.launch_on_cpu(case.name, case.shape);
    let kernel = bench.kernel(case.name);
    let mut kernel = if is_optimized { kernel } else { kernel.without_optimization() };
    let (end, findings) = bench.launch(&mut kernel, case.shape, |request| {
        (request.checks, request.record_touched) = (checks, true);
    });
    compare(&case.marks, &shown(&findings), &on_cpu)?;
    let met =
        (findings.faults.iter().map(steady).collect(), bench.emulator.ptx_bytes.load(Relaxed));
    let buffers = [&cpu.counting, &cpu.zeros, &cpu.fresh].map(|buffer| buffer.id);
    let is_missed =
        |own: &&Touched| buffers.contains(&own.allocation) && !findings.touched.contains(own);
    match outcome.touched.iter().find(is_missed).filter(|_| checks.race) {
        _ if end != outcome.end => Err(format!("ended as {end:?}")),
        _ if !case.marks.is_empty() => Ok(met),
        Some(missed) => Err(format!("touched {:?}, without {missed:?}", findings.touched)),
        None if bench.contents() != cpu.contents() => Err("computed other results".to_owned()),
        None => Ok(met),
    }
}

fn check_both_plans(case: &Case, source: &Source, checks: Checks) -> Result<(), String> {
    let (optimized, length) = check(case, source, checks, true)?;
    let (plain, plain_length) =
        check(case, source, checks, false).map_err(|why| format!("unoptimised, {why}"))?;
    match optimized == plain {
        _ if length == plain_length => Err("the optimiser changed nothing".to_owned()),
        true => Ok(()),
        false => Err(format!("optimised, found\n{optimized:#?}\nbut without\n{plain:#?}")),
    }
}

fn check_file(name: &str, flag: &str, checks: Checks) {
    let source = Source::compile(name, flag);
    let cases = cases(&source);
    assert_eq!(cases.len(), source.module.functions.values().filter(|own| own.is_kernel).count());
    // Debug builds test `normalize`, and are slow to assemble, so they run only as users get them.
    let outcome = |case: &Case| match flag {
        "-G" => check(case, &source, checks, true).map(drop),
        _ => check_both_plans(case, &source, checks),
    };
    let failure = |case: &Case| Some(format!("{}: {}\n", case.name, outcome(case).err()?));
    let failures: String = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

macro_rules! runs {
    ($($name:ident: $file:literal $flag:literal $checks:expr,)*) => {$(
        #[test]
        fn $name() {
            check_file($file, $flag, $checks);
        }
    )*};
}

runs! {
    bounds: "bounds.cu" "-lineinfo" Checks::ALL,
    bounds_in_a_debug_build: "bounds.cu" "-G" Checks::ALL,
    bounds_alone: "bounds.cu" "-lineinfo" Checks { memory: true, ..Checks::NONE },
    calls: "calls.cu" "-lineinfo" Checks::ALL,
    calls_in_a_debug_build: "calls.cu" "-G" Checks::ALL,
    definedness: "definedness.cu" "-lineinfo" Checks::ALL,
    definedness_in_a_debug_build: "definedness.cu" "-G" Checks::ALL,
    global_memory: "global.cu" "-lineinfo" Checks::ALL,
    narrow_atomics: "narrow.cu" "-lineinfo" Checks::ALL,
    proofs: "proofs.cu" "-lineinfo" Checks::ALL,
    races: "races.cu" "-lineinfo" Checks::ALL,
    races_in_a_debug_build: "races.cu" "-G" Checks::ALL,
    sync: "sync.cu" "-lineinfo" Checks::ALL,
    sync_in_a_debug_build: "sync.cu" "-G" Checks::ALL,
    tiles: "tiles.cu" "-lineinfo" Checks::ALL,
}
