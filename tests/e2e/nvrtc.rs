//! The stand-in for NVRTC, and its cache.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpusan_tests::real_nvcc;

use crate::scratch::Scratch;

/// Linked to NVIDIA's NVRTC. It compiles its first argument with the others, and prints the PTX.
const COMPILER: &str = r#"#include <nvrtc.h>
#include <stdio.h>
int main(int count, const char **arguments) {
    static char ptx[1 << 16];
    nvrtcProgram program;
    nvrtcCreateProgram(&program, arguments[1], 0, 0, 0, 0);
    int status = nvrtcCompileProgram(program, count - 2, arguments + 2);
    nvrtcGetPTX(program, ptx);
    printf("%s%s\n", ptx, status ? nvrtcGetErrorString(12) : "");
    return status;
}"#;

struct Compiler(Scratch);

impl Compiler {
    fn new() -> Self {
        let (scratch, root) = (Scratch::new(), real_nvcc().ancestors().nth(2).unwrap().display());
        let flags = [format!("-I{root}/include"), format!("-L{root}/lib64"), "-lnvrtc".into()];
        scratch.compile(COMPILER, "compiler", &flags.each_ref().map(String::as_str));
        Self(scratch)
    }

    fn run(&self, source: &str, options: &str) -> gpusan_tests::Output {
        let exec = self.0.gpusan("exec -- ./compiler").args([source]).words(options);
        exec.env("XDG_CACHE_HOME", self.0.path("cache")).env("NVCC", real_nvcc()).run()
    }

    /// An entry that is written again is a new file.
    fn entries(&self) -> Vec<u64> {
        let entries = fs::read_dir(self.0.path("cache/gpusan/nvrtc")).unwrap();
        entries.map(|entry| entry.unwrap().metadata().unwrap().ino()).collect()
    }
}

#[test]
fn the_cache_follows_every_file_that_is_read_or_sought() {
    const SOURCE: &str = "#/**/include \"value.h\"\n\
                          #if __has_include(<extra.h>)\n+ 1000\n#endif\n\
                          ; __global__ void k(int *p) { *p = value; }";
    let compiler = Compiler::new();
    let stores = |value: &str| {
        let output = compiler.run(SOURCE, "-Ifirst -Isecond");
        output.assert_code(0).assert_says(&format!(", {value};"));
    };
    compiler.0.write("first/other.h", "").write("second/value.h", "const int value = 123");
    stores("123");
    let entries = compiler.entries();
    stores("123");
    assert_eq!(compiler.entries(), entries);

    let changes = [
        ("second/value.h", "const int value = 234", "234"),
        ("first/value.h", "const int value = 345", "345"),
        ("second/extra.h", "", "1345"),
    ];
    for (file, text, value) in changes {
        compiler.0.write(file, text);
        stores(value);
    }
}

#[test]
fn a_precompiled_header_is_written_each_time() {
    let compiler = Compiler::new();
    compiler.0.write("common.h", "typedef int number;");
    for _ in 0..2 {
        let source = "#include \"common.h\"\n__global__ void k(number *p) {}";
        compiler.run(source, "-I. --create-pch=common.pch").assert_code(0);
        fs::remove_file(compiler.0.path("common.pch")).unwrap();
    }
}

#[test]
fn machine_code_that_cannot_be_made_fails_the_compilation() {
    const SOURCE: &str = "__global__ void k(int *p) {\n\
                          __shared__ int tile[20000]; tile[*p] = 1; *p = tile[p[1]]; }";
    let compiler = Compiler::new();
    compiler.run(SOURCE, "-arch=sm_80").assert_omits(".entry").assert_says("NVRTC_ERROR");
    compiler.run(SOURCE, "-arch=compute_80").assert_code(0);
    compiler.run(SOURCE, "-arch=sm_90a").assert_code(0);
}

#[test]
fn it_has_nvidias_symbol_version_and_error_names() {
    let output = Compiler::new().run("not a program", "");
    output.assert_says("NVRTC_ERROR_TIME_FILE_WRITE_FAILED").assert_omits("version information");
}
