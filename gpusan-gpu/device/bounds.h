// Finds the object of a pointer whose origin is known only at run time.
#pragma once
#include "states.h"

// A tag is the address of an Object, or one of these.
const u64 INTEGER = 0, UNKNOWN = 1;

enum BadAccess : u32 { OUTSIDE, MISALIGNED, NOWHERE };

// A bad access that a thread has kept until its end.
struct Kept {
    u64 offset;
    u32 object;
    BadAccess fault;
};

// `sites` has a bit for each site that has one.
EXPORT void gpusan_report_kept(Log *log, u32 launch, u32 sites, const Kept *kept) {
#pragma unroll 1
    for (; sites; sites &= sites - 1) {
        u32 site = __ffs(sites) - 1;
        report(log, launch, BAD_ACCESS, site, kept[site].fault, kept[site].object,
               kept[site].offset);
    }
}

// In each thread's local memory.
struct Scope {
    Log *log;
    // The allocations, sorted by address.
    const Object *table;
    // Null until some kernel has needed it.
    Heap *heap;
    u32 table_length, own_length, launch;
    // Whether the kernel may rightly reach memory that the host does not know of.
    u32 is_open;
    // Stands for such memory.
    Object unseen;
    // The kernel's shared variables, frames and strings.
    Object own[1];
};

// The last allocation that starts at or before the address.
INLINE const Object *at_or_before(const Scope *scope, u64 address) {
    const Object *first = scope->table;
    u32 length = scope->table_length;
    if (length == 0 || address < first->base) return nullptr;
    while (length > 1) {
        u32 half = length / 2;
        if (first[half].base <= address) first += half;
        length -= half;
    }
    return first;
}

INLINE bool is_own(u64 address) {
    return __isShared((void *)address) || __isLocal((void *)address);
}

INLINE bool is_open(const Scope *scope) {
    return scope->is_open || (scope->heap && load_fresh(&scope->heap->has_spilled));
}

INLINE Block *block_of(const Heap *heap, u32 header) {
    return (Block *)(heap->arena.base + (u64)header * GRANULE);
}

// The block of the heap that the address lies in, or beside.
INLINE const Object *block_at(const Heap *heap, u64 address) {
    if (!heap || address - heap->arena.base >= heap->arena.size) return nullptr;
    u32 header = load_fresh(&heap->headers[(address - heap->arena.base) / GRANULE]);
    return header ? &block_of(heap, header)->object : nullptr;
}

// The tag of a value that was loaded.
EXPORT u64 gpusan_tag(const Scope *scope, u64 value) {
    // Shared variables and frames have no gaps between them, so a pointer just outside its own
    // lies in the next.
    if (is_own(value)) return UNKNOWN;
    if (const Object *block = block_at(scope->heap, value))
        return value - block->base <= load_fresh(&block->size) ? (u64)block : INTEGER;
    const Object *object = at_or_before(scope, value);
    if (!object || value - object->base > object->size) return INTEGER;
    bool abuts = object != scope->table && object[-1].base + object[-1].size == value;
    return abuts ? UNKNOWN : (u64)object;
}

// The kernel's own object in this space that holds the address, or else the nearest.
INLINE const Object *nearest_own(const Scope *scope, Space space, u64 address) {
    const Object *nearest = nullptr;
    u64 least = ~0ull;
#pragma unroll 1
    for (const Object *own = scope->own; own != scope->own + scope->own_length; own++) {
        if (own->space != space) continue;
        if (address - own->base < own->size) return own;
        u64 distance = address < own->base ? own->base - address : address - own->base - own->size;
        if (distance < least) nearest = own, least = distance;
    }
    return nearest;
}

INLINE bool holds(const Object *object, u64 address) {
    return object && address - object->base < object->size;
}

// The object in global memory that holds the address.
INLINE const Object *object_holding(const Scope *scope, u64 address) {
    if (const Object *block = block_at(scope->heap, address)) return block;
    const Object *object = at_or_before(scope, address);
    if (holds(object, address)) return object;
    object = nearest_own(scope, GLOBAL, address);
    return holds(object, address) ? object : nullptr;
}

// The object whose bounds apply to a pointer without a tag.
INLINE const Object *object_for(const Scope *scope, u64 address) {
    if (!is_own(address)) {
        const Object *object = object_holding(scope, address);
        return object || !is_open(scope) ? object : &scope->unseen;
    }
    const Object *own = nearest_own(scope, __isShared((void *)address) ? SHARED : LOCAL, address);
    return holds(own, address) || !scope->is_open ? own : &scope->unseen;
}

// The object that an access may touch, or null if it is a fault. Only `length` bytes from `first`
// within the access count, where the compiler has widened it.
EXPORT const Object *gpusan_resolve(const Scope *scope, u32 site, u64 tag, u64 address, u32 size,
                                    u32 first, u32 length, u32 is_write, u32 is_quiet) {
    u64 start = address + first;
    const Object *object = tag > UNKNOWN ? (const Object *)tag : object_for(scope, start);
    BadAccess fault = NOWHERE;
    u32 id = NO_OBJECT;
    if (object) {
        u64 offset = start - object->base, bytes = object->size;
        bool is_freed = object->is_freed;
        if (object->is_block)
            bytes = load_fresh(&object->size), is_freed = load_fresh(&object->is_freed);
        bool fits = offset < bytes && length <= bytes - offset && !is_freed;
        if (u32 step = object->frame_step)
            fits &= u32(offset) % step + length + object->frame_gap <= step;
        if (fits && (address & (size - 1)) == 0) return object;
        fault = fits ? MISALIGNED : OUTSIDE;
        id = object->is_block ? HEAP_BLOCK | is_freed * FREED_BLOCK | bytes : object->id;
        if (is_write) gpusan_excuse(object->space, object->states, bytes, offset, size);
    }
    if (!is_quiet) {
        report(scope->log, scope->launch, BAD_ACCESS, site, fault, id,
               address - (object ? object->base : 0));
    }
    return nullptr;
}
