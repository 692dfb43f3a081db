//! Definedness through copies, repeated launches, the stop flag, and what is left unchecked.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::Kind;
use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{AccessMode, Fault, Gap, KernelFault};
use gpusan_core::launch::{Checks, End};
use gpusan_core::memory::{MemoryKind, Region};
use gpusan_core::omission::{Obstacle, Omission};
use gpusan_core::ranges::RangeSet;
use gpusan_gpu::{ByteSource, Device, Findings, Prepared, Rows, Stream};

use crate::bench::{BUFFER_BYTES, Bench, Source};

static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::compile("host.cu", "-lineinfo"));
const NOW: Stream = Stream(0);

fn launch(bench: &mut Bench, name: &str, shape: [u32; 2]) -> (End, Findings) {
    let mut kernel = bench.kernel(name);
    bench.launch(&mut kernel, shape, |_| {})
}

fn kinds(findings: &Findings) -> Vec<Kind> {
    findings.faults.iter().map(|found| found.fault.kind()).collect()
}

fn only_gap(findings: &Findings) -> Gap {
    let [KernelFault { fault: Fault::Unchecked(gap), .. }] = &findings.faults[..] else {
        panic!("{findings:?}")
    };
    gap.clone()
}

fn holes(bench: &mut Bench, rows: Rows) -> RangeSet {
    let snapshot = bench.checker.snapshot(NOW, rows).unwrap();
    snapshot.map(|snapshot| snapshot.holes().unwrap()).unwrap_or_default()
}

fn whole(region: &Region) -> Rows {
    Rows::flat(region.base, region.size)
}

#[test]
fn a_kernel_sets_and_copies_rows() {
    let mut bench = Bench::new(&SOURCE);
    let base = bench.zeros.base;
    let filled = Rows { address: base + 1, width: 5, pitch: 7, height: 2 };
    bench.checker.write_by_kernel(NOW, filled, ByteSource::Pattern([1, 2, 3, 4])).unwrap();
    let copied = Rows { address: base + 14, width: 2, pitch: 3, height: 2 };
    let from = ByteSource::Rows { address: base + 2, pitch: 9 };
    bench.checker.write_by_kernel(NOW, copied, from).unwrap();
    let mut bytes = [0; 20];
    bench.emulator.read(base, &mut bytes).unwrap();
    assert_eq!(bytes, [0, 1, 2, 3, 4, 1, 0, 0, 1, 2, 3, 4, 1, 0, 2, 3, 0, 4, 1, 0]);
}

#[test]
fn copies_and_memsets_leave_the_same_holes_as_on_the_cpu() {
    let mut bench = Bench::new(&SOURCE);
    let buffers = [bench.fresh.clone(), bench.zeros.clone()];
    let models = buffers.each_ref().map(|_| Definedness::unwritten(BUFFER_BYTES));
    models[1].mark_written(0..BUFFER_BYTES);
    let mut seed = 1u64;
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % bound
    };
    for _ in 0..60 {
        let (to, width, height) = (below(2) as usize, 1 + below(70), 1 + below(5));
        let [target, source] = [to, 1 - to].map(|buffer| Rows {
            address: buffers[buffer].base + below(500),
            width,
            pitch: width + below(9),
            height,
        });
        let start =
            |rows: Rows, buffer: usize, row| rows.address - buffers[buffer].base + row * rows.pitch;
        let is_copy = below(4) > 0;
        match is_copy {
            true => bench.checker.copy_state(NOW, target, source).unwrap(),
            false => bench.checker.mark_written(NOW, target).unwrap(),
        }
        for row in 0..height {
            let from = is_copy.then_some(&models[1 - to]);
            models[to].copy_from(start(target, to, row), from, start(source, 1 - to, row), width);
        }
        assert_eq!(holes(&mut bench, whole(&buffers[to])), models[to].holes(0..BUFFER_BYTES));
        let rows = (0..height).map(|row| start(source, 1 - to, row));
        let expected = rows.flat_map(|at| models[1 - to].holes(at..at + width).ranges().to_vec());
        assert_eq!(holes(&mut bench, source), expected.collect());
    }
}

#[test]
fn what_a_kernel_writes_counts_for_the_host_and_for_later_kernels() {
    let mut bench = Bench::new(&SOURCE);
    let fresh = whole(&bench.fresh);
    assert_eq!(kinds(&launch(&mut bench, "fill", [1, 64]).1), []);
    assert_eq!(holes(&mut bench, fresh), std::iter::once(256..BUFFER_BYTES).collect());
    assert_eq!(kinds(&launch(&mut bench, "triple", [1, 64]).1), []);
    assert_eq!(kinds(&launch(&mut bench, "triple", [1, 65]).1), [Kind::UninitializedRead]);
}

