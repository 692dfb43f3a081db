#include "case.h"

CASE(warps_at_two_barriers, 1, 64) {
    volatile int *own = counting + T;
    if (*own >= 32) __syncthreads(); // barrier-divergence
    if (*own < 32) __syncthreads();
}

CASE(a_warp_split_by_a_loop, 1, 32) {
    for (int i = T; i < four + 32; i += 32) {
        zeros[i] = 1;
        __syncthreads(); // barrier-divergence
    }
    fresh[T] = 1;
    __syncthreads();
    counting[T] = 2;
}

CASE(caller_outside_its_mask, 1, 32) {
    zeros[T] = __any_sync(0xff, T == 3); // invalid-warp-sync
}

CASE(masks_that_overlap, 1, 32) {
    zeros[T] = __ballot_sync(T < 8 ? 0xffff : 0xfffffff0, T & 1); // invalid-warp-sync
}

CASE(value_of_an_absent_lane, 1, 20) {
    int other = __shfl_xor_sync(~0u, counting[T], 8); // invalid-warp-sync
    zeros[T] = other + 1;
}

CASE(value_of_an_absent_lane_dropped, 1, 20) {
    int sum = counting[T];
    for (int step = 16; step > 0; step /= 2) {
        int other = __shfl_down_sync(0xfffff, sum, step);
        if (T + step < 20) sum += other;
    }
    zeros[T] = sum + __shfl_up_sync(0xfffff, sum, 1, 4);
}

CASE(exits_and_counts_at_barriers, 2, 96) {
    if (T >= 70) return;
    int left = T % 3;
    while (__syncthreads_or(left > 0)) left--;
    __syncthreads();
    zeros[G] = left + __reduce_add_sync(T < 64 ? 0xffffu << (T & 16) : 0x3f, T);
}
