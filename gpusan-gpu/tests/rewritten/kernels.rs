//! Each case in `kernels/` gives the findings that it is marked with, as the CPU back end words them.

use std::collections::BTreeSet;

use gpusan_core::fault::{Fault, KernelFault};
use gpusan_core::launch::Checks;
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
    faults.iter().filter(|found| found.fault.severity() == Severity::Error)
}

/// The fault without what depends on the schedule.
fn steady(found: &KernelFault) -> String {
    let (frames, object) = (&found.at.site.frames, found.fault.object());
    let details = match &found.fault {
        Fault::DataRace { missing, .. } => format!("{object:?} {missing:?}"),
        Fault::UninitializedUse { used, .. } => format!("{object:?} {used:?}"),
        Fault::BarrierDivergence { split_warp, others } => {
            format!("{split_warp} {}", line(&others[0].site))
        }
        fault => format!("{fault:?} {:?}", found.at.lowest),
    };
    format!("{} {details} {frames:?}", found.fault.kind())
}

fn check(case: &Case, source: &Source) -> Result<(), String> {
    let (mut bench, cpu) = (Bench::new(source), Bench::new(source));
    let (outcome, expected) = cpu.launch_on_cpu(case.name, case.shape);
    let mut kernel = bench.kernel(case.name);
    let (end, findings) =
        bench.launch(&mut kernel, case.shape, |request| request.record_touched = true);
    let found = errors(&findings.faults).map(|found| (found.fault.kind(), line(&found.at.site)));
    let found: BTreeSet<_> = found.collect();
    if found != case.marks {
        return Err(format!("found {found:?}, not {:?}", case.marks));
    }
    let known: BTreeSet<_> = errors(&expected).map(steady).collect();
    if let Some(other) = errors(&findings.faults).map(steady).find(|own| !known.contains(own)) {
        return Err(format!("found\n{other}\nbut the CPU back end found\n{known:#?}"));
    }
    if end != outcome.end {
        return Err(format!("ended as {end:?}"));
    }
    if !case.marks.is_empty() {
        return Ok(());
    }
    let is_missed = |own: &&_| !findings.touched.contains(own);
    let buffers = [&cpu.counting, &cpu.zeros, &cpu.fresh].map(|buffer| buffer.id);
    let in_buffers = outcome.touched.iter().filter(|own| buffers.contains(&own.allocation));
    if let Some(missed) = in_buffers.into_iter().find(is_missed) {
        return Err(format!("touched {:?}, without {missed:?}", findings.touched));
    }
    let mut bounds_only = Bench::new(source);
    let mut kernel = bounds_only.kernel(case.name);
    let checks = Checks { memory: true, ..Checks::NONE };
    let (_, findings) =
        bounds_only.launch(&mut kernel, case.shape, |request| request.checks = checks);
    match errors(&findings.faults).next() {
        Some(alarm) => Err(format!("with bounds alone, found {alarm:?}")),
        None if [&bench, &bounds_only].iter().all(|own| own.contents() == cpu.contents()) => Ok(()),
        None => Err("computed other results".to_owned()),
    }
}

fn check_file(name: &str, flag: &str) {
    let source = Source::compile(name, flag);
    let cases = cases(&source);
    assert_eq!(cases.len(), source.module.functions.values().filter(|own| own.is_kernel).count());
    let failure = |case: &Case| Some(format!("{}: {}\n", case.name, check(case, &source).err()?));
    let failures: String = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

macro_rules! files {
    ($($name:ident),*) => {$(
        mod $name {
            const FILE: &str = concat!(stringify!($name), ".cu");

            #[test]
            fn optimised() {
                super::check_file(FILE, "-lineinfo");
            }

            #[test]
            fn unoptimised() {
                super::check_file(FILE, "-G");
            }
        }
    )*};
}

files!(bounds, definedness, races, sync);
