//! Stream order, races between operations, and work that waits.

mod support;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gpusan_core::protocol::{Event, Settings};
use support::{Script, assert_finds, isolated};

const ONE_THREAD: &str = "1 1 1 1 1 1 0";

fn launch(script: &mut Script, kernel: &str, stream: &str, parameters: &str) {
    script.run(&format!("cuModuleGetFunction &kernel module \"{kernel}\""));
    script.run(&format!("cuLaunchKernel kernel {ONE_THREAD} {stream} [{parameters}] 0"));
}

/// Runs `body` with `a`, 64 zeroed bytes on the device.
fn with_buffer(expected: &[&str], body: impl FnOnce(&mut Script)) {
    assert_finds(expected, |script| {
        script.run("cuMemAlloc_v2 &a 64\ncuMemsetD8_v2 a 0 64\ncuCtxSynchronize");
        body(script);
        script.call("cuMemFree_v2 a");
    });
}

#[test]
fn a_reader_that_runs_before_its_unordered_writer_is_only_a_race() {
    assert_finds(&["stream-race"], |script| {
        script.run("cuMemAlloc_v2 &a 4");
        launch(script, "increment", "s", "&a");
        script.run("cuMemsetD8Async a 0 4 t\ncuMemFree_v2 a");
    });
}

#[test]
fn an_unwritten_read_is_reported_though_other_streams_exist() {
    assert_finds(&["uninitialized-read"], |script| {
        script.run("cuMemAlloc_v2 &a 4");
        launch(script, "increment", "s", "&a");
        script.run("cuMemFree_v2 a");
    });
}

#[test]
fn successful_queries_and_downloads_order() {
    with_buffer(&[], |script| {
        script.run("cuMemsetD8Async a 1 4 s");
        assert_eq!(script.call("cuStreamQuery s"), [600]);
        script.run(
            "cuStreamQuery s
            cuMemsetD8Async a 2 4 t
            cuMemcpyDtoHAsync_v2 host a 4 t
            cuMemsetD8Async a 3 4 s",
        );
    });
}

#[test]
fn events_of_two_contexts_have_no_time_between_them() {
    assert_finds(&["api-error"], |script| {
        script.run(
            "cuEventCreate &start 0
            cuEventRecord start 0
            cuEventSynchronize start
            cuCtxCreate_v2 &other 0 0
            cuEventCreate &end 0
            cuEventRecord end 0
            cuEventSynchronize end",
        );
        assert_eq!(script.call("cuEventElapsedTime ? start end"), [400]);
    });
}

#[test]
fn unordered_branches_of_a_graph_race() {
    with_buffer(&["stream-race"], |script| {
        script.run(
            "cuGraphCreate &graph 0
            cuGraphAddMemsetNode &first graph 0 0 [a,0,0:4,2,1] ctx
            cuGraphAddMemsetNode &second graph 0 0 [a+4,0,0:4,2,1] ctx
            cuGraphInstantiateWithFlags &executable graph 0
            cuGraphLaunch executable s",
        );
    });
}

#[test]
fn a_written_value_orders_the_stream_that_waits_for_it() {
    with_buffer(&[], |script| {
        script.run(
            "cuStreamWaitValue32_v2 s a 1 1
            cuMemsetD8Async a+8 2 1 s
            cuMemsetD8Async a+8 1 1 t
            cuStreamWriteValue32_v2 t a 1 0",
        );
        assert_eq!(script.call("cuMemcpyDtoHAsync_v2 ? a+8 1 s"), [0, 2]);
    });
}

#[test]
fn a_written_value_does_not_order_the_work_behind_it() {
    with_buffer(&["stream-race"], |script| {
        script.run(
            "cuStreamWriteValue32_v2 t a 1 0
            cuMemsetD8Async a+8 1 1 t
            cuStreamWaitValue32_v2 s a 1 1
            cuMemsetD8Async a+8 2 1 s",
        );
    });
}

#[test]
fn order_passes_through_two_flags() {
    with_buffer(&[], |script| {
        script.run(
            "cuStreamCreate &u 1
            cuStreamWaitValue32_v2 u a+4 1 1
            cuMemsetD8Async a+8 3 1 u
            cuStreamWaitValue32_v2 s a 1 1
            cuMemsetD32Async a+4 1 1 s
            cuMemsetD8Async a+8 1 1 t
            cuStreamWriteValue32_v2 t a 1 0",
        );
    });
}

#[test]
fn a_flag_that_the_host_sets_passes_on_what_the_host_waited_for() {
    with_buffer(&[], |script| {
        script.run("cuMemHostAlloc &flag 4 2\ncuMemsetD32_v2 flag 0 1");
        launch(script, "spin", "s", "&flag");
        script.run("cuMemsetD8Async a 1 4 s\ncuMemsetD8Async a 2 4 t\ncuStreamSynchronize t");
        // SAFETY: the pinned word is freed only after the kernel has seen this store.
        unsafe { AtomicU32::from_ptr(script.value("flag") as *mut u32) }.store(1, Ordering::SeqCst);
        script.run("cuStreamSynchronize s\ncuMemFreeHost flag");
    });
}

#[test]
fn a_time_needs_a_wait_for_the_work_between_its_events() {
    with_buffer(&[], |script| {
        script.run(
            "cuEventCreate &start 0
            cuEventCreate &end 0
            cuEventRecord start s
            cuMemsetD8Async a 1 4 s
            cuEventRecord end s",
        );
        assert_eq!(script.call("cuEventElapsedTime &time start end"), [600]);
        script
            .run("cuStreamSynchronize s\ncuEventRecord end s\ncuEventElapsedTime &time start end");
    });
}

