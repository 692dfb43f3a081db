//! Small kernels whose results or findings are known.

use gpusan_core::Kind::{self, *};
use gpusan_core::fault::{AccessMode, Fault, KernelFault};
use gpusan_core::launch::End;

use crate::bench::{Bench, kernel};

pub const FACTORIAL: &str = "
    .func (.param .b32 out) factorial(.param .b32 in) {
        .reg .b32 %n, %m; .reg .pred %done; .param .b32 argument; .param .b32 result;
        ld.param.b32 %n, [in]; mov.b32 %m, 1; setp.eq.u32 %done, %n, 0; @%done bra end;
        sub.u32 %m, %n, 1; st.param.b32 [argument], %m; call (result), factorial, (argument);
        ld.param.b32 %m, [result]; mul.lo.u32 %m, %m, %n;
        end: st.param.b32 [out], %m; ret;
    }";

pub const CALLS_THROUGH_A_POINTER: &str = "
    .param .b32 argument; .param .b32 result; and.b32 %r1, %t, 7; st.param.b32 [argument], %r1;
    signature: .callprototype (.param .b32 _) _ (.param .b32 _);
    mov.u64 %d1, factorial; call (result), %d1, (argument), signature;
    ld.param.b32 %r2, [result]; st.global.u32 [%rb], %r2;";

pub const SHUFFLES_FROM_TWO_ARMS: &str = "
    setp.lt.u32 %p0, %t, 16; @%p0 bra low;
    shfl.sync.bfly.b32 %r1, %t, 16, 31, -1; bra both;
    low: add.u32 %r2, %t, 100; shfl.sync.bfly.b32 %r1, %r2, 16, 31, -1;
    both: st.global.u32 [%rb], %r1;";

pub const TILE: &str = ".shared .align 16 .b8 tile[512]; .shared .align 8 .b64 gate;";

/// Each thread copies a word into the tile, then all meet at an `mbarrier` and read a neighbour's.
pub const COPIES_BEHIND_AN_MBARRIER: &str = "
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [gate], 64; st.global.u32 [%ra], %t; bar.sync 0;
    mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1;
    .loc 1 1 1
    cp.async.ca.shared.global [%r2], [%ra], 4;
    .loc 1 2 1
    cp.async.wait_all; mbarrier.arrive.shared.b64 %d1, [gate];
    wait: mbarrier.test_wait.shared.b64 %p1, [gate], %d1; @!%p1 bra wait;
    xor.b32 %r2, %r2, 128; ld.shared.u32 %r3, [%r2]; st.global.u32 [%rb], %r3;";

pub const LOCKS: &str = "
    spin: atom.global.cas.b32 %r1, [%a], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
    ld.global.u32 %r2, [%a+4]; add.u32 %r2, %r2, 1; st.global.u32 [%a+4], %r2;
    membar.gl; atom.global.exch.b32 %r1, [%a], 0;";

fn results(threads: u32, declarations: &str, body: &str) -> Vec<u32> {
    let bench = Bench::new(1, threads, u64::from(threads));
    assert_eq!(bench.run(&kernel(declarations, body)).end, End::Completed);
    assert_eq!(bench.faults(), []);
    bench.words(1)
}

fn findings(blocks: u32, threads: u32, declarations: &str, body: &str) -> Vec<(Kind, u32)> {
    let bench = Bench::new(blocks, threads, u64::from(blocks * threads).max(2));
    bench.run(&kernel(declarations, body));
    bench.findings()
}

#[test]
fn lanes_recurse_to_different_depths() {
    let expected: Vec<u32> = (0..40).map(|thread| (1..=thread % 8).product()).collect();
    assert_eq!(results(40, FACTORIAL, CALLS_THROUGH_A_POINTER), expected);
}

#[test]
fn endless_recursion_is_refused() {
    assert_eq!(findings(1, 1, ".func f() { call f; ret; }", "call f;"), [(Unchecked, 0)]);
}

