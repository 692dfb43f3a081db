//! cudarc's ways of reaching the driver, on a machine that may have no `libcuda` to link against.

use std::path::Path;
use std::process::Command;

use gpusan_tests::{Invocation, fixture, gpusan};

fn test_with(feature: &str) -> Invocation {
    gpusan(fixture("linking"))
        .words("test --locked --no-default-features --features")
        .args([feature])
}

fn finds_the_overrun(test: Invocation) {
    let (output, report) = test.run_with_report();
    output.assert_code(101);
    assert_eq!(report.test("overrun").errors(), ["out-of-bounds"], "{output}");
}

#[test]
fn dynamic_loading() {
    finds_the_overrun(test_with("dynamic-loading"));
}

#[test]
fn dynamic_linking() {
    finds_the_overrun(test_with("dynamic-linking"));
}

#[test]
fn static_linking() {
    // With or without gpusan, cudarc leaves it to its user to say where this archive is.
    let archive = Command::new("cc").arg("-print-file-name=libstdc++.a").output().unwrap().stdout;
    let archive = String::from_utf8(archive).unwrap();
    let Some(folder) = Path::new(archive.trim()).parent().filter(|folder| folder.is_absolute())
    else {
        return eprintln!("skipped: libstdc++.a is not installed");
    };
    let flags = format!("-Lnative={}", folder.display());
    finds_the_overrun(test_with("static-linking").env("CARGO_ENCODED_RUSTFLAGS", flags));
}
