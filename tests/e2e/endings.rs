//! Tests that end badly, and runs that cannot start.

use std::fs;
use std::time::Duration;

use gpusan_tests::report::{Ended, Status};
use gpusan_tests::{Invocation, cargo, fixture, gpusan, wait_until};

fn endings(flags: &str) -> Invocation {
    gpusan(fixture("runner")).words("test --test endings").words(flags)
}

#[test]
fn a_finding_survives_however_the_test_ends() {
    let (output, report) =
        endings("--timeout 10 fault_").run_with_report_then("-- --include-ignored");
    output.assert_code(101);
    for (name, ended) in [
        ("fault_then_exit", Ended::Exited),
        ("fault_in_queued_work_then_exit", Ended::Exited),
        ("fault_then_abort", Ended::Crashed),
        ("fault_then_panic", Ended::Panicked),
        ("fault_then_sleep", Ended::TimedOut),
    ] {
        let test = report.test(name);
        assert_eq!((test.status, test.ended), (Status::Failed, Some(ended)), "{name}");
        assert_eq!(test.errors(), ["out-of-bounds"], "{name}");
    }
}

#[test]
fn work_that_threads_queue_during_the_exit_is_not_missed_work() {
    endings("threads_go_on_launching").run().assert_code(0).assert_says("1 passed");
}

#[test]
fn rust_still_reports_a_stack_overflow_while_pages_are_protected() {
    let (output, report) = endings("stack_overflows").run_with_report();
    output.assert_code(101).assert_says("has overflowed its stack");
    assert!(report.test("stack_overflows_during_a_download").errors().is_empty());
}

#[test]
fn a_timeout_names_the_running_kernel_and_line() {
    let (output, report) = endings("--timeout 8 slow_kernel").run_with_report_then("-- --ignored");
    let source = fs::read_to_string(fixture("runner/tests/endings.rs")).unwrap();
    let line = source.lines().position(|line| line.contains("*counter = i")).unwrap() + 1;
    output.assert_code(101).assert_says("`count`").assert_says(&format!("endings.rs:{line}"));
    let test = report.test("slow_kernel");
    assert_eq!((test.ended, test.errors()), (Some(Ended::TimedOut), vec![]));
}

#[test]
fn ctrl_c_leaves_no_process_behind() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut running = endings("starts_a_child -- --ignored").env("PIDS_FILE", file.path()).spawn();
    let pids = || fs::read_to_string(file.path()).unwrap();
    let started =
        wait_until(Duration::from_secs(900), || pids().ends_with('\n') || running.has_ended());
    assert!(started && !running.has_ended(), "{}", running.printed());

    running.signal(libc::SIGINT);
    assert!(!running.wait().status.success());
    for pid in pids().split_whitespace() {
        // Where nothing reaps orphans, one that has ended stays as a zombie.
        let ended =
            || fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |s| s.contains(") Z"));
        assert!(wait_until(Duration::from_secs(10), ended), "{pid} still runs");
    }
}

#[test]
fn malformed_ptx_is_reported_with_its_line() {
    let output = endings("malformed_ptx").run();
    output.assert_code(101).assert_says("CUDA_ERROR_INVALID_PTX").assert_says("line 6");
}

#[test]
fn a_build_error_is_shown_as_cargo_shows_it() {
    let output = gpusan(fixture("empty")).words("test --features broken").run();
    output.assert_code(1).assert_says("mismatched types").assert_says("empty/src/lib.rs:4");
}

#[test]
fn a_package_with_no_tests_says_so() {
    gpusan(fixture("empty")).words("test").run().assert_says("no tests");
}

#[test]
fn a_folder_with_no_package_says_so() {
    let folder = tempfile::tempdir().unwrap();
    gpusan(folder.path()).words("test").run().assert_code(1).assert_says("Cargo.toml");
}

#[test]
fn a_missing_compiler_is_named_with_its_remedy() {
    let built = cargo(fixture("runner")).words("test --lib --no-run --message-format json").run();
    let nowhere = tempfile::tempdir().unwrap();
    let bare = |subcommand| {
        let places = "PATH HOME XDG_CACHE_HOME CUDA_HOME CUDA_PATH CUDA_ROOT CUDA_TOOLKIT_ROOT_DIR \
                      LD_LIBRARY_PATH NVCC CONDA_PREFIX";
        let command = gpusan(fixture("")).words(subcommand);
        places.split_whitespace().fold(command, |command, name| command.env(name, nowhere.path()))
    };
    if bare("doctor").run().says("libnvrtc.so") {
        return eprintln!("skipped: a compiler is installed for the whole system");
    }
    let output = bare("test should_panic_after_a_fault --binary").args([built.executable()]).run();
    output.assert_says("no CUDA compiler").assert_says("cargo gpusan setup");
    assert!(!output.status.success(), "{output}");
}
