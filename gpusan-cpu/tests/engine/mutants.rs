//! Mutates valid kernels by words and by statements. Whatever still parses must run without a panic.
//!
//! `scripts/fuzz` makes this a longer run, and names a folder of more kernels in `FUZZ_KERNELS`.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use gpusan_core::launch::End;
use gpusan_ptx::ir::Module;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, TookTooLong, kernel};
use crate::execution::*;

/// A launch must show that it is alive long before this, or no timeout could name its line.
const HANG: Duration = Duration::from_secs(120);

const EVERYTHING_ELSE: &str = "
    .local .align 16 .b8 frame[64]; .reg .b16 %h<2>; .reg .b128 %q; .reg .f32 %f<4>;
    mov.u64 %d1, frame; cvta.local.u64 %d2, %d1; st.v2.u32 [%d2+8], {%t, %g}; ld.local.v4.u32 {%r1, %r2, %r3, _}, [frame];
    mov.b32 {%h0, %h1}, %r3; mov.b64 %d3, {%r1, %r2}; mov.b128 %q, {%d3, %d2}; st.local.b128 [%d1+16], %q;
    ld.u64 %d4, [%d2+24]; setp.lt.u32 %p0, %t, 7; selp.b64 %d5, %d4, %ra, %p0; ld.s8 %d6, [%d5]; isspacep.local %p1, %d5;
    vote.sync.ballot.b32 %r4, %p1, -1; match.any.sync.b32 %r5, %r4, -1; redux.sync.add.u32 %r6, %r5, -1;
    bar.red.popc.u32 %r7, 0, %p0; bar.arrive 1, 128; activemask.b32 %r1; bar.warp.sync %r1;
    atom.shared.add.noftz.f16 %h0, [tile+2], %h1; red.release.gpu.global.max.s64 [%a], %d6; fence.sc.cta;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [tile];
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r1, %r2}, {%r3}, {%f0, %f1, %f2, %f3};
    cp.async.cg.shared.global [tile+32], [%a], 16, %t; cp.async.commit_group; cp.async.wait_group 0;
    table: .branchtargets one, two; and.b32 %r1, %t, 1; brx.idx %r1, table;
    one: mov.u64 %d7, pa; ld.param.u32 %r2, [%d7+4];
    two: st.global.f32 [%rb], %f0;
    .param .b64 text; .param .b64 values; .param .b32 printed; st.param.b64 [text], %d2; st.param.b64 [values], %b;
    call (printed), vprintf, (text, values);";

const PRINTF: &str = ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);";

const EXTREMES: &[&str] = &[
    "0",
    "-1",
    "3",
    "31",
    "33",
    "1024",
    "2147483648",
    "0x7fffffffffffffff",
    "-9223372036854775808",
    "_",
    "pred",
    "b128",
    "u8",
    "f64",
    "v4",
    "v8",
    "const",
    "param",
    "exit",
];

fn originals() -> Vec<String> {
    let bodies = [
        CALLS_THROUGH_A_POINTER,
        SHUFFLES_FROM_TWO_ARMS,
        COPIES_BEHIND_AN_MBARRIER,
        LOCKS,
        EVERYTHING_ELSE,
        EVERYTHING_ELSE,
    ];
    bodies
        .map(|body| {
            kernel(
                &format!(
                    "{PRINTF} {TILE} {}",
                    if body.contains("factorial") { FACTORIAL } else { "" }
                ),
                body,
            )
        })
        .into()
}

fn words(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "%_-".contains(c);
    text.split_inclusive(|c| !is_word(c))
        .flat_map(|piece| {
            <[_; 2]>::from(piece.split_at(piece.trim_end_matches(|c| !is_word(c)).len()))
        })
        .collect()
}

/// Words are swapped for others of their sort, or few mutants would parse.
fn sort(word: &str) -> u8 {
    match word.chars().next() {
        Some('%') => 0,
        Some('-' | '0'..='9') => 1,
        Some(c) if c.is_alphabetic() || c == '_' => 2,
        _ => 3,
    }
}

