//! Links the `libgpusan` program as a shared library, and compiles the stand-ins that lead to it.
//!
//! `cargo install` installs only programs, so the runtime travels as one.

#[path = "library/stand-ins/build.rs"]
mod stand_ins;

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=library/exports.map");
    let target = env::var("TARGET").expect("cargo sets the target");
    println!("cargo::rustc-env=HOST_TRIPLE={target}");

    stand_ins::compile_all(Path::new(&env::var_os("OUT_DIR").expect("cargo sets the folder")));

    let package = env::var("CARGO_MANIFEST_DIR").expect("cargo sets the package's folder");
    let exports = Path::new(&package).join("library/exports.map");
    let arguments = [
        "-shared",
        "-Wl,-soname,libcuda.so.1",
        // Calls between entry points stay inside, whatever else in the process has their names.
        "-Wl,-Bsymbolic",
        // Worker threads and exit handlers outlive a `dlclose`.
        "-Wl,-z,nodelete",
        "-Wl,--no-undefined",
        // `-Wl` would split the path at a comma.
        "-Xlinker",
        &format!("--version-script={}", exports.display()),
    ];
    for argument in arguments {
        println!("cargo::rustc-link-arg-bin=libgpusan={argument}");
    }
}
