// The shapes that libraries ship. All of the shared memory of each correct one must be proved, and
// each faulty one differs from those in a way that a careless proof would not see.
#include "case.h"

// The count of rounds is known only on the card, and the last round fetches nothing.
CASE(double_buffer_of_loaded_length, 2, 64) {
    __shared__ int tiles[2][64];
    int rounds = counting[3 + blockIdx.x], sum = 0;
    tiles[0][T] = counting[T];
    __syncthreads();
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
        if (round + 1 < rounds) tiles[round + 1 & 1][T] = counting[T + round];
        sum += tiles[round & 1][63 - T];
        __syncthreads();
    }
    fresh[G] = sum;
}

CASE(three_stages_of_copies, 1, 64) {
    __shared__ int stages[3][64];
    auto fetch = [&](int step) {
        unsigned to = __cvta_generic_to_shared(&stages[step % 3][T]);
        if (step < four + 3)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(counting + T + step)
                         : "memory");
        asm volatile("cp.async.commit_group;");
    };
    fetch(0), fetch(1);
    int sum = 0;
#pragma unroll 1
    for (int step = 0; step < four + 3; step++) {
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        fetch(step + 2);
        sum += stages[step % 3][T ^ 33];
    }
    fresh[T] = sum;
}

CASE(tree_in_dynamic_memory, 3, 64) {
    extern __shared__ int sums[];
    if (G < 40 * four) sums[T] = counting[G];
    else sums[T] = 0;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (T < half) sums[T] += sums[T + half];
    }
    if (T == 0) fresh[blockIdx.x] = sums[0];
}

CASE(scan_between_two_variables, 1, 64) {
    __shared__ int even[64], odd[64];
    int *from = even, *to = odd;
    from[T] = counting[T];
#pragma unroll 1
    for (int step = 1; step < 16 * four; step *= 2) {
        __syncthreads();
        to[T] = from[T] + (T >= step ? from[T - step] : 0);
        int *other = from;
        from = to, to = other;
    }
    fresh[T] = from[T];
}

CASE(table_and_histogram_by_data, 2, 64) {
    __shared__ int levels[16], bins[32];
    if (T < 16) levels[T] = 3 * T;
    if (T < 32) bins[T] = 0;
    __syncthreads();
    unsigned bin = levels[counting[G] & 15];
    if (bin < 32) atomicAdd(&bins[bin], 1);
    __syncthreads();
    if (T < 32) atomicAdd(&zeros[T], bins[T]);
}

// Each warp has a row of its own length, and a tile of its own.
CASE(warp_for_each_row, 2, 64) {
    __shared__ int tiles[2][32];
    int warp = __shfl_sync(~0u, T / 32, 0), row = 2 * blockIdx.x + warp, lane = T % 32, sum = 0;
    tiles[warp][lane] = 0;
    if (row >= four - 1) return;
#pragma unroll 1
    for (int piece = 0; piece < counting[row]; piece++) {
        tiles[warp][lane] = counting[piece + lane];
        __syncwarp();
        sum += tiles[warp][31 - lane];
        __syncwarp();
    }
    fresh[G] = sum + __shfl_xor_sync(~0u, sum, 16);
}

CASE(work_from_a_queue, 1, 64) {
    __shared__ int task, tile[64];
    while (true) {
        if (T == 0) task = atomicAdd(zeros, 1);
        __syncthreads();
        int own = task;
        if (own >= 3) break;
        tile[T] = own + T;
        __syncthreads();
        fresh[64 * own + T] = tile[63 - T];
    }
}

CASE(only_one_block_leaves_a_hole, 3, 64) {
    __shared__ int tile[64];
    if (G != 25 * four) tile[T] = T;
    __syncthreads();
    fresh[G] = 3 * tile[63 - T]; // uninitialized-read
}

CASE(only_a_late_round_overruns, 1, 32) {
    __shared__ int tile[90];
#pragma unroll 1
    for (int round = 0; round < counting[60]; round++) {
        ((volatile int *)tile)[T + round] = round; // out-of-bounds
        __syncthreads();
    }
}

CASE(written_but_with_an_unwritten_value, 1, 64) {
    __shared__ int tile[64];
    tile[T] = fresh[T]; // uninitialized-read
    __syncthreads();
    zeros[T] = 3 * tile[63 - T];
}

// The second buffer has no holes as the launch starts, and gets them only by way of the first.
CASE(unwritten_value_through_two_written_buffers, 1, 64) {
    zeros[T] = fresh[T];
    __syncthreads();
    counting[T] = zeros[63 - T];
    __syncthreads();
    zeros[64 + T] = 3 * counting[63 - T]; // uninitialized-read
}
