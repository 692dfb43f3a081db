//! The GPU back end. Without a card, a second copy of the runtime plays NVIDIA's driver, with its
//! own checks off, so every finding here comes from the forwarding and the rewritten kernels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, iter};

use gpusan_tests::labels::assert_labels_hold;
use gpusan_tests::report::{Ended, Report, Status, Test};
use gpusan_tests::{Invocation, Output, command, fixture, gpusan, projects_target};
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
        fs::copy(command().with_file_name("libgpusan"), &copy).unwrap();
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

#[test]
fn lifetimes_are_checked_as_on_the_cpu() {
    assert_labels_hold("cases/src/lifetime.rs", &run("lifetime::"));
}

#[test]
fn streams_and_graphs_are_checked_as_on_the_cpu() {
    assert_labels_hold("cases/src/streams.rs", &run("streams::"));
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

fn on_card(program: &[&Path], fault: &str) -> (Output, Test) {
    let exec = gpusan(fixture("card")).words("exec --backend gpu --timeout 60");
    let program: Vec<_> = program.iter().map(|word| word.to_str().unwrap()).collect();
    let (output, mut report) =
        exec.run_with_report_then(&format!("-- {} {fault}", program.join(" ")));
    (output, report.tests.remove(0))
}

/// Runs a program of `fixtures/card` as it is, and with each fault that its source labels.
fn check_on_card(source: &str, program: &[&Path]) {
    let (output, test) = on_card(program, "");
    output.assert_code(0).assert_says("right results").assert_says("libcublas");
    assert!(test.launches.checked > 0);
    let text = fs::read_to_string(fixture("card").join(source)).unwrap();
    for (line, text) in (1..).zip(text.lines()) {
        let Some((_, kind)) = text.split_once("//~ ") else { continue };
        let (output, test) = on_card(program, kind);
        assert_eq!(test.errors(), [kind], "{output}");
        output.assert_says(&format!("--> {source}:{line}:"));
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
        check_on_card("mixed.cu", &[&program]);
    }
}

#[test]
#[ignore = "needs a card and CuPy"]
fn a_cupy_program() {
    check_on_card("scale.py", &["python3".as_ref(), "scale.py".as_ref()]);
}
