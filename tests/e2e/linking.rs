//! cudarc's ways of reaching the driver, on a machine that may have no `libcuda` to link against.

use gpusan_tests::{fixture, gpusan};

fn finds_the_overrun(feature: &str) {
    let (output, report) = gpusan(fixture("linking"))
        .words("test --locked --no-default-features --features")
        .args([feature])
        .run_with_report();
    output.assert_code(101);
    assert_eq!(report.test("overrun").errors(), ["out-of-bounds"], "{output}");
}

#[test]
fn dynamic_loading() {
    finds_the_overrun("dynamic-loading");
}

#[test]
fn dynamic_linking() {
    finds_the_overrun("dynamic-linking");
}

#[test]
fn static_linking() {
    finds_the_overrun("static-linking");
}
