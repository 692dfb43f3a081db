//! Compares the race check with a slow model, on generated kernels.
//!
//! The model keeps, for each thread, the plain set of all accesses that are ordered before it, and
//! compares every access with every earlier one. Threads wait for each flag that they read, so the
//! order is the same on every schedule, and so must be the pairs of lines that race.

use std::collections::BTreeSet;
use std::fmt::Write;

use gpusan_core::fault::Fault;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, kernel};

/// Data lies in the first bytes of `%a`, and a flag for each step after it.
const DATA_BYTES: u32 = 512;
const MOST_STEPS: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Block,
    Device,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Touch {
    Read,
    Write,
    Add(Scope),
}

/// The threads `first..first + count` of the grid.
#[derive(Clone, Copy, Debug)]
struct Threads {
    first: u32,
    count: u32,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Thread `g` touches element `(g * stride + start) % elements`.
    Access {
        who: Threads,
        touch: Touch,
        is_shared: bool,
        size: u32,
        stride: u32,
        start: u32,
        elements: u32,
    },
    Barrier,
    /// A named barrier of each block's first two warps.
    PairBarrier,
    SyncWarp {
        halves: bool,
    },
    Fence(Threads, Scope),
    Signal {
        from: u32,
        to: Threads,
        releases: bool,
    },
}

impl Step {
    /// Accesses of one sort share a line, as the rounds of a loop do.
    fn line(self) -> u32 {
        let Step::Access { touch, is_shared, size, .. } = self else { return 999 };
        let touch =
            [Touch::Read, Touch::Write, Touch::Add(Scope::Block), Touch::Add(Scope::Device)]
                .iter()
                .position(|&t| t == touch);
        100 * u32::from(is_shared) + 20 * touch.unwrap() as u32 + size
    }
}

fn step() -> impl Strategy<Value = Step> {
    let count = || prop::sample::select(vec![1, 1, 1, 2, 16, 32, 40, 128]);
    let first = || prop::sample::select(vec![0, 0, 0, 1, 16, 32, 33, 40, 64, 65]);
    let who = move || (first(), count()).prop_map(|(first, count)| Threads { first, count });
    let scope = || prop::sample::select(vec![Scope::Block, Scope::Device, Scope::Device]);
    let touch = prop_oneof![2 => Just(Touch::Read), 2 => Just(Touch::Write), 1 => scope().prop_map(Touch::Add)];
    let shape = (
        prop::sample::select(vec![1, 2, 4, 4, 4, 8]),
        prop::sample::select(vec![0, 1, 1, 1, 3]),
        0..3u32,
        prop::sample::select(vec![2, 32, 64]),
    );
    let access = (who(), touch, any::<bool>(), shape).prop_map(
        |(who, touch, is_shared, (size, stride, start, elements))| {
            let size = if matches!(touch, Touch::Add(_)) { 4 } else { size };
            Step::Access { who, touch, is_shared, size, stride, start, elements }
        },
    );
    prop_oneof![
        10 => access,
        2 => Just(Step::Barrier),
        1 => Just(Step::PairBarrier),
        2 => any::<bool>().prop_map(|halves| Step::SyncWarp { halves }),
        2 => (who(), scope()).prop_map(|(who, scope)| Step::Fence(who, scope)),
        3 => (first(), who(), any::<bool>()).prop_map(|(from, to, releases)| Step::Signal { from, to, releases }),
    ]
}

