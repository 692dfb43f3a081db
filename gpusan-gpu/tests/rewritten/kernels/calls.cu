#include <cstdio>

#include "case.h"

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

CASE(recursion_in_two_places, 1, 32) {
    fresh[T] = fibonacci(counting[T % 8]);
}

struct Span {
    int cells[3];
    short first;
    bool flips;
    double weight;
};

__device__ __noinline__ Span odd(Span span, int depth);

__device__ __noinline__ Span even(Span span, int depth) {
    if (depth == 0) return span;
    span.cells[depth % 3] += depth;
    Span inner = odd(span, depth - 1), other = depth % 2 ? inner : even(inner, depth / 2);
    inner.weight += other.first + span.cells[(depth + 1) % 3] + other.cells[depth % 3];
    return inner;
}

__device__ __noinline__ Span odd(Span span, int depth) {
    if (depth == 0) return span;
    bool flipped = span.flips;
    span.first += depth, span.flips = !flipped;
    Span inner = even(span, depth - 1);
    inner.weight *= flipped ? 2 : 3;
    return inner;
}

CASE(mutual_recursion_with_structures, 1, 8) {
    fresh[T] = even({{1, 2, 3}, 4, false, 0.5}, counting[T]).weight;
}

__device__ __noinline__ int chain(const int *parent, int depth) {
    int own[4];
    own[depth & 1] = parent[0] + 1, own[~depth & 1] = depth;
    if (depth > 0) return chain(own, depth - 1) * own[depth & 1];
    return own[parent[0] & 1 | 2] + 1; // uninitialized-read
}

CASE(each_frame_of_a_recursion_starts_unwritten, 1, 1) {
    *zeros = chain(counting, four);
}

__device__ __noinline__ int spread(int count) {
    volatile int own[4];
#pragma unroll 1
    for (int i = 0; i < count; i++) own[i] = i; // out-of-bounds
    return count > 4 ? 0 : spread(count + 1) * own[count / 2];
}

CASE(overrun_of_an_inner_frame, 1, 1) {
    *zeros = spread(counting[2]);
}

__device__ __noinline__ int total(const int *tree, int node) {
    if (node > 256) return 0;
    int value = tree[node]; // out-of-bounds
    return value + total(tree, 2 * node) * total(tree, 4 * node + 1);
}

CASE(overrun_deep_in_a_recursion, 1, 1) {
    *zeros = total(counting, counting[1]);
}

typedef int (*Operation)(int);
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int negated(int x) { return -x; }

CASE(lanes_call_different_functions, 1, 32) {
    volatile Operation *own = (Operation *)zeros + T;
    *own = T % 2 ? twice : negated;
    fresh[T] = (*own)(T);
    *own = nullptr;
}

CASE(call_of_null, 1, 32) {
    fresh[T] = (*(Operation *)zeros)(T); // invalid-address
}

CASE(call_of_a_number, 1, 32) {
    fresh[T] = ((Operation)four)(T); // invalid-address
}

CASE(blocks_filled_and_freed, 2, 32) {
    volatile int *cells = (int *)malloc(4 * (G + 1));
    for (int i = 0; i <= G; i++) cells[i] = i;
    fresh[G] = cells[G / 2] + 1;
    free((void *)cells);
}

CASE(overrun_into_the_next_block, 1, 1) {
    volatile int *first = (int *)malloc(64), *second = (int *)malloc(64);
    second[0] = 1;
    first[8 * four] = 2; // out-of-bounds
}

CASE(block_read_before_it_is_written, 1, 1) {
    *zeros = *(volatile int *)malloc(4) * 3; // uninitialized-read
}

CASE(block_used_after_its_free, 1, 1) {
    volatile int *cell = (int *)malloc(4);
    free((void *)cell);
    *cell = 1; // use-after-free
}

CASE(block_shared_without_a_barrier, 1, 64) {
    __shared__ int *cell;
    if (T == 0) cell = (int *)malloc(4);
    __syncthreads();
    if (T % 32 == 0) *cell = T; // data-race
}

CASE(bad_frees, 1, 1) {
    char *volatile block = (char *)malloc(8);
    free(block + four); // invalid-free
    free(block);
    free(block); // invalid-free
    free(zeros); // invalid-free
}

CASE(strings_printed_in_part, 1, 1) {
    counting[255] = 0x41414141;
    printf("%.4s %s\n", (char *)(counting + 255), "own");
}
