//! The formats for tools, shards, coverage and nextest.

use std::fs;

use gpusan_tests::report::Status::{Failed, Passed};
use gpusan_tests::{fixture, gpusan};
use serde_json::Value;

use crate::escapes::planted;
use crate::scratch::{KERNELS, Scratch, program};

#[test]
fn junit_sarif_and_annotations_give_the_finding() {
    let scratch = Scratch::new();
    let run = scratch.test("--junit out/j.xml --sarif s.json").env("GITHUB_ACTIONS", "true").run();
    run.assert_code(101).assert_says("\n::error file=kernels/fill.cu,line=2,col=5,");

    let xml = scratch.read("out/j.xml");
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let count = |tag| xml.descendants().filter(|node| node.has_tag_name(tag)).count();
    assert_eq!(["testcase", "failure", "skipped"].map(count), [7, 2, 3]);

    let sarif = scratch.json("s.json");
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    let overrun = results.iter().find(|result| result["ruleId"] == "out-of-bounds").unwrap();
    let place = &overrun["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&KERNELS.into(), &2.into())
    );
}

#[test]
fn hostile_names_stay_text() {
    const HOSTILE: &str = "a\"'<&]]>%0A,\x1b[2J\n::error::b";
    let scratch = Scratch::new();
    let source = format!("{HOSTILE}.cu");
    // The copy with the shortest path is the one that the kernels are traced to.
    let kernels = scratch.read(KERNELS).replacen("= 1;", "= 1; // \x1b[2J ]]>", 1);
    scratch.write(&source, &kernels);
    fs::remove_file(scratch.path(KERNELS)).unwrap();
    scratch.write(&format!("target/{KERNELS}"), kernels).write("Cargo.toml", "");
    std::os::unix::fs::symlink(program(), scratch.path(HOSTILE)).unwrap();

    let output = gpusan(scratch.path("target"))
        .words("exec --message-format github --junit ../j.xml --sarif ../s.json --report ../r.json")
        .args([scratch.write("gpusan.toml", "").path(HOSTILE)])
        .words("overrun")
        .run();
    let again = scratch.gpusan("report r.json").run();
    for (output, commands) in [(output, 1), (again, 0)] {
        output.assert_code(101).assert_omits("\x1b");
        let is_command = |line: &&str| line.trim_start().starts_with("::error");
        assert_eq!(output.stderr.lines().filter(is_command).count(), commands, "{output}");
    }
    let test = &scratch.json("r.json")["tests"][0];
    assert_eq!(
        (&test["name"], &test["findings"][0]["location"]["file"]),
        (&HOSTILE.into(), &source.into())
    );
    let xml = scratch.read("j.xml");
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let case = xml.descendants().find(|node| node.has_tag_name("testcase")).unwrap();
    assert_eq!(case.attribute("name").unwrap(), HOSTILE.replace('\x1b', "\\u{1b}"));
    assert!(
        scratch.read("s.json").contains("a%22%27%3C%26%5D%5D%3E%250A%2C%1B%5B2J%0A%3A%3Aerror")
    );
}

#[test]
fn json_messages_are_cargos_with_findings_as_diagnostics() {
    let output =
        gpusan(fixture("program")).words("test --lib overruns --message-format json").run();
    let parse = |line| serde_json::from_str::<cargo_metadata::Message>(line).unwrap();
    let messages: Vec<_> = output.assert_code(101).stdout.lines().map(parse).collect();
    let [
        ..,
        cargo_metadata::Message::CompilerMessage(finding),
        cargo_metadata::Message::BuildFinished(_),
    ] = &messages[..]
    else {
        panic!("{output}");
    };
    assert_eq!(finding.target.name, "program");
    let span = finding.message.spans.iter().find(|span| span.is_primary).unwrap();
    let source = fs::read_to_string(fixture(&span.file_name)).unwrap();
    assert_eq!(&source[span.byte_start as usize..span.byte_end as usize], "out[threadIdx.x] = 1");
}

