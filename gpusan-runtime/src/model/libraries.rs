//! Tells the program's calls from those of NVIDIA's closed libraries.
//!
//! Such a library's memory is no leak and counts as written, its kernels run unchecked, and its
//! failed calls are probes that the user can do nothing about.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::os::modules::loaded_modules;

/// It makes the calls that its own caller asks for.
const CUDA_RUNTIME: &str = "libcudart.";

const CLOSED: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvcuvid",
    "libnvidia-",
    "libnvinfer",
    "libnvjpeg",
    "libnvoptix",
    "libnvshmem",
];

#[derive(Clone, Debug, PartialEq, Eq)]
enum HandleOwner {
    Program,
    CudaRuntime,
    Closed(Arc<str>),
}

impl HandleOwner {
    fn in_file(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(CUDA_RUNTIME) {
            HandleOwner::CudaRuntime
        } else if CLOSED.iter().any(|prefix| name.starts_with(prefix)) {
            HandleOwner::Closed(name.into())
        } else {
            HandleOwner::Program
        }
    }
}

/// The files of NVIDIA's libraries in this process, apart from the driver.
pub fn loaded_libraries() -> impl Iterator<Item = PathBuf> {
    let paths = loaded_modules().into_iter().map(|module| module.path);
    paths.filter(|path| HandleOwner::in_file(path) != HandleOwner::Program)
}

/// Whose code each return address is in.
#[derive(Default)]
pub struct Libraries(FxHashMap<usize, HandleOwner>);

impl Libraries {
    /// The closed library that made the call with this stack.
    pub fn caller(&mut self, return_addresses: &[usize]) -> Option<Arc<str>> {
        let code_at = |address: &usize| {
            let mut modules = loaded_modules().into_iter();
            let holder = modules.find(|own| own.code.iter().any(|code| code.contains(address)));
            holder.map_or(HandleOwner::Program, |module| HandleOwner::in_file(&module.path))
        };
        let mut codes = return_addresses
            .iter()
            .map(|address| self.0.entry(*address).or_insert_with_key(code_at).clone());
        match codes.find(|code| *code != HandleOwner::CudaRuntime)? {
            HandleOwner::Closed(name) => Some(name),
            _ => None,
        }
    }
}
