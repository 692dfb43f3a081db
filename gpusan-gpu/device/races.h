// Finds data races, with one cell for each word of memory that holds its latest access.
//
// An access races with that one unless something may have ordered them. The test errs only towards
// "ordered", so whatever it reports is a race under the PTX memory model:
//
// - A thread's time is the number of whole-block barriers that it has passed, and then a Lamport
//   clock that `__syncwarp` and releases advance. Both stop at their largest value, which counts as
//   later than everything.
// - A release (a fence, a releasing access, a partial barrier) leaves its time in a table. Any
//   access that a release in its own block came after counts as ordered with everything.
// - Reading what a strong access wrote orders that one access, with no release. So in a kernel that
//   uses what it reads in this way, a strong access counts as ordered before any plain one.
//
// A load through the read-only cache races with any store of the launch, ordered or not.
//
// It misses a race whose first access has been displaced from the cell, and one that a release
// hides.
//
// src/abi/race.rs draws the bits of a cell.
#pragma once
#include "log.h"

const u32 SITE = RACE_SITES - 1, BYTES = 15 << BYTES_SHIFT;
// How many classes the hashes of stored values take up.
const u32 HASHES = UPDATE - STORE;

struct Cell {
    u32 access, when;
};

INLINE Cell unpack(u64 bits) { return {u32(bits), u32(bits >> 32)}; }
INLINE u64 pack(Cell cell) { return (u64)cell.when << 32 | cell.access; }
INLINE u32 class_of(Cell cell) { return cell.access >> CLASS_SHIFT; }
INLINE bool is_read(Cell cell) { return class_of(cell) - READ <= DEVICE_READ - READ; }
INLINE bool is_store(Cell cell) { return class_of(cell) % DEVICE_STORE < HASHES; }
INLINE bool is_strong(Cell cell) { return class_of(cell) > READ; }
INLINE bool is_device_wide(Cell cell) {
    return class_of(cell) == DEVICE_READ || class_of(cell) >= DEVICE_ATOMIC;
}

// The arguments that a report needs.
struct Context {
    Log *log;
    u32 launch, object;
    u64 offset;
    u32 traits;
};

INLINE bool may_be_released(Context context, u32 block, u32 time, bool is_same_block) {
    const Releases *slot = &context.log->releases[block % RELEASE_SLOTS];
    u64 launch = (u64)context.launch << 32;
    bool has_stopped = (time & TICKS) == TICKS;
    return load_fresh(&slot->time) >= launch + time + !has_stopped &&
           (is_same_block || load_fresh(&slot->device_wide) >= launch);
}

INLINE void report_race(Context context, Cell old, Cell own, u32 block, RaceDistance distance,
                        bool is_same_value) {
    u32 other = (old.access >> SITE_SHIFT & SITE) << OTHER_SITE_SHIFT | distance << DISTANCE_SHIFT |
                is_same_value;
    u64 first = (context.offset & ~3ull) + __ffs(old.access & own.access & BYTES) - 1 - BYTES_SHIFT;
    report(context.log, context.launch, RACE, own.access >> SITE_SHIFT & SITE, other,
           context.object, first, (u64)block << 32 | (old.access & THREAD));
}

// Reports the two if they race.
template <ObjectSpace SPACE> INLINE bool races(Context context, Cell old, Cell own) {
    const u32 TIME = SPACE == SHARED ? SHARED_TIME : GLOBAL_TIME;
    if (!(old.access & own.access & BYTES) || (is_read(old) && is_read(own))) return false;
    u32 differs = (old.when ^ own.when) & (SPACE == SHARED ? TIME : ~0u);
    if (differs >> LAUNCH_SHIFT) return false;
    bool is_same_block = differs <= TIME;
    if (is_same_block) {
        u32 threads = (old.access ^ own.access) & THREAD, ticks = own.when & TICKS;
        if (differs > TICKS || threads == 0 || ((own.when & TIME) | TICKS) == TIME) return false;
        if (is_strong(old) && is_strong(own)) return false;
        if (threads < 32 && (ticks > (old.when & TICKS) || ticks == TICKS)) return false;
    } else if (is_device_wide(old) && is_device_wide(own)) {
        return false;
    }
    if (context.traits & OBSERVES && is_strong(old) && !is_strong(own)) return false;
    u32 block = (SPACE == SHARED ? block_in_grid() : old.when >> BLOCK_SHIFT) % BLOCKS;
    if (context.traits & RELEASES &&
        may_be_released(context, block, old.when & TIME, is_same_block))
        return false;
    bool is_same_value = is_store(own) && (class_of(old) ^ class_of(own)) % DEVICE_STORE == 0;
    RaceDistance distance = !is_same_block                             ? SAME_GRID
                            : (old.access ^ own.access) & THREAD & ~31 ? SAME_BLOCK
                                                                       : SAME_WARP;
    report_race(context, old, own, block, distance, is_same_value);
    return true;
}