#[test]
fn launches_do_not_race_with_earlier_ones_and_compile_once() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("rotate");
    // Each launch stores to each word from another thread, and the tags come round twice. Skipping
    // some leaves cells that are a whole round old.
    for round in 0..140u32 {
        bench.emulator.write(bench.counting.base + 1020, &round.to_le_bytes()).unwrap();
        let threads = if round % 63 == 1 { 64 } else { 1 };
        assert_eq!(kinds(&bench.launch(&mut kernel, [1, threads], |_| {}).1), []);
    }
    assert_eq!(bench.emulator.kernels_loaded(), 1);
}

#[test]
fn each_launch_reports_its_own_faults() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("fill");
    for _ in 0..2 {
        let (_, findings) = bench.launch(&mut kernel, [1, 257], |_| {});
        assert_eq!(kinds(&findings), [Kind::OutOfBounds; 2]);
        let mut places = findings.faults.iter().map(|found| &found.at);
        assert!(places.all(|at| at.count == 1 && at.lowest.thread.x == 256));
    }
}

#[test]
fn a_compilation_needs_neither_the_checker_nor_the_kernel_and_is_done_once() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("fill");
    while let Err(first) = bench.try_prepare(&mut kernel, [1, 64], |_| {}) {
        let second = bench.try_prepare(&mut kernel, [1, 64], |_| {}).err().unwrap();
        for thread in [first, second].map(|own| std::thread::spawn(|| own.run())) {
            thread.join().unwrap();
        }
    }
    // The second surveys what the first has written.
    assert_eq!(bench.emulator.kernels_loaded(), 2);
}

#[test]
fn a_kernel_whose_optimised_checks_do_not_compile_is_still_checked() {
    let mut bench = Bench::new(&SOURCE);
    bench.emulator.refuses_next_load.store(true, Relaxed);
    assert_eq!(kinds(&launch(&mut bench, "fill", [1, 257]).1), [Kind::OutOfBounds; 2]);
}

#[test]
fn a_block_scoped_atomic_is_a_write_to_other_streams() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("add_within_the_block");
    let (_, findings) = bench.launch(&mut kernel, [1, 32], |own| own.record_touched = true);
    let modes: Vec<_> = findings.touched.iter().map(|own| (own.allocation, own.mode)).collect();
    assert_eq!(
        modes,
        [(bench.counting.id, AccessMode::Atomic), (bench.zeros.id, AccessMode::Write)]
    );
}

#[test]
fn a_fault_of_a_poisoned_thread_is_reported_with_its_cause() {
    for (name, cause, symptom) in [
        ("follow_a_pointer_from_past_the_table", Kind::OutOfBounds, Kind::InvalidAddress),
        ("index_with_unwritten_bytes", Kind::UninitializedRead, Kind::OutOfBounds),
        ("assert_on_unwritten_bytes", Kind::UninitializedRead, Kind::DeviceAssert),
    ] {
        let (_, mut findings) = launch(&mut Bench::new(&SOURCE), name, [1, 1]);
        findings.faults.sort_by_key(|found| found.cause.is_some());
        assert_eq!(kinds(&findings), [cause, symptom], "{name}");
        let [first, second] = &findings.faults[..] else { unreachable!() };
        let tagged = second.cause.as_ref().map(|site| site.instruction());
        assert_eq!(tagged, Some(first.at.site.instruction()), "{name}");
    }
}

#[test]
fn a_refused_store_leaves_its_bytes_unwritten() {
    let mut bench = Bench::new(&SOURCE);
    let (_, findings) = launch(&mut bench, "straddle_the_end", [1, 1]);
    assert_eq!(
        (kinds(&findings), findings.effects.stored),
        (vec![Kind::OutOfBounds], vec![bench.fresh.id])
    );
    let fresh = whole(&bench.fresh);
    assert_eq!(holes(&mut bench, fresh), std::iter::once(0..BUFFER_BYTES).collect());
}

#[test]
fn the_stop_flag_ends_a_kernel_that_would_hang() {
    let deadlock = &[Kind::Deadlock][..];
    let cases = [
        ("spin", [2, 32], "while (atomicAdd", deadlock),
        ("churn", [1, 32], "while (state", &[]),
        ("count_to_the_largest_int", [1, 1], "for (int i", &[]),
        ("spin_beside_a_named_barrier", [1, 64], "while (*(volatile", deadlock),
        ("named_barriers_that_lack_a_warp", [1, 64], "bar.sync 1", deadlock),
        ("whole_block_at_two_barriers", [1, 64], "barrier.sync", deadlock),
        ("phase_that_never_ends", [1, 32], "test_wait", deadlock),
    ];
    for (name, shape, text, expected) in cases {
        let mut bench = Bench::new(&SOURCE);
        *bench.emulator.stop_flag.lock().unwrap() = Some(bench.checker.stop_flag());
        let (ended, findings) = launch(&mut bench, name, shape);
        assert_eq!((ended, &kinds(&findings)[..]), (End::Completed, expected), "{name}");
        let line = findings.stopped_at.unwrap().frames.last().unwrap().line;
        assert!(
            SOURCE.text.lines().nth(line as usize - 1).unwrap().contains(text),
            "{name}: {line}"
        );
    }
}

