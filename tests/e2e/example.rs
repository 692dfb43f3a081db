//! The README's example.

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
