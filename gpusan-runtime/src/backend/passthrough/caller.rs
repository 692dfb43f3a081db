//! Tells the program's calls from those of NVIDIA's closed libraries.
//!
//! Such a library's memory is no leak and counts as written, its kernels run unchecked, and its
//! failed calls are probes that the user can do nothing about.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::Card;
use crate::model::{CallSite, Origin};
use crate::os::modules::{loaded_modules, module_holding};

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

#[derive(Clone)]
pub struct Caller {
    pub site: CallSite,
    /// The closed library that made the call.
    pub library: Option<Arc<str>>,
}

impl Caller {
    pub fn is_closed(&self) -> bool {
        self.library.is_some()
    }

    pub fn origin(&self) -> Origin {
        Origin::call(self.site.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Code {
    Program,
    CudaRuntime,
    Closed(Arc<str>),
}

impl Code {
    fn in_file(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(CUDA_RUNTIME) {
            Code::CudaRuntime
        } else if CLOSED.iter().any(|prefix| name.starts_with(prefix)) {
            Code::Closed(name.into())
        } else {
            Code::Program
        }
    }
}

/// The files of NVIDIA's libraries in this process, apart from the driver.
pub fn loaded_libraries() -> impl Iterator<Item = PathBuf> {
    let paths = loaded_modules().into_iter().map(|module| module.path);
    paths.filter(|path| Code::in_file(path) != Code::Program)
}

/// Whose code each return address is in.
#[derive(Default)]
pub struct Libraries(RwLock<FxHashMap<usize, Code>>);

impl Libraries {
    fn code_at(&self, address: usize) -> Code {
        if let Some(known) = self.0.read().get(&address) {
            return known.clone();
        }
        let code = Code::in_file(&module_holding(address).unwrap_or_default());
        self.0.write().insert(address, code.clone());
        code
    }
}

impl Card {
    pub fn caller(&self, site: CallSite) -> Caller {
        let mut codes = site.return_addresses().iter().map(|&at| self.libraries.code_at(at));
        let library = match codes.find(|code| *code != Code::CudaRuntime) {
            Some(Code::Closed(name)) => Some(name),
            _ => None,
        };
        Caller { site, library }
    }
}