#[test]
fn memory_may_be_freed_at_once_but_not_by_an_unordered_stream() {
    assert_finds(&["stream-race"], |script| {
        script.run("cuMemAllocAsync &a 4 s\ncuMemFree_v2 a");
        script.run("cuMemAllocAsync &a 4 s\ncuMemFreeAsync a t");
    });
}

#[test]
fn work_behind_a_slow_host_function_is_checked_at_exit() {
    extern "C" fn slow() {
        std::thread::sleep(Duration::from_millis(3500));
    }
    assert_finds(&["invalid-address"], |script| {
        script.set("slow", slow as *const () as u64);
        script.run("cuLaunchHostFunc s slow 0");
        launch(script, "store", "s", "&null,&null");
    });
}

#[test]
fn a_kernel_is_released_by_another_process() {
    assert_finds(&[], |script| {
        let (rights, sharing) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the child only sleeps, stores to it and ends.
        unsafe {
            let flag = libc::mmap(std::ptr::null_mut(), 4096, rights, sharing, -1, 0);
            if libc::fork() == 0 {
                libc::sleep(2);
                flag.cast::<u32>().write_volatile(1);
                libc::_exit(0);
            }
            script.set("flag", flag as u64);
        }
        script.run("cuMemHostRegister_v2 flag 4096 2");
        launch(script, "spin", "s", "&flag");
        script.run("cuStreamSynchronize s");
    });
}

#[test]
fn hundreds_of_host_threads_get_through_their_work() {
    assert_finds(&[], |script| {
        let (context, start) = (script.value("ctx"), std::sync::Barrier::new(320));
        let work = || {
            let mut script = Script::new(gpusan_runtime::entry_point);
            script.run(&format!("cuCtxSetCurrent {context}\ncuMemAlloc_v2 &a 4"));
            start.wait();
            (0..5).for_each(|_| script.run("cuMemsetD8Async a 0 4 2\ncuStreamSynchronize 2"));
            script.run("cuMemFree_v2 a");
        };
        std::thread::scope(|scope| (0..320).for_each(|_| _ = scope.spawn(work)));
    });
}

#[test]
fn an_upload_behind_blocked_work_has_read_its_source_on_return() {
    with_buffer(&[], |script| {
        script.set("source", 7);
        script.run("cuStreamWaitValue32_v2 s a 1 1\ncuMemcpyHtoDAsync_v2 a+8 &source 8 s");
        script.set("source", 9);
        script.run("cuStreamWriteValue32_v2 t a 1 0");
        assert_eq!(script.call("cuMemcpyDtoHAsync_v2 ? a+8 8 s"), [0, 7]);
    });
}

#[test]
fn a_kernel_is_released_by_another_stream() {
    with_buffer(&[], |script| {
        launch(script, "spin", "s", "&a");
        assert_eq!(script.call("cuStreamQuery s"), [600]);
        script.run("cuMemsetD32Async a 1 1 t\ncuStreamSynchronize s");
    });
}

#[test]
fn a_kernel_is_released_by_a_slow_host_thread() {
    assert_finds(&[], |script| {
        script.run("cuMemHostAlloc &flag 4 2\ncuMemsetD32_v2 flag 0 1");
        launch(script, "spin", "s", "&flag");
        let flag = script.value("flag");
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(2));
            // SAFETY: the pinned word is freed only after the kernel has seen this store.
            unsafe { AtomicU32::from_ptr(flag as *mut u32) }.store(1, Ordering::SeqCst);
        });
        script.run("cuStreamSynchronize s\ncuMemFreeHost flag");
    });
}

#[test]
fn a_kernel_that_nothing_releases_is_a_deadlock_and_no_leak() {
    with_buffer(&["deadlock"], |script| {
        launch(script, "spin", "s", "&a");
        assert_eq!(script.call("cuStreamSynchronize s"), [702]);
        assert_eq!(script.call("cuMemFree_v2 a"), [702]);
    });
}

#[test]
fn a_deadlock_that_nobody_waits_for_is_found_at_exit() {
    assert_finds(&["deadlock"], |script| {
        script.run("cuMemAlloc_v2 &a 4\ncuMemsetD8Async a 0 4 s");
        launch(script, "spin", "s", "&a");
    });
}

#[test]
fn a_fault_survives_an_abort_right_after_its_launch() {
    let Some(child) = isolated(Settings::default(), || {
        launch(&mut Script::ready(), "store", "s", "&null,&null");
        std::process::abort();
    }) else {
        return;
    };
    assert_eq!(
        child.observations().map(|seen| seen.fault.kind().name()).collect::<Vec<_>>(),
        ["invalid-address"]
    );
    assert!(child.events.contains(&Event::Launches { checked: 1, unchecked: 0 }));
}

#[test]
fn repeats_and_launches_are_counted_exactly_in_few_events() {
    let Some(child) = isolated(Settings::default(), || {
        let mut script = Script::ready();
        (0..1000).for_each(|_| launch(&mut script, "store", "s", "&null,&null"));
    }) else {
        return;
    };
    let total = |count: fn(&Event) -> u64| child.events.iter().map(count).sum::<u64>();
    assert_eq!(child.kinds(), ["invalid-address"]);
    assert_eq!(
        total(|event| if let Event::Repeated { count, .. } = event { *count } else { 0 }),
        999
    );
    assert_eq!(
        total(|event| if let Event::Launches { checked, .. } = event { *checked } else { 0 }),
        1000
    );
}