fn to_ptx(steps: &[Step], threads_in_block: u32, threads: u32) -> String {
    let select = |who: Threads| {
        format!("sub.u32 %r1, %g, {}; setp.lt.u32 %p0, %r1, {};", who.first, who.count)
    };
    let word = |scope| if scope == Scope::Block { "cta" } else { "gpu" };
    let mut body =
        String::from("mov.u64 %d0, tile; cvta.shared.u64 %d0, %d0; cvt.u64.u32 %d2, %g;\n");
    for (number, &step) in steps.iter().enumerate() {
        let text = match step {
            Step::Access { who, touch, is_shared, size, stride, start, elements } => {
                let (base, bits) = (if is_shared { "%d0" } else { "%a" }, size * 8);
                let access = match touch {
                    Touch::Read => format!("ld.u{bits} %d3, [%d{number}x]"),
                    Touch::Write => format!("st.u{bits} [%d{number}x], %d2"),
                    Touch::Add(scope) => format!("red.{}.add.u32 [%d{number}x], 1", word(scope)),
                };
                format!(
                    "{} .reg .b64 %d{number}x; mad.lo.u32 %r2, %g, {stride}, {start}; rem.u32 %r2, %r2, {elements};
                     mad.wide.u32 %d{number}x, %r2, {size}, {base}; @%p0 {access};",
                    select(who)
                )
            }
            Step::Barrier => "bar.sync 0;".into(),
            Step::PairBarrier if threads_in_block > 32 => {
                "setp.lt.u32 %p0, %t, 64; @%p0 bar.sync 1, 64;".into()
            }
            Step::SyncWarp { halves: false } => "bar.warp.sync -1;".into(),
            Step::SyncWarp { halves: true } => {
                "and.b32 %r1, %t, 16; shl.b32 %r1, 0xffff, %r1; bar.warp.sync %r1;".into()
            }
            Step::Fence(who, scope) => {
                format!("{} @%p0 fence.acq_rel.{};", select(who), word(scope))
            }
            Step::Signal { from, to, releases } if from < threads => {
                let (flag, order) =
                    (DATA_BYTES + 4 * number as u32, if releases { "release" } else { "relaxed" });
                format!(
                    "setp.eq.u32 %p0, %g, {from}; @%p0 st.{order}.gpu.u32 [%a+{flag}], 1; {} @!%p0 bra done{number};
                     wait{number}: ld.relaxed.gpu.u32 %r3, [%a+{flag}]; setp.eq.u32 %p1, %r3, 0; @%p1 bra wait{number};
                     done{number}:",
                    select(to)
                )
            }
            Step::PairBarrier | Step::Signal { .. } => continue,
        };
        writeln!(body, ".loc 1 {} 1\n{text}", step.line()).unwrap();
    }
    kernel(&format!(".shared .align 8 .b8 tile[{DATA_BYTES}];"), &body)
}

struct Event {
    thread: u32,
    line: u32,
    touch: Touch,
    /// The block whose shared memory it is in.
    shared_in: Option<u32>,
    bytes: std::ops::Range<u32>,
}

/// Sets of events: those ordered before a thread, and those that its next flag would release.
#[derive(Clone, Default)]
struct Past {
    known: BTreeSet<usize>,
    fenced_for_block: BTreeSet<usize>,
    fenced_for_device: BTreeSet<usize>,
}

fn synchronise(pasts: &mut [Past], group_of: impl Fn(u32) -> Option<(u32, u32)>) {
    let groups: BTreeSet<_> = (0..pasts.len() as u32).filter_map(&group_of).collect();
    for group in groups {
        let members: Vec<usize> =
            (0..pasts.len()).filter(|&thread| group_of(thread as u32) == Some(group)).collect();
        let mut all = Past::default();
        for past in members.iter().map(|&thread| &pasts[thread]) {
            all.known.extend(&past.known);
            all.fenced_for_block.extend(&past.fenced_for_block);
            all.fenced_for_device.extend(&past.fenced_for_device);
        }
        members.into_iter().for_each(|thread| pasts[thread] = all.clone());
    }
}

