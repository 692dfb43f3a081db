//! The kernels that build scripts make are those that the settings ask for.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use gpusan_tests::{Invocation, Output, real_nvcc, wait_until};

use crate::scratch::Scratch;

/// Leaves all to `build.sh`, so that nothing in it tells of CUDA.
const BUILD_SCRIPT: &str = r#"fn main() {
    println!("cargo::rerun-if-changed=build.sh");
    assert!(std::process::Command::new("sh").args(["-e", "build.sh"]).status().unwrap().success());
}"#;

fn add_package(scratch: &Scratch, folder: &str, name: &str, manifest_end: &str, script: &str) {
    let manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n{manifest_end}");
    scratch.write(&format!("{folder}/Cargo.toml"), manifest);
    scratch.write(&format!("{folder}/build.rs"), BUILD_SCRIPT);
    scratch.write(&format!("{folder}/build.sh"), script).write(&format!("{folder}/src/lib.rs"), "");
}

fn gpusan_in(scratch: &Scratch, words: &str) -> Invocation {
    scratch.gpusan(words).env_remove("CARGO_TARGET_DIR")
}

/// Packages whose build scripts each learn the architecture in their own way, and print it.
const WAYS: &[(&str, &str)] = &[
    ("native", "nvcc -ptx -arch=native ../k.cu -o k.ptx; sed -n 's/^.target sm_//p' k.ptx"),
    ("smi", "nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d ."),
    (
        "driver",
        "python3 -c 'from ctypes import *; cuda, major = CDLL(\"libcuda.so.1\"), c_int(); \
         cuda.cuInit(0); cuda.cuDeviceGetAttribute(byref(major), 75, 0); print(major.value * 10)'",
    ),
    // It clears the environment, and keeps a cache of its own.
    (
        "hermetic",
        "ptx=$OUT_DIR/k.ptx; test -e \"$ptx\" || \
         env -i PATH=\"$PATH\" nvcc -ptx -arch=native ../k.cu -o \"$ptx\"; \
         sed -n 's/^.target sm_//p' \"$ptx\"",
    ),
    ("variable", ""),
    // These two are not to run again for another architecture.
    ("version", "nvcc --version > /dev/null; date +%N"),
    ("plain", "date +%N"),
];

/// Its program waits for the end of its input, and then prints what is in each `OUT_DIR` by then.
fn project_of_all_ways() -> Scratch {
    let scratch = Scratch::new();
    let (mut dependencies, mut lines) = ("[workspace]\n[dependencies]\n".to_owned(), String::new());
    for (name, script) in WAYS {
        add_package(&scratch, name, name, "", &format!("({script}) > \"$OUT_DIR/answer\""));
        let library = r#"pub const ANSWER: &str = concat!(env!("OUT_DIR"), "/answer");"#;
        scratch.write(&format!("{name}/src/lib.rs"), library);
        dependencies += &format!("{name}.path = '{name}'\n");
        lines += &format!(r#"println!("{name} {{}}", read_to_string({name}::ANSWER).unwrap());"#);
    }
    let by_variable = r#"fn main() {
        let [folder, arch] = ["OUT_DIR", "CUDA_COMPUTE_CAP"].map(|it| std::env::var(it).unwrap());
        std::fs::write(folder + "/answer", arch).unwrap();
    }"#;
    scratch.write("variable/build.rs", by_variable).write("k.cu", "__global__ void k() {}");
    add_package(&scratch, ".", "program", &dependencies, "");
    let wait = r#"eprintln!("waiting"); std::io::stdin().lines().count();"#;
    scratch.write("src/main.rs", format!("use std::fs::*; fn main() {{ {wait} {lines} }}"));
    scratch
}

#[track_caller]
fn answers(output: &Output, arch: &str) -> BTreeMap<String, String> {
    let pairs = output.assert_code(0).stdout.lines().filter_map(|line| line.split_once(' '));
    let answers: BTreeMap<_, _> =
        pairs.map(|(name, it)| (name.to_owned(), it.to_owned())).collect();
    for way in ["native", "smi", "driver", "hermetic", "variable"] {
        assert!(answers[way].starts_with(arch), "{way}\n{output}");
    }
    answers
}

#[test]
fn a_change_of_settings_builds_the_kernels_again_and_nothing_else() {
    let scratch = project_of_all_ways();
    let run = |flags, arch| answers(&gpusan_in(&scratch, "run").words(flags).run(), arch);
    let first = run("", "80");
    gpusan_in(&scratch, "run").run().assert_code(0).assert_omits("Compiling");
    let newer = run("--arch sm_90", "90");
    let deep = run("--deep", "80");
    assert_eq!([&deep["native"], &deep["hermetic"]], ["80, debug"; 2]);
    assert_eq!(run("", "80"), first);
    for name in ["version", "plain"] {
        assert_eq!([&newer[name], &deep[name]], [&first[name]; 2]);
    }

    scratch.write("other/nvcc", format!("#!/bin/sh\nexec '{}' \"$@\"", real_nvcc().display()));
    Invocation::new("chmod".as_ref(), &scratch.path("")).words("+x other/nvcc").run();
    let other = gpusan_in(&scratch, "run").env("NVCC", scratch.path("other/nvcc")).run();
    let other = answers(other.assert_says("Compiling native"), "80");
    assert_ne!(other["version"], first["version"]);
    assert_eq!(other["plain"], first["plain"]);
}

