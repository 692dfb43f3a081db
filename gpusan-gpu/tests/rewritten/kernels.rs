//! Each case in `kernels/` gives the findings that it is marked with, as the CPU back end words them.

use std::collections::BTreeSet;

use gpusan_core::fault::{Fault, KernelFault};
use gpusan_core::launch::{Checks, Touched};
use gpusan_core::memory::MemoryKind;
use gpusan_core::site::DeviceSite;
use gpusan_core::{Kind, Severity};

use crate::bench::{Bench, Source};

struct Case<'a> {
    name: &'a str,
    shape: [u32; 2],
    /// Each kind that a comment names, with its line.
    marks: BTreeSet<(Kind, u32)>,
}

fn cases(source: &Source) -> Vec<Case<'_>> {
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
    faults.iter().filter(|found| gpusan_core::policy::severity(&found.fault) == Severity::Error)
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

fn check(case: &Case, source: &Source, checks: Checks) -> Result<(), String> {
    let (mut bench, cpu) = (Bench::new(source), Bench::new(source));
    let (outcome, on_cpu) = cpu.launch_on_cpu(case.name, case.shape);
    let mut kernel = bench.kernel(case.name);
    let (end, findings) = bench.launch(&mut kernel, case.shape, |request| {
        (request.checks, request.record_touched) = (checks, true);
    });
    compare(&case.marks, &findings.faults, &on_cpu)?;
    let buffers = [&cpu.counting, &cpu.zeros, &cpu.fresh].map(|buffer| buffer.id);
    let is_missed =
        |own: &&Touched| buffers.contains(&own.allocation) && !findings.touched.contains(own);
    match outcome.touched.iter().find(is_missed).filter(|_| checks.race) {
        _ if end != outcome.end => Err(format!("ended as {end:?}")),
        _ if !case.marks.is_empty() => Ok(()),
        Some(missed) => Err(format!("touched {:?}, without {missed:?}", findings.touched)),
        None if bench.contents() != cpu.contents() => Err("computed other results".to_owned()),
        None => Ok(()),
    }
}

fn check_file(name: &str, flag: &str, checks: Checks) {
    let source = Source::compile(name, flag);
    let cases = cases(&source);
    assert_eq!(cases.len(), source.module.functions.values().filter(|own| own.is_kernel).count());
    let failure =
        |case: &Case| Some(format!("{}: {}\n", case.name, check(case, &source, checks).err()?));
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
    bounds_unoptimised: "bounds.cu" "-G" Checks::ALL,
    bounds_alone: "bounds.cu" "-lineinfo" Checks { memory: true, ..Checks::NONE },
    calls: "calls.cu" "-lineinfo" Checks::ALL,
    calls_unoptimised: "calls.cu" "-G" Checks::ALL,
    definedness: "definedness.cu" "-lineinfo" Checks::ALL,
    definedness_unoptimised: "definedness.cu" "-G" Checks::ALL,
    races: "races.cu" "-lineinfo" Checks::ALL,
    races_unoptimised: "races.cu" "-G" Checks::ALL,
    sync: "sync.cu" "-lineinfo" Checks::ALL,
    sync_unoptimised: "sync.cu" "-G" Checks::ALL,
    tiles: "tiles.cu" "-lineinfo" Checks::ALL,
}
