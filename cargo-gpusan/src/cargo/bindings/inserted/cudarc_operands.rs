// Appended to the file that defines cudarc's matrix products.

/// A batch of column-major matrices, in elements.
#[derive(Clone, Copy)]
struct GpusanOperand {
    rows: c_int,
    columns: c_int,
    leading: c_int,
    stride: c_longlong,
}

impl GpusanOperand {
    fn new(operation: sys::cublasOperation_t, [rows, columns]: [c_int; 2], leading: c_int) -> Self {
        let is_transposed = operation != sys::cublasOperation_t::CUBLAS_OP_N;
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        Self { rows, columns, leading, stride: 0 }
    }

    fn vector(count: c_int, step: c_int) -> Self {
        Self { rows: 1, columns: count, leading: step.saturating_abs(), stride: 0 }
    }
}

/// Tells of two inputs and an output, unless cuBLAS will refuse them or has nothing to do.
fn gpusan_tell<T>(
    stream: &crate::driver::CudaStream,
    addresses: [u64; 3],
    operands: [GpusanOperand; 3],
    batch: c_int,
    alpha: &T,
) {
    type Tell = extern "C" fn(usize, u64, &[u64; 5], u32);
    static TELL: crate::__gpusan::Export = crate::__gpusan::Export::new(b"gpusan_blas_operand\0");
    let is_usual = |own: &GpusanOperand| {
        own.rows > 0 && own.columns > 0 && own.leading >= own.rows && own.stride >= 0
    };
    let Some(export) = TELL.get().filter(|_| batch > 0 && operands.iter().all(is_usual)) else {
        return;
    };
    let size = core::mem::size_of::<T>();
    // SAFETY: the runtime gives the export this signature, and `T` is a float, which has no padding.
    let (tell, alpha): (Tell, &[u8]) = unsafe {
        (core::mem::transmute(export), core::slice::from_raw_parts((alpha as *const T).cast(), size))
    };
    // With a factor of zero, of either sign, the inputs are not read.
    let is_zero = alpha.iter().rev().enumerate().all(|(at, byte)| *byte == 0 || (at, *byte) == (0, 0x80));
    let bytes = |elements: u64| elements.saturating_mul(size as u64);
    for index in if is_zero { 2..3 } else { 0..3 } {
        let GpusanOperand { rows, columns, leading, stride } = operands[index];
        let depth = if stride == 0 { 1 } else { batch as u64 };
        let shape =
            [bytes(rows as u64), columns as u64, depth, bytes(leading as u64), bytes(stride as u64)];
        tell(stream.cu_stream() as usize, addresses[index], &shape, (index == 2) as u32);
    }
}

impl<T> GemmConfig<T> {
    fn gpusan_operands(&self) -> [GpusanOperand; 3] {
        [
            GpusanOperand::new(self.transa, [self.m, self.k], self.lda),
            GpusanOperand::new(self.transb, [self.k, self.n], self.ldb),
            GpusanOperand::new(sys::cublasOperation_t::CUBLAS_OP_N, [self.m, self.n], self.ldc),
        ]
    }

    fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        gpusan_tell(stream, addresses, self.gpusan_operands(), 1, &self.alpha);
    }
}

impl<T> StridedBatchedConfig<T> {
    fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        let mut operands = self.gemm.gpusan_operands();
        for (own, stride) in operands.iter_mut().zip([self.stride_a, self.stride_b, self.stride_c]) {
            own.stride = stride;
        }
        gpusan_tell(stream, addresses, operands, self.batch_size, &self.gemm.alpha);
    }
}

impl<T> super::GemvConfig<T> {
    pub(super) fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        let as_stored = sys::cublasOperation_t::CUBLAS_OP_N;
        let (x, y) = if self.trans == as_stored { (self.n, self.m) } else { (self.m, self.n) };
        let operands = [
            GpusanOperand::new(as_stored, [self.m, self.n], self.lda),
            GpusanOperand::vector(x, self.incx),
            GpusanOperand::vector(y, self.incy),
        ];
        gpusan_tell(stream, addresses, operands, 1, &self.alpha);
    }
}
