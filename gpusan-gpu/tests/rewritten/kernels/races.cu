#include "case.h"

CASE(neighbours_without_a_barrier, 1, 64) {
    __shared__ int tile[64];
    tile[T] = 0;
    __syncthreads();
    tile[T] = counting[T]; // data-race
    zeros[T] = tile[(T + 32) % 64];
}

CASE(lanes_without_a_warp_barrier, 1, 32) {
    extern __shared__ volatile int pool[];
    pool[T] = T; // data-race
    zeros[T] = pool[T ^ 1];
}

CASE(overwritten_while_all_still_read, 1, 64) {
    __shared__ int total;
    if (T == 0) total = 5;
    __syncthreads();
    zeros[T] = total;
    if (T == 63) *(volatile int *)&total = 6; // data-race
}

CASE(updated_in_place, 1, 32) {
    zeros[counting[T] / 32] += 1; // data-race
}

CASE(stored_by_two_blocks, 2, 32) {
    ((long long *)zeros)[T] = (long long)blockIdx.x << 32; // data-race
}

CASE(stored_through_a_table, 2, 1) {
    table[1][0] = blockIdx.x; // data-race
}

CASE(atomics_of_too_small_a_scope, 2, 32) {
    atomicAdd_block(zeros, 1); // data-race
}

CASE(read_beside_an_atomic, 2, 1) {
    if (blockIdx.x == 0) atomicAdd(zeros, 1); // data-race
    else *counting = *zeros;
}

CASE(flag_without_a_fence, 2, 1) {
    if (blockIdx.x == 0) {
        counting[0] = 9; // data-race
        atomicExch(zeros, 1);
    } else {
        while (atomicAdd(zeros, 0) == 0) {}
        __threadfence();
        fresh[0] = counting[0];
    }
}

CASE(flag_with_too_small_a_fence, 2, 1) {
    if (blockIdx.x == 0) {
        counting[0] = 9; // data-race
        __threadfence_block();
        atomicExch(zeros, 1);
    } else {
        while (atomicAdd(zeros, 0) == 0) {}
        fresh[0] = counting[0];
    }
}

CASE(own_bytes_and_one_value, 4, 64) {
    ((char *)fresh)[T * 4 + blockIdx.x] = T;
    if (counting[G] & 1) *zeros = 77;
}

CASE(many_barriers, 1, 64) {
    __shared__ int tile[64];
    tile[T] = T;
    for (int round = 0; round < 70; round++) {
        __syncthreads();
        int next = tile[(T + 1) % 64] + zeros[63 - T];
        __syncthreads();
        tile[T] = zeros[T] = next;
    }
}

CASE(warp_barriers_of_uneven_number, 1, 32) {
    __shared__ int tile[32];
    for (int round = 0; round < 20; round++) {
        if (T < 16) __syncwarp(0xffff);
        tile[T] = T + round;
        __syncwarp();
        zeros[T] += tile[31 - T];
        __syncwarp();
        if (round % 4 == 0) __syncthreads();
    }
}

CASE(locked, 3, 34) {
    while (atomicCAS(zeros, 0, 1) != 0) {}
    __threadfence();
    counting[0] += 1;
    __threadfence();
    atomicExch(zeros, 0);
}

CASE(last_block_sums_and_resets, 4, 32) {
    __shared__ bool is_last;
    fresh[G] = G;
    __syncthreads();
    if (T == 0) {
        __threadfence();
        is_last = atomicAdd(zeros, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last) return;
    counting[T] = fresh[T] + fresh[T + 32] + fresh[T + 64];
    if (T == 0) *zeros = 0;
}

CASE(named_barriers, 1, 64) {
    __shared__ int slots[32];
    for (int round = 0; round < 3; round++) {
        if (T < 32) {
            slots[T] = round + T;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            zeros[T] += slots[63 - T];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

CASE(plain_seed_of_a_swap, 2, 32) {
    int seen = *zeros, expected;
    do {
        expected = seen;
        seen = atomicCAS(zeros, expected, expected + T);
    } while (seen != expected);
}

CASE(polled_flag_in_shared_memory, 1, 64) {
    __shared__ volatile int flag;
    __shared__ int message;
    if (T == 0) flag = 0;
    __syncthreads();
    if (T == 32) {
        message = 8;
        __threadfence_block();
        flag = 1;
    } else if (T == 0) {
        while (!flag) {}
        __threadfence_block();
        *zeros = message;
    }
}

CASE(matrix_read_without_a_barrier, 1, 64) {
    __shared__ int4 rows[64];
    rows[T] = ((int4 *)counting)[T]; // data-race
    unsigned row = __cvta_generic_to_shared(rows + 63 - T);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(zeros[T]) : "r"(row) : "memory");
}