/// The originals, repeated so that they keep a share, and the kernels in the folder.
fn all_kernels() -> Vec<String> {
    let folder = std::env::var_os("FUZZ_KERNELS").map(|folder| fs::read_dir(folder).unwrap());
    let mut files: Vec<_> = folder.into_iter().flatten().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "ptx"));
    files.sort();
    let own = originals().into_iter().cycle().take(originals().len() + files.len() / 4);
    own.chain(files.iter().map(|file| fs::read_to_string(file).unwrap())).collect()
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Word { is_extreme: bool },
    DropStatement,
    CopyStatement,
}

fn mutate(text: &str, (change, place, choice): (Change, Index, Index)) -> String {
    let mut pieces: Vec<&str> = match change {
        Change::Word { .. } => words(text),
        _ => text.split_inclusive(';').collect(),
    };
    match change {
        Change::Word { is_extreme } => {
            let places = Vec::from_iter((0..pieces.len()).filter(|&at| sort(pieces[at]) != 3));
            let place = *place.get(&places);
            let own = sort(pieces[place]);
            let pool = if is_extreme && own != 0 { EXTREMES } else { &pieces };
            let alike = Vec::from_iter(pool.iter().copied().filter(|word| sort(word) == own));
            pieces[place] = *choice.get(&alike);
        }
        Change::DropStatement => _ = pieces.remove(place.index(pieces.len())),
        Change::CopyStatement => pieces.insert(place.index(pieces.len()), *choice.get(&pieces)),
    }
    pieces.concat()
}

/// The runtime refuses a launch with more shared memory than a card has.
fn launchable(text: &str) -> Option<Module> {
    let module = gpusan_ptx::parse(text).ok()?;
    let fits =
        module.variables.values().all(|v| v.size.unwrap_or(0).max(v.alignment.into()) < 1 << 20);
    (fits && module.functions.values().any(|f| f.is_kernel && f.body.is_some())).then_some(module)
}

/// Whether a launch that ended early said why.
fn ends_with_a_reason(module: Module, seed: Option<u64>) -> bool {
    let mut bench = Bench::new(2, 64, 128);
    (bench.is_impatient, bench.is_plain, bench.seed) = (true, seed.is_some(), seed);
    match catch_unwind(AssertUnwindSafe(|| bench.run_module(module))) {
        Ok(outcome) => outcome.end == End::Completed || !bench.faults().is_empty(),
        Err(payload) if payload.is::<TookTooLong>() => true,
        Err(payload) => resume_unwind(payload),
    }
}

fn change() -> impl Strategy<Value = (Change, Index, Index)> {
    let change = prop_oneof![
        4 => any::<bool>().prop_map(|is_extreme| Change::Word { is_extreme }),
        1 => Just(Change::DropStatement),
        1 => Just(Change::CopyStatement),
    ];
    (change, any::<Index>(), any::<Index>())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn mutated_kernels_never_panic(
        original in prop::sample::select(all_kernels()).no_shrink(),
        changes in prop::collection::vec(change(), 1..6),
        seed in prop::option::weighted(0.2, 0..100u64),
    ) {
        // A change that does not parse is left out, so that the others reach the engine.
        let mutant = changes.into_iter().fold(original, |text, change| {
            Some(mutate(&text, change)).filter(|text| launchable(text).is_some()).unwrap_or(text)
        });
        if let Some(module) = launchable(&mutant) {
            let (sender, result) = mpsc::channel();
            thread::spawn(move || sender.send(ends_with_a_reason(module, seed)));
            let result: Result<bool, RecvTimeoutError> = result.recv_timeout(HANG);
            prop_assert_eq!(result, Ok(true), "{}", mutant);
        }
    }
}

#[test]
fn the_originals_run_to_their_end() {
    for original in originals() {
        assert_eq!(
            Bench::new(2, 64, 128).run(&original).end,
            gpusan_core::launch::End::Completed,
            "{original}"
        );
    }
}

#[test]
fn an_asynchronous_copy_to_a_global_variable_is_a_finding() {
    let copy = "cp.async.cg.shared.global [far], [%a], 16; cp.async.wait_all;";
    let bench = Bench::new(1, 32, 128);
    bench.run(&kernel(".global .align 16 .b8 far[512];", copy));
    assert!(!bench.faults().is_empty());
}
