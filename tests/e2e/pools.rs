//! Marked pieces of pools, and the note on pools without marks.

use gpusan_tests::labels::assert_labels_hold;
use gpusan_tests::{cargo, fixture, gpusan};

use crate::gpu::played_in;
use crate::scratch::Scratch;

const NOTE: &str = "came from an unmarked pool";

#[test]
fn pieces_are_checked_like_allocations() {
    for flags in ["", "--deep"] {
        let test = gpusan(fixture("pools")).words("test --timeout 120 --lib").words(flags);
        let (_, report) = test.run_with_report_then("marked:: -- --skip unmarked::");
        assert_labels_hold("pools/src/marked.rs", &report);
    }
}

#[test]
fn findings_name_the_piece_or_else_the_pool() {
    let run = |name| gpusan(fixture("pools")).args(["test", name]).run();
    run("kernel_after_release")
        .assert_says("128-byte allocation")
        .assert_says("mark(piece, 128);")
        .assert_says("the piece is released");
    run("unmarked_bytes_are_the_pools").assert_says("0 bytes past the end of a 1024-byte");
}

#[test]
fn the_summary_notes_a_pool_without_marks_and_nothing_less() {
    let run = |name| gpusan(fixture("pools")).args(["test", name]).run();
    run("unmarked::noted").assert_code(0).assert_says(NOTE).assert_says("(allocated at ");
    run("unmarked::quiet").assert_code(0).assert_says("3 passed").assert_omits(NOTE);
}

#[test]
fn the_gpu_back_end_notes_pools_and_says_once_that_it_ignores_marks() {
    let run = |name| played_in("pools", "test --backend gpu").args([name]).run();
    run("unmarked::noted").assert_code(0).assert_says(NOTE);
    run("overrun_from_the_first_piece")
        .assert_code(0)
        .assert_says("ignores the marks")
        .assert_says("0 errors, 1 warning");
}

#[test]
fn marks_do_nothing_without_gpusan() {
    cargo(fixture("pools")).words("test without_cuda").run().assert_code(0).assert_says("1 passed");
}

#[test]
fn c_programs_reach_the_same_functions() {
    const SOURCE: &str = r#"
#include <dlfcn.h>
#include <stdint.h>
#define CALL(name, parameters) ((int (*) parameters) dlsym(driver, #name))
int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    uint64_t pool;
    CALL(cuInit, (int))(0);
    CALL(cuDevicePrimaryCtxRetain, (void **, int))(&context, 0);
    CALL(cuCtxSetCurrent, (void *))(context);
    CALL(cuMemAlloc_v2, (uint64_t *, uint64_t))(&pool, 4096);
    CALL(gpusan_mark, (uint64_t, uint64_t, uint32_t))(pool + 256, 100, 0);
    CALL(cuMemsetD8_v2, (uint64_t, char, uint64_t))(pool + 256, 0, 101);
    CALL(gpusan_release, (uint64_t))(pool + 256);
    CALL(cuMemsetD8_v2, (uint64_t, char, uint64_t))(pool + 256, 0, 100);
    return CALL(cuMemFree_v2, (uint64_t))(pool);
}"#;
    let scratch = Scratch::new();
    scratch.compile(SOURCE, "pool", &["-ldl"]);
    let (_, report) = scratch.gpusan("exec").run_with_report_then("./pool");
    assert_eq!(report.test("pool").errors(), ["out-of-bounds", "use-after-free"]);
}