#[test]
fn two_runs_at_once_each_keep_their_own_kernels() {
    let (scratch, (input, typed)) = (project_of_all_ways(), io::pipe().unwrap());
    let mut first = gpusan_in(&scratch, "run --arch sm_90").stdin(input).spawn();
    let is_waiting = || first.printed().contains("waiting\n") || first.has_ended();
    assert!(wait_until(Duration::from_secs(600), is_waiting));
    answers(&gpusan_in(&scratch, "run").run(), "80");
    drop(typed);
    answers(&first.wait(), "90");
}

/// A package whose test overruns a buffer if its kernel is built for Hopper, or with `-DFAST`.
fn project_with_a_hidden_overrun(before_nvcc: &str) -> Scratch {
    const KERNEL: &str = r#"__global__ void k(int *p) {
#if __CUDA_ARCH__ >= 900 || defined(FAST)
    p++;
#endif
    *p = 1;
}
extern "C" void launch() { int *p; cudaMalloc(&p, 4); k<<<1, 1>>>(p); cudaFree(p); }"#;
    let script = format!(
        "{before_nvcc} nvcc -c -arch=sm_$CUDA_COMPUTE_CAP -Xcompiler=-fPIC k.cu -o \"$OUT_DIR/k.o\"\n\
         for it in \"$OUT_DIR/k.o\" -lcudart_static -lstdc++ -lc; do echo cargo::rustc-link-arg=$it; done"
    );
    let scratch = Scratch::new();
    add_package(&scratch, ".", "kernels", "[workspace]", &script);
    let test = "unsafe extern \"C\" { safe fn launch(); } #[test] fn launches() { launch() }";
    scratch.write("k.cu", KERNEL).write("src/lib.rs", test);
    scratch
}

#[track_caller]
fn assert_overruns(test: Invocation) {
    test.run().assert_code(101).assert_says("error[out-of-bounds]").assert_says("k.cu:5");
}

#[test]
fn cargos_env_reaches_the_kernels_and_the_options() {
    let scratch = project_with_a_hidden_overrun("");
    let with = |entries: &str, words| {
        scratch.write(".cargo/config.toml", format!("[env]\n{entries}"));
        gpusan_in(&scratch, words)
    };
    with("", "test --lib --require-launch").run().assert_code(0);
    assert_overruns(with("", "test --lib --arch sm_90"));
    assert_overruns(with("GPUSAN_ARCH = 'sm_90'", "test --lib"));
    assert_overruns(with("NVCC_APPEND_FLAGS = '-DFAST'", "test --lib"));
    assert_overruns(with("", "test --lib --config env.NVCC_APPEND_FLAGS='-DFAST'"));
    with("CUDA_COMPUTE_CAP = '80'", "test --lib --arch sm_90 --require-launch")
        .run()
        .assert_code(0);

    // A forced `PATH` that leads to NVIDIA's nvcc would leave gpusan's out.
    let (tools, path) = (real_nvcc().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let forced = format!(
        "NVCC_APPEND_FLAGS = {{ value = '-DFAST -code=sm_80 -arch=compute_80', force = true }}\n\
         PATH = {{ value = '{tools}:{path}', force = true, relative = true }}"
    );
    for words in ["test --lib", "nextest run"] {
        assert_overruns(with(&forced, words).env("NVCC_APPEND_FLAGS", "-DSLOW"));
    }
}

#[test]
fn a_build_scripts_own_flags_for_nvcc_count() {
    let scratch = project_with_a_hidden_overrun("NVCC_APPEND_FLAGS=-DFAST");
    assert_overruns(gpusan_in(&scratch, "test --lib"));
}

#[test]
fn flags_for_a_target_keep_those_of_gpusan() {
    let scratch = Scratch::new();
    add_package(&scratch, ".", "documented", "[workspace]", "");
    scratch.write("src/lib.rs", "//! ```\n//! assert!(cfg!(own));\n//! ```");
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    scratch.write(".cargo/config.toml", format!("target.{target}.rustdocflags = '--cfg own'"));
    let output = gpusan_in(&scratch, "test --doc --verbose").run();
    output.assert_code(0).assert_says("--cfg own -Cdebuginfo=1").assert_says("1 passed");
}
