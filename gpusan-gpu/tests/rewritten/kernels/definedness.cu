#include <cstdio>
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

CASE(decides_a_vote, 1, 32) {
    if (T < 31) fresh[T] = 1;
    bool set = ((volatile int *)fresh)[T] != 0; // uninitialized-read
    int votes = __popc(__ballot_sync(~0u, set));
    if (T == 0) *zeros = votes;
}

CASE(vote_of_a_lane_that_is_masked_off, 1, 32) {
    if (T < 31) fresh[T] = 1;
    zeros[T] = __popc(__ballot_sync(~0u, ((volatile int *)fresh)[T] != 0) << 1);
}

CASE(reduced_across_the_warp, 1, 32) {
    if (T > 0) fresh[T] = 1;
    int most = __reduce_max_sync(~0u, ((volatile int *)fresh)[T]); // uninitialized-read
    if (T == 5) *zeros = most;
}

CASE(counted_at_a_barrier, 1, 32) {
    __syncthreads_count(fresh[T] > 0); // uninitialized-read
}

CASE(either_side_of_a_select_is_the_same, 1, 32) {
    int picked;
    asm("{ .reg .pred p; setp.gt.s32 p, %1, 0; selp.b32 %0, %2, %3, p; }" : "=r"(picked) : "r"(fresh[T]), "r"(1), "r"(counting[1]));
    zeros[T] = picked + 1;
}

CASE(unequal_in_the_written_byte, 1, 32) {
    *(volatile char *)(fresh + T) = 1;
    if (((volatile int *)fresh)[T] != counting[2]) atomicAdd(zeros, 1);
}

CASE(flag_set_in_an_unwritten_word, 1, 32) {
    fresh[T] |= 4; // uninitialized-read
}

CASE(scaled_by_a_shift, 1, 32) {
    zeros[T] = fresh[T] * 256; // uninitialized-read
}

CASE(sum_that_starts_unset, 1, 32) {
    float sum;
#pragma unroll 1
    for (int i = 0; i < four; i++) sum += counting[i]; // uninitialized-read
    zeros[T] = sum * 3;
}

CASE(printed, 1, 1) {
    int value = *fresh; // uninitialized-read
    printf("%c %lld %5.2f %d%%\n", 'x', four, 1.5, value);
}

CASE(hole_left_by_a_store_that_missed, 1, 32) {
    __shared__ int tile[32];
    tile[T + counting[1]] = T; // out-of-bounds
    __syncthreads();
    zeros[T] = tile[T] + 1;
}

CASE(chosen_by_a_sign, 1, 32) {
    float value = ((float *)fresh)[T], chosen; // uninitialized-read
    asm("slct.f32.f32 %0, %1, %2, %3;" : "=f"(chosen) : "f"(value), "f"(1.f), "f"(float(T)));
    zeros[T] = chosen * 3;
}

CASE(left_behind_by_a_sign, 1, 32) {
    int chosen;
    asm("slct.s32.s32 %0, %1, %2, %3;" : "=r"(chosen) : "r"(T), "r"(fresh[T]), "r"(counting[T]));
    zeros[T] = chosen * 3;
}

CASE(race_of_steered_threads, 1, 64) {
    if (fresh[T] != 12345) *zeros = T; // uninitialized-read
}

CASE(race_beside_steered_threads, 2, 64) {
    if (blockIdx.x == 0 && fresh[T] == 12345) atomicAdd(counting, 1); // uninitialized-read
    if (blockIdx.x == 1) *zeros = T; // data-race
}
