//! The examples.

use gpusan_tests::report::Status;
use gpusan_tests::{gpusan, root};

#[test]
fn the_buggy_twin_fails_with_both_lines_and_the_fixed_one_passes() {
    let (output, report) = gpusan(root())
        .words("test --fetch-toolkit --locked --manifest-path examples/scale/Cargo.toml")
        .run_with_report();
    output.assert_code(101).assert_says("kernels/scale.cu:4").assert_says("tests/scale.rs:14");
    assert_eq!(report.test("buggy").errors(), ["out-of-bounds"]);
    assert_eq!(report.with_status(Status::Passed), ["fixed"]);
    assert_eq!(report.test("fixed").launches.checked, 1);
}

/// Runs an example whose kernels a build script compiles, and gives its buggy test's one finding.
fn finding_of(example: &str) -> (String, String) {
    let folder = root().join("examples").join(example);
    let (output, report) = gpusan(folder).words("test --locked").run_with_report();
    output.assert_code(101);
    assert_eq!(report.with_status(Status::Passed), ["fixed"], "{output}");
    let [finding] = &report.test("buggy").findings[..] else { panic!("not one finding\n{output}") };
    (finding.kind.clone(), finding.location.as_ref().unwrap().to_string())
}

#[test]
fn ptx_from_a_build_script_has_lines() {
    let (kind, place) = finding_of("ptx");
    assert_eq!(kind, "data-race");
    assert!(["kernels/reverse.cu:5", "kernels/reverse.cu:6"].contains(&&*place), "{place}");
}

#[test]
fn host_code_from_the_cc_crate_has_lines() {
    assert_eq!(finding_of("launch"), ("leak".into(), "kernels/histogram.cu:11".into()));
}

#[test]
#[ignore = "needs the rust-src component"]
fn a_rust_kernel_is_checked() {
    assert_eq!(finding_of("rust-kernel"), ("out-of-bounds".into(), "kernels/src/lib.rs:13".into()));
}

#[test]
#[ignore = "candle's kernels take many minutes to build"]
fn a_candle_operation_is_checked() {
    let expected = ("out-of-bounds".into(), "kernels/differences.cu:5".into());
    assert_eq!(finding_of("candle-op"), expected);
}

#[test]
#[ignore = "needs libclang, and CUDA_HOME set to a toolkit with tileiras"]
fn a_cutile_kernel_is_checked_at_its_rust_line() {
    assert_eq!(finding_of("cutile"), ("out-of-bounds".into(), "src/lib.rs:16".into()));
}
