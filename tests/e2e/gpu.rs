//! The GPU back end. Without a card, `played-driver.rs` plays NVIDIA's driver. It checks
//! nothing, so every finding here comes from the forwarding and the rewritten kernels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, iter};

use gpusan_tests::labels::{
    Exception, assert_labels_hold_but_for, assert_program_labels_hold_but_for,
};
use gpusan_tests::report::{Ended, Report, Status, Test};
use gpusan_tests::{Invocation, Output, fixture, gpusan, projects_target, real_nvcc};
use tempfile::TempDir;

fn with_played_driver(words: &str) -> Invocation {
    played_in("cases", words)
}

pub fn played_in(package: &str, words: &str) -> Invocation {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let folder = projects_target().join("played-driver");
        fs::create_dir_all(&folder).unwrap();
        // Another run may have the old copy loaded.
        let copy = folder.join(std::process::id().to_string());
        fs::copy(gpusan_tests::played_driver(), &copy).unwrap();
        fs::rename(copy, folder.join("libcuda.so.1")).unwrap();
        folder
    });
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = iter::once(folder.clone()).chain(env::split_paths(&searched));
    let searched = env::join_paths(searched.filter(|folder| folder.is_absolute())).unwrap();
    let invocation = gpusan(fixture(package)).env("LD_LIBRARY_PATH", searched);
    invocation.env("GPUSAN_BACKEND", "auto").words(words)
}

fn run(words: &str) -> Report {
    let (_, report) = with_played_driver(&format!("test --timeout 120 {words}")).run_with_report();
    assert_eq!(report.backend, "gpu");
    report
}

const MISSES_A_RACE: &[&str] = &["missed data-race"];
const ENDS_AT_THE_TIMEOUT: &[&str] = &["Failed and Some(TimedOut)"];
const MISSES_A_WAITER: &[&str] = &["missed deadlock"];
pub const NOT_RUN: &[&str] = &["not run"];

/// The fixtures whose labels do not hold on a card. docs/gpu-checks.md explains these limits.
const EXCEPTIONS: &[Exception] = &[
    // Any release by the first thread's block counts as ordering.
    ("ordering::consumer_does_not_wait_at_the_named_barrier", MISSES_A_RACE),
    ("ordering::leader_publishes_before_its_block_has_written", MISSES_A_RACE),
    ("ordering::two_locks_guard_one_cell", MISSES_A_RACE),
    ("ordering::release_then_a_relaxed_store_to_another_flag", MISSES_A_RACE),
    ("ordering::flag_is_read_once_and_not_waited_for", MISSES_A_RACE),
    ("mbarriers::read_after_a_test_that_failed", MISSES_A_RACE),
    ("mbarriers::read_of_the_next_phase_after_waiting_for_the_last", MISSES_A_RACE),
    // So does any `__syncwarp` that both threads have been through.
    ("races::one_reader_is_left_out_of_the_warp_sync", MISSES_A_RACE),
    ("races::warp_syncs_in_the_wrong_order_pass_nothing", MISSES_A_RACE),
    // And so does an atomic whose result is used.
    ("idioms::plain_read_seeds_a_compare_and_swap_and_is_also_stored", MISSES_A_RACE),
    // Volatile accesses to a flag are not checked, and any wait may have ordered volatile data.
    ("volatile::grid_barrier_that_counts_without_an_atomic", MISSES_A_RACE),
    ("volatile::shared_data_written_after_its_flag", &["missed data-race", "unexpected Warning"]),
    // A barrier is known by its source position, which both copies have.
    ("sync::barrier_copied_into_arms_that_split_a_warp", &["missed barrier-divergence"]),
    // The race shadow cannot count so many barriers.
    ("races::after_seventy_thousand_barriers", MISSES_A_RACE),
    // The second kernel runs unchecked, since loading its instrumented copy would wait for the first.
    ("sync::later_launch_on_another_stream_releases_the_kernel", &["unexpected Error unchecked"]),
    // On a card, the host's stores are looked for only by uploads.
    ("staging::kernel_reads_past_the_filled_part", &["missed uninitialized-read"]),
    ("staging::managed_counter_beside_a_set_one", &["missed uninitialized-read"]),
    // A card does not follow NaNs.
    ("kinds::nan", &["missed nan"]),
    // A card has the instruction.
    ("kinds::unchecked", &["missed unchecked"]),
    // The played driver has a graph's memory only within its own launch of the graph.
    (
        "waits::branch_forks_before_its_graphs_allocation",
        &["missed stream-race", "unexpected Warning unchecked"],
    ),
    // A card finds a deadlock only when the host stops the kernel.
    ("kinds::deadlock", ENDS_AT_THE_TIMEOUT),
    ("sync::lock_taken_twice_by_exchange", ENDS_AT_THE_TIMEOUT),
    ("sync::named_barrier_counts_a_warp_too_many", ENDS_AT_THE_TIMEOUT),
    ("sync::spin_with_back_off_and_a_counter", ENDS_AT_THE_TIMEOUT),
    // The threads at the barrier leave it when the spinning one exits, and never see the stop flag.
    ("sync::spin_for_a_thread_behind_the_barrier", MISSES_A_WAITER),
    // Its loop goes on over the zeros that skipped loads give, until the timeout.
    ("bounds::search_runs_off_its_buffer_and_still_ends", NOT_RUN),
    // The played driver cannot stop so many blocks in the time that a card gets.
    ("sync::grid_barrier_with_more_blocks_than_fit", NOT_RUN),
];

