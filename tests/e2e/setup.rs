//! The fetched toolkit, other toolkits, and `doctor`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use gpusan_tests::{Invocation, real_nvcc};

use crate::nvcc::OVERRUN;
use crate::scratch::Scratch;

fn with_fetched_toolkit(scratch: &Scratch, words: &str) -> Invocation {
    let output = scratch.gpusan("setup --cuda 13").run();
    let root = output.assert_code(0).stdout.split_once("CUDA_HOME to ").unwrap().1.trim_end();
    scratch.gpusan(words).env("CUDA_HOME", root).env_remove("NVCC")
}

fn script(scratch: &Scratch, file: &str, body: &str) -> PathBuf {
    scratch.write(file, format!("#!/bin/sh\n{body}\n"));
    Invocation::new(Path::new("chmod"), &scratch.path("")).args(["+x", file]).run().assert_code(0);
    scratch.path(file)
}

#[test]
fn the_fetched_compiler_agrees_with_old_and_new_glibc_and_links_with_lto() {
    let scratch = Scratch::new();
    let version = "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 42";
    let added = r#"extern "C" { double rsqrt(double) noexcept; float rsqrtf(float) noexcept; }"#;
    scratch.write("k.cu", OVERRUN).write("glibc-2.42/features.h", version);
    scratch.write("glibc-2.42/math.h", format!("#include_next <math.h>\n{added}"));
    for flags in ["-isystem glibc-2.42", "-dlto -rdc=true -arch=sm_80"] {
        with_fetched_toolkit(&scratch, "nvcc k.cu").words(flags).run().assert_code(0);
        let output = scratch.gpusan("exec ./a.out").run();
        output.assert_code(101).assert_says("error[out-of-bounds]").assert_says("k.cu:1");
    }
}

#[test]
fn the_fetched_compiler_takes_gcc_16_and_writes_ptx_for_every_driver_of_cuda_13() {
    let scratch = Scratch::new();
    // Like that version, it takes C++20 unless told.
    script(&scratch, "gcc-16", r#"exec gcc -std=gnu++20 -U__GNUC__ -D__GNUC__=16 "$@""#);
    // The libraries of this system do not fit such a compiler, so the source includes none.
    scratch.write("cuda_runtime.h", "#include <crt/host_config.h>");
    scratch.write("k.cu", "static_assert(__cplusplus == 201703, \"the dialect is nvcc's\");");
    with_fetched_toolkit(&scratch, "nvcc -ccbin ./gcc-16 -ptx k.cu").run().assert_code(0);
    assert!(scratch.read("k.ptx").contains("\n.version 9.0\n"));
}

#[test]
fn an_unknown_major_version_is_refused_by_name() {
    let scratch = Scratch::new();
    script(&scratch, "old/bin/nvcc", "");
    scratch.write("old/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n");
    script(&scratch, "new/bin/nvcc", "echo 'Cuda compilation tools, release 14.1, V14.1.7'");
    for words in ["nvcc k.cu", "exec true", "doctor", "setup"] {
        for (root, name) in [("old", "CUDA 11.8"), ("new", "CUDA 14.1")] {
            let command = scratch.gpusan(words).env("CUDA_HOME", scratch.path(root));
            command.env_remove("NVCC").run().assert_code(1).assert_says(name);
        }
    }
    let entry = "env.CUDA_HOME = { value = 'old', relative = true, force = true }";
    scratch.write(".cargo/config.toml", entry);
    scratch.gpusan("doctor").env_remove("NVCC").run().assert_code(1).assert_says("CUDA 11.8");
}

#[test]
fn the_installers_get_exact_versions_and_no_other_channel() {
    let scratch = Scratch::new();
    script(&scratch, "tools/python3", r#"echo "$@"; for last; do :; done; cat "$last""#);
    script(&scratch, "tools/micromamba", r#"echo "$@"; exit 1"#);
    let path = format!("{}:{}", scratch.path("tools").display(), env::var("PATH").unwrap());
    let setup = scratch.gpusan("setup --cuda 12").env("XDG_CACHE_HOME", scratch.path("cache"));
    let output = setup.env("PATH", path).run();
    output.assert_code(1).assert_says("--require-hashes").assert_says("--hash=sha256:");
    output.assert_says("--override-channels").assert_omits("*");
    assert!(!fs::exists(scratch.path("cache/gpusan/cuda-12.9")).unwrap());
}

#[test]
fn doctor_checks_a_kernel_with_each_compiler_whatever_the_options() {
    let output = Scratch::new().gpusan("doctor").env("GPUSAN_KERNEL", "other").run();
    output
        .assert_code(0)
        .assert_says("nvcc on the CPU finds")
        .assert_says("NVRTC on the CPU finds");
}

#[test]
fn doctor_names_the_cause_and_the_remedy() {
    let scratch = Scratch::new();
    let output = scratch.gpusan("doctor").env("NVCC_CCBIN", scratch.path("absent")).run();
    output.assert_code(1).assert_says("does not compile").assert_says("install g++");

    // This compiler leaves out the lines.
    let body = r#"for it; do shift; [ "$it" = -lineinfo ] || set -- "$@" "$it"; done"#;
    let body = format!("{body}; exec '{}' \"$@\"", real_nvcc().display());
    let output = scratch.gpusan("doctor").env("NVCC", script(&scratch, "bin/nvcc", &body)).run();
    output.assert_code(1).assert_says("not found at its line");
}
