// y = a * x. The grid is rounded up to whole blocks, so its last threads have no element.
extern "C" __global__ void scale(float *y, const float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = i < n ? a * x[i] : 0.0f;
}
