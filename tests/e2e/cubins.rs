//! Machine code that was built with line info, and so holds its PTX.

use std::fs;
use std::process::Command;

use gpusan_tests::report::Report;
use gpusan_tests::{fixture, real_nvcc};

use crate::scratch::Scratch;

/// A folder with the program `launch`, and the `image` that NVIDIA's nvcc makes with these arguments.
fn build(arguments: &str) -> Scratch {
    let scratch = Scratch::new();
    let source = fs::read_to_string(fixture("cubins/launch.c")).unwrap();
    scratch.compile(&source, "launch", &["-ldl"]);
    let mut nvcc = Command::new(real_nvcc());
    nvcc.args(arguments.split(' ')).arg("-o").arg(scratch.path("image"));
    assert!(nvcc.current_dir(fixture("cubins")).status().unwrap().success());
    scratch
}

fn launch(scratch: &Scratch, flags: &str, kernel: &str) -> Report {
    let exec = scratch.gpusan(format!("exec {flags}").trim_end());
    exec.run_with_report_then(&format!("-- ./launch image {kernel}")).1
}

/// The launch's one finding is an access out of bounds at this place.
fn assert_overruns(scratch: &Scratch, kernel: &str, place: &str) {
    let report = launch(scratch, "", kernel);
    let [finding] = &report.tests[0].findings[..] else { panic!("{report:#?}") };
    assert_eq!(finding.kind, "out-of-bounds");
    assert!(finding.location.as_ref().unwrap().to_string().ends_with(place), "{finding:#?}");
}

#[test]
fn a_cubin_is_checked_with_its_lines_on_its_own_family_of_devices() {
    let scratch = build("-cubin -lineinfo -arch=sm_80 caller.cu");
    assert_overruns(&scratch, "inlined", "caller.cu:6");
    scratch.gpusan("exec ./launch image inlined").run().assert_says("twice(numbers, offsets[1])");

    let report = launch(&scratch, "--arch sm_86", "correct");
    assert!(report.tests[0].findings.is_empty() && report.tests[0].launches.checked == 1);
    let elsewhere = scratch.gpusan("exec --arch sm_90 ./launch image correct").run();
    elsewhere.assert_says("CUDA_ERROR_NO_BINARY_FOR_GPU").assert_says("--arch sm_80");
}

#[test]
fn each_input_of_a_link_keeps_its_lines() {
    let scratch = build("-dlink -cubin -rdc=true -lineinfo -arch=sm_80 caller.cu callee.cu");
    assert_overruns(&scratch, "linked", "callee.cu:2");
    assert_overruns(&scratch, "inlined", "caller.cu:6");
}

#[test]
fn a_tile_kernel_in_a_fatbin_gets_its_threads() {
    let scratch = build("-fatbin -lineinfo -gencode=arch=compute_80,code=sm_80 tile.ptx");
    assert_overruns(&scratch, "tile", "tile.rs:4");
}

#[test]
fn a_cubin_without_line_info_is_unchecked() {
    let scratch = build("-cubin -arch=sm_80 callee.cu");
    assert_eq!(launch(&scratch, "", "any").tests[0].errors(), ["unchecked"]);
    scratch.gpusan("exec ./launch image any").run().assert_says("-lineinfo");
}