#[test]
fn a_stopped_thread_reports_the_fault_that_made_it_hang() {
    let mut bench = Bench::new(&SOURCE);
    *bench.emulator.stop_flag.lock().unwrap() = Some(bench.checker.stop_flag());
    let (mut kernel, checks) = (bench.kernel("search"), Checks { memory: true, ..Checks::NONE });
    let (_, findings) = bench.launch(&mut kernel, [1, 1], |request| request.checks = checks);
    assert_eq!(kinds(&findings), [Kind::OutOfBounds, Kind::Deadlock]);
}

#[test]
fn what_is_not_checked_is_said_once() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("name_a_kernel");
    let prepared = bench.prepare(&mut kernel, [1, 1], |_| {});
    assert!(matches!(
        prepared,
        Prepared::Unchecked(Gap::NotInstrumented(Obstacle::UncallableAddress))
    ));
    let mut kernel = bench.kernel("large_tile");
    let (_, findings) = bench.launch(&mut kernel, [1, 64], |_| {});
    assert_eq!(only_gap(&findings), Gap::Omitted(Omission::NoRoomForSharedInit));
    assert_eq!(kinds(&bench.launch(&mut kernel, [1, 64], |_| {}).1), []);
}

#[test]
fn a_kernel_too_large_for_all_checks_keeps_some_and_says_so() {
    let (_, findings) = launch(&mut Bench::new(&SOURCE), "very_long", [1, 1]);
    assert_eq!(only_gap(&findings), Gap::Omitted(Omission::TooLargeForInit));
}

#[test]
fn a_recursion_goes_as_deep_as_the_programs_limit_allows() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("recurse");
    bench.checker.limits.stack_bytes = 256;
    let (end, findings) = bench.launch(&mut kernel, [1, 1], |_| {});
    assert_eq!((end, only_gap(&findings)), (End::Trapped, Gap::RecursionTooDeep { limit: 2560 }));
    bench.checker.limits.stack_bytes = 8192;
    let (end, findings) = bench.launch(&mut kernel, [1, 1], |_| {});
    assert_eq!((end, kinds(&findings)), (End::Completed, vec![]));
}

#[test]
fn the_heap_keeps_to_its_limit_reuses_blocks_and_says_when_it_has_none() {
    let mut bench = Bench::new(&SOURCE);
    bench.checker.limits.heap_bytes = 1024;
    assert_eq!(kinds(&launch(&mut bench, "churn_the_heap", [1, 1]).1), []);
    assert_eq!(bench.contents()[BUFFER_BYTES as usize + 4], 1);
    let (_, findings) = launch(&mut bench, "take_a_larger_block", [1, 1]);
    assert_eq!(only_gap(&findings), Gap::Omitted(Omission::SpilledBlocks));
}

#[test]
fn unchecked_code_writes_only_what_it_can_reach() {
    let mut bench = Bench::new(&SOURCE);
    let [given, listed, other] =
        [(); 3].map(|()| bench.emulator.add(MemoryKind::Device, None, 64, false));
    [&given, &listed, &other]
        .iter()
        .for_each(|own| bench.checker.add(own.base, own.object(), false));
    bench.checker.note_upload(&listed.base.to_le_bytes());
    bench.checker.assume_written(NOW, &(given.base + 8).to_le_bytes()).unwrap();
    assert_eq!(
        [given, listed, other].map(|own| holes(&mut bench, whole(&own)).is_empty()),
        [true, true, false]
    );
}

#[test]
fn shadows_are_paid_for_only_where_kernels_write() {
    let mut bench = Bench::new(&SOURCE);
    let before = bench.emulator.live_bytes();
    launch(&mut bench, "fill", [1, 64]);
    assert_eq!(bench.emulator.live_bytes() - before, BUFFER_BYTES * 9 / 4);
    bench.checker.mark_freed(bench.fresh.base);
    bench.checker.release(bench.fresh.base);
    assert_eq!(bench.emulator.live_bytes(), before);
}

#[test]
fn more_blocks_from_alloca_than_there_is_room_for_end_the_launch() {
    let text = ".version 8.0\n.target sm_80\n.address_size 64
        .entry grows() {
            .reg .b64 block; .reg .u32 count; .reg .pred more;
            mov.u32 count, 0;
        again:
            alloca.u64 block, 8; st.local.u32 [block], 1;
            add.u32 count, count, 1; setp.lt.u32 more, count, 33; @more bra again;
            ret;
        }";
    let module = std::sync::Arc::new(gpusan_ptx::parse(text).unwrap());
    let mut bench = Bench::new(&Source { text: text.into(), module });
    let mut kernel = bench.kernel("grows");
    let (end, findings) = bench.launch(&mut kernel, [1, 32], |_| {});
    assert_eq!(end, End::Trapped);
    assert!(matches!(only_gap(&findings), Gap::Limit { limit: 32, .. }));
    bench.checker.limits.stack_bytes = 2048;
    let (end, findings) = bench.launch(&mut kernel, [1, 32], |_| {});
    assert_eq!((end, kinds(&findings)), (End::Completed, vec![]));
}
