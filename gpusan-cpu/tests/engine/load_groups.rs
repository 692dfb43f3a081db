//! Holds groups of shared loads, and the order that is chosen for them, to the kernel as it is written.
//!
//! Each generated kernel runs twice. The plain run has a pragma after each statement, which nothing moves
//! past, and takes no shortcut. The results and the faults must be the same.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, ThreadsAt};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, kernel};

const THREADS: u32 = 72;
const WORDS: usize = 24;
const MOST_RIVALS: usize = 16;

/// Each thread's address in a tile of 4,096 bytes, whose last 256 are never written: one for all, a word
/// each, 16 bytes each, a row for each half of a warp, and scattered.
const BASES: &str = "
    mov.u32 %s0, tile; mad.lo.u32 %s1, %t, 4, %s0; mad.lo.u32 %s2, %t, 16, %s0;
    shr.u32 %r1, %t, 4; mad.lo.u32 %s3, %r1, 64, %s0;
    mul.lo.u32 %r1, %t, 11; and.b32 %r1, %r1, 63; mad.lo.u32 %s4, %r1, 16, %s0;
    shl.b32 %r1, %t, 2;
    fill: add.u32 %r2, %r1, %s0; cvt.rn.f32.u32 %r3, %r1; st.shared.f32 [%r2], %r3;
    add.u32 %r1, %r1, 288; setp.lt.u32 %p0, %r1, 3840; @%p0 bra fill;
    bar.sync 0; setp.lt.u32 %p1, %t, 45;";

fn word() -> impl Strategy<Value = String> {
    (0..WORDS).prop_map(|number| format!("%w{number}"))
}

/// Mostly in the tile's first half, so that the second can be stored to without a race.
fn offset() -> impl Strategy<Value = u32> {
    prop_oneof![120 => (0..48u32).prop_map(|step| 16 * step), 1 => select(vec![2, 2048, 2816, 3072])]
}

fn load(base: usize, form: usize, first: usize, offset: u32) -> String {
    let words = |count| Vec::from_iter((0..count).map(|it| format!("%w{}", (first + it) % WORDS)));
    let (ty, count) = [("f32", 1), ("v4.f32", 4), ("v2.f32", 2), ("s16", 1)][form];
    let base = if count > 1 && base == 1 { 2 } else { base };
    let results =
        if count == 1 { words(1).concat() } else { format!("{{{}}}", words(count).join(",")) };
    format!("ld.shared.{ty} {results}, [%s{base}+{offset}]")
}

fn arithmetic() -> impl Strategy<Value = String> {
    let sum = || (0..3).prop_map(|number| format!("%w{number}"));
    prop_oneof![
        6 => (sum(), word(), word()).prop_map(|(sum, a, b)| format!("fma.rn.f32 {sum}, {a}, {b}, {sum}")),
        2 => [word(), word(), word(), word()].prop_map(|all| format!("fma.rn.f32 {}", all.join(","))),
        1 => (word(), word()).prop_map(|(to, from)| format!("@%p1 mov.b32 {to}, {from}")),
    ]
}

/// Loads of one form from one base, with arithmetic between them.
fn stretch() -> impl Strategy<Value = Vec<String>> {
    let member = (0..WORDS, offset(), prop::collection::vec(arithmetic(), 0..4));
    (0..5usize, 0..4usize, prop::collection::vec(member, 1..10)).prop_map(
        |(base, form, members)| {
            let each = |(first, offset, after): (_, _, Vec<_>)| {
                [load(base, form, first, offset)].into_iter().chain(after)
            };
            members.into_iter().flat_map(each).collect()
        },
    )
}

