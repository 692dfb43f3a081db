//! What follows from a fault is reported too, with the facts by which the policy can tell.

use gpusan_core::Kind::{self, *};
use gpusan_core::launch::{End, Outcome};
use gpusan_core::memory::AllocationId;
use gpusan_core::site::DeviceSite;

use crate::bench::{Bench, kernel};
use crate::execution::TILE;

/// Each leaves a zero in `%r1` that no program put there, by a fault of this kind at line 1.
const BAD_LOADS: [(Kind, &str); 2] = [
    (OutOfBounds, "ld.global.u32 %r1, [%ra+4096];"),
    (UninitializedRead, "ld.global.u32 %r1, [%rb];"),
];

/// Runs statements, each on a line of its own, in one block of two warps.
fn run(lines: &[&str]) -> (Bench, Outcome) {
    let lines = lines.iter().zip(1..).map(|(text, line)| format!(".loc 1 {line} 1\n{text}\n"));
    let bench = Bench::new(1, 64, 64);
    let outcome = bench.run(&kernel(TILE, &String::from_iter(lines)));
    (bench, outcome)
}

fn line(site: &DeviceSite) -> u32 {
    site.frames[0].line
}

/// Each fault's line, its kind, and the line of its cause.
fn faults(bench: &Bench) -> Vec<(u32, Kind, Option<u32>)> {
    let faults = bench.faults().into_iter();
    let faults = faults.map(|it| (line(&it.at.site), it.fault.kind(), it.cause.as_ref().map(line)));
    Vec::from_iter(std::collections::BTreeSet::from_iter(faults))
}

#[test]
fn the_faults_of_a_thread_that_a_bad_value_steered_are_tagged() {
    let symptoms = [
        (DeviceAssert, "trap;"),
        (OutOfBounds, "st.global.u32 [%a+4096], %t;"),
        (DataRace, "st.global.u32 [%a], %t;"),
        (UninitializedRead, "ld.shared.u32 %r2, [tile]; red.global.add.u32 [%a], %r2;"),
        (
            BarrierDivergence,
            "setp.lt.u32 %p1, %t, 32; @%p1 bar.sync 0;\n.loc 1 9 1\n@!%p1 bar.sync 0;",
        ),
        (
            Deadlock,
            "spin: ld.volatile.global.u32 %r2, [%a]; setp.eq.u32 %p1, %r2, 0; @%p1 bra spin;",
        ),
    ];
    for (cause, load) in BAD_LOADS {
        for (kind, symptom) in symptoms {
            let (bench, outcome) = run(&[load, "setp.ne.u32 %p0, %r1, 0; @%p0 ret;", symptom]);
            assert_eq!(faults(&bench), [(1, cause, None), (3, kind, Some(1))], "{load} {symptom}");
            assert_eq!(Vec::from_iter(outcome.effects.steered_by.iter().map(line)), [1]);
        }
    }
}

#[test]
fn an_access_through_a_bad_index_is_made_and_checked() {
    for (cause, load) in BAD_LOADS {
        let index = "mad.wide.u32 %d1, %r1, 4, %ra;";
        let (bench, _) = run(&[load, index, "st.global.u32 [%d1+4], 7;"]);
        assert_eq!(faults(&bench), [(1, cause, None), (3, OutOfBounds, Some(1))]);
        assert_eq!(bench.words(0)[..3], [0, 7, 7]);
    }
}

#[test]
fn a_race_is_tagged_whichever_side_was_poisoned() {
    for poisoned in ["0", "32"] {
        let (bench, _) = run(&[
            &format!("setp.eq.u32 %p0, %t, {poisoned}; mov.u32 %r1, 0; @%p0 {}", BAD_LOADS[0].1),
            "mad.wide.u32 %d1, %r1, 4, %a; and.b32 %r2, %t, 31; setp.eq.u32 %p1, %r2, 0;",
            "@%p1 st.global.u32 [%d1], %t;",
        ]);
        assert_eq!(faults(&bench), [(1, OutOfBounds, None), (3, DataRace, Some(1))]);
    }
}

#[test]
fn only_a_sound_thread_ends_the_launch_at_an_assertion() {
    let trap_in_first_warp = |bad: u32| {
        let (bench, outcome) = run(&[
            &format!("setp.lt.u32 %p0, %t, {bad}; mov.u32 %r1, 0; @%p0 {}", BAD_LOADS[0].1),
            "setp.lt.u32 %p0, %t, 32; setp.eq.and.u32 %p0, %r1, 0, %p0; @%p0 trap;",
            "st.global.u32 [%ra], 1;",
        ]);
        (faults(&bench).split_off(1), outcome.end, bench.words(0)[32])
    };
    let (sound, poisoned) = ((2, DeviceAssert, None), (2, DeviceAssert, Some(1)));
    assert_eq!(trap_in_first_warp(32), (vec![poisoned], End::Completed, 1));
    assert_eq!(trap_in_first_warp(5), (vec![sound, poisoned], End::Trapped, 0));
}

#[test]
fn a_loop_that_has_run_off_its_buffer_ends_and_says_so() {
    let (bench, _) = run(&[
        "mov.b64 %d1, %ra; again: ld.global.u32 %r1, [%d1];",
        "add.u64 %d1, %d1, 256; setp.eq.u32 %p0, %r1, 0; @%p0 bra again;",
    ]);
    assert_eq!(faults(&bench), [(1, OutOfBounds, None), (2, Unchecked, Some(1))]);
}

#[test]
fn a_refused_store_leaves_its_bytes_unwritten() {
    let (bench, outcome) = run(&[
        "st.global.u32 [%b+2], 1;",
        "st.shared.u32 [tile+2], 1;",
        "ld.global.u16 %r1, [%b+2]; red.global.add.u32 [%a], %r1;",
        "ld.shared.u16 %r1, [tile+2]; red.global.add.u32 [%a], %r1;",
    ]);
    let kinds = [(Misaligned, 1), (Misaligned, 2), (UninitializedRead, 3), (UninitializedRead, 4)];
    assert_eq!(bench.findings(), kinds);
    assert_eq!(outcome.effects.stored, [AllocationId(0), AllocationId(1)]);
}

#[test]
fn a_read_that_races_with_its_store_passes_holes_on() {
    let (bench, outcome) = run(&[
        "mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;",
        "xor.b32 %r2, %r2, 128; ld.shared.u32 %r3, [%r2]; st.global.u32 [%ra], %r3;",
    ]);
    assert_eq!(outcome.effects.passed_on, [AllocationId(0)]);
    bench.run(&kernel("", "ld.global.u32 %r1, [%ra]; red.global.add.u32 [%ra], %r1;"));
    assert_eq!(bench.findings(), [(UninitializedRead, 0), (DataRace, 1)]);
}

#[test]
fn races_after_broken_synchronisation_are_reported() {
    let (bench, _) = run(&[
        "setp.ne.u32 %p0, %t, 0; @%p0 bra join; bar.sync 0; st.shared.u32 [tile], 1; join:",
        "bar.sync 0; ld.shared.u32 %r1, [tile];",
    ]);
    assert_eq!(bench.findings(), [(DataRace, 1), (BarrierDivergence, 1)]);
    let (bench, _) = run(&[
        "mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;",
        "bar.warp.sync 0xffff;",
        "xor.b32 %r2, %r2, 64; ld.shared.u32 %r3, [%r2];",
    ]);
    assert_eq!(faults(&bench), [(1, DataRace, Some(2)), (2, InvalidWarpSync, None)]);
}
