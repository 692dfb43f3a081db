//! Programmatic dependent launch.

use gpusan_tests::labels::assert_program_labels_hold;
use gpusan_tests::{fixture, gpusan};
use tempfile::TempDir;

#[test]
fn only_what_follows_the_wait_is_ordered() {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("dependents");
    let nvcc = gpusan(fixture("cpp")).words("nvcc -arch=compute_90 dependents.cu -o");
    nvcc.args([&program]).run().assert_code(0);
    assert_program_labels_hold("cpp/dependents.cu", |case| {
        let command = format!("-- {} {case}", program.display());
        gpusan(fixture("cpp")).words("exec --arch sm_90").run_with_report_then(&command).1
    });
}