fn module_of(test: &str) -> &str {
    test.split_once("::").map_or(test, |(module, _)| module)
}

fn check(module: &str, flags: &str) {
    let own = EXCEPTIONS.iter().copied().filter(|(name, _)| module_of(name) == module);
    let exceptions: Vec<_> = own.collect();
    let that = |how| exceptions.iter().filter(move |own| own.1 == how).map(|own| own.0);
    let hanging = || that(ENDS_AT_THE_TIMEOUT).chain(that(MISSES_A_WAITER));
    let skips: String =
        hanging().chain(that(NOT_RUN)).map(|name| format!(" --skip {name}")).collect();
    let test = with_played_driver(&format!("test --timeout 120 {flags} {module}::"));
    let (_, mut report) = test.run_with_report_then(&format!("--{skips}"));
    assert_eq!(report.backend, "gpu");
    if hanging().next().is_some() {
        let names: String = hanging().map(|name| format!(" {name}")).collect();
        let test = with_played_driver(&format!("test --timeout 10 {flags}"));
        let (_, stopped) = test.run_with_report_then(&format!("-- --test-threads 4{names}"));
        for test in &stopped.tests {
            assert_eq!((test.ended, test.errors()), (Some(Ended::TimedOut), vec!["deadlock"]));
        }
        report.tests.extend(stopped.tests);
    }
    assert_labels_hold_but_for(&format!("cases/src/{module}.rs"), &report, &exceptions);
}

macro_rules! modules {
    ($($module:ident)*) => {
        #[test]
        fn every_exception_is_in_a_module_that_is_run() {
            for (name, _) in EXCEPTIONS {
                assert!([$(stringify!($module)),*].contains(&module_of(name)), "{name}");
            }
        }

        mod labels_hold {$(
            #[test]
            fn $module() {
                super::check(stringify!($module), "");
            }
        )*}
    };
}

modules!(arguments bounds calls idioms init kinds language libraries lifetime mbarriers memory ordering races staging streams sync volatile waits);

#[test]
#[should_panic = "kinds::data_race: no longer differs by `missed data-race`"]
fn an_exception_fails_once_its_test_no_longer_needs_it() {
    let exceptions = [("kinds::data_race", MISSES_A_RACE)];
    assert_labels_hold_but_for("cases/src/kinds.rs", &run("kinds::data_race"), &exceptions);
}

#[test]
fn labels_hold_in_debug_builds() {
    for module in ["deep", "init", "language"] {
        check(module, "--deep");
    }
}

#[test]
fn findings_read_as_on_the_cpu() {
    let describe = |report: Report| -> Vec<_> {
        let findings = report.tests.into_iter().flat_map(|test| test.findings);
        findings.map(|finding| (finding.message, finding.location)).collect()
    };
    for kind in ["api_error", "device_assert", "out_of_bounds", "uninitialized_copy"] {
        let on_cpu = gpusan(fixture("cases")).words(&format!("test kinds::{kind}"));
        let expected = describe(on_cpu.run_with_report().1);
        assert!(
            !expected.is_empty() && describe(run(&format!("kinds::{kind}"))) == expected,
            "{kind}"
        );
    }
}

#[test]
fn checks_and_kernels_can_be_left_out() {
    let outcome = |flags: &str| {
        let report = run(&format!("{flags} kinds::data_race"));
        let test = report.test("kinds::data_race");
        (test.status, test.launches.checked, test.launches.unchecked)
    };
    assert_eq!(outcome(""), (Status::Failed, 1, 0));
    assert_eq!(outcome("--checks memory"), (Status::Passed, 1, 0));
    assert_eq!(outcome("--kernel other*"), (Status::Passed, 0, 1));
}

#[test]
fn an_endless_kernel_stops_at_the_timeout_with_its_line_and_its_findings() {
    let test = with_played_driver("test --timeout 8 endless::");
    let (output, report) = test.run_with_report_then("-- --ignored");
    let test = report.test("endless::overruns_and_goes_on_counting");
    assert_eq!(test.ended, Some(Ended::TimedOut));
    assert!(test.errors().contains(&"out-of-bounds"), "{output}");
    output.assert_says("`count`").assert_says("endless.rs:12");
}

