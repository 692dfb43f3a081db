// Each gives the step from each number to the next, and 0 for the last.

extern "C" __global__ void differences(float *steps, const float *x, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) steps[i] = (x[i + 1] - x[i]) * (i + 1 < n);
}

extern "C" __global__ void differences_fixed(float *steps, const float *x, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) steps[i] = i + 1 < n ? x[i + 1] - x[i] : 0;
}
