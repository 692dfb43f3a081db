//! Whatever narrowed a run stands in its summary and its report.

use gpusan_tests::report::Status::{Ignored, Passed};
use gpusan_tests::{Invocation, cargo, fixture};
use serde_json::json;

use crate::escapes::planted;
use crate::scratch::{Scratch, program};

fn plain_harness(filter: &str) -> Invocation {
    cargo(fixture("planted")).words("test --lib").words(filter)
}

#[test]
fn checks_that_are_off_and_kernels_left_out_are_said() {
    let scratch = Scratch::new();
    let narrowed = |run: Invocation| {
        let output = run.env("GPUSAN_CHECKS", "memory,sync").env("GPUSAN_KERNEL", "fill").run();
        output.assert_code(0).assert_says("ran with checks off (`init`, `race`, `nan`): ");
        output.assert_says("had only some kernels checked (`fill`): ");
    };
    narrowed(plain_harness("clean"));
    narrowed(planted("nextest run --lib clean"));
    narrowed(scratch.gpusan("exec").args([program()]).words("clean"));
    narrowed(scratch.test("clean --report r.json"));

    let test = &scratch.json("r.json")["tests"][0];
    assert_eq!(test["checks_off"], json!(["init", "race", "nan"]));
    assert_eq!(test["only_kernels"], json!(["fill"]));
    scratch.gpusan("report r.json").run().assert_says("ran with checks off");
    scratch.test("clean").run().assert_omits("checks off").assert_omits("only some kernels");
    scratch.test("clean --kernel {a").run().assert_code(2);
}

#[test]
fn a_selection_that_leaves_nothing_fails() {
    let scratch = Scratch::new();
    scratch.test("clean -- --skip clean").run().assert_code(101).assert_says("no test is selected");
    scratch.test("clean --kernel flil").run().assert_code(101).assert_says("matches no kernel");
}

#[test]
fn a_kernel_name_that_matches_nothing_is_said_although_another_matches() {
    let output = Scratch::new().test("clean --kernel fill,flil").run();
    output.assert_code(0).assert_omits("`--kernel fill`");
    output
        .assert_says("`--kernel flil` matches no kernel that was launched; the nearest is `fill`");
}

#[test]
fn a_test_that_skips_itself_is_named() {
    for run in [planted("test --lib hopper"), plain_harness("hopper")] {
        run.run()
            .assert_code(0)
            .assert_says("opened a device and launched nothing: tests::skips_itself_before_hopper")
            .assert_says("--arch");
    }
    planted("test --lib hopper --arch sm_90").run().assert_code(101).assert_omits("--arch");
    let required = plain_harness("hopper").env("GPUSAN_REQUIRE_LAUNCH", "1").run();
    required.assert_code(101).assert_says("a launch is required");
}

#[test]
fn ptx_for_a_newer_device_fails_a_test_that_goes_on_without_it() {
    let refused = planted("test --lib ptx_is_refused").run();
    refused.assert_code(101).assert_says("error[unchecked]").assert_says("pass `--arch sm_90`");
    planted("test --lib ptx_is_refused --arch sm_90").run().assert_code(0);
}

#[test]
fn a_test_that_needs_a_gpu_is_ignored_and_counted() {
    const NOTE: &str = "ignored for want of a GPU: ";
    for words in ["test --lib on_a_gpu", "nextest run --lib on_a_gpu"] {
        let (output, report) = planted(words).run_with_report();
        output.assert_code(0).assert_says(NOTE);
        assert_eq!(report.with_status(Ignored), ["tests::only_on_a_gpu"]);
    }
    plain_harness("on_a_gpu").run().assert_code(0).assert_says(NOTE);

    // The third doctest is only compiled.
    let (output, report) = planted("test --doc on_a_gpu").run_with_report();
    output.assert_code(0).assert_says("ignored, needs a GPU").assert_says("(2 tests)");
    assert_eq!([Ignored, Passed].map(|status| report.with_status(status).len()), [2, 1]);

    let scratch = Scratch::new();
    scratch.write("gpusan.toml", "[[override]]\ntest = 'false'\nneeds-gpu = true");
    scratch.gpusan("exec --report r.json false").run().assert_code(0).assert_says(NOTE);
    assert_eq!(scratch.json("r.json")["tests"][0]["needs_gpu"], true);

    let on_a_gpu = crate::gpu::played_in("planted", "test --lib on_a_gpu").run();
    on_a_gpu.assert_code(101).assert_says("error[out-of-bounds]");
}

#[test]
fn a_librarys_work_counts_as_checked() {
    const SOURCE: &str = r#"#include <dlfcn.h>
#define CALL(library, name, parameters) ((int (*) parameters) dlsym(dlopen(library, RTLD_NOW), #name))
int main(int count, char **arguments) {
    void *context, *memory, *blas;
    float two = 2;
    CALL("libcuda.so.1", cuInit, (int))(0);
    CALL("libcuda.so.1", cuCtxCreate_v2, (void **, int, int))(&context, 0, 0);
    CALL("libcuda.so.1", cuMemAlloc_v2, (void **, long))(&memory, 8);
    CALL("libcuda.so.1", cuMemsetD8_v2, (void *, char, long))(memory, 0, 8);
    CALL("libcublas.so", cublasCreate_v2, (void **))(&blas);
    if (count > 1)
        CALL("libcublas.so", cublasSscal_v2, (void *, int, float *, void *, int))(blas, 2, &two, memory, 1);
    return CALL("libcuda.so.1", cuMemFree_v2, (void *))(memory);
}
"#;
    let scratch = Scratch::new();
    scratch.compile(SOURCE, "blas", &["-ldl"]);
    scratch.gpusan("exec --require-launch ./blas scale").run().assert_code(0).assert_omits("note:");
    scratch.gpusan("exec --require-launch ./blas").run().assert_code(101).assert_says("no kernel");
}

#[test]
fn a_members_own_configuration_is_refused() {
    let scratch = Scratch::new();
    scratch.write("Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['member']");
    scratch.write("member/Cargo.toml", "[package]\nname = 'member'\nedition = '2024'");
    scratch.write("member/src/lib.rs", "").write("member/gpusan.toml", "require-launch = true");
    let in_member = gpusan_tests::gpusan(scratch.path("member")).words("exec true");
    for run in [scratch.gpusan("test"), in_member] {
        run.run().assert_code(2).assert_says("member/gpusan.toml` would have no effect");
    }
}
