// Appended to the file that defines cudarc's `matmul`.

impl MatmulConfig {
    fn gpusan_tell<T>(&self, stream: &crate::driver::CudaStream, [a, b, c]: [u64; 3], bias: Option<u64>) {
        let [m, n, k] = [self.m, self.n, self.k].map(|size| size as i64);
        let mut operands = [
            GpusanOperand::new(self.transa, [m, k], self.lda),
            GpusanOperand::new(self.transb, [k, n], self.ldb),
            GpusanOperand::new(false, [m, n], self.ldc),
            GpusanOperand::new(false, [m, 1], m),
        ];
        let strides = [self.stride_a, self.stride_b, self.stride_c, self.stride_bias];
        for (own, stride) in operands.iter_mut().zip(strides) {
            own.stride = stride.unwrap_or(0);
        }
        // cudarc gives a batch only to a matrix that has a stride.
        let batch = self.stride_c.and(self.batch_size).unwrap_or(1);
        let addresses = [a, b, c, bias.unwrap_or(0)];
        let given = if bias.is_some() { &addresses[..] } else { &addresses[..3] };
        gpusan_tell::<T, f32>(stream, given, &operands, batch, &self.alpha);
    }
}
