// Appended to the file that defines CubeCL's handles to the memory of a pool.

/// The tensors in the memory of one handle.
#[derive(Default)]
struct GpusanTensors {
    /// The offset and size of each. CubeCL rounds up what it reserves for them.
    planned: alloc::vec::Vec<(u64, u64)>,
    /// Their addresses.
    marked: alloc::vec::Vec<u64>,
}

impl GpusanTensors {
    fn release(&mut self) {
        static RELEASE: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_release\0");
        for address in self.marked.drain(..) {
            if let Some(export) = RELEASE.get() {
                // SAFETY: the runtime gives the export this signature.
                let release: extern "C" fn(u64) = unsafe { core::mem::transmute(export) };
                release(address);
            }
        }
    }
}

/// Two threads that drop the last two handles at once may each leave the release to the other.
impl Drop for GpusanTensors {
    fn drop(&mut self) {
        self.release();
    }
}

/// Comes before a handle lets go. If only the pool's own is left then, the memory is free.
fn gpusan_let_go(descriptor: &Arc<ManagedMemoryDescriptor>) {
    if Arc::strong_count(descriptor) == 2 {
        descriptor.gpusan.lock().release();
    }
}

impl Drop for ManagedMemoryHandle {
    fn drop(&mut self) {
        gpusan_let_go(&self.descriptor);
    }
}

impl Drop for ManagedMemoryBinding {
    fn drop(&mut self) {
        gpusan_let_go(&self.descriptor);
    }
}

impl ManagedMemoryHandle {
    pub(crate) fn gpusan_add_tensor(&self, offset: u64, size: u64) {
        self.descriptor.gpusan.lock().planned.push((offset, size));
    }

    /// Unlike a clone of the handle, it does not change what `can_mut` says.
    #[doc(hidden)]
    pub fn gpusan_binding(&self) -> ManagedMemoryBinding {
        ManagedMemoryBinding { descriptor: self.descriptor.clone() }
    }
}

impl ManagedMemoryBinding {
    /// Takes the memory that the handle has been given. With no tensors planned, that is one.
    #[doc(hidden)]
    pub fn gpusan_mark(&self, address: u64, size: u64) {
        static MARK: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_mark\0");
        let Some(export) = MARK.get() else { return };
        // SAFETY: the runtime gives the export this signature.
        let mark: extern "C" fn(u64, u64, u32) = unsafe { core::mem::transmute(export) };
        let mut tensors = self.descriptor.gpusan.lock();
        let mut planned = core::mem::take(&mut tensors.planned);
        if planned.is_empty() {
            planned.push((0, size));
        }
        for (offset, bytes) in planned.into_iter().filter(|&(_, bytes)| bytes > 0) {
            mark(address + offset, bytes, 0);
            tensors.marked.push(address + offset);
        }
    }
}
