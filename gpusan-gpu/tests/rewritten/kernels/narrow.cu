#include <cuda/atomic>

#include "case.h"

template <class Item> __device__ auto item(void *items, int index) {
    return cuda::atomic_ref<Item, cuda::thread_scope_device>(((Item *)items)[index]);
}
#define RELAXED cuda::memory_order_relaxed

CASE(beside_unwritten_bytes, 1, 8) {
    item<char>(fresh, 2 * T + 1).store(T, RELAXED);
    item<char>(fresh, 2 * T + 1).fetch_add(1, RELAXED);
    zeros[T] = 3 * item<char>(fresh, 2 * T + 1).load(RELAXED);
}

CASE(on_an_unwritten_half, 1, 1) {
    *(short *)fresh = 1;
    item<short>(fresh, four / 4).fetch_add(1, RELAXED); // uninitialized-read
}

CASE(beside_plain_stores, 2, 4) {
    if (blockIdx.x) ((char *)zeros)[2 * T] = 1;
    else item<char>(zeros, 2 * T + 1).fetch_add(1, RELAXED);
}

CASE(packed_counters_beside_unwritten_bytes, 1, 1) {
    unsigned at = four + 1;
    ((char *)fresh)[at] = 0;
    atomicAdd(fresh + at / 4, 1 << at % 4 * 8);
}
