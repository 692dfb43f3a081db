//! C++ programs, built with `cargo gpusan nvcc` and run with `exec`.

use std::fs;
use std::path::{Path, PathBuf};

use gpusan_tests::labels::assert_program_labels_hold;
use gpusan_tests::{Invocation, fixture, gpusan, real_nvcc};
use tempfile::TempDir;

use crate::gpu::played_in;
use crate::scratch::Scratch;

/// A program whose kernel writes past its buffer, on line 1.
pub const OVERRUN: &str = "__global__ void k(int *p) { p[1] = 1; }\n\
                           int main() { int *p; cudaMalloc(&p, 4); k<<<1, 1>>>(p); cudaFree(p); }";

fn build(folder: &Path, arguments: &str) -> PathBuf {
    let program = folder.join("program");
    let nvcc = gpusan(fixture("cpp")).words("nvcc").words(arguments);
    nvcc.args(["-o".as_ref(), program.as_os_str()]).run().assert_code(0);
    program
}

fn check(source: &str, flags: &str) {
    let folder = TempDir::new().unwrap();
    let program = build(folder.path(), &format!("{source} {flags}"));
    assert_program_labels_hold(&format!("cpp/{source}"), |case| {
        let command = format!("-- {} {case}", program.display());
        gpusan(fixture("cpp")).words("exec").run_with_report_then(&command).1
    });
}

#[test]
fn the_static_runtime_serves_optimised_code() {
    check("runtime.cu", "-O2 -gencode=arch=compute_80,code=sm_80");
}

#[test]
fn the_shared_runtime_serves_relocatable_code() {
    check("caller.cu", "callee.cu -rdc=true -cudart shared --default-stream per-thread");
}

#[test]
fn each_block_from_alloca_has_its_own_bounds() {
    check("stack.cu", "-arch=native --extended-lambda");
}

#[test]
fn blocks_from_alloca_are_checked_on_a_card_too() {
    let folder = TempDir::new().unwrap();
    let sources = "stack.cu ../hopper/small_runtime.cpp -lcuda --cudart none";
    let program = build(folder.path(), &format!("{sources} -arch=compute_80 --extended-lambda"));
    assert_program_labels_hold("cpp/stack.cu", |case| {
        let mut exec = played_in("cpp", "exec --backend gpu");
        // It has each of the stack's instructions, and a recursion.
        if case == "blocks_are_given_back" {
            exec = exec.env("PLAYED_PTXAS", real_nvcc().with_file_name("ptxas"));
        }
        exec.run_with_report_then(&format!("-- {} {case}", program.display())).1
    });
}

#[test]
fn the_libraries_compute_and_check_their_buffers() {
    check("libraries.cu", "-arch=native -lcublas -lcublasLt -lcurand -lcudnn");
}

#[test]
fn only_a_store_behind_a_flag_is_excused_in_the_toolkits_kernels() {
    check("thrust.cu", "-arch=native");
}

#[test]
fn compute_sanitizers_own_records_silence_the_same_faults() {
    let folder = TempDir::new().unwrap();
    build(folder.path(), "suppressed.cu -arch=native");
    let cases = "bounds misaligned null assert trap host init race mask barrier".split(' ');
    let run = |case| gpusan(folder.path()).words("exec ./program").words(case).run();
    cases.clone().for_each(|case| _ = run(case).assert_code(101));

    let converted = gpusan(fixture("cpp")).words("import-suppressions suppressed.xml").run();
    converted.assert_code(0).assert_says("only echoes").assert_says("`UnusedMemory`");
    fs::write(folder.path().join("gpusan.toml"), &converted.stdout).unwrap();
    cases.for_each(|case| _ = run(case).assert_code(0));
}

#[test]
fn a_program_with_nvidias_static_runtime_is_told_so() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("main.cu"), "int main() { return cudaFree(0); }").unwrap();
    Invocation::new(real_nvcc(), folder.path()).words("main.cu").run().assert_code(0);
    let output = gpusan(folder.path()).words("exec ./a.out").run();
    output.assert_code(101).assert_says("linked to NVIDIA's own CUDA runtime");
}

#[test]
fn the_cache_follows_headers_and_survives_damage() {
    let folder = TempDir::new().unwrap();
    let (cache, path) = (folder.path().join("cache"), |name| folder.path().join(name));
    // A fetched toolkit lies in the usual cache.
    let real = real_nvcc();
    let compile = |value: u32| {
        fs::write(path("value.h"), format!("#define VALUE {value}")).unwrap();
        let nvcc = gpusan(folder.path()).env("XDG_CACHE_HOME", &cache);
        nvcc.env("NVCC", real).words("nvcc -ptx k.cu").run().assert_code(0);
        fs::read_to_string(path("k.ptx")).unwrap()
    };
    let entries = || fs::read_dir(cache.join("gpusan/nvcc")).unwrap().map(|it| it.unwrap().path());
    let inode = |path: &Path| std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap());
    fs::write(path("k.cu"), "#include \"value.h\"\n__global__ void k(int *p) { *p = VALUE; }")
        .unwrap();

    let first = compile(1234);
    let entry = entries().next().unwrap();
    let stored = inode(&entry);
    assert!(first.contains("1234") && compile(5678).contains("5678"));
    assert_eq!((compile(1234), inode(&entry)), (first.clone(), stored));
    fs::write(&entry, "what a full disk might leave behind").unwrap();
    assert_eq!(compile(1234), first);
}

#[test]
fn the_cache_follows_files_of_flags_and_headers_that_are_only_sought() {
    let scratch = Scratch::new();
    let source = "#if __has_include(<extra.h>)\n#define EXTRA 1000\n#else\n#define EXTRA 0\n#endif\n\
                  __global__ void k(int *p) { *p = VALUE + EXTRA; }";
    scratch.write("k.cu", source).write("more/extra.h", "");
    let stores = |flags: &str, value: &str| {
        scratch.gpusan("nvcc -ptx k.cu").words(flags).run().assert_code(0);
        assert!(scratch.read("k.ptx").contains(&format!(", {value};")), "{flags}");
    };
    stores("-DVALUE=234", "234");
    stores("-DVALUE=234 -Imore", "1234");
    for value in ["567", "678"] {
        scratch.write("flags", format!("-DVALUE={value}"));
        stores("-Xcompiler @flags", value);
    }
}

#[test]
fn kernels_keep_their_ptx_wherever_their_architecture_is_named() {
    const MACHINE_CODE: &str = "-gencode arch=compute_80,code=sm_80";
    let scratch = Scratch::new();
    scratch.write("k.cu", OVERRUN).write("outer", "-optf inner").write("inner", MACHINE_CODE);
    let build = |flags| scratch.gpusan("nvcc").words(flags).words("k.cu");
    let by_variable = build("-Xptxas -lineinfo").env("NVCC_APPEND_FLAGS", MACHINE_CODE);
    for build in [build("--options-file=outer"), by_variable] {
        build.run().assert_code(0);
        scratch.gpusan("exec ./a.out").run().assert_code(101).assert_says("error[out-of-bounds]");
    }
}
