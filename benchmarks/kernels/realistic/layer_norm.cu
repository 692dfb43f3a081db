// Layer normalisation in f32, which also saves what the backward pass needs.
// A warp keeps a row in registers. The width is a multiple of 4, and at most 1,024.
#include "primitives.cuh"

constexpr int ROWS_PER_BLOCK = 4, VECTORS_PER_LANE = 8;

extern "C" __global__ void __launch_bounds__(32 * ROWS_PER_BLOCK)
layer_norm(const float4 *__restrict__ x, const float4 *__restrict__ gamma, const float4 *__restrict__ beta,
           float4 *__restrict__ out, float *__restrict__ means, float *__restrict__ inverse_deviations,
           int rows, int width, float epsilon) {
    const int lane = threadIdx.x, row = blockIdx.x * ROWS_PER_BLOCK + threadIdx.y, vectors = width / 4;
    if (row >= rows) return;
    x += (size_t)row * vectors;
    out += (size_t)row * vectors;

    float4 held[VECTORS_PER_LANE];
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < VECTORS_PER_LANE; i++) {
        if (i * 32 + lane >= vectors) continue;
        held[i] = x[i * 32 + lane];
        sum += held[i].x + held[i].y + held[i].z + held[i].w;
    }
    const float mean = warp_sum(sum) / width;

    float squares = 0.0f;
#pragma unroll
    for (int i = 0; i < VECTORS_PER_LANE; i++) {
        if (i * 32 + lane >= vectors) continue;
        float4 &v = held[i];
        v = make_float4(v.x - mean, v.y - mean, v.z - mean, v.w - mean);
        squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    const float inverse = rsqrtf(warp_sum(squares) / width + epsilon);
    if (lane == 0) {
        means[row] = mean;
        inverse_deviations[row] = inverse;
    }

#pragma unroll
    for (int i = 0; i < VECTORS_PER_LANE; i++) {
        if (i * 32 + lane >= vectors) continue;
        const float4 v = held[i], g = gamma[i * 32 + lane], b = beta[i * 32 + lane];
        out[i * 32 + lane] = make_float4(v.x * inverse * g.x + b.x, v.y * inverse * g.y + b.y,
                                         v.z * inverse * g.z + b.z, v.w * inverse * g.w + b.w);
    }
}
