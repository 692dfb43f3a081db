//! What users stored with release `0d2645a` opens whole: `fixtures/stored` holds one of each.

use std::fs;

use gpusan_report::{Report, render};
use gpusan_tests::fixture;
use serde_json::Value;

use crate::scratch::Scratch;

fn with_files(files: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    for file in files {
        scratch.write(file, fs::read(fixture("stored").join(file)).unwrap());
    }
    scratch
}

fn snapshots(report: Value) -> String {
    let report: Report = serde_json::from_value(report).unwrap();
    let mut all = Vec::from_iter(report.tests[0].findings.iter().map(render::snapshot));
    all.sort();
    all.join("\n\n") + "\n"
}

/// Fields may have been added.
#[track_caller]
fn assert_holds_all_of(new: &Value, old: &Value) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().for_each(|(key, old)| assert_holds_all_of(&new[key], old));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds_all_of(new, old));
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn a_stored_report_reads_and_is_written_again_without_loss() {
    let scratch = with_files(&["report.json", "snapshots.txt"]);
    let output = scratch.gpusan("report report.json --report again.json").run();
    output.assert_code(101).assert_says("error[stream-race]").assert_says("faults.cu:3:");
    assert_holds_all_of(&scratch.json("again.json"), &scratch.json("report.json"));
    assert_eq!(snapshots(scratch.json("report.json")), scratch.read("snapshots.txt"));
}

#[test]
fn stored_snapshots_configuration_and_baseline_still_fit_their_program() {
    let scratch = with_files(&["faults.cu", "snapshots.txt", "baseline.json"]);
    scratch.gpusan("nvcc faults.cu -o faults").run().assert_code(0);
    scratch.gpusan("exec --report now.json ./faults").run().assert_code(101);
    assert_eq!(snapshots(scratch.json("now.json")), scratch.read("snapshots.txt"));

    scratch.write("gpusan.toml", fs::read(fixture("stored/gpusan.toml")).unwrap());
    let output = scratch.gpusan("exec --report now.json ./faults").run();
    output.assert_code(0).assert_says("sm_86").assert_omits("did not have");
    let test = &scratch.json("now.json")["tests"][0];
    let excuses = |list: &str, by: &str| {
        test[list].as_array().unwrap().iter().filter(|it| it["excuse"]["by"] == by).count()
    };
    let known = scratch.json("baseline.json")["findings"].as_object().unwrap().len();
    assert_eq!(excuses("suppressed", "baseline"), known);
    assert_eq!((excuses("suppressed", "rule"), excuses("findings", "allowed")), (1, 1));
    assert_eq!(test["seed"], 8);
}
