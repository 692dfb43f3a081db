// A residual addition fused with RMS normalisation, in bf16: sum = x + residual, and
// out = sum / rms(sum) * weight. A block takes a row, whose width is a multiple of 8.
#include "primitives.cuh"

constexpr int THREADS = 256;

struct __align__(16) Eight {
    unsigned pairs[4];
};

extern "C" __global__ void __launch_bounds__(THREADS)
rms_norm(const Eight *__restrict__ x, const Eight *__restrict__ residual, const Eight *__restrict__ weight,
         Eight *__restrict__ sum, Eight *__restrict__ out, int width, float epsilon) {
    __shared__ float per_warp[THREADS / 32];
    __shared__ float inverse_rms;
    const int vectors = width / 8;
    const size_t row = (size_t)blockIdx.x * vectors;

    float squares = 0.0f;
    for (int i = threadIdx.x; i < vectors; i += THREADS) {
        Eight left = x[row + i], right = residual[row + i];
#pragma unroll
        for (int p = 0; p < 4; p++) {
            float2 a = unpack_bf16(left.pairs[p]), b = unpack_bf16(right.pairs[p]);
            float low = a.x + b.x, high = a.y + b.y;
            squares += low * low + high * high;
            left.pairs[p] = pack_bf16(low, high);
        }
        sum[row + i] = left;
    }

    squares = warp_sum(squares);
    if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = squares;
    __syncthreads();
    if (threadIdx.x < 32) {
        squares = warp_sum(threadIdx.x < THREADS / 32 ? per_warp[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0) inverse_rms = rsqrtf(squares / width + epsilon);
    }
    __syncthreads();

    for (int i = threadIdx.x; i < vectors; i += THREADS) {
        Eight values = sum[row + i], gains = weight[i];
#pragma unroll
        for (int p = 0; p < 4; p++) {
            float2 value = unpack_bf16(values.pairs[p]), gain = unpack_bf16(gains.pairs[p]);
            values.pairs[p] = pack_bf16(value.x * inverse_rms * gain.x, value.y * inverse_rms * gain.y);
        }
        out[row + i] = values;
    }
}
