// Each reverses 64 numbers in place, through shared memory.

extern "C" __global__ void reverse(int *data) {
    __shared__ int copy[64];
    copy[threadIdx.x] = data[threadIdx.x];
    data[threadIdx.x] = copy[63 - threadIdx.x];
}

extern "C" __global__ void reverse_fixed(int *data) {
    __shared__ int copy[64];
    copy[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = copy[63 - threadIdx.x];
}
