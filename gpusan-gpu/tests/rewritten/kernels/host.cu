// Kernels for the tests of the host's side.
#include <mma.h>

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

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

CASE(recurse, 1, 1) { *fresh = fibonacci(counting[9]); }

CASE(large_tile, 1, 64) {
    __shared__ int tile[8192];
    tile[T * 128] = T;
    __syncthreads();
    zeros[T] = tile[counting[T] * 128];
}

CASE(store_matrix, 1, 32) {
    using namespace nvcuda;
    wmma::fragment<wmma::accumulator, 16, 16, 16, int> sums;
    wmma::fill_fragment(sums, 1);
    wmma::store_matrix_sync(fresh, sums, 16, wmma::mem_row_major);
}

CASE(search, 1, 1) {
    int i = 0;
    while (*(volatile int *)&counting[min(i, 256)] != -1) i++;
    *zeros = i;
}
