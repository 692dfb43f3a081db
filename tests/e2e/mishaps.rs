//! A machine that is against the run gives a right result or a clear error, and never a false pass.

use std::time::Duration;
use std::{fs, thread};

use gpusan_tests::{fixture, gpusan, wait_until};

use crate::escapes::planted;
use crate::scratch::Scratch;

#[test]
fn two_runs_share_a_workspace() {
    let run = |filter| gpusan(fixture("program")).words("test --lib").args([filter]).run();
    thread::scope(|scope| {
        scope.spawn(|| _ = run("clean").assert_code(0).assert_says("Checked 2 launches"));
        run("overruns").assert_code(101).assert_says("Checked 1 launch ");
    });
}

#[test]
fn the_cache_may_be_unwritable_or_damaged() {
    let scratch = Scratch::new();
    let toolkit = scratch.gpusan("exec printenv CUDA_HOME").run().stdout;
    let check = |cache: &str| {
        let test = scratch.test("overruns").env("CUDA_HOME", toolkit.trim_end());
        let output = test.env("HOME", "/dev/null").env("XDG_CACHE_HOME", scratch.path(cache)).run();
        output.assert_code(101).assert_says("kernels/fill.cu:2");
    };
    check("src/lib.rs/cache");

    check("cache");
    let mut entries = vec![scratch.path("cache")];
    while let Some(entry) = entries.pop() {
        if entry.symlink_metadata().unwrap().is_dir() {
            entries.extend(entry.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            fs::remove_file(&entry).and_then(|()| fs::write(&entry, "damaged")).unwrap();
        }
    }
    check("cache");
}

#[test]
fn what_cannot_be_written_is_an_error() {
    let scratch = Scratch::new();
    scratch.test("clean --report /dev/full").run().assert_code(1).assert_says("free some space");
    let early = scratch.test("clean --report src/lib.rs/r.json").run();
    early.assert_code(1).assert_says("could not write").assert_omits("running");
    scratch.test("clean").env("TMPDIR", "/dev/null").run().assert_code(1).assert_says("/dev/null");
    scratch
        .test("cut_short -- --ignored")
        .run()
        .assert_code(101)
        .assert_says("findings may be lost");
}

#[test]
fn a_kill_leaves_no_process_no_files_and_no_older_report() {
    let scratch = Scratch::new();
    scratch.write("r.json", "an older report");
    fs::create_dir(scratch.path("tmp")).unwrap();
    let script = "setsid sleep 600 & echo $$ $! > pids; wait";
    let running = scratch
        .gpusan("exec --report r.json sh -c")
        .args([script])
        .env("TMPDIR", scratch.path("tmp"))
        .spawn();
    let pids = || fs::read_to_string(scratch.path("pids")).unwrap_or_default();
    assert!(wait_until(Duration::from_secs(120), || pids().ends_with('\n')));

    running.signal(libc::SIGKILL);
    let has_ended = |pid: &str| fs::read_link(format!("/proc/{pid}/cwd")).is_err();
    let is_tidy = || scratch.path("tmp").read_dir().unwrap().next().is_none();
    assert!(wait_until(Duration::from_secs(60), || pids().split_whitespace().all(has_ended)
        && is_tidy()));
    assert!(!scratch.path("r.json").exists());
}

#[test]
fn a_test_that_reaches_a_driver_past_the_runtime_fails() {
    let scratch = Scratch::new();
    scratch.compile("int cuInit(int flags) { return 0; }", "libcuda.so.1", &["-shared", "-fPIC"]);
    let test = scratch.test("by_its_path").env("DRIVER", scratch.path("libcuda.so.1"));
    let (output, report) = test.run_with_report_then("-- --ignored");
    output.assert_code(101).assert_says("past gpusan");
    assert_eq!(report.tests[0].errors(), ["unchecked"]);
}

#[test]
fn so_does_a_program() {
    let scratch = Scratch::new();
    scratch.compile("int cuInit(int flags) { return 0; }", "libcuda.so.1", &["-shared", "-fPIC"]);
    let program = scratch.gpusan("exec env LD_PRELOAD=./libcuda.so.1 true");
    program.run().assert_code(101).assert_says("past gpusan");
    let cleared = scratch.gpusan("exec env -i LD_PRELOAD=./libcuda.so.1 sleep 2");
    cleared.run().assert_code(101).assert_says("past gpusan");
}

#[test]
fn the_second_run_for_exact_lines_loses_no_finding() {
    let temporary = tempfile::tempdir().unwrap();
    let run = planted("test --lib second_run").env("TMPDIR", temporary.path());
    let (output, report) = run.run_with_report();
    output.assert_says("was run again");
    assert_eq!(report.tests[0].errors(), ["out-of-bounds"; 2], "{output}");
}

#[test]
fn a_driver_that_crashes_leaves_the_cpu() {
    let scratch = Scratch::new();
    let source = "int cuInit(int flags) { __builtin_trap(); }\n\
                  int cuDeviceGetCount(int *count) { return 0; }\n\
                  int cuDeviceTotalMem_v2(long *bytes, int device) { return 0; }";
    scratch.compile(source, "libcuda.so.1", &["-shared", "-fPIC"]);
    let run = |backend| {
        scratch
            .gpusan("exec --backend")
            .args([backend, "true"])
            .env("LD_LIBRARY_PATH", scratch.path(""))
            .run()
    };
    run("auto").assert_code(0).assert_says("CPU back end");
    run("gpu").assert_code(1).assert_says("the driver crashed");
}
