// Looks for unwritten bytes in an allocation. scripts/build-device-code compiles it to survey.ptx.
#include "common.h"

// `size` is the allocation's. Sets `has_holes`, or else leaves it.
extern "C" __global__ void gpusan_survey(const u8 *shadow, u64 size, volatile u32 *has_holes) {
    u64 first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    u32 unwritten = 0;
#pragma unroll 4
    for (u64 index = first; index < size / 64; index += stride) {
        uint4 states = ((const uint4 *)shadow)[index];
        unwritten |= states.x | states.y | states.z | states.w;
    }
    u64 word = size / 64 * 16 + first;
    if (word * 4 < size) unwritten |= shadow[word] & bytes_of(0, min(size - word * 4, 4ull));
    if (__syncthreads_or(unwritten) && threadIdx.x == 0) *has_holes = 1;
}
