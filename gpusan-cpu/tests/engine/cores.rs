//! What a launch finds and computes is the same on any number of cores.

use gpusan_core::Kind;
use gpusan_core::clue::Clue;
use gpusan_core::fault::{Fault, KernelFault, ThreadsAt};

use crate::bench::{Bench, kernel};

const BLOCKS: u32 = 200;
const THREADS: u32 = 64;
/// Work that makes blocks take different times, and a launch long enough for other workers to start.
const DAWDLE: &str = "rem.u32 %r7, %c, 7; mad.lo.u32 %r7, %r7, 100, 1;
    dawdle: sub.u32 %r7, %r7, 1; setp.ne.u32 %p3, %r7, 0; @%p3 bra dawdle;";

/// Each line's fault with its lowest thread. A long launch reports one in several parts.
fn merged(bench: &Bench) -> Vec<KernelFault> {
    let (mut faults, line) = (bench.faults(), |it: &KernelFault| it.at.site.frames[0].line);
    let lowest = |at: &ThreadsAt| (at.lowest.block.x, at.lowest.thread.x);
    faults.sort_by_key(|it| match &it.fault {
        Fault::DataRace { other, .. } => (line(it), lowest(&it.at), lowest(other)),
        _ => (line(it), lowest(&it.at), (0, 0)),
    });
    faults.dedup_by(|later, first| {
        let is_same = line(later) == line(first);
        if is_same {
            add_part(first, later);
        }
        is_same
    });
    faults
}

fn add_part(first: &mut KernelFault, later: &KernelFault) {
    first.at.count += later.at.count;
    for clue in &mut first.clues {
        for other in &later.clues {
            match (&mut *clue, other) {
                (Clue::Extent(own), Clue::Extent(other)) => {
                    *own = own.start.min(other.start)..own.end.max(other.end)
                }
                (
                    Clue::Threads { warps, last_block },
                    Clue::Threads { warps: more, last_block: last },
                ) => {
                    *last_block = (*last_block).max(*last);
                    if first.at.lowest.block == later.at.lowest.block {
                        warps.iter_mut().zip(more).for_each(|(own, lanes)| *own |= lanes);
                    }
                }
                _ => {}
            }
        }
    }
}

/// Runs a kernel on one worker and then on several. Gives the first bench, once all have agreed.
fn agreed(body: &str, has_one_result: bool) -> Bench {
    let [alone, others @ ..] = [1, 2, 3, 8, 8].map(|workers| {
        let mut bench = Bench::new(BLOCKS, THREADS, u64::from(BLOCKS * THREADS));
        bench.workers = workers;
        bench.run(&kernel("", &format!("{DAWDLE}\n{body}")));
        bench
    });
    for other in others {
        assert_eq!(format!("{:#?}", merged(&other)), format!("{:#?}", merged(&alone)));
        assert!(!has_one_result || other.words(1) == alone.words(1));
    }
    alone
}

fn counts(bench: &Bench) -> Vec<u64> {
    merged(bench).iter().map(|fault| fault.at.count).collect()
}

#[test]
fn tickets_are_drawn_in_one_order() {
    let bench = agreed(
        ".loc 1 1 1
         atom.global.add.u32 %r1, [%a], 1; mad.wide.u32 %d1, %r1, 8, %b; st.global.u32 [%d1], %g;",
        true,
    );
    assert_eq!(bench.findings(), [(Kind::OutOfBounds, 1)]);
    assert_eq!(counts(&bench), [u64::from(BLOCKS * THREADS / 2)]);
}

#[test]
fn a_look_back_sums_all_earlier_blocks() {
    let bench = agreed(
        "setp.ne.u32 %p0, %t, 0; @%p0 bra done;
         mov.u32 %r2, 0; mad.wide.u32 %d1, %c, 4, %a; mad.wide.u32 %d2, %c, 4, %b;
         setp.eq.u32 %p0, %c, 0; @%p0 bra publish;
         wait: ld.acquire.gpu.u32 %r1, [%d1+-4]; setp.eq.u32 %p1, %r1, 0; @%p1 bra wait;
         ld.global.u32 %r2, [%d2+-4];
         publish: add.u32 %r2, %r2, %c; st.global.u32 [%d2], %r2; st.release.gpu.u32 [%d1], 1;
         done:",
        true,
    );
    assert_eq!(bench.findings(), []);
    assert_eq!(bench.words(1)[BLOCKS as usize - 1], (0..BLOCKS).sum::<u32>());
}

#[test]
fn blocks_that_ran_ahead_of_a_trap_report_nothing() {
    let bench = agreed(
        ".loc 1 1 1
         setp.gt.u32 %p0, %c, 100; @%p0 st.global.u32 [%b+-4], 0;
         atom.global.exch.b32 %r1, [%a], 1;
         .loc 1 2 1
         setp.eq.u32 %p0, %c, 100; @%p0 trap;",
        true,
    );
    assert_eq!(bench.findings(), [(Kind::DeviceAssert, 2)]);
}

#[test]
fn a_race_counts_its_writers_whichever_side_ran_first() {
    let bench = agreed(
        ".loc 1 1 1
         ld.global.u32 %r1, [%a]; st.global.u32 [%rb], %r1;
         .loc 1 2 1
         setp.eq.u32 %p0, %g, 6400; @%p0 st.global.u32 [%a], 1;",
        false,
    );
    assert_eq!(bench.findings(), [(Kind::DataRace, 2)]);
    assert_eq!(counts(&bench), [1]);
}

#[test]
fn scattered_stores_that_collide_are_each_counted_once() {
    let bench = agreed(
        ".loc 1 1 1
         mul.lo.u32 %r1, %g, 37; rem.u32 %r1, %r1, 1001; mad.wide.u32 %d1, %r1, 4, %b;
         st.global.u32 [%d1], %g;",
        false,
    );
    assert_eq!(bench.findings(), [(Kind::DataRace, 1)]);
    assert_eq!(counts(&bench), [u64::from(BLOCKS * THREADS)]);
}