// Reports a read-only load of what this launch has stored.
INLINE bool is_stale(Context context, Cell old, Cell own) {
    if (!(context.traits & READ_ONLY) || is_read(old) || !(old.access & own.access & BYTES) ||
        (old.when ^ own.when) >> LAUNCH_SHIFT)
        return false;
    report_race(context, old, own, (old.when >> BLOCK_SHIFT) % BLOCKS, STALE, false);
    return true;
}

// Whether a cell of global memory tells more than this access would. The first and the last block
// are the likeliest to reset or to finish what all blocks use, so their own accesses give way.
// Any other block's read stays, so that blocks which read the same word do not fight for its cell.
INLINE bool outranks(Cell old, Cell own) {
    if ((old.when ^ own.when) >> LAUNCH_SHIFT || (own.access & ~old.access & BYTES)) return false;
    u64 block = block_in_grid(), last = (u64)gridDim.x * gridDim.y * gridDim.z - 1;
    if ((old.when ^ own.when) >> BLOCK_SHIFT) {
        u32 holder = (old.when >> BLOCK_SHIFT) % BLOCKS;
        return class_of(old) == READ && class_of(own) == READ &&
               (block == 0 || block == last || (holder != 0 && holder != last % BLOCKS));
    }
    return block == 0 && last > 0 && class_of(old) < READ && class_of(own) == DEVICE_ATOMIC;
}

// What a cell should hold after an access that does not write, or that is an atomic.
template <ObjectSpace SPACE> INLINE Cell successor(Context context, Cell old, Cell own) {
    if (SPACE == GLOBAL && !(context.traits & RELEASES) && outranks(old, own)) return old;
    u32 second = SPACE == SHARED ? old.when >> SECOND_SHIFT : 0;
    if ((old.when ^ second << SECOND_SHIFT) != own.when || (own.access & ~old.access & BYTES))
        return own;
    u32 differs = old.access ^ own.access;
    if (differs == 0) return old;
    if (differs <= THREAD) {
        // Of two readers, one is not the thread that writes next. Where only one fits, thread 0 is
        // the likeliest to be that writer.
        if (SPACE == GLOBAL) return old.access & THREAD ? old : own;
        if (second || !is_read(own)) return old;
        return {old.access, old.when | ((own.access & THREAD) + 1) << SECOND_SHIFT};
    }
    bool is_own_write = !(differs & THREAD) && !is_read(old) && !is_strong(old);
    return is_read(own) && (is_own_write || second) ? old : own;
}

template <ObjectSpace SPACE> INLINE void access(Context context, u64 *shadow, Cell own, u32 value) {
    u64 *cell = shadow + context.offset / 4;
    __builtin_assume(SPACE == SHARED ? __isShared(cell) : __isGlobal(cell));
    u32 shift = context.offset & 3;
    own.access = (own.access & ~BYTES) | (own.access & BYTES) << shift;
    if (is_store(own)) own.access += value % HASHES << CLASS_SHIFT;
    // A write takes the cell at once. The others look first, since many threads often read or add
    // to one word, and most of them need not change its cell.
    bool has_taken = is_store(own) || class_of(own) == UPDATE;
    u64 bits = has_taken ? atomicExch(cell, pack(own)) : load_fresh(cell);
    const u32 ATTEMPTS = 3;
#pragma unroll 1
    for (u32 attempt = 0; attempt < ATTEMPTS; attempt++) {
        Cell old = unpack(bits);
        bool has_second = SPACE == SHARED && is_read(old) && old.when >> SECOND_SHIFT;
        if (has_second && !((old.access ^ own.access) & THREAD)) {
            old.access = (old.access & ~THREAD) | (old.when >> SECOND_SHIFT) - 1;
        }
        if (races<SPACE>(context, old, own) || has_taken) return;
        if (SPACE == GLOBAL && is_stale(context, old, own)) return;
        Cell next = successor<SPACE>(context, unpack(bits), own);
        u64 expected = bits;
        if (pack(next) == bits) return;
        bits = atomicCAS(cell, expected, pack(next));
        if (bits == expected) return;
    }
}

