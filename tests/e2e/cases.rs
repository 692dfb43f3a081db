//! The checks' verdicts on `fixtures/cases`.

use std::fs;

use gpusan_core::Kind;
use gpusan_tests::labels::assert_labels_hold;
use gpusan_tests::report::{Report, Status};
use gpusan_tests::{Output, fixture, gpusan};

fn run(module: &str, flags: &str) -> Report {
    let test = gpusan(fixture("cases")).words(&format!("test --timeout 120 {flags} {module}::"));
    test.run_with_report().1
}

fn check(module: &str, flags: &str) {
    assert_labels_hold(&format!("cases/src/{module}.rs"), &run(module, flags));
}

macro_rules! modules {
    ($($module:ident)*) => {$(
        mod $module {
            #[test]
            fn optimised() {
                super::check(stringify!($module), "");
            }

            #[test]
            fn deep() {
                super::check(stringify!($module), "--deep");
            }
        }
    )*};
}

modules!(arguments bounds calls idioms init kinds language libraries lifetime mbarriers memory nans ordering races staging streams sync volatile waits);

#[test]
fn a_spin_is_found_whatever_it_counts() {
    check("spins", "");
}

#[test]
fn a_nan_is_explained_in_the_terms_of_its_source() {
    let (output, report) = gpusan(fixture("cases")).words("test nan_origins::").run_with_report();
    assert_labels_hold("cases/src/nan_origins.rs", &report);
    for words in [
        "`exp` overflows `f32`, as it does above 88.7",
        "`exp` overflows `f64`, as it does above 709.8",
        "`pow` overflows `f32`",
        "`pow` overflows `f64`",
        "the logarithm of zero is infinite",
        "`asin` or `acos` of a number outside -1..1 makes a NaN",
        "`-inf - -inf` makes a NaN",
        "1 NaN in a 2-byte allocation of `bf16`",
    ] {
        output.assert_says(words);
    }
}

#[test]
fn deep_finds_what_the_optimiser_removes() {
    assert!(run("deep", "").with_status(Status::Failed).is_empty());
    check("deep", "--deep");
}

#[test]
fn each_kind_reads_as_its_snapshot() {
    let source = fs::read_to_string(fixture("cases/src/kinds.rs")).unwrap();
    for kind in Kind::ALL {
        let is_labelled = |severity| source.contains(&format!("//~ {severity}{kind}\n"));
        assert!(is_labelled("") || is_labelled("warning "), "{kind} has no program");
    }
    for (name, _) in source.split("\nfn ").skip(1).filter_map(|test| test.split_once('(')) {
        assert_reads_as_snapshot(name, &format!("kinds::{name} -- --exact"));
    }
}

#[test]
fn clues_read_as_their_snapshot() {
    let output = assert_reads_as_snapshot("clues", "clues:: -- --test-threads 1");
    output.assert_says("clues::sync_while_capturing (cases): api-error at");
    output.assert_says("is met by clues::one_fault_first, clues::one_fault_second (2 tests)");
}

fn assert_reads_as_snapshot(name: &str, selection: &str) -> Output {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(fixture("cases/output"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let output = gpusan(fixture("cases")).words(&format!("test --deny nan {selection}")).run();
    // The summary goes on with the number of other tests, and the time.
    let lines = output.assert_code(101).stdout.lines();
    let lines = lines.map(|line| line.split("; 0 ignored;").next().unwrap_or(line));
    // An allocation's address differs from run to run.
    let lines = lines.filter(|line| !line.contains("the address is 0x") || line.len() < 40);
    settings.bind(|| insta::assert_snapshot!(name, Vec::from_iter(lines).join("\n")));
    output
}
