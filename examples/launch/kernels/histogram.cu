__global__ void count(unsigned *bins, const unsigned char *bytes, size_t length) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length) atomicAdd(&bins[bytes[i]], 1);
}

extern "C" cudaError_t histogram(unsigned *result, const unsigned char *text, size_t length, bool tidy) {
    const size_t size = 256 * sizeof(unsigned);
    unsigned *bins;
    unsigned char *bytes;
    cudaMalloc(&bins, size);
    cudaMalloc(&bytes, length);
    cudaMemset(bins, 0, size);
    cudaMemcpy(bytes, text, length, cudaMemcpyHostToDevice);
    count<<<(length + 127) / 128, 128>>>(bins, bytes, length);
    cudaMemcpy(result, bins, size, cudaMemcpyDeviceToHost);
    cudaFree(bins);
    if (tidy) cudaFree(bytes);
    return cudaGetLastError();
}
