// Appended to each file that defines some of cudarc's matrix products.

/// A batch of column-major matrices, in elements.
#[derive(Clone, Copy)]
struct GpusanOperand {
    rows: i64,
    columns: i64,
    leading: i64,
    stride: i64,
}

impl GpusanOperand {
    fn new(is_transposed: bool, [rows, columns]: [i64; 2], leading: i64) -> Self {
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        Self { rows, columns, leading, stride: 0 }
    }
}

/// Tells of two factors, the output and any other inputs, unless cuBLAS will refuse them or has nothing to do.
fn gpusan_tell<T, F>(
    stream: &crate::driver::CudaStream,
    addresses: &[u64],
    operands: &[GpusanOperand],
    batch: c_int,
    alpha: &F,
) {
    type Tell = extern "C" fn(usize, u64, &[u64; 5], u32);
    static TELL: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_blas_operand\0");
    let is_usual = |own: &GpusanOperand| {
        own.rows > 0 && own.columns > 0 && own.leading >= own.rows && own.stride >= 0
    };
    let Some(export) = TELL.get().filter(|_| batch > 0 && operands.iter().all(is_usual)) else {
        return;
    };
    // SAFETY: the runtime gives the export this signature, and `F` is a float, which has no padding.
    let (tell, alpha): (Tell, &[u8]) = unsafe {
        let bytes = core::slice::from_raw_parts((alpha as *const F).cast(), core::mem::size_of::<F>());
        (core::mem::transmute(export), bytes)
    };
    // With an `alpha` of zero, of either sign, the factors are not read.
    let is_zero = alpha.iter().rev().enumerate().all(|(at, byte)| *byte == 0 || (at, *byte) == (0, 0x80));
    let bytes = |elements: i64| (elements as u64).saturating_mul(core::mem::size_of::<T>() as u64);
    for (index, address) in addresses.iter().enumerate().skip(if is_zero { 2 } else { 0 }) {
        let GpusanOperand { rows, columns, leading, stride } = operands[index];
        let depth = if stride == 0 { 1 } else { batch as u64 };
        let shape = [bytes(rows), columns as u64, depth, bytes(leading), bytes(stride)];
        tell(stream.cu_stream() as usize, *address, &shape, (index == 2) as u32);
    }
}
