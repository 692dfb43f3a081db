// Appended to the file that defines cudarc's buffers and views.

fn gpusan_lend<T>(address: u64, length: usize) {
    static LEND: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_lend\0");
    if let Some(export) = LEND.get() {
        // SAFETY: the runtime gives the export this signature.
        let lend: extern "C" fn(u64, u64) = unsafe { core::mem::transmute(export) };
        lend(address, length.saturating_mul(core::mem::size_of::<T>()) as u64);
    }
}

fn gpusan_end_loans() {
    static END: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_end_loans\0");
    if let Some(export) = END.get() {
        // SAFETY: the runtime gives the export this signature.
        let end: extern "C" fn() = unsafe { core::mem::transmute(export) };
        end();
    }
}
