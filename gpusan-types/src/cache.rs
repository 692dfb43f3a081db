//! Each kernel's signature and each Rust type is looked up once in a process.

use std::sync::Arc;

use gpusan_core::launch::RustType;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::signature::{KernelOutline, Signature};
use super::{LaunchType, rust};

/// With the kernel's name, whose address is its key and so must not be used again.
type KnownKernel = (Arc<str>, Option<Arc<Signature>>);

/// No lock is held during a look-up, which may run a compiler.
#[derive(Default)]
pub struct KnownTypes {
    kernels: Mutex<FxHashMap<usize, KnownKernel>>,
    by_witness: Mutex<FxHashMap<usize, Arc<LaunchType>>>,
}

impl KnownTypes {
    pub fn signature(
        &self,
        kernel: &KernelOutline,
        look_up: impl FnOnce() -> Option<Signature>,
    ) -> Option<Arc<Signature>> {
        let key = kernel.name.as_ptr() as usize;
        if let Some((_, known)) = self.kernels.lock().get(&key) {
            return known.clone();
        }
        let signature = look_up().map(Arc::new);
        self.kernels.lock().insert(key, (kernel.name.clone(), signature.clone()));
        signature
    }

    pub fn of_rust(&self, given: RustType, locate: rust::LocateFields) -> Arc<LaunchType> {
        if let Some(known) = self.by_witness.lock().get(&given.witness) {
            return known.clone();
        }
        let found = Arc::new(rust::resolve(given, locate));
        self.by_witness.lock().insert(given.witness, found.clone());
        found
    }
}