/// The cases of `hopper/checks.cu` whose labels do not hold on a card.
const HOPPER_EXCEPTIONS: &[Exception] = &[
    // A block's state ends with it.
    ("later_peer_exits", &["missed use-after-free"]),
    ("earlier_peer_exits", &["missed use-after-free"]),
    // A cell of global memory knows of no clusters, and of no work in flight.
    ("cluster_scope_across_clusters", MISSES_A_RACE),
    ("target_is_read_after_only_the_source_was", MISSES_A_RACE),
    ("fence_for_shared_memory_leaves_out_global", MISSES_A_RACE),
    // The registers of `wgmma` are not followed.
    ("sum_is_read_one_group_early", MISSES_A_RACE),
    ("factor_is_half_written", &["missed uninitialized-read"]),
    // A card does not follow NaNs.
    ("nan_is_read_from_a_peer", &["missed nan"]),
    ("nan_is_stored_in_a_peer_and_copied_in_bulk", &["missed nan"]),
    // These last until the timeout.
    ("waits_without_arriving", NOT_RUN),
    ("phase_expects_too_much", NOT_RUN),
];

#[test]
fn hoppers_labels_hold() {
    /// Between them these call all of the device code for Hopper.
    const ASSEMBLED: [&str; 3] =
        ["sent_words_are_awaited", "stores_take_turns_with_two_stages", "factor_is_not_fenced"];
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("program");
    let nvcc = gpusan(fixture("hopper")).words(
        "nvcc -std=c++17 checks.cu small_runtime.cpp -lcuda --cudart none --extended-lambda \
         -gencode=arch=compute_90a,code=compute_90a",
    );
    nvcc.args(["-o".as_ref(), program.as_os_str()]).run().assert_code(0);
    let run = |case: &str| {
        let mut exec = played_in("hopper", "exec --backend gpu").env("PLAYED_ARCH", "90");
        if ASSEMBLED.contains(&case) {
            exec = exec.env("PLAYED_PTXAS", real_nvcc().with_file_name("ptxas"));
        }
        exec.run_with_report_then(&format!("-- {} {case}", program.display())).1
    };
    assert_program_labels_hold_but_for("hopper/checks.cu", run, HOPPER_EXCEPTIONS);
}

fn on_card(program: &[&Path], fault: &str) -> (Output, Test) {
    let exec = gpusan(fixture("card")).words("exec --backend gpu --timeout 60");
    let program: Vec<_> = program.iter().map(|word| word.to_str().unwrap()).collect();
    let (output, mut report) =
        exec.run_with_report_then(&format!("-- {} {fault}", program.join(" ")));
    (output, report.tests.remove(0))
}

/// Runs a program of `fixtures/card` as it is, and with each fault that its source labels.
fn check_on_card(source: &str, program: &[&Path], also_says: &str) {
    let (output, test) = on_card(program, "");
    output.assert_code(0).assert_says("right results").assert_says(also_says);
    assert!(test.launches.checked > 0);
    let text = fs::read_to_string(fixture("card").join(source)).unwrap();
    for (line, text) in (1..).zip(text.lines()) {
        let Some((_, kind)) = text.split_once("//~ ") else { continue };
        let (output, test) = on_card(program, kind);
        // NVIDIA's libraries may have kept the address.
        let is_doubted =
            kind == "leak" && test.findings.iter().any(|own| own.message.contains("leaked"));
        assert!(test.errors() == [kind] || is_doubted, "{output}");
        output.assert_says(&format!("--> card/{source}:{line}:"));
    }
}

#[test]
#[ignore = "needs a card, nvcc and cuBLAS"]
fn a_program_that_mixes_its_kernels_with_cublas() {
    for cudart in ["static", "shared"] {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("mixed");
        let mut nvcc = Command::new("nvcc");
        nvcc.args(["-lineinfo", "-g", "--cudart", cudart, "mixed.cu", "-lcublas", "-o"]);
        assert!(nvcc.arg(&program).current_dir(fixture("card")).status().unwrap().success());
        check_on_card("mixed.cu", &[&program], "libcublas");
    }
}

#[test]
#[ignore = "needs a card and nvcc"]
fn a_graph_that_copies_and_sets_its_own_memory() {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("graph_memory");
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-lineinfo", "-g", "graph_memory.cu", "-o"]);
    assert!(nvcc.arg(&program).current_dir(fixture("card")).status().unwrap().success());
    check_on_card("graph_memory.cu", &[&program], "2 launches");
}

#[test]
#[ignore = "needs a card and CuPy"]
fn a_cupy_program() {
    check_on_card("scale.py", &["python3".as_ref(), "scale.py".as_ref()], "libcublas");
}
