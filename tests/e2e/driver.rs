//! The larger features of the driver, in C++ programs: several devices, virtual memory, batched
//! copies, conditional nodes, textures and surfaces.

use std::path::PathBuf;

use gpusan_tests::labels::assert_program_labels_hold;
use gpusan_tests::recordings::assert_replays;
use gpusan_tests::{Invocation, Output, fixture, gpusan};
use tempfile::TempDir;

use crate::gpu::played_in;

struct Program {
    source: &'static str,
    path: PathBuf,
    _folder: TempDir,
}

impl Program {
    fn build(source: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("program");
        let nvcc = gpusan(fixture("cpp")).words("nvcc -arch=compute_80 --extended-lambda");
        let nvcc = nvcc.words("-lcuda -lcublasLt");
        nvcc.args([source.as_ref(), "-o".as_ref(), path.as_os_str()]).run().assert_code(0);
        Self { source, path, _folder: folder }
    }

    fn run_as_hopper(&self, arguments: &str) -> Output {
        exec().words("--arch sm_90").args([&self.path]).words(arguments).run()
    }

    fn assert_labels_hold(&self, exec: impl Fn() -> Invocation) {
        assert_program_labels_hold(&format!("cpp/{}", self.source), |case| {
            exec().run_with_report_then(&format!("-- {} {case}", self.path.display())).1
        });
    }
}

fn exec() -> Invocation {
    gpusan(fixture("cpp")).words("exec")
}

#[test]
fn virtual_memory_and_batches_are_checked() {
    Program::build("virtual_memory.cu").assert_labels_hold(exec);
}

#[test]
fn devices_and_conditional_nodes_are_checked() {
    Program::build("devices.cu").assert_labels_hold(|| exec().words("--devices 2"));
}

#[test]
fn textures_and_surfaces_are_computed_and_checked() {
    Program::build("textures.cu").assert_labels_hold(exec);
}

#[test]
fn the_host_checks_hold_on_both_back_ends() {
    let program = Program::build("both_back_ends.cu");
    program.assert_labels_hold(exec);
    program.assert_labels_hold(|| played_in("cpp", "exec --backend gpu"));
}

#[test]
fn calls_give_the_cards_codes() {
    let program = Program::build("recorded/calls.cu");
    let sections = "virtual_memory batches arrays textures conditionals peers".split(' ');
    let printed = String::from_iter(sections.map(|section| program.run_as_hopper(section).stdout));
    let differences = [
        // The card lets a mapping run past its reservation, which then cannot be freed.
        "cuMemMap(r + 7 * M, 2 * M, 0, two, 0) => 1",
        "cuMemAddressFree(r, 8 * M) => 0",
        // The card destroys whatever has the number by now, if anything.
        "cuTexObjectDestroy(object) => 1",
        "cuTexObjectDestroy(77777) => 1",
    ];
    assert_replays("cpp/recorded/calls.h200.txt", &printed, &differences, |_, _| false);
}

/// How far the results of a mode may be from the card's, if they need not have its bits.
fn tolerance(mode: &str) -> Option<f32> {
    // The card's logarithm can be off by a step of a weight, 1/256, and the texels span 200.
    let is_by_gradient = mode.contains("by gradient") && mode.contains("levels linear");
    // The card decodes colours by a table of its own.
    is_by_gradient.then_some(200.0 / 256.0).or(mode.starts_with("srgb").then_some(1.0 / 128.0))
}

#[test]
fn textures_and_surfaces_give_the_cards_values() {
    let output = Program::build("recorded/texels.cu").run_as_hopper("");
    output.assert_code(0);
    let read = |line: &str| {
        let (mode, values) = line.split_once(" => ")?;
        let values: Result<Vec<f32>, _> = values.split(' ').map(str::parse).collect();
        Some((tolerance(mode)?, values.ok()?))
    };
    assert_replays("cpp/recorded/texels.h200.txt", &output.stdout, &[], |card, own| {
        read(card).zip(read(own)).is_some_and(|((most, card), (_, own))| {
            card.len() == own.len() && card.iter().zip(own).all(|(a, b)| (a - b).abs() <= most)
        })
    });
}

#[test]
fn rare_forms_of_textures_give_an_h200s_values() {
    let program = Program::build("recorded/rare_texels.cu");
    let sections = "offsets halves fetches sizes reductions formatted_reductions formatted_stores";
    let run = |section| program.run_as_hopper(section).assert_code(0).stdout.clone();
    let printed = String::from_iter(sections.split(' ').map(run));
    // With an offset, a card gives the border for all of a line. The engine follows the ISA.
    let differences = [
        "offset 1d border point => 0 c2312580 41e00e90 0 c2312580 0 0 0",
        "offset 1d border linear => c0a089fc 414407fa 415fd43c 0 414693e7 415938aa 4160ca71 0",
    ];
    assert_replays("cpp/recorded/rare_texels.h200.txt", &printed, &differences, |_, _| false);
}

#[test]
fn the_rest_of_cublaslt_gives_an_h200s_answers() {
    let output = Program::build("recorded/lt_calls.cu").run_as_hopper("");
    let printed = &output.assert_code(0).stdout;
    assert_replays("cpp/recorded/lt_calls.h200.txt", printed, &[], |_, _| false);
}
