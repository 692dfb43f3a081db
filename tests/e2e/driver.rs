//! The larger features of the driver, in C++ programs: several devices, virtual memory, batched
//! copies, conditional nodes, textures and surfaces.

use std::path::PathBuf;

use gpusan_tests::labels::assert_program_labels_hold;
use gpusan_tests::{Invocation, fixture, gpusan};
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
        let nvcc = gpusan(fixture("cpp")).words("nvcc -arch=compute_80 --extended-lambda -lcuda");
        nvcc.args([source.as_ref(), "-o".as_ref(), path.as_os_str()]).run().assert_code(0);
        Self { source, path, _folder: folder }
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
