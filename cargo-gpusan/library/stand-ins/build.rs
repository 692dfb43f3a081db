//! Compiles the stand-ins for NVIDIA's libraries, and lists them for the command to embed.
//!
//! `NAME.txt` holds the functions that `libNAME.so` exports.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER: &str = "library/stand-ins";
const CUDA_MAJORS: [u32; 2] = [12, 13];
/// Each library's version in each of [`CUDA_MAJORS`].
const LIBRARIES: &[(&str, [u32; 2])] = &[
    ("cudart", [12, 13]),
    ("cublas", [12, 13]),
    ("cublasLt", [12, 13]),
    ("cudnn", [9, 9]),
    ("cufft", [11, 12]),
    ("curand", [10, 10]),
    ("cusolver", [11, 12]),
    ("cusparse", [12, 12]),
    ("cutensor", [2, 2]),
    ("nccl", [2, 2]),
];

pub fn compile_all(out: &Path) {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut rows = String::new();
    for &(library, versions) in LIBRARIES {
        let names = list_functions(library, out);
        for (major, version) in CUDA_MAJORS.into_iter().zip(versions) {
            let soname = format!("lib{library}.so.{version}");
            let forwarders = Forwarders { soname: &soname, major, names: &names, out };
            let mut add = |name: &str, linked_as: &str, file: PathBuf| {
                let fields = format!("name: {name:?}, linked_as: {linked_as:?}, major: {major}");
                writeln!(rows, "StandIn {{ {fields}, contents: include_bytes!({file:?}) }},")
                    .expect("a string takes any text");
            };
            add(&soname, &format!("lib{library}.so"), forwarders.shared());
            if library == "cudart" {
                add(
                    &format!("libcudart_static.{major}.a"),
                    "libcudart_static.a",
                    forwarders.archive(),
                );
            }
        }
    }
    write(&out.join("stand_ins.rs"), &format!("&[{rows}]"));
}

fn list_functions(library: &str, out: &Path) -> PathBuf {
    let names = fs::read_to_string(format!("{FOLDER}/{library}.txt")).expect("the list is there");
    let lines: Vec<String> =
        names.split_whitespace().map(|it| format!("FUNCTION({it})\n")).collect();
    let path = out.join(format!("{library}.h"));
    write(&path, &lines.concat());
    path
}

struct Forwarders<'a> {
    soname: &'a str,
    major: u32,
    names: &'a Path,
    out: &'a Path,
}

impl Forwarders<'_> {
    fn compiler(&self, output: &Path) -> Command {
        // The user's `CFLAGS` may ask for LTO, which does not see into assembly.
        let mut compiler = cc::Build::new().debug(false).pic(true).get_compiler().to_command();
        compiler.args(["-fno-lto", "-o"]).arg(output).arg(format!("{FOLDER}/forwarders.c"));
        compiler.arg(format!("-DSONAME={:?}", self.soname));
        compiler.arg(format!("-DCUDA_MAJOR={}", self.major));
        compiler.arg(format!("-DNAMES=\"{}\"", self.names.display()));
        compiler
    }

    fn shared(&self) -> PathBuf {
        let library = self.out.join(self.soname);
        // A program that was linked to NVIDIA's library asks for a version of this name.
        let versions = self.out.join("versions.map");
        write(&versions, &format!("{} {{}};", self.soname));
        let mut compiler = self.compiler(&library);
        compiler.args(["-shared", "-s", "-ldl", &format!("-Wl,-soname,{}", self.soname)]);
        run(compiler.arg("-Xlinker").arg(format!("--version-script={}", versions.display())));
        library
    }

    fn archive(&self) -> PathBuf {
        let [object, archive] =
            ["o", "a"].map(|it| self.out.join(self.soname).with_added_extension(it));
        run(self.compiler(&object).args(["-c", "-DSTATIC"]));
        run(cc::Build::new().get_archiver().arg("crs").arg(&archive).arg(object));
        archive
    }
}

fn write(path: &Path, text: &str) {
    fs::write(path, text)
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

fn run(command: &mut Command) {
    let status = command.status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?} failed: {status:?}");
}
