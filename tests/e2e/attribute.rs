//! `#[gpusan::test]` and `gpusan::check`, under each runner.

use std::fs;

use gpusan_tests::report::Status;
use gpusan_tests::{Invocation, Output, cargo, fixture, gpusan};

/// The sorted names of a fixture module's tests, each once.
fn tests_of(module: &str) -> Vec<String> {
    let source = fs::read_to_string(fixture(&format!("annotated/src/{module}.rs"))).unwrap();
    let functions =
        source.lines().filter_map(|line| line.trim_start_matches("async ").strip_prefix("fn "));
    let names = functions.filter_map(|rest| Some(format!("{module}::{}", rest.split_once('(')?.0)));
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

fn plain_cargo(flags: &str) -> Invocation {
    cargo(fixture("annotated")).words(flags)
}

fn assert_explains_the_failures(output: &Output) {
    output
        .assert_says("error[out-of-bounds]")
        .assert_says("support/src/lib.rs:")
        .assert_says("error[leak]")
        .assert_says("data-race")
        .assert_says("output of a failing test")
        .assert_says("the test's own message")
        .assert_says("the test's own error")
        .assert_omits("output of a passing test");
}

#[test]
fn under_the_command() {
    let (output, report) = gpusan(fixture("annotated"))
        .words("test")
        .run_with_report_then("-- --include-ignored --skip plain::");
    assert_eq!(report.with_status(Status::Passed), tests_of("passes"), "{output}");
    assert_eq!(report.with_status(Status::Failed), tests_of("fails"), "{output}");
    assert_explains_the_failures(&output);
    assert!(report.test("passes::check_as_a_snapshot").findings.is_empty());
}

#[test]
fn under_plain_cargo_test() {
    let output = plain_cargo("test -- --include-ignored --skip plain::").run();
    let (passes, fails) = (tests_of("passes"), tests_of("fails"));
    let ended = |name: &str, verdict: &str| {
        output.says(&format!("test {name} ... {verdict}"))
            || output.says(&format!("test {name} - should panic ... {verdict}"))
    };
    assert!(passes.iter().all(|name| ended(name, "ok")), "{output}");
    assert!(fails.iter().all(|name| ended(name, "FAILED")), "{output}");
    output.assert_says(&format!("{} passed; {} failed", passes.len(), fails.len()));
    assert_explains_the_failures(&output);
}

#[test]
fn ignore_and_nocapture_work_under_plain_cargo_test() {
    plain_cargo("test -- passes::clean passes::ignored --nocapture --test-threads 1")
        .run()
        .assert_says("1 passed; 0 failed; 1 ignored")
        .assert_says("output of a passing test");
}

#[test]
fn under_nextest() {
    if !plain_cargo("nextest --version").run().status.success() {
        return eprintln!("skipped: cargo-nextest is not installed");
    }
    let output = plain_cargo("nextest run --no-fail-fast --run-ignored all passes:: fails::").run();
    output.assert_says(&format!("{} passed", tests_of("passes").len()));
    output.assert_says(&format!("{} failed", tests_of("fails").len()));
    assert_explains_the_failures(&output);
}

#[test]
fn only_annotated_lets_other_tests_pass_with_findings() {
    let (_, report) = gpusan(fixture("annotated"))
        .words("test --only-annotated")
        .run_with_report_then("-- --exact plain::faulty plain::check fails::faulty");
    assert_eq!(report.with_status(Status::Passed), ["plain::check", "plain::faulty"]);
    assert_eq!(report.with_status(Status::Failed), ["fails::faulty"]);
}

#[test]
fn test_case_stacks_in_either_order() {
    for run in [plain_cargo("test cases_"), gpusan(fixture("annotated")).words("test cases_")] {
        run.run().assert_code(0).assert_says("3 passed");
    }
}

#[test]
fn check_in_an_unwatched_test_says_what_to_do() {
    plain_cargo("test plain::check").run().assert_code(101).assert_says("`#[gpusan::test]`");
}

#[test]
fn without_the_command_a_test_fails_unless_gpusan_is_off() {
    let built = plain_cargo("test --lib --no-run --message-format json").run();
    let executable = built.executable();
    let nowhere = tempfile::tempdir().unwrap();
    let run = |flags| {
        let test = Invocation::new(&executable, &fixture("annotated")).words(flags);
        test.env("PATH", nowhere.path()).env("CARGO_HOME", nowhere.path())
    };
    run("passes::test_above passes::should_panic_below")
        .run()
        .assert_says("0 passed; 2 failed")
        .assert_says("cargo install --locked --path cargo-gpusan")
        .assert_says("GPUSAN=off");
    let off = run("plain::says --nocapture").env("GPUSAN", "off").run();
    off.assert_code(0).assert_says("report: not checked");
    run("passes::should_panic_below").env("GPUSAN", "of").run().assert_code(1).assert_says("`off`");
}

#[test]
fn a_wrong_argument_is_a_compile_error_at_that_argument() {
    let output = plain_cargo("test --features wrong --test wrong --message-format short").run();
    let errors = output.stderr.lines().filter(|line| line.contains("wrong.rs"));
    insta::with_settings!({
        snapshot_path => fixture("annotated/tests"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!("wrong", Vec::from_iter(errors).join("\n")) });
}