// `access` has its bytes at the start of the word. `when` is the high half of its cell.
EXPORT void gpusan_access_shared(Log *log, u32 launch, u32 traits, u64 *shadow, u32 object,
                                 u64 offset, u32 own, u32 when, u32 value) {
    access<SHARED>({log, launch, object, offset, traits}, shadow, {own, when}, value);
}

EXPORT void gpusan_access_global(Log *log, u32 launch, u32 traits, u64 *shadow, u32 object,
                                 u64 offset, u32 own, u32 when, u32 value) {
    access<GLOBAL>({log, launch, object, offset, traits}, shadow, {own, when}, value);
}

// Comes before `gpusan_access_shared`, in a kernel that has asynchronous copies.
EXPORT void gpusan_check_in_flight(Log *log, u32 launch, const AwaitedCopies *awaited, u64 *shadow,
                                   u32 object, u64 offset, u32 own, u32 time) {
    Cell old = unpack(load_fresh(shadow + offset / 4));
    own = (own & ~BYTES) | (own & BYTES) << (offset & 3);
    u32 group = old.when >> SECOND_SHIFT, copier = old.access & THREAD;
    if (!is_store(old) || !group || !(old.access & own & BYTES)) return;
    u64 bits = load_fresh((const u64 *)(awaited + copier));
    AwaitedCopies known;
    memcpy(&known, &bits, sizeof known);
    bool has_passed = time / (TICKS + 1) > known.barrier || (time | TICKS) == SHARED_TIME;
    if ((copier == (own & THREAD) ? known.own : has_passed ? known.after : known.before) >= group)
        return;
    report_race({log, launch, object, offset}, old, {own}, block_in_grid() % BLOCKS, IN_FLIGHT,
                false);
}

INLINE u32 tick(u32 time) { return time + ((time & TICKS) != TICKS); }

// Comes before a release, and gives the thread's new time.
EXPORT u32 gpusan_release(Log *log, u32 launch, u32 time, u32 is_device_wide) {
    Releases *slot = &log->releases[block_in_grid() % RELEASE_SLOTS];
    u64 stamp = (u64)launch << 32 | tick(time);
    if (load_fresh(&slot->time) < stamp) atomicMax(&slot->time, stamp);
    if (is_device_wide && load_fresh(&slot->device_wide) >> 32 < launch)
        atomicMax(&slot->device_wide, stamp);
    // A reader that sees the flag must see the stamp, even if the release is only block-wide.
    __threadfence();
    return tick(time);
}

// Comes with a `__syncwarp`, and gives a time later than that of every lane in the mask.
EXPORT u32 gpusan_sync_warp(u32 mask, u32 time) {
    u32 ticks = time & TICKS, latest = 0;
    while (u32 later = __ballot_sync(mask, ticks > latest)) {
        latest = __shfl_sync(mask, ticks, __ffs(later) - 1);
    }
    return tick((time & ~TICKS) | latest);
}

// Notes bytes that the launch touched. Each 32 have a word of bits for each of the three modes.
EXPORT void gpusan_touch(u32 *footprint, u32 mode, u64 offset, u32 length) {
    if (!footprint) return;
#pragma unroll 1
    for (u32 taken; length > 0; offset += taken, length -= taken) {
        taken = min(length, 32 - u32(offset % 32));
        u32 *word = footprint + offset / 32 * FOOTPRINT_MODES + mode,
            bits = ~0u >> (32 - taken) << offset % 32;
        if (bits & ~*word) atomicOr(word, bits);
    }
}
