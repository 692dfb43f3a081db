// Keeps warps from blocking at a named or counted barrier until it is sure to complete. Till then
// they spin, and so can see the stop flag.
//
// Each barrier has a word in shared memory that counts warps as the hardware will.
//
//   arrived:8  waiting:8  generation:16
#pragma once
#include "warps.h"

const u32 ARRIVAL = 1, WAITER = 1 << 8, GENERATION = 1 << 16;

INLINE u32 next_generation(u32 state) { return (state & -GENERATION) + GENERATION; }

INLINE u32 exited_warps(const Gates *gates, u32 warps) {
    u32 exited = 0;
#pragma unroll 1
    for (u32 warp = 0; warp < warps; warp++) exited += gone_from(gates, warp) == ALL_LANES;
    return exited;
}

// Counts the warp, and says whether the stop flag ended its wait.
INLINE bool arrive(Gates *gates, const u32 *stop_flag, u32 id, u32 threads, bool waits) {
    const u32 NAPS_PER_LOOK = 256;
    u32 *word = &gates->barriers[id % 16], warps = (threads_per_block() + 31) / 32;
    u32 expected = threads ? (threads + 31) / 32 : warps, own = ARRIVAL + waits * WAITER;
    u32 state = load_fresh(word);
    for (u32 seen;; state = seen) {
        u32 next = state % WAITER + 1 >= expected ? next_generation(state) : state + own;
        if ((seen = atomicCAS(word, state, next)) == state) break;
    }
    for (u32 naps = 1, now; waits && ((now = load_fresh(word)) ^ state) < GENERATION; naps++) {
        __nanosleep(32);
        if (naps % NAPS_PER_LOOK) continue;
        u32 exited = exited_warps(gates, warps);
        if (load_fresh(stop_flag)) {
            // Once the barrier is complete, the others count on this warp.
            if (atomicCAS(word, now, now - own) == now) return true;
        } else if (now % GENERATION / WAITER + exited == warps &&
                   now % WAITER + exited >= expected) {
            // It waits only for warps that have exited.
            atomicCAS(word, now, next_generation(now));
        }
    }
    return false;
}

// `threads` is zero for the whole block. Gives whether the thread must stop.
EXPORT u32 gpusan_await_barrier(Gates *gates, const u32 *stop_flag, u32 id, u32 threads,
                                u32 waits) {
    bool leads = lane() == __ffs(__ballot_sync(ALL_LANES, true)) - 1;
    return __any_sync(ALL_LANES, leads && arrive(gates, stop_flag, id, threads, waits));
}
