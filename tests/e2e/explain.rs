//! `cargo gpusan explain`, and the truth of its examples.

use std::fs;

use gpusan_core::Kind;
use gpusan_tests::report::Status;
use gpusan_tests::{fixture, gpusan, root};

#[test]
fn each_example_gives_its_kind_and_each_fix_is_clean() {
    let (output, report) = gpusan(fixture("explained")).words("test --deny nan").run_with_report();
    for kind in Kind::ALL {
        let module = kind.name().replace('-', "_");
        let errors = report.test(&format!("{module}::example")).errors();
        assert_eq!(errors, [kind.name()], "{output}");
        let fix = report.test(&format!("{module}::fix"));
        assert!(fix.status == Status::Passed && fix.findings.is_empty(), "{fix:?}");
    }
}

#[test]
fn prints_the_manuals_page() {
    let page = fs::read_to_string(root().join("cargo-gpusan/kinds/data-race.md")).unwrap();
    for name in ["data-race", "data_race"] {
        assert_eq!(gpusan(root()).args(["explain", name]).run().assert_code(0).stdout, page);
    }
}

#[test]
fn lists_the_kinds_and_corrects_a_misspelt_one() {
    let index = gpusan(root()).words("explain").run();
    assert!(Kind::ALL.iter().all(|kind| index.says(kind.name())), "{index}");
    gpusan(root()).words("explain deadlok").run().assert_code(2).assert_says("deadlock");
}
