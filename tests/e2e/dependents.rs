//! Programmatic dependent launch.

use std::path::PathBuf;

use gpusan_tests::labels::{
    Exception, assert_program_labels_hold, assert_program_labels_hold_but_for,
};
use gpusan_tests::{Invocation, fixture, gpusan, real_nvcc};
use tempfile::TempDir;

use crate::gpu::{NOT_RUN, played_in};

fn build(folder: &TempDir, flags: &str) -> PathBuf {
    let program = folder.path().join("dependents");
    let nvcc = gpusan(fixture("cpp")).words("nvcc -arch=compute_90 dependents.cu").words(flags);
    nvcc.words("-o").args([&program]).run().assert_code(0);
    program
}

#[test]
fn only_what_follows_the_wait_is_ordered() {
    let folder = TempDir::new().unwrap();
    let program = build(&folder, "");
    assert_program_labels_hold("cpp/dependents.cu", |case| {
        let command = format!("-- {} {case}", program.display());
        gpusan(fixture("cpp")).words("exec --arch sm_90").run_with_report_then(&command).1
    });
}

const MISSED: &[&str] = &["missed stream-race"];

const ON_A_CARD: &[Exception] = &[
    // Which threads wait or trigger shows only as these kernels run.
    ("only_one_thread_waits", MISSED),
    ("the_kernel_between_triggers_before_it_waits", MISSED),
    ("a_proxy_fence_passes_no_wait_on", MISSED),
    ("the_arrival_comes_before_the_wait", MISSED),
    // On a card, a programmatic event counts as a full one.
    ("reads_early_behind_a_programmatic_event", MISSED),
    // These need more of the CUDA runtime.
    ("waits_behind_a_programmatic_edge", NOT_RUN),
    ("reads_early_behind_a_programmatic_edge", NOT_RUN),
    ("a_captured_programmatic_event_becomes_an_edge", NOT_RUN),
    ("attributes_are_kept_and_used", NOT_RUN),
];

#[test]
fn a_card_judges_by_the_kernels_code() {
    let folder = TempDir::new().unwrap();
    // Without debug info of its own, findings point past it to its callers.
    let runtime = folder.path().join("runtime.o");
    let nvcc = Invocation::new(real_nvcc(), &fixture("hopper")).words("-c small_runtime.cpp -o");
    nvcc.args([&runtime]).run().assert_code(0);
    let flags = format!("{} -DSMALL_RUNTIME -lcuda --cudart none", runtime.display());
    let program = build(&folder, &flags);
    let run = |case: &str| {
        let exec = played_in("cpp", "exec --backend gpu").env("PLAYED_ARCH", "90");
        exec.run_with_report_then(&format!("-- {} {case}", program.display())).1
    };
    assert_program_labels_hold_but_for("cpp/dependents.cu", run, ON_A_CARD);
}
