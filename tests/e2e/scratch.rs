//! A copy of the `program` fixture's sources, in which a test may change and write files.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, process};

use gpusan_tests::{Invocation, cargo, fixture, gpusan};
use tempfile::TempDir;

pub const KERNELS: &str = "kernels/fill.cu";

/// Its path has spaces and accents.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::with_prefix("déjà vu ").unwrap());
        for file in [KERNELS, "kernels/unused.cu", "src/lib.rs"] {
            scratch.write(file, fs::read(fixture("program").join(file)).unwrap());
        }
        scratch
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
        self
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn json(&self, file: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    /// Compiles C source to the file `output`.
    pub fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        self.write("source.c", source);
        let mut compiler = process::Command::new("cc");
        compiler.current_dir(self.path("")).args(["-g", "source.c", "-o", output]).args(flags);
        assert!(compiler.status().unwrap().success());
    }

    pub fn gpusan(&self, words: &str) -> Invocation {
        gpusan(self.path("")).words(words)
    }

    /// Checks the fixture's tests.
    pub fn test(&self, words: &str) -> Invocation {
        static TESTS: OnceLock<PathBuf> = OnceLock::new();
        let tests = TESTS.get_or_init(|| build("test --lib --no-run"));
        self.gpusan("test --binary").args([tests]).words(words)
    }
}

/// The fixture's program.
pub fn program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| build("build"))
}

fn build(words: &str) -> PathBuf {
    cargo(fixture("program")).words(words).words("--message-format json").run().executable()
}
