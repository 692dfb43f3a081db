// What the device code and the host share. src/layout.rs says the same in Rust.
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

// The rewriter calls these by name.
#define EXPORT extern "C" __device__ __noinline__
#define INLINE static __device__ __forceinline__

enum Kind : u32 {
    BAD_ACCESS = 1,
    RACE,
    UNWRITTEN_LOAD,
    UNDEFINED_USE,
    DIVERGED,
    BAD_MASK,
    ASSERTED,
    STOPPED,
    BAD_FREE,
    SPILLED,
};

const u32 SITE_BITS = 20;
const u32 LOG_ENTRIES = 1 << 14;
const u32 RELEASE_SLOTS = 1 << 14;
const u32 NO_OBJECT = ~0u;

// One fault of one launch.
struct Entry {
    u64 key;
    u64 count;
    // The complement of the lowest thread, so that a zeroed entry has none.
    u64 lowest;
    u32 lock, is_published;
};

// What the lowest thread of an entry saw.
struct Record {
    u64 key, thread, offset, detail;
    u32 object, unused;
};

// In mapped host memory, where it outlives the context.
struct Mirror {
    u32 stop, dirty, overflowed, unused;
    Record records[LOG_ENTRIES];
};

// The latest releases by the blocks that share a slot, each with its launch in the high half.
struct Releases {
    u64 time, device_wide;
};

struct Log {
    volatile Mirror *mirror;
    u32 has_stopped, unused;
    Entry entries[LOG_ENTRIES];
    Releases releases[RELEASE_SLOTS];
};

enum Space : u32 { GLOBAL, SHARED, LOCAL };

// Something with bounds of its own. A shadow is null where it is not kept.
struct Object {
    u64 base, size;
    void *states;
    u64 *cells;
    u32 *touched;
    u32 id;
    Space space;
    u32 is_freed;
    // Whether it is the start of a Block, whose size and life other threads may change.
    u8 is_block;
    // For the frames of a recursive function, the bytes between two and from one to the next.
    u8 frame_gap;
    unsigned short frame_step;
};

const u32 GRANULE = 64;
// The id of a block of the heap is its size, with these.
const u32 HEAP_BLOCK = 1u << 31, FREED_BLOCK = 1u << 30;

// The granule before the memory that `malloc` gave.
struct Block {
    Object object;
    u32 order, next_free;
};

struct Heap {
    Object arena;
    // The most bytes that the program may hold.
    u64 limit;
    u64 live_bytes;
    u32 granules_used;
    // Whether the driver's own `malloc` has had to step in.
    u32 has_spilled;
    u64 free_lists[32];
    // For each granule, that of its block's header.
    u32 headers[1];
};

INLINE u32 threads_per_block() { return blockDim.x * blockDim.y * blockDim.z; }

INLINE u32 thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

INLINE u64 block_in_grid() {
    return ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

// One bit for each of `size` bytes, at their place in a 4-byte word.
INLINE u32 bytes_of(u64 offset, u32 size) { return ((1u << size) - 1) << (offset & 3); }

// Changes the state of some bytes of a word of global memory, whose others may change at once.
INLINE void set_bytes(u8 *states, u64 word, u32 bytes, u32 unwritten) {
    if (bytes == 15) {
        states[word] = unwritten;
        return;
    }
    u32 *four = (u32 *)states + word / 4, shift = word % 4 * 8;
    if (bytes != unwritten) atomicAnd(four, ~((bytes & ~unwritten) << shift));
    if (unwritten) atomicOr(four, unwritten << shift);
}