#[test]
fn shuffles_at_different_instructions_meet() {
    assert_eq!(results(32, "", SHUFFLES_FROM_TWO_ARMS), Vec::from_iter((16..32).chain(100..116)));
}

#[test]
fn an_mbarrier_orders_awaited_copies_only() {
    assert_eq!(results(64, TILE, COPIES_BEHIND_AN_MBARRIER), Vec::from_iter((32..64).chain(0..32)));
    let unawaited = COPIES_BEHIND_AN_MBARRIER.replace("cp.async.wait_all;", "");
    assert_eq!(findings(1, 64, TILE, &unawaited), [(DataRace, 1)]);
}

#[test]
fn a_lock_passes_through_every_thread_under_any_seed() {
    for seed in [None, Some(1), Some(2), Some(3)] {
        let mut bench = Bench::new(5, 70, 2);
        bench.seed = seed;
        bench.run(&kernel("", LOCKS));
        assert_eq!((bench.words(0), bench.faults()), (vec![0, 350], vec![]));
    }
}

#[test]
fn seeds_change_who_wins_and_repeat_themselves() {
    let winner = |seed| {
        let mut bench = Bench::new(4, 64, 1);
        bench.seed = Some(seed);
        bench.run(&kernel("", "add.u32 %r1, %g, 1; atom.global.cas.b32 %r2, [%a], 0, %r1;"));
        bench.words(0)[0] - 1
    };
    let winners: Vec<u32> = (0..24).map(winner).collect();
    assert_eq!(winners, Vec::from_iter((0..24).map(winner)));
    for part in [|g| g / 64, |g| g / 32 % 2, |g| g % 32] as [fn(u32) -> u32; 3] {
        assert!(winners.iter().any(|&g| part(g) != part(winners[0])), "{winners:?}");
    }
}

/// Each thread stores a word, draws a ticket, and reads the word of the thread whose ticket is next to its own.
#[test]
fn a_ticket_orders_a_thread_after_the_earlier_ones_only() {
    let findings = |fence: &str, step: i32| {
        let body = format!(
            ".loc 1 1 1
             st.global.u32 [%ra+4], %g; {fence}
             .loc 1 2 1
             atom.global.add.u32 %r1, [%a], 1; and.b32 %r2, %r1, 31; setp.eq.u32 %p0, %r2, 7;
             mad.wide.u32 %d1, %r1, 4, %a; @%p0 ld.global.u32 %r3, [%d1+{}]; @%p0 st.global.u32 [%rb], %r3;",
            4 + 4 * step
        );
        let bench = Bench::new(3, 64, 256);
        bench.run(&kernel("", &body));
        bench.findings()
    };
    assert_eq!(findings("fence.acq_rel.gpu;", -1), []);
    assert_eq!(findings("fence.acq_rel.gpu;", 1), [(DataRace, 1)]);
    assert_eq!(findings("", -1), [(DataRace, 1)]);
}

#[test]
fn the_last_to_take_a_ticket_may_reset_the_counter() {
    let body =
        "atom.global.add.u32 %r1, [%a], 1; setp.eq.u32 %p0, %r1, LAST; @%p0 st.global.u32 [%a], 0;";
    assert_eq!(findings(4, 64, "", &body.replace("LAST", "255")), []);
    assert_eq!(findings(4, 64, "", &body.replace("LAST", "100")), [(DataRace, 0)]);
}

#[test]
fn a_spin_with_a_counter_is_a_deadlock_but_a_long_loop_is_not() {
    let spin = "mov.u32 %r2, 0; again: add.u32 %r2, %r2, 1;
        .loc 1 7 1
        ld.volatile.global.u32 %r1, [%a]; setp.eq.u32 %p0, %r1, 0; @%p0 bra again; st.global.u32 [%rb], %r2;";
    assert_eq!(findings(3, 40, "", spin), [(Deadlock, 7)]);
    assert_eq!(
        findings(
            1,
            1,
            "",
            &spin.replace("%p0, %r1, 0;", "%p0, %r1, 0; setp.lt.and.u32 %p0, %r2, 200000, %p0;")
        ),
        []
    );
}

