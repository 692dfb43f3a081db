// Correct kernels whose inner loops meet infinities and NaNs. docs/speed.md has what they cost the `nan` check.
// Usage: non_finite finite|mask|overflow|dropped ITERATIONS
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int BLOCKS = 64, THREADS = 256, INPUTS = 1024;

// The denominator of a running softmax. Scores after a thread's own position are masked.
__global__ void causal(const float *x, float *y, int n, float mask) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float largest = -1e20f, sum = 0;
    for (int j = 0; j < n; j++) {
        float score = x[(i + j) % INPUTS] * 0.125f + (j <= threadIdx.x ? 0.0f : mask);
        float next = fmaxf(largest, score);
        sum = sum * __expf(largest - next) + __expf(score - next);
        largest = next;
    }
    y[i] = sum;
}

// The exponential overflows in one lane of each warp, which gives the right result of zero.
__global__ void silu(const float *x, float *y, int n, float outlier) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int j = 0; j < n; j++) {
        float value = x[(i + j) % INPUTS] + (i % 32 == 7 ? outlier : 1.0f);
        sum += value / (1 + __expf(-value));
    }
    y[i] = sum;
}

// Wholly masked lanes make NaNs in each iteration, and the last select drops them.
__global__ void padded(const float *x, float *y, int n, float mask) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    bool is_valid = i % 32 < 20;
    float largest = -INFINITY, sum = 0;
    for (int j = 0; j < n; j++) {
        float score = x[(i + j) % INPUTS] + (is_valid ? 0.0f : mask);
        float next = fmaxf(largest, score);
        sum = sum * __expf(largest - next) + __expf(score - next);
        largest = next;
    }
    y[i] = is_valid ? sum : 0;
}

int main(int argc, char **argv) {
    const char *name = argc == 3 ? argv[1] : "";
    void (*kernel)(const float *, float *, int, float) = causal;
    float value = -INFINITY;
    if (!strcmp(name, "finite")) value = -1e9f;
    else if (!strcmp(name, "overflow")) kernel = silu, value = -100;
    else if (!strcmp(name, "dropped")) kernel = padded;
    else if (strcmp(name, "mask")) {
        fputs("usage: non_finite finite|mask|overflow|dropped ITERATIONS\n", stderr);
        return 2;
    }
    static float results[BLOCKS * THREADS];
    float *x, *y;
    cudaMalloc(&x, INPUTS * sizeof(float));
    cudaMalloc(&y, sizeof results);
    cudaMemset(x, 0, INPUTS * sizeof(float));
    kernel<<<BLOCKS, THREADS>>>(x, y, atoi(argv[2]), value);
    cudaError_t status = cudaMemcpy(results, y, sizeof results, cudaMemcpyDeviceToHost);
    cudaFree(x);
    cudaFree(y);
    return status != cudaSuccess;
}
