//! Views, marked pieces of pools, and the note on pools without marks.

use gpusan_tests::labels::assert_labels_hold;
use gpusan_tests::{Invocation, Output, cargo, fixture, gpusan};

use crate::gpu::played_in;
use crate::scratch::Scratch;

const NOTE: &str = "came from an unmarked pool";

/// Gives the output.
fn check_labels(test: Invocation) -> Output {
    let (output, report) = test.run_with_report_then("-- --skip unmarked::");
    for module in ["marked", "paged", "views"] {
        assert_labels_hold(&format!("pools/src/{module}.rs"), &report);
    }
    let message = |name| &report.test(name).findings[0].message;
    for (name, words) in [
        ("marked::kernel_after_release", "of a 128-byte allocation that was freed"),
        ("marked::a_reused_piece_starts_unwritten", "offset 0 of a 64-byte allocation"),
        ("marked::unmarked_bytes_are_the_pools", "0 bytes past the end of a 1024-byte"),
        ("paged::page_past_the_cache", "0 bytes past the end of a 512-byte allocation"),
        (
            "views::tail_threads",
            "0 bytes past the end of a 360-byte view of a 1024-byte allocation",
        ),
        ("views::one_byte_before_a_view_of_a_view", "1 byte before the start of a 32-byte view"),
        ("views::past_the_buffer_too", "0 bytes past the end of a 400-byte allocation"),
    ] {
        assert!(message(name).contains(words), "{name}: {}", message(name));
    }
    output
}

#[test]
fn views_and_pieces_are_checked_like_allocations() {
    for flags in ["", "--deep"] {
        check_labels(gpusan(fixture("pools")).words("test --timeout 120 --lib").words(flags))
            .assert_says("mark(piece, 128);")
            .assert_says("the piece is released")
            .assert_says("the view is 100..190 of the allocation");
    }
}

#[test]
fn the_gpu_back_end_finds_the_same() {
    check_labels(played_in("pools", "test --timeout 120 --lib --backend gpu"));
}

#[test]
fn the_summary_notes_a_pool_without_marks_and_nothing_less() {
    let run = |name| gpusan(fixture("pools")).args(["test", name]).run();
    run("unmarked::noted").assert_code(0).assert_says(NOTE).assert_says("(allocated at ");
    run("unmarked::quiet").assert_code(0).assert_says("3 passed").assert_omits(NOTE);
}

#[test]
fn the_gpu_back_end_notes_pools() {
    played_in("pools", "test --backend gpu unmarked::noted").run().assert_code(0).assert_says(NOTE);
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
