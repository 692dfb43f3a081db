#include <cuda_fp16.h>

#include "case.h"

CASE(computed_and_stored, 2, 64) {
    float old = ((float *)fresh)[G]; // uninitialized-read
    zeros[G] = old * 0.5f;
}

CASE(decides_a_branch, 1, 32) {
    int flag = fresh[T]; // uninitialized-read
    if (flag & 1) atomicAdd(zeros, 1);
}

CASE(decides_an_address, 1, 32) {
    unsigned char index = ((unsigned char *)fresh)[T]; // uninitialized-read
    zeros[T] = counting[index];
}

CASE(updated_atomically, 1, 32) {
    atomicMax(fresh, T); // uninitialized-read
}

CASE(computed_through_shared_memory, 1, 64) {
    __shared__ int tile[64];
    if (T < 60) tile[T] = T;
    __syncthreads();
    if (T < 32) tile[T] += tile[T + 32]; // uninitialized-read
    __syncthreads();
    zeros[T] = tile[T / 2];
}

__device__ __noinline__ int element(int filled, int index) {
    int own[16];
    for (int i = 0; i < filled; i++) own[i] = i;
    return own[index]; // uninitialized-read
}

CASE(left_in_a_frame_by_an_earlier_call, 1, 1) {
    int sum = 0;
#pragma unroll 1
    for (int filled = 16; filled > 0; filled -= 12) sum += element(filled, four + 1);
    *zeros = sum;
}

CASE(moved_and_then_used, 1, 32) {
    zeros[T] = fresh[T];
    __syncthreads();
    counting[T] = zeros[31 - T] + 1; // uninitialized-read
}

CASE(passed_by_a_shuffle, 1, 32) {
    if (T < 31) fresh[T] = 1;
    __syncwarp();
    int own = fresh[T ^ 1]; // uninitialized-read
    int theirs = __shfl_sync(~0u, own, 30);
    if (T == 0) *zeros = theirs * 3;
}

CASE(one_byte_of_a_wide_word, 1, 1) {
    for (int i = 0; i < 7; i++) ((volatile char *)fresh)[i] = 1;
    *(long long *)zeros = *(volatile long long *)fresh / 3; // uninitialized-read
}

struct __align__(8) Padded {
    char tag;
    short bits : 3;
    int value;
};

CASE(padding_and_bit_fields, 1, 32) {
    __shared__ Padded staged[32];
    Padded *all = (Padded *)fresh;
    all[T].tag = T, all[T].bits = 2, all[T].value = -T;
    __syncthreads();
    staged[T] = all[31 - T];
    __syncthreads();
    Padded own = all[32 + T] = staged[T ^ 1];
    zeros[T] = own.tag + own.value * own.bits;
}

CASE(computed_and_dropped, 1, 32) {
    fresh[4 * T] = T;
    __syncthreads();
    int4 loaded = ((int4 *)fresh)[T ^ 1];
    int garbage = loaded.y * 7 + loaded.z, picked;
    asm("{ .reg .pred p; setp.lt.s32 p, %1, 0; selp.b32 %0, %2, %3, p; }" : "=r"(picked) : "r"(T), "r"(garbage), "r"(loaded.x));
    zeros[T] = picked + (garbage & zeros[T]) + garbage * zeros[T];
}

CASE(half_of_a_pair, 1, 32) {
    ((half *)fresh)[2 * T] = T;
    __syncthreads();
    half2 pair = ((half2 *)fresh)[T ^ 1];
    zeros[T] = __low2float(__hmul2(pair, pair));
}

CASE(exchanged_into_place, 1, 32) {
    atomicExch(fresh + T, T);
    atomicAdd(fresh + T, 1);
    table[1][T] = fresh[T] * 2;
}

CASE(moved_through_shared_memory, 1, 32) {
    __shared__ int tile[32];
    tile[T] = fresh[T]; // uninitialized-read
    __syncthreads();
    zeros[T] = tile[31 - T] * 3;
}

CASE(left_unwritten_by_a_bad_store, 1, 1) {
    *(volatile int *)((char *)fresh + four - 2) = 1; // misaligned
    *zeros = ((volatile char *)fresh)[3] * 3;
}
