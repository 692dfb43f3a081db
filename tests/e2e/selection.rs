//! cargo's and libtest's flags, and every sort of test target.

use std::fs;

use gpusan_tests::report::Status::{Failed, Ignored, Passed};
use gpusan_tests::{Invocation, cargo, fixture, gpusan};

use crate::escapes::planted;

fn runner(flags: &str) -> Invocation {
    gpusan(fixture("")).words("test -p runner").words(flags)
}

#[test]
fn verdicts_are_libtests_unless_there_is_a_finding() {
    let (output, report) = runner("--lib").run_with_report();
    assert_eq!((report.version, report.backend.as_str()), (1, "cpu"));
    assert_eq!(
        report.with_status(Passed),
        ["unit::passes", "unit::passes_with_cargos_environment", "unit::should_panic_and_does"]
    );
    assert_eq!(
        report.with_status(Failed),
        [
            "unit::panics",
            "unit::returns_an_error",
            "unit::should_panic_after_a_fault",
            "unit::should_panic_and_does_not"
        ]
    );
    assert_eq!(report.with_status(Ignored), ["unit::ignored"]);
    assert_eq!(report.test("unit::passes").package.as_deref(), Some("runner"));
    output
        .assert_code(101)
        .assert_says("3 passed; 4 failed; 1 ignored")
        .assert_says("the test's own message")
        .assert_says("the test's own error")
        .assert_says("output of a failing test")
        .assert_omits("output of a passing test");
}

#[test]
fn filters_select_as_in_libtest() {
    for (flags, libtest_flags, expected) in [
        ("passes", "", &["unit::passes", "unit::passes_with_cargos_environment"][..]),
        ("unit::passes", "-- --exact", &["unit::passes"]),
        ("passes", "-- --skip cargo --test-threads 1", &["unit::passes"]),
        (
            "",
            "-- environment and_does --skip not",
            &["unit::passes_with_cargos_environment", "unit::should_panic_and_does"],
        ),
        ("--features extra feature", "", &["unit::passes_with_a_feature"]),
    ] {
        let (output, report) = runner("--lib").words(flags).run_with_report_then(libtest_flags);
        output.assert_code(0);
        assert_eq!(report.with_status(Passed), expected, "{flags} {libtest_flags}");
    }
}

#[test]
fn ignored_tests_run_when_asked_for() {
    for flags in ["-- --ignored", "-- --include-ignored unit::ignored"] {
        let (_, report) = runner("--lib").run_with_report_then(flags);
        assert_eq!(report.with_status(Failed), ["unit::ignored"], "{flags}");
    }
}

#[test]
fn output_is_shown_when_asked_for() {
    for flag in ["--nocapture", "--show-output"] {
        let output = runner("--lib passes --").args([flag]).run();
        output.assert_code(0).assert_says("output of a passing test");
    }
}

#[test]
fn list_and_no_run_run_nothing() {
    let list = runner("--lib -- --list").run();
    list.assert_code(0).assert_says("unit::panics: test").assert_omits("own message");
    runner("--lib --no-run").run().assert_code(0).assert_omits("unit::");
}

#[test]
fn bench_and_help_run_no_test() {
    runner("--lib -- --bench").run().assert_code(0).assert_says("0 passed; 0 failed; 8 ignored");
    runner("--lib -- --help")
        .run()
        .assert_code(0)
        .assert_says("--test-threads")
        .assert_omits("unit::");
}

#[test]
fn cargos_environment_says_how_many_tests_run_at_once() {
    let temporary = tempfile::tempdir().unwrap();
    let run = planted("test --lib takes_a_turn --config env.RUST_TEST_THREADS='1'");
    run.env("TMPDIR", temporary.path()).run().assert_code(0).assert_says("2 passed");
}

#[test]
fn doctests_are_checked() {
    let (output, report) = runner("--doc").run_with_report();
    output.assert_code(101);
    let ([passed], [failed]) = (&report.with_status(Passed)[..], &report.with_status(Failed)[..])
    else {
        panic!("{output}");
    };
    assert!(passed.contains("stay_in_bounds") && failed.contains("overrun"), "{output}");
    assert_eq!(report.test(failed).errors(), ["out-of-bounds"]);
}

#[test]
fn a_target_with_its_own_main_is_one_test() {
    let (output, report) = runner("--test own_main").run_with_report();
    output.assert_code(101);
    assert_eq!(Vec::from_iter(report.tests.iter().map(|test| test.errors())), [["out-of-bounds"]]);
}

#[test]
fn release_builds_keep_the_line_of_the_call() {
    let (output, report) = runner("--release --lib should_panic_after_a_fault").run_with_report();
    let source = fs::read_to_string(fixture("support/src/lib.rs")).unwrap();
    let line = source.lines().position(|line| line.contains("launch!(gpu, fill")).unwrap() + 1;
    let mut places =
        report.tests.iter().flat_map(|test| &test.findings).flat_map(|f| f.locations());
    assert!(
        places.any(|place| place.to_string() == format!("support/src/lib.rs:{line}")),
        "{output}"
    );
}

#[test]
fn workspace_and_exclude_select_packages() {
    let (output, report) = gpusan(fixture("empty"))
        .words("test --workspace --exclude annotated --exclude cases --lib")
        .run_with_report_then("-- --exact unit::passes leak::fix passes::clean");
    output.assert_code(0);
    assert_eq!(report.with_status(Passed), ["leak::fix", "unit::passes"]);
}

#[test]
fn the_normal_build_stays_fresh_and_its_executable_can_be_checked() {
    let build =
        || cargo(fixture("runner")).words("test --lib --no-run --message-format json").run();
    let executable = build().executable();
    runner("--lib passes").run().assert_code(0);
    build().assert_omits(r#""fresh":false"#);

    let (output, report) = gpusan(fixture(""))
        .args(["test".as_ref(), "--binary".as_ref(), executable.as_os_str(), "fault".as_ref()])
        .run_with_report();
    output.assert_code(101).assert_says("support/src/lib.rs");
    assert_eq!(report.test("unit::should_panic_after_a_fault").errors(), ["out-of-bounds"]);
}

#[test]
fn require_launch_fails_a_run_that_checked_no_kernel() {
    runner("--lib --require-launch passes").run().assert_code(0);
    runner("--lib --require-launch environment").run().assert_code(101).assert_says("no kernel");
}

#[test]
fn deny_makes_a_warning_an_error() {
    let run =
        |flags| gpusan(fixture("cases")).words("test idioms::many_threads").words(flags).run();
    run("").assert_code(0).assert_says("warning[data-race]");
    run("--deny data-race").assert_code(101).assert_says("error[data-race]");
}

#[test]
fn wrong_usage_exits_with_2() {
    for flags in
        ["--no-such-flag", "--backend abacus", "--deny nonsense", "--lib -- --no-such-flag"]
    {
        runner(flags).run().assert_code(2).assert_says("error");
    }
}
