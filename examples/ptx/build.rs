//! An ordinary build script. Under gpusan, the same command also gives line info.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    let output = Path::new(&env::var_os("OUT_DIR").unwrap()).join("reverse.ptx");
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-ptx", "-arch=native", "kernels/reverse.cu", "-o"]).arg(output);
    assert!(nvcc.status().expect("nvcc is on PATH").success());
}
