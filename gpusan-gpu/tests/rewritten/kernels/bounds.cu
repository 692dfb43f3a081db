#include <cassert>
#include <cstdio>

#include "case.h"

CASE(past_the_end, 3, 96) {
    zeros[G] = G; // out-of-bounds
}

CASE(before_the_start_among_good_loads, 1, 32) {
    int sum = counting[T] + counting[T + 7];
    sum += counting[T - 1]; // out-of-bounds
    zeros[T] = sum;
}

CASE(into_a_neighbour, 1, 1) {
    counting[(four << 24) + 3] = 1; // out-of-bounds
}

CASE(misaligned_vector, 1, 4) {
    zeros[T] = __ldg((int2 *)(counting + four / 4) + T).y; // misaligned
}

CASE(after_a_free, 1, 32) {
    atomicAdd(freed + T, 1); // use-after-free
}

CASE(through_null, 1, 2) {
    null[T] = 1; // invalid-address
}

CASE(through_a_table, 1, 200) {
    zeros[T] = table[0][T + 100]; // out-of-bounds
}

CASE(through_a_pointer_from_a_bad_load, 1, 1) {
    *table[four] = 1; // out-of-bounds
}

CASE(through_a_choice, 1, 64) {
    int *chosen = T & 1 ? counting : zeros;
    fresh[T] = chosen[T * 5]; // out-of-bounds
}

CASE(past_a_shared_array, 1, 33) {
    __shared__ int low[32], high[32];
    if (T < 32) high[T] = 0;
    low[T] = T; // out-of-bounds
    __syncthreads();
    zeros[T] = low[T / 2] + high[T / 2];
}

CASE(past_dynamic_shared, 1, 66) {
    extern __shared__ int pool[];
    pool[T] = T; // out-of-bounds
    __syncthreads();
    zeros[T] = pool[T / 2];
}

CASE(past_a_frame, 1, 1) {
    int own[12];
    for (int i = 0; i < 12; i++) own[i] = counting[i];
    *zeros = own[four * 30]; // out-of-bounds
}

__constant__ short weights[5] = {1, 2, 3, 4, 5};
__device__ char flags[7];

CASE(past_variables, 1, 8) {
    zeros[T] = weights[T]; // out-of-bounds
    flags[T] = 1; // out-of-bounds
}

__device__ __noinline__ void set(int *row, int index, bool twice) {
    row[index] = twice ? 2 : 1; // out-of-bounds
}

CASE(in_a_callee, 1, 32) {
    set(zeros, T, true);
    set(counting, T * 9, T & 1);
}

CASE(failed_assertion, 1, 32) {
    assert(counting[T] != 7); // device-assert
}

CASE(trapped, 1, 32) {
    if (counting[T] == 31) __trap(); // device-assert
}

struct Mixed {
    char tag;
    double scale;
    short counts[6];
};

__device__ __noinline__ Mixed scaled(Mixed mixed, int index, signed char by) {
    mixed.scale *= mixed.counts[index] + by;
    return mixed;
}

CASE(structs_through_calls, 1, 6) {
    Mixed mixed = {3, 1.5, {1, 2, 3, 4, 5, short(-counting[6])}};
    mixed = scaled(mixed, T, -T);
    zeros[T] = mixed.scale + mixed.tag + weights[T % 5];
}

__device__ __noinline__ int from_one(const int *values, int count) {
    int sum = 0;
    for (int i = 1; i <= count; i++) sum += values[i];
    return sum;
}

CASE(pointers_outside_their_objects, 1, 32) {
    __shared__ int low[32], high[32];
    low[T] = T, high[T] = -T;
    __syncthreads();
    int *volatile end = counting + 256, *volatile before = high - 1;
    long long distance = (char *)zeros - (char *)counting;
    *(int *)((char *)counting + distance + 4 * T) = end[-1 - T] + from_one(before, 32) + from_one(low - 1, 3);
}

CASE(pointers_of_several_spaces, 1, 64) {
    extern __shared__ int pool[];
    int own[2] = {T, 2 * T};
    pool[T] = -T;
    __syncthreads();
    const int *source = T < 2 ? own : T < 40 ? pool : counting;
    unsigned size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    zeros[T] = source[T] + size + (null ? null[T] : 1);
}

CASE(built_in_functions, 1, 2) {
    int *block = (int *)malloc(8);
    block[T] = T + 5;
    printf("%d\n", zeros[T] = block[T]);
    free(block);
}

CASE(asynchronous_copy_with_a_tail, 1, 4) {
    __shared__ int4 tile[4];
    unsigned to = __cvta_generic_to_shared(tile + T), length = T < 2 ? 16 : T == 2 ? 6 : 0;
    size_t from = __cvta_generic_to_global(counting + 244 + 4 * T);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(length));
    asm volatile("cp.async.wait_all;" ::: "memory");
    ((int4 *)fresh)[T] = tile[T];
}

CASE(rows_of_a_matrix, 1, 32) {
    __shared__ int4 rows[16];
    if (T < 16) rows[T] = ((int4 *)counting)[T];
    __syncthreads();
    unsigned row = __cvta_generic_to_shared(rows + T);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(zeros[T]), "=r"(fresh[T]) : "r"(row));
}

CASE(first_of_many_in_a_loop, 1, 2) {
    int sum = 0;
#pragma unroll 1
    for (int i = T; i < four * 100; i += 3) sum += counting[i]; // out-of-bounds
    if (T == 0) return;
    zeros[-T] = sum; // out-of-bounds
}

CASE(loops_of_several_chunks, 1, 2) {
    unsigned sum = 0;
#pragma unroll 1
    for (int i = T; i < 35000 * int(four); i += 2) sum = sum * 3 + i;
#pragma unroll 1
    for (unsigned i = 17000 * unsigned(four); i > T; i--) sum = sum * 5 + i;
#pragma unroll 1
    for (int i = INT_MAX - 9; i <= INT_MAX - int(four) + 1; i += 3) sum = sum * 7 + i;
    fresh[T] = sum;
}
