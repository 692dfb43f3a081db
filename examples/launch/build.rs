//! An ordinary build script, which asks for machine code alone and links the static CUDA runtime.

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    cc::Build::new()
        .cuda(true)
        .flag("-gencode=arch=compute_80,code=sm_80")
        .file("kernels/histogram.cu")
        .compile("histogram");
}