fn racing_lines(steps: &[Step], per_block: u32, threads: u32) -> BTreeSet<(u32, u32)> {
    let members = |who: Threads| who.first..(who.first + who.count).min(threads);
    let (mut pasts, mut events, mut races) =
        (vec![Past::default(); threads as usize], Vec::<Event>::new(), BTreeSet::new());
    for &step in steps {
        match step {
            Step::Access { who, touch, is_shared, size, stride, start, elements } => {
                for thread in members(who) {
                    let offset = (thread * stride + start) % elements * size;
                    let shared_in = is_shared.then_some(thread / per_block);
                    let new = Event {
                        thread,
                        line: step.line(),
                        touch,
                        shared_in,
                        bytes: offset..offset + size,
                    };
                    let known = &mut pasts[thread as usize].known;
                    for (_, old) in
                        events.iter().enumerate().filter(|(number, _)| !known.contains(number))
                    {
                        let overlaps = old.shared_in == shared_in
                            && old.bytes.start < new.bytes.end
                            && offset < old.bytes.end;
                        let is_allowed = match (old.touch, touch) {
                            (Touch::Read, Touch::Read)
                            | (Touch::Add(Scope::Device), Touch::Add(Scope::Device)) => true,
                            (Touch::Add(_), Touch::Add(_)) => {
                                old.thread / per_block == thread / per_block
                            }
                            _ => false,
                        };
                        if overlaps && !is_allowed {
                            races.insert((old.line.min(new.line), old.line.max(new.line)));
                        }
                    }
                    known.insert(events.len());
                    events.push(new);
                }
            }
            Step::Barrier => synchronise(&mut pasts, |g| Some((g / per_block, 0))),
            Step::PairBarrier if per_block > 32 => {
                synchronise(&mut pasts, |g| (g % per_block < 64).then_some((g / per_block, 0)))
            }
            Step::SyncWarp { halves } => synchronise(&mut pasts, |g| {
                Some((g / per_block, g % per_block / if halves { 16 } else { 32 }))
            }),
            Step::Fence(who, scope) => {
                for thread in members(who) {
                    let past = &mut pasts[thread as usize];
                    past.fenced_for_block = past.known.clone();
                    if scope == Scope::Device {
                        past.fenced_for_device = past.known.clone();
                    }
                }
            }
            Step::Signal { from, to, releases } if from < threads => {
                let past = pasts[from as usize].clone();
                for thread in members(to) {
                    pasts[thread as usize].known.extend(
                        match (releases, thread / per_block == from / per_block) {
                            (true, _) => &past.known,
                            (false, true) => &past.fenced_for_block,
                            (false, false) => &past.fenced_for_device,
                        },
                    );
                }
            }
            Step::PairBarrier | Step::Signal { .. } => {}
        }
    }
    races
}

fn compare(
    mut steps: Vec<Step>,
    (blocks, per_block): (u32, u32),
    seed: Option<u64>,
    only_barriers: bool,
) -> Result<(), TestCaseError> {
    let is_fine = |step: &Step| {
        use Step::{Fence, PairBarrier, Signal, SyncWarp};
        matches!(step, PairBarrier | SyncWarp { halves: true } | Fence(..) | Signal { .. })
    };
    steps.retain(|step| !(only_barriers && is_fine(step)));
    let mut bench = Bench::new(blocks, per_block, u64::from(DATA_BYTES) / 4 + steps.len() as u64);
    (bench.seed, bench.workers) = (seed, 2);
    bench.run(&to_ptx(&steps, per_block, blocks * per_block));
    let mut found = BTreeSet::new();
    for fault in bench.faults() {
        let Fault::DataRace { other, .. } = &fault.fault else { panic!("{fault:?}") };
        let (a, b) = (fault.at.site.frames[0].line, other.site.frames[0].line);
        found.insert((a.min(b), a.max(b)));
    }
    prop_assert_eq!(found, racing_lines(&steps, per_block, blocks * per_block));
    Ok(())
}

fn shape() -> impl Strategy<Value = (u32, u32)> {
    prop::sample::select(vec![(1, 20), (1, 96), (2, 64), (3, 40)])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_engine_finds_exactly_the_races_of_the_model(
        steps in prop::collection::vec(step(), 2..MOST_STEPS),
        shape in shape(),
        seed in prop::option::of(0..1000u64),
        only_barriers in any::<bool>(),
    ) {
        compare(steps, shape, seed, only_barriers)?;
    }

    /// Many accesses from a few sites make the history drop records and split lines. One thread's last
    /// access then shows whether those that were kept stand for the rest.
    #[test]
    fn a_long_history_loses_no_race(
        body in prop::collection::vec(step(), 2..5),
        rounds in prop::collection::vec((0..4usize, 0..120u32, 1..4u32), 20..60),
        (last, thread) in (step(), 0..96u32),
        shape in shape(),
        only_barriers in any::<bool>(),
    ) {
        let by = |mut step: Step, first, count| {
            if let Step::Access { who, .. } = &mut step {
                *who = Threads { first: first % (shape.0 * shape.1), count };
            }
            step
        };
        let steps = rounds.into_iter().map(|(at, first, count)| by(body[at % body.len()], first, count * count));
        compare(steps.chain([by(last, thread, 1)]).collect(), shape, None, only_barriers)?;
    }
}
