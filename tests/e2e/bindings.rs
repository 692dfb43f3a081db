//! The bindings that are edited as they are compiled, and the programs that have none.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpusan_tests::labels::assert_labels_hold;
use gpusan_tests::{fixture, gpusan};

use crate::scratch::Scratch;

const NOTE: &str = "arguments were not checked";

#[test]
fn cust_is_checked_against_what_nvcc_declared() {
    let (output, report) = gpusan(fixture("bindings")).words("test --locked").run_with_report();
    assert_labels_hold("bindings/src/with_cust.rs", &report);
    output.assert_says("argument 2 is `f64`; `scale` takes `float factor`");
}

#[test]
fn tests_that_plain_cargo_built_are_said_to_be_unchecked() {
    Scratch::new().test("").run().assert_says(NOTE);
    gpusan(fixture("cases")).words("test arguments::loose_fits").run().assert_omits(NOTE);
}

#[test]
fn an_unknown_binding_builds_as_it_is_through_the_users_wrapper() {
    let scratch = Scratch::new();
    scratch
        .write("Cargo.toml", "[package]\nname = 'cudarc'\nversion = '0.19.99'\n[workspace]")
        .write("src/lib.rs", "#[test] fn passes() {}")
        .write(".cargo/config.toml", "build.rustc-wrapper = 'tools/log'")
        .write("tools/log", "#!/bin/sh\necho \"$@\" >> \"$0.txt\"\nexec \"$@\"");
    fs::set_permissions(scratch.path("tools/log"), fs::Permissions::from_mode(0o755)).unwrap();
    let test = scratch.gpusan("test --lib").env_remove("CARGO_TARGET_DIR");
    test.env_remove("RUSTC_WRAPPER").run().assert_code(0).assert_says("1 passed");
    assert!(scratch.read("tools/log.txt").contains("--crate-name cudarc"));
}
