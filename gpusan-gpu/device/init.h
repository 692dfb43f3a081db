// The init shadow, which says which bytes were written.
//
// Each word of global memory has a state of one byte, with a bit for each unwritten byte. A word of
// shared or local memory has four, which also hold the origin of an undefined value stored there.
// An origin is the load's site plus one, doubled, and odd once the value has been computed on.
#pragma once
#include "log.h"

const u32 ORIGIN_SHIFT = 4;

// 0xff for each of the four low bits.
INLINE u32 spread(u32 bytes) { return (bytes * 0x204081 & 0x01010101) * 0xff; }

// A byte with any defined bit counts as written, so that setting a bit-field is no fault.
INLINE u32 wholly_undefined(u32 bits) {
    bits &= bits >> 4;
    bits &= bits >> 2;
    bits &= bits >> 1;
    return (bits & 0x01010101) * 0x01020408 >> 24;
}

// The undefined bits of up to four bytes, with their origin in the high half.
EXPORT u64 gpusan_load_init(Log *log, u32 launch, u32 site, ObjectSpace space, u8 *shadow,
                            u32 object, u64 offset, u32 size) {
    if (!shadow) return 0;
    u64 word = offset / 4;
    u32 state = space == GLOBAL ? load_fresh(shadow + word) : load_fresh((u32 *)shadow + word);
    u32 unwritten = state & bytes_of(offset, size);
    if (!unwritten) return 0;
    u32 origin = state >> ORIGIN_SHIFT;
    if (!origin) {
        origin = (site + 1) * 2;
        report(log, launch, UNWRITTEN_LOAD, site, 0, object,
               (offset & ~3ull) + __ffs(unwritten) - 1);
    }
    return (u64)origin << 32 | spread(unwritten >> (offset & 3));
}

// Gives up to four bytes the state of a value that is stored to them.
EXPORT void gpusan_store_init(Log *log, u32 launch, u32 site, ObjectSpace space, u8 *shadow,
                              u64 offset, u32 size, u32 undefined, u32 origin) {
    undefined &= ~0u >> (32 - 8 * size);
    if (space == GLOBAL && undefined && origin & COMPUTED) {
        report(log, launch, UNDEFINED_USE, site, origin / 2 - 1);
        undefined = 0;
    }
    if (!shadow) return;
    u32 bytes = bytes_of(offset, size), unwritten = wholly_undefined(undefined) << (offset & 3);
    if (space == GLOBAL) return set_bytes(shadow, offset / 4, bytes, unwritten);
    u32 *state = (u32 *)shadow + offset / 4;
    u32 cleared = unwritten ? bytes | ~u32(ALL_BYTES) : bytes;
    u32 set = unwritten ? unwritten | origin << ORIGIN_SHIFT : 0;
    if (size == 4) {
        *state = set;
    } else if (space == LOCAL) {
        *state = *state & ~cleared | set;
    } else {
        // Other threads may be storing to the word's other bytes.
        for (u32 old = load_fresh(state), seen;; old = seen) {
            seen = atomicCAS(state, old, old & ~cleared | set);
            if (seen == old) break;
        }
    }
}

// Makes a frame unwritten, as its function starts.
EXPORT void gpusan_enter_frame(u32 *shadow, u32 words) {
    __builtin_assume(__isLocal(shadow));
#pragma unroll 1
    for (u32 word = 0; word < words; word++) shadow[word] = ALL_BYTES;
}

// Readies the checks' part of a block's shared memory: all is zero but the init shadow.
EXPORT void gpusan_enter_block(uint4 *start, u32 init_from, u32 init_to, u32 bytes) {
    __builtin_assume(__isShared(start));
#pragma unroll 1
    for (u32 at = 16 * thread_in_block(); at < bytes; at += 16 * threads_per_block()) {
        u32 fill = at >= init_from && at < init_to ? ALL_BYTES : 0;
        start[at / 16] = make_uint4(fill, fill, fill, fill);
    }
}
