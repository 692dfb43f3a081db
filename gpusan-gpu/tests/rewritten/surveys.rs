//! What earlier kernels have written in full needs no shadow, and nothing is missed for that.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::Kind;
use gpusan_core::memory::MemoryKind;
use gpusan_gpu::{CheckedKernel, Rows, Stream};

use crate::bench::{Bench, Source};

static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::compile("surveys.cu", "-lineinfo"));

/// Launches a kernel that takes `fresh`'s bytes up to `threads`, and gives the kinds that it finds.
fn run(bench: &mut Bench, kernel: &mut CheckedKernel, threads: u32, stream: u64) -> Vec<Kind> {
    let (_, findings) = bench.launch(kernel, [1, threads], |own| own.stream = Stream(stream));
    findings.faults.iter().map(|found| found.fault.kind()).collect()
}

/// With a `fresh` of this size, whose first bytes a kernel in stream 0 has written.
fn filled(size: u64, written: u32) -> Bench {
    let mut bench = Bench::new(&SOURCE);
    let object = bench.emulator.add(MemoryKind::Device, None, size, false).object();
    bench.checker.add(bench.fresh.base, object, false);
    let mut fill = bench.kernel("fill");
    assert_eq!(run(&mut bench, &mut fill, written, 0), []);
    bench
}

fn is_known_written(bench: &mut Bench) -> bool {
    bench.checker.snapshot(Stream(0), Rows::flat(bench.fresh.base, 1)).unwrap().is_none()
}

#[test]
fn a_survey_tells_a_full_buffer_from_one_that_lacks_its_last_byte() {
    for size in [128, 131] {
        let mut bench = filled(size.into(), size);
        let mut kernel = bench.kernel("consume");
        assert_eq!(run(&mut bench, &mut kernel, size, 0), []);
        assert!(is_known_written(&mut bench));

        let mut bench = filled(size.into(), size - 1);
        let mut kernel = bench.kernel("consume");
        assert_eq!(run(&mut bench, &mut kernel, size, 0), [Kind::UninitializedRead]);
    }
}

#[test]
fn nothing_is_concluded_from_a_busy_stream_or_from_another() {
    for (is_busy, stream) in [(true, 0), (false, 1)] {
        let mut bench = filled(128, 128);
        bench.emulator.is_busy.store(is_busy, Relaxed);
        let mut kernel = bench.kernel("consume");
        assert_eq!(run(&mut bench, &mut kernel, 128, stream), []);
        assert!(!is_known_written(&mut bench));
    }
}

#[test]
fn a_compiled_variant_serves_for_a_leaner_one_and_leaves_the_buffer_written() {
    let mut bench = Bench::new(&SOURCE);
    let (mut fill, whole) = (bench.kernel("fill"), Rows::flat(bench.fresh.base, bench.fresh.size));
    assert_eq!(run(&mut bench, &mut fill, 64, 0), []);
    let loaded = bench.emulator.kernels_loaded();
    bench.checker.mark_written(Stream(0), whole).unwrap();
    assert_eq!(run(&mut bench, &mut fill, 64, 0), []);
    assert_eq!(bench.emulator.kernels_loaded(), loaded);
    assert!(is_known_written(&mut bench));
}

#[test]
fn a_race_through_a_table_that_is_passed_by_value_is_found() {
    let mut bench = Bench::new(&SOURCE);
    let mut kernel = bench.kernel("store_through_a_table_of_parameters");
    let parameters: &[u8] = [0, 0, bench.fresh.base].map(u64::to_le_bytes).concat().leak();
    let (_, findings) = bench.launch(&mut kernel, [1, 2], |own| own.parameters = parameters);
    assert_eq!(
        Vec::from_iter(findings.faults.iter().map(|own| own.fault.kind())),
        [Kind::DataRace]
    );
}
