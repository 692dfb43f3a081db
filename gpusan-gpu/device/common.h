// What all of the device code uses.
#pragma once
#include "abi.h"

// Instrumented kernels call these by name.
#define EXPORT extern "C" __device__ __noinline__
#define INLINE static __device__ __forceinline__

INLINE u32 threads_per_block() { return blockDim.x * blockDim.y * blockDim.z; }

INLINE u32 thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

INLINE u64 block_in_grid() {
    return ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

// One bit for each of `size` bytes, at their place in a 4-byte word.
INLINE u32 bytes_of(u64 offset, u32 size) { return ((1u << size) - 1) << (offset & 3); }

// Changes the state of some bytes of a word of global memory, whose others may change at once.
INLINE void set_bytes(u8 *shadow, u64 word, u32 bytes, u32 unwritten) {
    if (bytes == ALL_BYTES) {
        shadow[word] = unwritten;
        return;
    }
    u32 *four = (u32 *)shadow + word / 4, shift = word % 4 * 8;
    if (bytes != unwritten) atomicAnd(four, ~((bytes & ~unwritten) << shift));
    if (unwritten) atomicOr(four, unwritten << shift);
}
