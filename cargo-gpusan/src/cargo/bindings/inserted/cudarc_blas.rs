// Appended to the file that defines cudarc's `gemm`.

impl GpusanOperand {
    fn of_blas(operation: sys::cublasOperation_t, shape: [c_int; 2], leading: c_int) -> Self {
        let is_transposed = operation != sys::cublasOperation_t::CUBLAS_OP_N;
        Self::new(is_transposed, shape.map(i64::from), leading.into())
    }

    fn vector(count: c_int, step: c_int) -> Self {
        Self::new(false, [1, count.into()], i64::from(step).abs())
    }
}

impl<T> GemmConfig<T> {
    fn gpusan_operands(&self) -> [GpusanOperand; 3] {
        [
            GpusanOperand::of_blas(self.transa, [self.m, self.k], self.lda),
            GpusanOperand::of_blas(self.transb, [self.k, self.n], self.ldb),
            GpusanOperand::of_blas(sys::cublasOperation_t::CUBLAS_OP_N, [self.m, self.n], self.ldc),
        ]
    }

    fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        gpusan_tell::<T, T>(stream, &addresses, &self.gpusan_operands(), 1, &self.alpha);
    }
}

impl<T> StridedBatchedConfig<T> {
    fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        let mut operands = self.gemm.gpusan_operands();
        for (own, stride) in operands.iter_mut().zip([self.stride_a, self.stride_b, self.stride_c]) {
            own.stride = stride;
        }
        gpusan_tell::<T, T>(stream, &addresses, &operands, self.batch_size, &self.gemm.alpha);
    }
}

impl<T> super::GemvConfig<T> {
    pub(super) fn gpusan_tell(&self, stream: &crate::driver::CudaStream, addresses: [u64; 3]) {
        let as_stored = sys::cublasOperation_t::CUBLAS_OP_N;
        let (x, y) = if self.trans == as_stored { (self.n, self.m) } else { (self.m, self.n) };
        let operands = [
            GpusanOperand::of_blas(as_stored, [self.m, self.n], self.lda),
            GpusanOperand::vector(x, self.incx),
            GpusanOperand::vector(y, self.incy),
        ];
        gpusan_tell::<T, T>(stream, &addresses, &operands, 1, &self.alpha);
    }
}
