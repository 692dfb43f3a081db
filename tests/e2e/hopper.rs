//! Clusters, bulk copies, tensor maps and `wgmma` on the CPU. See `docs/hopper.md`.

use std::path::{Path, PathBuf};

use gpusan_tests::labels::assert_program_labels_hold;
use gpusan_tests::recordings::assert_replays;
use gpusan_tests::{fixture, gpusan};
use tempfile::TempDir;

fn build(folder: &Path, arguments: &str) -> PathBuf {
    let program = folder.join("program");
    let nvcc = gpusan(fixture("hopper")).words("nvcc -std=c++17 -lcuda").words(arguments);
    nvcc.args(["-o".as_ref(), program.as_os_str()]).run().assert_code(0);
    program
}

#[test]
fn each_form_gives_the_cards_answer_with_no_finding() {
    let folder = TempDir::new().unwrap();
    build(folder.path(), "forms.cpp");
    let run = |cases| gpusan(folder.path()).words("exec --arch sm_90 ./program").words(cases).run();
    let (forms, calls) = (run(""), run("refused"));
    forms.assert_code(0).assert_says("0 errors, 0 warnings");
    assert_replays("hopper/h200.txt", &(forms.stdout + &calls.stdout), &[], |_, _| false);
}

#[test]
fn each_fault_is_found_and_its_neighbour_is_clean() {
    let folder = TempDir::new().unwrap();
    let program = build(
        folder.path(),
        "cpu_checks.cu --extended-lambda -gencode=arch=compute_90a,code=compute_90a",
    );
    for file in ["hopper/checks.cu", "hopper/cpu_checks.cu"] {
        assert_program_labels_hold(file, |case| {
            let command = format!("-- {} {case}", program.display());
            gpusan(fixture("hopper")).words("exec --arch sm_90").run_with_report_then(&command).1
        });
    }
    let stuck = gpusan(fixture("hopper")).words("exec --arch sm_90").args([&program]);
    let output = stuck.words("phase_expects_too_much").run();
    output.assert_says("parity 0, with 0 of 1 arrival pending and 512 bytes outstanding");
}
