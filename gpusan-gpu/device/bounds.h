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
    u32 table_length, own_length, launch;
    // Whether the kernel may rightly reach memory that the host does not know of.
    u32 is_open;
    // Stands for such memory.
    Object unseen;
    // The kernel's shared variables and frames.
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

// The tag of a value that was loaded.
EXPORT u64 gpusan_tag(const Scope *scope, u64 value) {
    // Shared variables and frames have no gaps between them, so a pointer just outside its own
    // lies in the next.
    if (is_own(value)) return UNKNOWN;
    const Object *object = at_or_before(scope, value);
    if (!object || value - object->base > object->size) return INTEGER;
    bool abuts = object != scope->table && object[-1].base + object[-1].size == value;
    return abuts ? UNKNOWN : (u64)object;
}

// The shared variable or frame that holds the address, or else the nearest.
INLINE const Object *nearest_own(const Scope *scope, u64 address) {
    Space space = __isShared((void *)address) ? SHARED : LOCAL;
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

// The object that an access may touch, or null if it is a fault. Only `length` bytes from `first`
// within the access count, where the compiler has widened it.
EXPORT const Object *gpusan_resolve(const Scope *scope, u32 site, u64 tag, u64 address, u32 size,
                                    u32 first, u32 length, u32 is_write, u32 is_quiet) {
    u64 start = address + first;
    const Object *object = (const Object *)tag;
    if (tag <= UNKNOWN) {
        object = is_own(start) ? nearest_own(scope, start) : at_or_before(scope, start);
        bool holds = object && start - object->base < object->size;
        if (!holds && scope->is_open) object = &scope->unseen;
        if (!holds && !scope->is_open && !is_own(start)) object = nullptr;
    }
    BadAccess fault = NOWHERE;
    if (object) {
        u64 offset = start - object->base;
        bool fits = offset < object->size && length <= object->size - offset;
        if (fits && !object->is_freed && (address & (size - 1)) == 0) return object;
        fault = fits && !object->is_freed ? MISALIGNED : OUTSIDE;
        if (is_write) gpusan_excuse(object->space, object->states, object->size, offset, size);
    }
    if (!is_quiet) {
        u32 id = object ? object->id : NO_OBJECT;
        report(scope->log, scope->launch, BAD_ACCESS, site, fault, id,
               address - (object ? object->base : 0));
    }
    return nullptr;
}
