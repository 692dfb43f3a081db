// Quantises f32 to groups of 32 signed bytes with one scale. A warp makes a group, a byte a lane.
// Groups are 34 bytes long, so neighbouring warps and blocks store into the same 4-byte words.
#include "primitives.cuh"

struct Group {
    bf16 scale;
    signed char values[32];
};

// n is a multiple of 32.
extern "C" __global__ void quantize(const float *__restrict__ x, Group *__restrict__ groups, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float value = x[i];
    const float scale = warp_max(fabsf(value)) / 127.0f;
    Group &group = groups[i / 32];
    group.values[i % 32] = scale == 0.0f ? 0 : __float2int_rn(value / scale);
    if (i % 32 == 0) group.scale = (bf16)pack_bf16(scale, 0.0f);
}
