#include <cuda_pipeline_primitives.h>
#include <mma.h>

#include "case.h"

using namespace nvcuda::wmma;
typedef fragment<accumulator, 16, 16, 16, int> Sums;

CASE(product_through_shared_memory, 1, 32) {
    __shared__ __align__(32) int tile[16][20];
    fragment<matrix_a, 16, 16, 16, signed char, row_major> a;
    fragment<matrix_b, 16, 16, 16, signed char, col_major> b;
    Sums sums;
    load_matrix_sync(a, (signed char *)counting, 64);
    load_matrix_sync(b, (signed char *)counting + 768, 16);
    load_matrix_sync(sums, zeros, 16, mem_row_major);
    mma_sync(sums, a, b, sums);
    store_matrix_sync(&tile[0][0], sums, 20, mem_col_major);
    store_matrix_sync(fresh, sums, 16, mem_row_major);
    zeros[T] = tile[T / 2][15 - T % 2] + fresh[255 - T];
}

CASE(padding_of_a_stored_tile, 1, 32) {
    __shared__ __align__(32) int tile[16][20];
    Sums sums;
    fill_fragment(sums, 1);
    store_matrix_sync(&tile[0][0], sums, 20, mem_row_major);
    zeros[T] = tile[1][T % 17] + 1; // uninitialized-read
}

CASE(tile_loaded_past_the_end, 1, 32) {
    Sums sums;
    load_matrix_sync(sums, counting + 2 * four, 16, mem_row_major); // out-of-bounds
    store_matrix_sync(zeros, sums, 16, mem_row_major);
}

CASE(tile_stored_with_too_long_a_stride, 1, 32) {
    Sums sums;
    fill_fragment(sums, 1);
    store_matrix_sync(zeros, sums, 16 + four, mem_row_major); // out-of-bounds
}

CASE(two_warps_store_one_tile, 1, 64) {
    Sums sums;
    fill_fragment(sums, T / 32);
    store_matrix_sync(zeros, sums, 16, mem_row_major); // data-race
}

CASE(copies_in_two_stages, 1, 64) {
    __shared__ int tiles[2][64];
    __pipeline_memcpy_async(&tiles[0][T], counting + T, 4);
    __pipeline_commit();
    for (int round = 0; round < four; round++) {
        if (round < 3) __pipeline_memcpy_async(&tiles[~round & 1][T], counting + 64 * (round + 1) + T, 4);
        __pipeline_commit();
        __pipeline_wait_prior(1);
        zeros[T] += tiles[round & 1][T];
        __syncthreads();
        zeros[T] += tiles[round & 1][63 - T];
        __syncthreads();
    }
}

CASE(own_copy_never_waited_for, 1, 32) {
    __shared__ int tile[32];
    __pipeline_memcpy_async(tile + T, counting + T, 4); // data-race
    __pipeline_commit();
    zeros[T] = tile[T];
}

CASE(wait_that_comes_after_the_barrier, 1, 64) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(tile + T, counting + T, 4); // data-race
    __pipeline_commit();
    __syncthreads();
    __pipeline_wait_prior(0);
    if (T < 32) zeros[T] = tile[63 - T];
}
