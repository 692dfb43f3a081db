// Records faults. Each is counted in device memory, and its lowest thread copies it to the host.
#pragma once
#include "common.h"

template <typename T> INLINE T load_fresh(const T *place) { return *(const volatile T *)place; }

// The index of the key's entry, or LOG_ENTRIES if there is no room.
INLINE u32 claim(Log *log, u64 key) {
    const u32 PROBES = 64;
    u32 start = key * 0x9e3779b97f4a7c15ull >> 40;
#pragma unroll 1
    for (u32 probe = 0; probe < PROBES; probe++) {
        u32 index = (start + probe) % LOG_ENTRIES;
        u64 held = load_fresh(&log->entries[index].key);
        if (held == 0) held = atomicCAS(&log->entries[index].key, 0ull, key);
        if (held == 0 || held == key) return index;
    }
    return LOG_ENTRIES;
}

// More than a kernel can have sites, since its size is limited.
const u32 POISON_ORIGINS = 1 << 18;

// A slot of `poisoned` holds this plus half of the origin. A later thread may take
// the slot, and the earlier one's faults are then reported without their cause.
INLINE u64 poison_key(u32 launch, u32 block, u32 thread) {
    return (((u64)launch * BLOCKS + block % BLOCKS) << THREAD_BITS | thread) * POISON_ORIGINS;
}

INLINE u64 *poison_slot(Log *log, u32 block, u32 thread) {
    return &log->poisoned[(block % BLOCKS * threads_per_block() + thread) % POISON_SLOTS];
}

// The origin of the first undefined value that decided a thread's branch or address, or zero.
INLINE u32 poison_of(Log *log, u32 launch, u32 block, u32 thread) {
    u64 rest = load_fresh(poison_slot(log, block, thread)) ^ poison_key(launch, block, thread);
    return rest < POISON_ORIGINS ? rest * 2 : 0;
}

// The origin of the bad value that led this thread to a fault, or zero.
INLINE u32 cause_of(Log *log, u32 launch, RecordKind kind, u64 detail) {
    if (kind != RACE && kind != ASSERTED) return kind == BAD_ACCESS ? detail : 0;
    u32 own = poison_of(log, launch, block_in_grid(), thread_in_block());
    return own || kind != RACE ? own : poison_of(log, launch, detail >> 32, detail & THREAD);
}

INLINE u64 key_of(u32 launch, u32 what, u32 other, u32 cause) {
    return (u64)launch << KEY_LAUNCH_SHIFT | (u64)what << SITE_BITS | other |
           (cause ? HAS_CAUSE : 0);
}

// `what` is the kind and the site, and `other` whatever else makes it a fault of its own. For the
// use of an undefined value, `detail` says whether that poisons the thread.
EXPORT void gpusan_report(Log *log, u32 launch, u32 what, u32 other, u32 object, u64 offset,
                          u64 detail) {
    __builtin_assume(__isGlobal(log));
    RecordKind kind = RecordKind(what >> SITE_BITS);
    u32 block = block_in_grid(), thread = thread_in_block();
    if (kind == UNDEFINED_USE && detail && !poison_of(log, launch, block, thread))
        *(volatile u64 *)poison_slot(log, block, thread) =
            poison_key(launch, block, thread) + other + 1;
    u32 cause = cause_of(log, launch, kind, detail);
    u64 key = key_of(launch, what, other, cause);
    u32 index = claim(log, key);
    Mirror *mirror = log->mirror;
    if (index == LOG_ENTRIES) {
        mirror->overflowed = 1;
        return;
    }
    LogEntry *entry = &log->entries[index];
    u64 rank = ~(block_in_grid() << THREAD_BITS | thread);
    // Moving unwritten bytes is legal and may be very common, so those loads are not counted.
    if (kind != UNWRITTEN_LOAD) atomicAdd(&entry->count, 1ull);
    bool is_lowest = load_fresh(&entry->lowest) < rank && atomicMax(&entry->lowest, rank) < rank;
    // The program never meant threads to stop, so what the rest then meet is our doing.
    if (is_lowest && kind != STOPPED && load_fresh(&log->has_stopped)) return;
    while (is_lowest && load_fresh(&entry->lowest) == rank) {
        if (atomicCAS(&entry->lock, 0u, 1u) != 0) continue;
        __threadfence();
        if (load_fresh(&entry->lowest) == rank) {
            MirrorEntry *record = &mirror->entries[index];
            record->thread = ~rank;
            record->object = object;
            record->offset = offset;
            record->detail = detail;
            record->cause = cause;
            record->key = key;
            __threadfence_system();
            mirror->dirty = 1;
            __threadfence_system();
            atomicExch(&entry->is_published, 1u);
        }
        atomicExch(&entry->lock, 0u);
        is_lowest = false;
    }
}

INLINE void report(Log *log, u32 launch, RecordKind kind, u32 site, u32 other = 0,
                   u32 object = NO_OBJECT, u64 offset = 0, u64 detail = 0) {
    gpusan_report(log, launch, kind << SITE_BITS | site, other, object, offset, detail);
}

// Waits until the host has a record, since the thread is about to end the context.
INLINE void await_publication(Log *log, u64 key) {
    u32 index = claim(log, key);
    if (index == LOG_ENTRIES) return;
    LogEntry *entry = &log->entries[index];
    // The least of these waits lets lower threads and other faults through first.
    const u32 LEAST_NAPS = 8, MOST_NAPS = 1000, NAP_NANOSECONDS = 50000;
#pragma unroll 1
    for (u32 naps = 0; naps < MOST_NAPS; naps++) {
        if (naps >= LEAST_NAPS && load_fresh(&entry->is_published) && !load_fresh(&entry->lock))
            break;
        __nanosleep(NAP_NANOSECONDS);
    }
}

EXPORT void gpusan_report_fatal(Log *log, u32 launch, u32 what, u64 offset, u64 detail) {
    gpusan_report(log, launch, what, 0, NO_OBJECT, offset, detail);
    u32 cause = cause_of(log, launch, RecordKind(what >> SITE_BITS), 0);
    await_publication(log, key_of(launch, what, 0, cause));
}

// Says where a thread was when it saw the stop flag.
EXPORT void gpusan_report_stop(Log *log, u32 launch, u32 site) {
    atomicExch(&log->has_stopped, 1u);
    gpusan_report_fatal(log, launch, STOPPED << SITE_BITS | site, 0, 0);
}
