//! Copies, leaks and the cost of memory.
//!
//! The leak check does not see Rust's heap here, since these programs share the runtime's allocator.
//! So a script's variables keep nothing alive, and heap blocks come from `malloc`.

mod support;

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use gpusan_core::fault::{BytePattern, Fault};
use gpusan_core::protocol::Settings;
use support::{Script, assert_finds, isolated};

static ROOT: AtomicU64 = AtomicU64::new(0);

fn allocate(script: &mut Script) -> u64 {
    script.call("cuMemAlloc_v2 ? 64")[1]
}

/// A heap block of `size` bytes whose last word is `word`.
fn block_holding(size: usize, word: u64) -> u64 {
    // SAFETY: the word lies within the new block.
    unsafe {
        let block = libc::calloc(1, size).cast::<u64>();
        block.add(size / 8 - 1).write_volatile(word);
        block as u64
    }
}

#[test]
fn memory_behind_small_and_large_heap_blocks_is_no_leak() {
    assert_finds(&[], |script| {
        let inner = block_holding(48, allocate(script) + 16);
        ROOT.store(block_holding(64, block_holding(1 << 20, inner + 8)), SeqCst);
    });
}

#[test]
fn memory_behind_a_freed_block_leaks() {
    assert_finds(&["leak"], |script| {
        let block = block_holding(64, allocate(script));
        // SAFETY: the block came from `calloc`, and only its address is kept.
        unsafe { libc::free(block as *mut _) };
        ROOT.store(block, SeqCst);
    });
}

#[test]
fn memory_behind_a_table_on_the_device_is_no_leak() {
    assert_finds(&[], |script| {
        script.run("cuMemAlloc_v2 &row 64\ncuMemAlloc_v2 &table 8\ncuMemcpyHtoD_v2 table &row 8");
        ROOT.store(script.value("table"), SeqCst);
    });
}

#[test]
fn another_threads_stack_and_thread_locals_keep_memory() {
    thread_local!(static LOCAL: Cell<u64> = const { Cell::new(0) });
    assert_finds(&[], |script| {
        let (on_stack, in_local) = (allocate(script), allocate(script));
        std::thread::spawn(move || {
            LOCAL.set(in_local);
            ROOT.store(1, SeqCst);
            loop {
                black_box((&on_stack, LOCAL.get()));
                std::thread::park();
            }
        });
        while ROOT.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_buffer_on_the_stack_of_a_thread_that_calls_exit_is_no_leak() {
    assert_finds(&[], |script| {
        let buffer = allocate(script);
        black_box(&buffer);
        std::process::exit(0);
    });
}

#[test]
fn destroying_the_context_does_not_excuse_a_leak() {
    assert_finds(&["leak"], |script| {
        script.run("cuMemAlloc_v2 &a 64\ncuDevicePrimaryCtxRelease_v2 0")
    });
}

#[test]
fn a_wrong_free_or_a_refused_upload_is_one_finding() {
    assert_finds(&["out-of-bounds", "invalid-free"], |script| {
        script.run("cuMemAlloc_v2 &a 64");
        assert_eq!(script.call("cuMemcpyHtoD_v2 a host 65"), [1]);
        script.run("cuMemcpyDtoH_v2 host a 64");
        assert_eq!(script.call("cuMemFree_v2 a+8"), [1]);
    });
}

#[test]
fn a_pitched_download_of_half_written_rows_is_one_pattern() {
    let Some(child) = isolated(Settings::default(), || {
        Script::ready().run(
            "cuMemAlloc_v2 &a 640
            cuMemAlloc_v2 &b 640
            cuMemsetD2D8_v2 a 64 1 20 10
            cuMemcpyDtoD_v2 b a 640
            cuMemcpy2D_v2 [0,0,2,0,b,0,64,0,0,1,host,0,0,32,32,10]
            cuMemFree_v2 a
            cuMemFree_v2 b",
        );
    }) else {
        return;
    };
    assert_eq!(child.kinds(), ["uninitialized-read"]);
    let expected = Some(BytePattern { offset: 20, length: 12, stride: 64, count: 10 });
    let fault = &child.observations().next().unwrap().fault;
    assert!(
        matches!(fault, Fault::UninitializedCopy { pattern, unwritten: 120, .. } if *pattern == expected),
        "{fault:?}"
    );
}

#[test]
fn sixteen_zeroed_gibibytes_cost_only_what_is_touched() {
    assert_finds(&[], |script| {
        script.run(
            "cuMemAllocAsync &a 17179869184 s
            cuMemsetD8Async a 0 17179869184 s
            cuMemsetD8Async a+8589934592 7 1048576 s",
        );
        assert_eq!(script.call("cuMemcpyDtoHAsync_v2 ? a+8589934591 2 s"), [0, 0x0700]);
        script.run("cuMemFreeAsync a s");
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 200 << 10, "{peak}");
    });
}

#[test]
fn an_unimplemented_call_is_refused_by_name_and_a_probe_is_not_reported() {
    assert_finds(&["unchecked"], |script| {
        assert_eq!(script.call("cuGetExportTable &table host"), [801]);
        assert_eq!(script.call("cuImportExternalMemory &memory host"), [801]);
    });
}

#[test]
fn a_process_whose_findings_cannot_be_written_fails() {
    let settings = Settings { events: Some("/dev/full".into()), ..Settings::default() };
    if let Some(child) = isolated(settings, || drop(Script::ready())) {
        assert_eq!(child.status.code(), Some(1));
    }
}

#[test]
fn the_unwritten_output_of_a_refused_launch_follows_from_the_refusal() {
    assert_finds(&["api-error"], |script| {
        script.run("cuMemAlloc_v2 &a 64\ncuModuleGetFunction &kernel module \"increment\"");
        script.call("cuLaunchKernel kernel 1 1 1 2048 1 1 0 0 [&a] 0");
        script.run("cuMemcpyDtoH_v2 host a 64\ncuMemFree_v2 a");
    });
}

#[test]
fn a_form_for_32_bit_addresses_is_refused_by_name() {
    assert_finds(&["unchecked"], |script| assert_eq!(script.call("cuMemAlloc &a 4"), [801]));
}
