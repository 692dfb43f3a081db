//! What is proved of a launch is true, the optimiser loses no finding by it, and kernels of the
//! usual shapes need no shadow of their shared memory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, KernelFault};
use gpusan_core::site::{DeviceSite, Dim3};
use gpusan_gpu::Prepared;
use gpusan_ptx::analysis::block::{
    BlockKernel, BlockLaunch, BlockProof, BlockProver, SharedAccess,
};
use gpusan_ptx::instruction::{Base, Space};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, DYNAMIC_SHARED_BYTES, Source};
use crate::kernels::{Case, cases};
use crate::random_kernels::RandomKernel;

/// A fixed seed and this many cases, unless `PROPTEST_RNG_SEED` and `PROPTEST_CASES` say otherwise.
fn config(cases: u32) -> Config {
    let (rng_seed, max_shrink_iters) = (RngSeed::Fixed(1), 0);
    let config = Config {
        cases,
        rng_seed,
        max_shrink_iters,
        failure_persistence: None,
        ..Config::default()
    };
    proptest::test_runner::contextualize_config(config)
}

fn source(kernel: &RandomKernel) -> Source {
    Source { text: kernel.ptx.clone(), module: Arc::new(gpusan_ptx::parse(&kernel.ptx).unwrap()) }
}

/// The proof of the original kernel, with lines in place of statements.
fn prove(
    kernel: &RandomKernel,
    Source { module, .. }: &Source,
    parameters: &[u8],
) -> Option<BlockProof> {
    let function = module.functions.values().next().unwrap();
    let instructions =
        function.instructions().filter(|(_, own)| own.space() == Some(Space::Shared));
    let accesses: Vec<_> = (instructions.zip(&kernel.accesses))
        .map(|((statement, instruction), &(_, effect, size))| {
            let address = instruction.address().unwrap();
            let Base::Register(base) = address.base else { unreachable!() };
            let (offset, used) = (address.offset, 0..size);
            SharedAccess {
                statement,
                effect,
                base,
                offset,
                is_generic: false,
                size,
                used,
                variable: None,
            }
        })
        .collect();
    let mut prover = BlockProver::new(&BlockKernel {
        module,
        function,
        accesses: &accesses,
        is_pseudo: |_| false,
    })
    .unwrap();
    let [grid, block] = kernel.shape.map(|size| Dim3::new(size, 1, 1));
    let proof = prover.prove(BlockLaunch { grid, block, dynamic_shared_bytes: 0, parameters })?;
    let lines = kernel.accesses.iter().map(|&(line, ..)| line as usize);
    let calls = function.instructions().filter(|(index, _)| proof.doubtful_calls.contains(index));
    Some(BlockProof {
        accesses: lines.zip(proof.accesses.values().copied()).collect(),
        doubtful_calls: calls.map(|(_, own)| own.ptx_line as usize).collect(),
    })
}

/// Whether the proof leaves room for a fault.
fn admits(proof: &BlockProof, found: &KernelFault) -> bool {
    let facts = |site: &DeviceSite| proof.accesses[&(site.ptx_line as usize)];
    match &found.fault {
        Fault::OutOfBounds { .. } | Fault::Misaligned { .. } => !facts(&found.at.site).is_in_bounds,
        Fault::DataRace { other, .. } => {
            [&found.at, other].iter().all(|own| !facts(&own.site).is_race_free)
        }
        Fault::UninitializedUse { .. } => !facts(&found.at.site).reads_written,
        Fault::InvalidWarpSync(_) => {
            proof.doubtful_calls.contains(&(found.at.site.ptx_line as usize))
        }
        Fault::Deadlock { .. } => !proof.doubtful_calls.is_empty(),
        _ => false,
    }
}

/// Each finding's kind and line. Which two accesses a race names depends on the schedule.
fn findings(kernel: &RandomKernel, source: &Source, is_optimized: bool) -> BTreeSet<(Kind, u32)> {
    let mut bench = Bench::new(source);
    bench.emulator.skips_assembling.store(true, Relaxed);
    let checked = bench.kernel("random");
    let mut checked = if is_optimized { checked } else { checked.without_optimization() };
    let (_, findings) = bench.launch(&mut checked, kernel.shape, |_| {});
    let place = |own: &KernelFault| match own.fault.kind() {
        Kind::DataRace => (Kind::DataRace, 0),
        kind => (kind, own.at.site.ptx_line),
    };
    findings.faults.iter().map(place).collect()
}

