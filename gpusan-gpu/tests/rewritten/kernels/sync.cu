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

CASE(lanes_wait_at_a_barrier_instead, 1, 64) {
    if (counting[T] < 16) __syncwarp(); // invalid-warp-sync
    __syncthreads();
    zeros[T] = T;
}

CASE(lanes_wait_at_another_kind_of_call, 1, 32) {
    if (counting[T] < 16) {
        zeros[T] = __any_sync(~0u, T == 3); // invalid-warp-sync
    } else {
        atomicAdd(zeros + T, 1);
        __syncthreads();
    }
}

CASE(lanes_of_a_wider_mask_exit_later, 1, 32) {
    zeros[T] = __ballot_sync(counting[T] < 16 ? ~0u : 0xffff0000, 1);
}

CASE(one_shuffle_in_two_arms_of_which_one_has_unwritten_bits, 1, 32) {
    if (counting[T] % 2) {
        __shfl_sync(~0u, fresh[T], 1);
        atomicAdd(zeros + T, 1);
    } else {
        zeros[T] = __shfl_sync(~0u, T + 5, 2);
    }
}

__device__ __noinline__ void meet() {
    __syncthreads(); // barrier-divergence
}

CASE(one_barrier_from_two_calls, 1, 64) {
    if (counting[T] < 32) {
        meet();
        zeros[T] = 1;
    } else {
        atomicAdd(zeros + T, 1);
        meet();
    }
}

CASE(producer_and_consumer_at_named_barriers, 2, 96) {
    __shared__ int cells[32];
    if (T >= 64) return;
    for (int round = 0; round < four; round++) {
        if (T < 32) {
            cells[T] = T + round;
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            zeros[G] += cells[63 - T];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    asm volatile("barrier.sync 3;" ::: "memory");
}
