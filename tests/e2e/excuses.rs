//! Suppressions and baselines silence only what they name, and a silenced fault hides no other.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use gpusan_tests::{fixture, gpusan, projects_target};
use serde_json::Value;

use crate::scratch::Scratch;

/// Runs cases of `excuses.cu` under a `gpusan.toml`, and gives the exit code and the test's report.
fn run(configuration: &str, flags: &str, cases: &str) -> (i32, Value) {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let folder = projects_target().join("excuses");
        fs::create_dir_all(&folder).unwrap();
        fs::copy(fixture("cpp/excuses.cu"), folder.join("excuses.cu")).unwrap();
        gpusan(&folder).words("nvcc excuses.cu -o excuses").run().assert_code(0);
        folder
    });
    let scratch = Scratch::new();
    let exec = scratch.write("gpusan.toml", configuration).gpusan("exec --report report.json");
    let output = exec.words(flags).args([folder.join("excuses")]).words(cases).run();
    let test = scratch.json("report.json")["tests"][0].take();
    // What is shown as the program runs must be what the report has.
    assert_eq!(output.stderr.matches("error[").count(), errors(&test).len(), "{output}");
    (output.status.code().unwrap(), test)
}

fn errors(test: &Value) -> Vec<&Value> {
    let findings = test["findings"].as_array().unwrap().iter();
    findings.filter(|it| it["severity"] == "error" && it["excuse"].is_null()).collect()
}

fn kinds(test: &Value) -> Vec<&str> {
    errors(test).iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

fn rule(kind: &str, condition: &str) -> String {
    format!("[[suppress]]\nkind = '{kind}'\n{condition}\nreason = 'known'\n")
}

#[test]
fn a_rule_spares_another_kernel_or_caller_behind_the_same_helper() {
    let rules =
        rule("out-of-bounds", "kernel = 'old_kernel'") + &rule("leak", "function = 'make_pool'");
    assert_eq!(run(&rules, "", "old pool").0, 0);
    for cases in ["old new", "new old"] {
        let (code, test) = run(&rules, "", cases);
        assert_eq!((code, &errors(&test)[0]["kernel"]), (101, &"new_kernel".into()));
        assert_eq!(test["suppressed"][0]["kernel"], "old_kernel");
    }
    let (code, test) = run(&rules, "", "pool request");
    assert_eq!((code, kinds(&test), &errors(&test)[0]["count"]), (101, vec!["leak"], &1.into()));
}

#[test]
fn a_baseline_spares_another_kernel_caller_or_buffer_behind_the_same_helper() {
    let folder = tempfile::tempdir().unwrap();
    let (known, file) = ("old old-streams pool one-operand", folder.path().join("known.json"));
    assert_eq!(run("", &format!("--write-baseline {}", file.display()), known).0, 0);
    let baseline = format!("--baseline {}", file.display());
    assert_eq!(run("", &baseline, "pool old-streams old old").0, 0);
    for (new, kind) in [
        ("new", "out-of-bounds"),
        ("other-buffer", "out-of-bounds"),
        ("other-caller", "out-of-bounds"),
        ("both-operands", "out-of-bounds"),
        ("new-streams", "stream-race"),
        ("request", "leak"),
    ] {
        let (code, test) = run("", &baseline, &format!("{known} {new}"));
        assert_eq!((code, kinds(&test)), (101, vec![kind]), "{new}");
    }
}

#[test]
fn a_fault_hides_its_symptoms_only_while_it_fails_the_test() {
    for (case, cause, symptom) in [
        ("hole", "out-of-bounds", "uninitialized-read"),
        ("copied-hole", "out-of-bounds", "uninitialized-read"),
        ("moved-hole", "out-of-bounds", "uninitialized-read"),
        ("refused-fill", "out-of-bounds", "uninitialized-read"),
        ("refused-launch", "api-error", "uninitialized-read"),
        ("steered", "out-of-bounds", "device-assert"),
        ("trap", "device-assert", "unchecked"),
        ("seen-trap", "device-assert", "unchecked"),
        ("early", "data-race", "uninitialized-read"),
        ("early-copy", "stream-race", "uninitialized-read"),
    ] {
        let (_, test) = run("", "", case);
        assert_eq!(kinds(&test), [cause], "{case}");
        assert_eq!(errors(&test)[0]["hides"][0]["kind"], symptom, "{case}");
        for excuse in [rule(cause, ""), format!("[[override]]\ntest = '*'\nallow = ['{cause}']")] {
            let (code, test) = run(&excuse, "", case);
            assert_eq!((code, kinds(&test)), (101, vec![symptom]), "{case} with {excuse}");
        }
    }
}

#[test]
fn a_fault_hides_nothing_in_memory_that_it_did_not_reach() {
    assert_eq!(kinds(&run("", "", "hole unrelated").1), ["out-of-bounds", "uninitialized-read"]);
}
