// Kernels for the tests of the host's side.
#include <cassert>

#include "case.h"

CASE(fill, 1, 64) { fresh[G] = counting[G]; }

CASE(triple, 1, 64) { zeros[G] = fresh[G] * 3; }

CASE(rotate, 1, 64) { zeros[(G + counting[255]) % 64] = G; }

CASE(spin, 2, 32) {
    while (atomicAdd(zeros, 0) == 0) {}
    __syncthreads();
    counting[G] = fresh[G] + 1;
}

CASE(churn, 1, 32) {
    unsigned state = 1;
    while (state != counting[T] * 2) state = state * 6 + 1;
    zeros[T] = state;
}

CASE(spin_beside_a_named_barrier, 1, 64) {
    if (T < 32) while (*(volatile int *)zeros == 0) {}
    asm volatile("bar.sync 1, 64;");
}

CASE(named_barriers_that_lack_a_warp, 1, 64) {
    if (T < 32) asm volatile("bar.sync 1, 64;");
    if (counting[T] >= 32) asm volatile("bar.sync 2, 64;");
}

CASE(whole_block_at_two_barriers, 1, 64) {
    asm volatile("barrier.sync %0;" ::"r"(T / 32));
}

CASE(phase_that_never_ends, 1, 32) {
    __shared__ long long phase;
    unsigned barrier = __cvta_generic_to_shared(&phase), is_done = 0;
    if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier));
    __syncthreads();
    while (!is_done) asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(is_done) : "r"(barrier));
}

CASE(count_to_the_largest_int, 1, 1) {
    float sum = 0;
    for (int i = 0, n = INT_MAX - *counting; i < n; i++) sum = sum * 0.5f + i;
    *zeros = sum;
}

__device__ __noinline__ int descend(int n) { return n == 0 ? 0 : descend(n - 1) * 3 + n; }

CASE(recurse, 1, 1) { *fresh = descend(counting[200] * 2); }

CASE(churn_the_heap, 1, 1) {
    for (int round = 0; round < 200; round++) {
        volatile char *block = (char *)malloc(100);
        block[99] = round;
        *zeros += block[99];
        free((void *)block);
    }
    zeros[1] = malloc(2000) == nullptr;
}

CASE(take_a_larger_block, 1, 1) { *(volatile char *)malloc(1000) = 1; }

CASE(name_a_kernel, 1, 1) { *(void **)fresh = (void *)fill; }

CASE(very_long, 1, 1) {
    volatile int *cells = fresh;
#pragma unroll
    for (int i = 0; i < 1100; i++) cells[i % 256] = cells[(i * 7 + 1) % 256] + 1;
}

CASE(large_tile, 1, 64) {
    __shared__ int tile[8192];
    tile[counting[T] * 128] = T;
    __syncthreads();
    zeros[T] = tile[counting[T] * 128];
}

CASE(search, 1, 1) {
    int i = 0;
    while (*(volatile int *)&counting[min(i, 256)] != -1) i++;
    *zeros = i;
}

CASE(add_within_the_block, 1, 32) {
    atomicAdd_block(zeros, 1);
    atomicAdd(counting, 1);
}

CASE(follow_a_pointer_from_past_the_table, 1, 1) {
    int *pointer = table[four];
    *pointer = 1;
}

CASE(index_with_unwritten_bytes, 1, 1) {
    int index = *fresh;
    zeros[index ^ 4096] = 1;
}

CASE(assert_on_unwritten_bytes, 1, 1) {
    int value = *fresh;
    assert(value == 12345);
}

CASE(straddle_the_end, 1, 1) {
    *(volatile int *)((char *)fresh + 1018 + four) = 1;
}
