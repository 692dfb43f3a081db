//! Links the played driver as the runtime's own library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Its functions have the names of the runtime's, which is loaded first.
    println!("cargo::rustc-link-arg-examples=-Wl,-Bsymbolic,-z,nodelete");
}
