//! Host buffers in copies, and races with the host's own accesses: the cases of `host_memory.cu`.

use std::fs;
use std::path::{Path, PathBuf};

use gpusan_tests::{fixture, gpusan, projects_target};
use serde_json::Value;

use crate::scratch::Scratch;

/// A case's name, and the kind and line of its error.
type Case = (String, Option<(String, u64)>);

fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for (line, text) in
        (1..).zip(fs::read_to_string(fixture("cpp/host_memory.cu")).unwrap().lines())
    {
        if let Some((name, _)) = text.strip_prefix("CASE(").and_then(|rest| rest.split_once(')')) {
            cases.push((name.into(), None));
        } else if let Some(((_, kind), case)) = text.split_once("//~ ").zip(cases.last_mut()) {
            case.1 = Some((kind.into(), line));
        }
    }
    cases
}

fn build(name: &str, flags: &str) -> PathBuf {
    let folder = projects_target().join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::copy(fixture("cpp/host_memory.cu"), folder.join("host_memory.cu")).unwrap();
    let nvcc = gpusan(&folder).words("nvcc host_memory.cu -o program -Xlinker --export-dynamic");
    nvcc.words(flags).run().assert_code(0);
    folder.join("program")
}

fn check(program: &Path, (name, expected): &Case) {
    let scratch = Scratch::new();
    let output = scratch.gpusan("exec --report report.json").args([program]).words(name).run();
    let report = scratch.json("report.json");
    let findings = report["tests"][0]["findings"].as_array().unwrap().iter();
    let place = |it: &Value| {
        (it["kind"].as_str().unwrap().into(), it["location"]["line"].as_u64().unwrap_or(0))
    };
    let errors: Vec<_> = findings.filter(|it| it["severity"] == "error").map(place).collect();
    assert_eq!(errors, expected.as_slice(), "{name}: {output}");
    assert_eq!(output.status.success(), name.ends_with("_ok"), "{name}: {output}");
}

#[test]
fn each_fault_is_found_at_its_line_and_correct_cases_pass() {
    let program = build("host-memory", "");
    cases().iter().for_each(|case| check(&program, case));
}

#[test]
fn address_sanitizer_goes_on_working_and_races_are_still_found() {
    let program = build("host-memory-asan", "-Xcompiler -fsanitize=address");
    let is_chosen = |(name, error): &&Case| {
        name.ends_with("_ok") || error.as_ref().is_some_and(|(kind, _)| kind == "host-race")
    };
    // Its allocator does not say which pages a block has to itself.
    let chosen =
        cases().into_iter().filter(|case| is_chosen(&case) && !case.0.starts_with("registered"));
    chosen.for_each(|case| check(&program, &case));
}