#[test]
fn the_cpu_back_end_finds_no_fault_that_a_proof_rules_out() {
    let (config, [clean, proved]) = (config(100), [(); 2].map(|()| std::cell::Cell::new(0)));
    proptest!(config.clone(), |(seed: u64)| {
        let kernel = RandomKernel::new(seed, false);
        let source = source(&kernel);
        let bench = Bench::new(&source);
        let (_, faults) = bench.launch_on_cpu("random", kernel.shape);
        clean.update(|count| count + u32::from(faults.is_empty()));
        if let Some(proof) = prove(&kernel, &source, &bench.parameters) {
            proved.update(|count| count + u32::from(proof.is_complete()));
            let denied = faults.iter().find(|found| !admits(&proof, found));
            prop_assert!(denied.is_none(), "{denied:?} in {:?}\n{}", kernel.shape, kernel.ptx);
        }
    });
    let (clean, proved) = (clean.get(), proved.get());
    assert!(
        2 * proved > clean && clean > config.cases / 8,
        "{proved} of {clean} clean kernels are proved"
    );
}

proptest! {
    #![proptest_config(config(16))]

    #[test]
    fn the_optimised_plan_finds_what_the_unoptimised_one_does(seed: u64) {
        let kernel = RandomKernel::new(seed, true);
        let source = source(&kernel);
        let [mut optimized, mut plain] = [true, false].map(|own| findings(&kernel, &source, own));
        // What a load in a race finds depends on the schedule too.
        if plain.contains(&(Kind::DataRace, 0)) {
            for all in [&mut optimized, &mut plain] {
                all.retain(|own| own.0 != Kind::UninitializedRead);
            }
        }
        prop_assert_eq!(optimized, plain, "{:?}\n{}", kernel.shape, kernel.ptx);
    }
}

#[test]
fn correct_kernels_of_the_usual_shapes_need_none_of_the_checks_shared_memory() {
    let source = Source::compile("proofs.cu", "-lineinfo");
    let is_unproved = |case: &&Case| {
        let mut bench = Bench::new(&source);
        bench.emulator.skips_assembling.store(true, Relaxed);
        let Prepared::Checked { dispatch, .. } =
            bench.prepare(&mut bench.kernel(case.name), case.shape, |_| {})
        else {
            panic!("{} is not checked", case.name)
        };
        dispatch.dynamic_shared_bytes > DYNAMIC_SHARED_BYTES
    };
    let cases = cases(&source);
    let unproved: Vec<_> = cases
        .iter()
        .filter(|own| own.marks.is_empty())
        .filter(is_unproved)
        .map(|own| own.name)
        .collect();
    assert!(unproved.is_empty(), "{unproved:?}");
}

#[test]
fn a_branch_on_a_word_that_the_kernel_updates_is_not_taken_for_uniform() {
    let is_proved = |updated: &str| {
        let module = gpusan_ptx::parse(&format!(
            ".version 8.0\n.target sm_80\n.address_size 64
            .entry k(.param .u64 first, .param .u64 second) {{
                .reg .b64 a, b; .reg .b32 n, old; .reg .pred p;
                ld.param.u64 a, [first]; ld.param.u64 b, [second];
                ld.global.u32 n, [a];
                atom.global.add.u32 old, [{updated}], 1;
                setp.eq.u32 p, n, 0;
                @p bra other;
                bar.sync 0;
                ret;
            other:
                bar.sync 0;
                ret;
            }}"
        ))
        .unwrap();
        let function = module.functions.values().next().unwrap();
        let kernel = BlockKernel { module: &module, function, accesses: &[], is_pseudo: |_| false };
        let (grid, block) = (Dim3::new(1, 1, 1), Dim3::new(64, 1, 1));
        let launch = BlockLaunch { grid, block, dynamic_shared_bytes: 0, parameters: &[0; 16] };
        BlockProver::new(&kernel).unwrap().prove(launch).is_some()
    };
    assert_eq!([is_proved("a"), is_proved("b")], [false, true]);
}
