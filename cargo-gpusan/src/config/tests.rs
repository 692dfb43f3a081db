use std::fs;
use std::time::Duration;

use gpusan_core::Kind;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

use super::*;

const SAMPLE: &str = r#"# café
timeout = 60
deny = ["data-race"]

[[override]]
test = "slow::*"
timeout = "5m"
allow = ["leak"]

[[override]]
package = "app"
timeout = 1
arch = "sm_90"

[[suppress]]
kind = "leak"
crate = "pool-*"
reason = "déjà vu"
"#;

fn load(bytes: &[u8], given: CheckOptions) -> Result<Config> {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join(FILE_NAME), bytes).unwrap();
    Config::load(root.path(), given)
}

#[test]
fn a_flag_beats_the_first_override_which_beats_the_default() {
    let seconds =
        |config: &Config, test, package| config.for_test(test, package).timeout.unwrap().as_secs();
    let config = load(SAMPLE.as_bytes(), CheckOptions::default()).unwrap();
    assert_eq!(seconds(&config, "quick", "other"), 60);
    assert_eq!(seconds(&config, "quick", "app"), 1);
    assert_eq!(seconds(&config, "slow::one", "app"), 300);
    let slow = config.for_test("slow::one", "app");
    assert_eq!((slow.arch, slow.deny), (Some(90), Some(vec![Kind::DataRace])));

    let flag = CheckOptions { timeout: Some(Duration::from_secs(7)), ..CheckOptions::default() };
    assert_eq!(seconds(&load(SAMPLE.as_bytes(), flag).unwrap(), "slow::one", "app"), 7);
}

#[test]
fn every_usual_way_of_saving_it_reads_the_same() {
    let marked = format!("\u{feff}{SAMPLE}");
    for bytes in [
        marked.clone().into_bytes(),
        SAMPLE.replace('\n', "\r\n").into_bytes(),
        SAMPLE.replace('\n', "\r").into_bytes(),
        SAMPLE.chars().map(|character| character as u8).collect(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        let config = load(&bytes, CheckOptions::default()).unwrap();
        let rule = &config.suppressions.rules[0];
        assert_eq!((&*rule.reason, &*rule.origin), ("déjà vu", "gpusan.toml:15"));
    }
}

#[test]
fn a_mistake_gets_its_line_and_a_remedy() {
    for (right, wrong, message) in [
        ("timeout = 60", "timout = 60", "2: unknown key `timout`; did you mean `timeout`?"),
        (
            "timeout = 60",
            "require_launch = true",
            "2: unknown key `require_launch`; did you mean `require-launch`?",
        ),
        ("timeout = 60", "backend = \"CPU\"", "2: unknown value `CPU`; did you mean `cpu`?"),
        (
            "= 60",
            "=\u{a0}60",
            "2: string values must be quoted, expected literal string; the line has U+00A0",
        ),
        ("crate =", "crates =", "17: unknown key `crates`; did you mean `crate`?"),
        (
            "kind = \"leak\"",
            "kind = \"leek\"",
            "16: no kind of finding is called `leek`; did you mean `leak`?",
        ),
        ("reason = \"déjà vu\"", "", "15: missing key `reason`"),
        ("déjà vu", " ", "15: the `reason` is empty"),
        ("pool-*", "[pool", "17: error parsing glob"),
        ("package = \"app\"", "", "10: an override needs a `test` or a `package`"),
    ] {
        let error = file::parse(&SAMPLE.replace(right, wrong)).unwrap_err();
        assert!(error.starts_with(&format!("gpusan.toml:{message}")), "{error}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_a_line() {
    let pieces = prop::sample::select(vec![
        "[", "]]", "\"", "'''", "{a,", "\n", "=", "-1", "1e999", "\\u", "*", "\0", "é", ".",
    ]);
    let edits = prop::collection::vec((0..SAMPLE.len(), 0..6usize, pieces), 1..5);
    let settings = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(contextualize_config(settings)).run(&edits, |edits| {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, removed, piece) in edits {
            bytes.splice(at.min(bytes.len())..bytes.len().min(at + removed), piece.bytes());
        }
        if let Err(error) = file::parse(&files::decode(&bytes)) {
            prop_assert!(error.starts_with("gpusan.toml:"), "{error}");
        }
        Ok(())
    });
    outcome.unwrap();
}