#[test]
fn a_grid_barrier_deadlocks_only_past_what_a_card_holds() {
    let body = "setp.ne.u32 %p0, %t, 0; @%p0 bra done; red.global.add.u32 [%a], 1; mov.u32 %r2, %nctaid.x;
        again: ld.volatile.global.u32 %r1, [%a]; setp.lt.u32 %p0, %r1, %r2; @%p0 bra again; done: bar.sync 0;";
    assert_eq!(findings(8, 1024, "", body), []);
    assert_eq!(findings(9, 1024, "", body), [(Deadlock, 0)]);
}

#[test]
fn undefined_bits_matter_only_when_used() {
    let load = ".loc 1 1 1\nld.global.u32 %r1, [%rb];\n.loc 1 2 1\nsetp.eq.u32 %p1, %t, 99;";
    let stored =
        |text: &str| findings(1, 32, "", &format!("{load} {text} st.global.u32 [%ra], %r2;"));
    for clean in [
        "mov.b32 %r2, %r1;",
        "and.b32 %r2, %r1, 0;",
        "add.u32 %r3, %r1, 1; selp.b32 %r2, %r3, 5, %p1;",
        "mul.lo.u32 %r2, %r1, 0;",
        "and.b32 %r3, %r1, -8; or.b32 %r2, %r3, 5;",
        "setp.gt.s32 %p0, %r1, 0; selp.b32 %r3, 1, 0, %p0; or.b32 %r2, %r3, 1;",
        "or.b32 %r3, %r1, 1; setp.eq.u32 %p0, %r3, 0; selp.b32 %r2, 7, 8, %p0;",
    ] {
        assert_eq!(stored(clean), [], "{clean}");
    }
    for faulty in [
        "shl.b32 %r2, %r1, 1;",
        "and.b32 %r2, %r1, 1;",
        "add.u32 %r3, %r1, 1; selp.b32 %r2, 5, %r3, %p1;",
        "or.b32 %r2, %r1, %t;",
        "or.b32 %r2, %r1, 4;",
        "shl.b32 %r2, %r1, 8;",
    ] {
        assert_eq!(stored(faulty), [(UninitializedRead, 1)], "{faulty}");
    }
}

#[test]
fn an_unset_variable_is_blamed_where_it_is_first_read() {
    let body = "setp.lt.u32 %p0, %t, LIMIT; @!%p0 bra unset; mov.u32 %r1, 5; unset:
        .loc 1 4 1
        add.u32 %r2, %r1, 1;
        .loc 1 5 1
        st.global.u32 [%rb], %r2;";
    assert_eq!(findings(1, 32, "", &body.replace("LIMIT", "32")), []);
    assert_eq!(findings(1, 32, "", &body.replace("LIMIT", "31")), [(UninitializedRead, 4)]);
}

#[test]
fn a_flood_of_unwritten_reads_keeps_its_count_and_offset() {
    let bench = Bench::new(2, 64, 128);
    let body = "ld.global.u32 %r1, [%rb]; add.u32 %r1, %r1, 1; setp.gt.u32 %p0, %g, 36; @%p0 st.global.u32 [%ra], %r1;";
    bench.run(&kernel("", body));
    let [KernelFault { fault: Fault::UninitializedUse { offset, .. }, at, .. }] =
        &bench.faults()[..]
    else {
        panic!("{:?}", bench.faults())
    };
    assert_eq!((*offset, at.lowest.thread.x, at.count), (4 * 37, 37, 128 - 37));
}

