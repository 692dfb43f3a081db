//! Compiles `kernels` to PTX. That needs the `rust-src` component, and unstable features.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=kernels/src");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let mut cargo = Command::new(env::var_os("CARGO").unwrap());
    cargo.args(["rustc", "--release", "--target=nvptx64-nvidia-cuda", "-Zbuild-std=core"]);
    cargo.arg("--target-dir").arg(&out).current_dir("kernels");
    // `ptxas` refuses the other kinds of debug info that rustc makes.
    cargo.args(["--", "-Cdebuginfo=line-directives-only"]);
    cargo.arg(format!("--emit=asm={}", out.join("kernels.ptx").display()));
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-cpu=sm_80");
    assert!(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").status().unwrap().success());
}