#[test]
fn each_of_cargos_message_formats_is_taken() {
    let run = |format| planted("test --lib in_plain_test --message-format").args([format]).run();
    assert!(!run("short").assert_code(101).stdout.contains(r#""reason""#));
    let short = run("json-diagnostic-short,json-diagnostic-rendered-ansi");
    assert!(short.assert_code(101).stdout.contains(r#""rendered":"planted/src/lib.rs:11:"#));
    let rendered = run("json-render-diagnostics");
    rendered.assert_code(101).assert_says("compiler-artifact").assert_omits("compiler-message");
    run("short,json").assert_code(2);
}

#[test]
fn what_a_test_or_a_kernel_prints_is_no_command_to_ci() {
    for flag in ["--nocapture", "--show-output"] {
        let output = planted("test --lib prints_commands --").args([flag]).run();
        output.assert_code(0).assert_says("error::kernel").assert_says("warning::test");
        output.assert_omits("\n::").assert_omits("##[");
    }
}

#[test]
fn partitions_merge_into_the_whole_run() {
    let scratch = Scratch::new();
    for part in 1..=3 {
        scratch.test(&format!("--require-launch --partition {part}/3 --report {part}.json")).run();
        assert!(scratch.json(&format!("{part}.json"))["tests"].as_array().unwrap().len() < 7);
    }
    let (output, merged) = scratch.gpusan("report 1.json 2.json 3.json").run_with_report();
    output.assert_code(101).assert_says("kernels/fill.cu:2").assert_omits("no kernel");
    assert_eq!(merged.with_status(Passed), ["tests::clean", "tests::launches_nothing"]);
    assert_eq!(merged.with_status(Failed), ["tests::frees_nothing", "tests::overruns"]);

    scratch.gpusan("report 1.json 3.json").run().assert_code(101).assert_says("2/3 is missing");
    scratch
        .write("4.json", r#"{"version": 2}"#)
        .gpusan("report 4.json")
        .run()
        .assert_code(1)
        .assert_says("version 2");
    scratch.test("--partition 4/3").run().assert_code(2);
}

#[test]
fn coverage_says_what_no_test_reached() {
    let scratch = Scratch::new();
    let output = scratch.test("clean --lcov lcov.info").run();
    output.assert_code(0).assert_says("7, 11-13").assert_says("kernels/unused.cu");
    let lcov = scratch.read("lcov.info");
    for line in ["SF:kernels/fill.cu", "DA:2,32", "DA:6,8", "DA:7,0", "DA:12,0", "BRH:1", "BRF:2"] {
        assert!(lcov.lines().any(|record| record == line), "{line}\n{lcov}");
    }
}

#[test]
fn nextest_schedules_and_gpusan_judges() {
    let nextest = |flags| gpusan(fixture("program")).words("nextest run --lib").words(flags);
    let (output, report) = nextest("--no-fail-fast").run_with_report();
    output.assert_code(101).assert_says("Nextest run ID").assert_says("error[out-of-bounds]");
    assert_eq!(report.with_status(Passed), ["tests::clean", "tests::launches_nothing"]);
    assert_eq!(report.test("tests::overruns").errors(), ["out-of-bounds"]);
    nextest("-E test(clean) --require-launch").run().assert_code(0);
}

#[test]
fn a_doctests_finding_is_at_its_line_in_the_documentation() {
    let (output, report) = gpusan(fixture("program")).words("test --doc").run_with_report();
    let places = report.tests.iter().flat_map(|test| &test.findings).flat_map(|it| &it.location);
    let places: Vec<String> = places.map(ToString::to_string).collect();
    assert_eq!(places, ["program/src/lib.rs:5", "program/src/lib.rs:10"], "{output}");
}

#[test]
fn a_failing_seed_is_printed_and_repeats() {
    let scratch = Scratch::new();
    let run = |flags: &str| scratch.test(flags).words("first_thread -- --ignored").run();
    run("").assert_code(0);
    let output = run("--seeds 1..20 --report r.json");
    let seed: &Value = &scratch.json("r.json")["tests"][0]["seed"];
    output.assert_code(101).assert_says(&format!("`--seed {seed}` repeats"));
    run(&format!("--seed {seed}")).assert_code(101);
}

#[test]
fn help_has_examples_and_completions_have_the_flags() {
    let scratch = Scratch::new();
    scratch
        .gpusan("test --help")
        .run()
        .assert_code(0)
        .assert_says("Examples:\n  cargo gpusan test");
    for shell in ["bash", "zsh", "fish"] {
        let script = scratch.gpusan("completions").args([shell]).run();
        script.assert_code(0).assert_says("require-launch").assert_omits("__reap");
    }
}