#[test]
fn a_short_asynchronous_copy_reads_only_its_bytes_and_keeps_their_state() {
    // Only the first word of `%b` is written, and the copy may reach no further than its third.
    let body = "st.global.u32 [%b], 0x04030201;
        .loc 1 1 1
        cp.async.cg.shared.global [tile], [%b], 16, BYTES; cp.async.wait_all;
        .loc 1 2 1
        ld.shared.v2.u32 {%r1, %r2}, [tile]; add.u32 %r1, %r1, %r2; st.global.u32 [%a], %r1;";
    let run = |bytes| {
        let bench = Bench::new(1, 1, 3);
        bench.run(&kernel(TILE, &body.replace("BYTES", bytes)));
        (bench.findings(), bench.words(0)[0])
    };
    assert_eq!(run("3"), (vec![], 0x030201));
    assert_eq!(run("5").0, [(UninitializedRead, 1)]);
    assert_eq!(run("13").0, [(OutOfBounds, 1), (UninitializedRead, 1)]);
}

#[test]
fn a_widened_load_is_checked_only_where_it_is_used() {
    let run = |pragma: &str| {
        let bench = Bench::new(1, 1, 3);
        bench.run(&kernel("", &format!("{pragma} ld.global.v4.u32 {{%r1, %r2, %r3, %r4}}, [%a];")));
        bench.findings()
    };
    assert_eq!(run(".pragma \"used_bytes_mask 4095\";"), []);
    assert_eq!(run(""), [(OutOfBounds, 0)]);
}

#[test]
fn an_unknown_instruction_is_refused_only_when_reached() {
    let body = "setp.eq.u32 %p0, %t, 40;\n.loc 1 3 1\n@%p0 frobnicate.b32 %r1, %r2;";
    assert_eq!(findings(1, 32, "", body), []);
    assert_eq!(findings(1, 64, "", body), [(Unchecked, 3)]);
}

#[test]
fn findings_and_footprints_do_not_depend_on_the_workers() {
    let body = ".loc 1 1 1\nst.global.u32 [%rb+400], %g;\n.loc 1 2 1\nsetp.eq.u32 %p0, %c, 3000; @%p0 trap;";
    let run = |workers, words| {
        let mut bench = Bench::new(4096, 32, words);
        bench.workers = workers;
        let outcome = bench.run(&kernel(
            "",
            &body.replace("3000", if words == 4096 * 32 { "-1" } else { "3000" }),
        ));
        let lowest: std::collections::BTreeSet<_> =
            bench.faults().iter().map(|fault| fault.at.lowest).collect();
        (bench.findings(), lowest.first().copied(), outcome.end, outcome.touched)
    };
    let (one, four) = (run(1, 4096 * 32), run(4, 4096 * 32));
    assert_eq!(one, four);
    assert_eq!(
        (one.3[0].mode, &one.3[0].bytes),
        (AccessMode::Write, &std::iter::once(400..4096 * 128).collect())
    );
    // Only blocks after the trap overrun, and on one core they never start.
    assert_eq!(run(4, 3100 * 32).0, [(DeviceAssert, 2)]);
}

#[test]
fn coverage_counts_threads_and_branches() {
    let body = ".loc 1 1 1\nsetp.lt.u32 %p0, %t, 5; @%p0 bra skip;\n.loc 1 2 1\nst.global.u32 [%rb], %t; skip:\n.loc 1 3 1\n";
    let mut bench = Bench::new(2, 40, 80);
    bench.is_plain = true;
    let coverage = bench.run(&kernel("", body)).coverage;
    let lines: Vec<_> =
        coverage.into_iter().map(|line| (line.frame.line, line.threads, line.branches)).collect();
    assert_eq!(lines, [(1, 80, vec![[10, 70]]), (2, 70, vec![]), (3, 80, vec![])]);
}

#[test]
fn predicates_pass_through_calls_and_a_sum_is_an_operand() {
    let declarations = "
        .func (.reg .pred even) is_even(.reg .b32 n, .reg .pred may_be) {
            .reg .b32 low; and.b32 low, n, 1; setp.eq.and.u32 even, low, 0, may_be; ret;
        }";
    let body = "
        setp.lt.u32 %p0, %t, 2; call (%p1), is_even, (%t, %p0);
        selp.b32 %r1, 10, 0, %p1; st.global.u32 [%rb], %r1+5;";
    assert_eq!(results(4, declarations, body), [15, 5, 5, 5]);
}