fn statements() -> impl Strategy<Value = Vec<String>> {
    let other = select(vec![
        "bar.sync 0",
        "bar.warp.sync -1",
        "st.shared.f32 [%s1+2048], %w0",
        "st.shared.f32 [%s1+2048], %w1",
        "st.shared.f32 [%s1+2304], %w1",
        "st.shared.f32 [%s1+256], %w2",
        "@%p1 st.shared.f32 [%s2+16], %w3",
        "red.shared.add.u32 [%s0+3000], 1",
        "cp.async.ca.shared.global [%s1+640], [%ra], 4",
        "cp.async.wait_all",
        "add.u32 %s3, %s3, 16",
        "@%p1 exit",
        "@%p1 bra end",
    ]);
    let piece = prop_oneof![3 => stretch(), 2 => other.prop_map(|it| vec![it.to_owned()])];
    prop::collection::vec(piece, 1..12).prop_map(|pieces| pieces.concat())
}

fn run(statements: &[String], is_plain: bool) -> Bench {
    let mut body = format!(".reg .b32 %s<5>, %w<{WORDS}>; {BASES}");
    (0..WORDS).for_each(|it| write!(body, "cvt.rn.f32.u32 %w{it}, %t;").unwrap());
    for (statement, line) in statements.iter().zip(1..) {
        let pragma = if is_plain { ".pragma \"nounroll\";" } else { "" };
        writeln!(body, "\n.loc 1 {line} 1\n{statement}; {pragma}").unwrap();
    }
    body += "end:\n.loc 1 999 1\nmad.wide.u32 %d0, %t, 128, %b;";
    (0..WORDS).for_each(|it| write!(body, "st.global.b32 [%d0+{}], %w{it};", 4 * it).unwrap());
    let mut bench = Bench::new(1, THREADS, 32 * u64::from(THREADS));
    bench.is_plain = is_plain;
    bench.run(&kernel(".shared .align 16 .b8 tile[4096];", &body));
    bench
}

/// Races by their two lines and whether they are errors, and all other faults whole.
///
/// Which bytes and threads a race is shown with depends on the order of the history. So does which of its
/// rivals an access is paired with, once it has too many to name them all.
fn faults(bench: &Bench) -> Vec<String> {
    let line = |at: &ThreadsAt| at.site.frames[0].line;
    let (mut races, mut all) = (BTreeMap::<_, BTreeMap<_, bool>>::new(), Vec::new());
    for found in bench.faults() {
        match &found.fault {
            Fault::DataRace { other, leeway, .. } => {
                *races.entry(line(&found.at)).or_default().entry(line(other)).or_default() |=
                    leeway.is_none();
            }
            _ => all.push(format!("{found:?}")),
        }
    }
    all.extend(races.into_iter().map(|(line, rivals)| match rivals.len() {
        ..MOST_RIVALS => format!("{line} races with {rivals:?}"),
        _ => format!("{line} races with many"),
    }));
    all.sort();
    all
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn groups_change_no_result_and_no_fault(statements in statements()) {
        let [quick, plain] = [false, true].map(|is_plain| run(&statements, is_plain));
        prop_assert!(plain.findings().iter().all(|(kind, _)| *kind != Kind::Unchecked));
        prop_assert_eq!(faults(&quick), faults(&plain));
        prop_assert!(quick.words(1) == plain.words(1));
    }
}

#[test]
fn each_load_of_a_group_races_at_its_own_line() {
    let findings = |barrier: &str| {
        let loads = [0, 512, 1024].map(|offset| load(0, 0, offset as usize / 512, offset));
        let store = "setp.eq.u32 %p2, %t, 70; @%p2 st.shared.u32 [%s0+512], 7";
        let bench = run(&[&loads[..], &[format!("{barrier} {store}")]].concat(), false);
        Vec::from_iter(bench.faults().iter().map(|fault| format!("{fault:?}")))
    };
    assert_eq!(findings("bar.sync 0;"), [""; 0]);
    let races = findings("");
    let names = |line: u32| races[0].contains(&format!("line: {line},"));
    assert_eq!(
        (races.len(), [1, 2, 3, 4].map(names)),
        (1, [false, true, false, true]),
        "{races:?}"
    );
}
