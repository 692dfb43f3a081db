// Finds the object of a pointer whose origin is known only at run time.
#pragma once
#include "init.h"

// Reports the faults that a thread has deferred. `sites` has a bit for each site that has one.
EXPORT void gpusan_report_deferred(Log *log, u32 launch, u32 sites, const DeferredFault *faults) {
#pragma unroll 1
    for (; sites; sites &= sites - 1) {
        u32 site = __ffs(sites) - 1;
        report(log, launch, BAD_ACCESS, site, faults[site].fault, faults[site].object,
               faults[site].offset);
    }
}

INLINE const Descriptor *allocations(const Directory *directory) {
    return (const Descriptor *)(directory->table + 1);
}

// The last allocation that starts at or before the address.
INLINE const Descriptor *at_or_before(const Directory *directory, u64 address) {
    const Descriptor *first = allocations(directory);
    u32 length = directory->table->length;
    if (length == 0 || address < first->base) return nullptr;
    while (length > 1) {
        u32 half = length / 2;
        if (first[half].base <= address) first += half;
        length -= half;
    }
    return first;
}

INLINE bool holds(const Descriptor *object, u64 address) {
    return object && address - object->base < object->size;
}

// The marked piece that holds the address.
INLINE const PieceWindows *piece_at(const Directory *directory, u64 address) {
    const Descriptor *head = allocations(directory) + directory->table->length;
    const PieceWindows *first = (const PieceWindows *)(head + 1);
    u32 length = head->size;
    if (length == 0) return nullptr;
    while (length > 1) {
        u32 half = length / 2;
        if (first[half].own.bounds.base <= address) first += half;
        length -= half;
    }
    return holds(&first->own.bounds, address) ? first : nullptr;
}

INLINE bool is_own(u64 address) {
    return __isShared((void *)address) || __isLocal((void *)address);
}

INLINE bool is_open(const Directory *directory) {
    const TableHead *table = directory->table;
    return table->is_open || (table->heap && load_fresh(&table->heap->has_spilled));
}

INLINE HeapBlock *block_of(const Heap *heap, u32 header) {
    return (HeapBlock *)(heap->arena.base + (u64)header * GRANULE);
}

// The block of the heap that the address lies in, or beside.
INLINE const Descriptor *block_at(const Heap *heap, u64 address) {
    if (!heap || address - heap->arena.base >= heap->arena.size) return nullptr;
    u32 header = load_fresh(&heap->headers[(address - heap->arena.base) / GRANULE]);
    return header ? &block_of(heap, header)->object : nullptr;
}

// The tag of a value that was loaded.
EXPORT u64 gpusan_tag(const Directory *directory, u64 value) {
    // Shared variables and frames have no gaps between them, so a pointer just outside its own
    // lies in the next.
    if (is_own(value)) return UNKNOWN_TAG;
    if (const Descriptor *block = block_at(directory->table->heap, value))
        return value - block->base <= load_fresh(&block->size) ? (u64)block : INTEGER_TAG;
    const Descriptor *object = at_or_before(directory, value);
    if (!object || value - object->base > object->size) return INTEGER_TAG;
    bool abuts = object != allocations(directory) && object[-1].base + object[-1].size == value;
    if (abuts) return UNKNOWN_TAG;
    if (object->role != POOL_ROLE) return (u64)object + (object->is_freed ? 0 : PLAIN_TAG);
    const PieceWindows *piece = piece_at(directory, value);
    // A page sets no bounds, and so has no window from its start.
    if (!piece || piece->from_start.bounds.role != WINDOW_ROLE) return (u64)object;
    return (u64)(value == piece->own.bounds.base ? &piece->from_start : &piece->own);
}

// The kernel's own object in this space that holds the address, or else the nearest.
INLINE const Descriptor *nearest_own(const Directory *directory, ObjectSpace space, u64 address) {
    const Descriptor *nearest = nullptr;
    u64 least = ~0ull;
#pragma unroll 1
    for (const Descriptor *own = directory->own; own != directory->own + directory->own_length;
         own++) {
        if (own->space != space) continue;
        if (address - own->base < own->size) return own;
        u64 distance = address < own->base ? own->base - address : address - own->base - own->size;
        if (distance < least) nearest = own, least = distance;
    }
    return nearest;
}

// The object in global memory that holds the address.
INLINE const Descriptor *object_holding(const Directory *directory, u64 address) {
    if (const Descriptor *block = block_at(directory->table->heap, address)) return block;
    const Descriptor *object = at_or_before(directory, address);
    if (holds(object, address)) return object;
    object = nearest_own(directory, GLOBAL, address);
    return holds(object, address) ? object : nullptr;
}

// The object whose bounds apply to a pointer without a tag.
INLINE const Descriptor *object_for(const Directory *directory, u64 address) {
    if (!is_own(address)) {
        const Descriptor *object = object_holding(directory, address);
        return object || !is_open(directory) ? object : &directory->table->unseen;
    }
    const Descriptor *own =
        nearest_own(directory, __isShared((void *)address) ? SHARED : LOCAL, address);
    return holds(own, address) || !directory->table->is_open ? own : &directory->table->unseen;
}

// The object that an access may touch, or null if it is a fault. Only `length` bytes from `first`
// within the access count, where the compiler has widened it. A bulk copy is longer than its `size`,
// and its record says by how much. `cause` is the origin of a bad value in the address, or zero.
EXPORT const Descriptor *gpusan_resolve(const Directory *directory, u32 site, u64 tag, u64 address,
                                        u32 size, u32 first, u32 length, u32 cause) {
    u64 start = address + first;
    const Descriptor *object =
        tag > UNKNOWN_TAG ? (const Descriptor *)(tag & ~PLAIN_TAG) : object_for(directory, start);
    AccessFault fault = NOWHERE;
    u32 id = NO_OBJECT;
    const Descriptor *whole = object;
    if (object) {
        if (object->role == POOL_ROLE) {
            const PieceWindows *piece = piece_at(directory, start);
            if (piece && piece->own.bounds.is_freed) object = &piece->own.bounds;
        }
        if (object->role == WINDOW_ROLE) whole = &((const Window *)object)->whole;
        u64 offset = start - object->base, bytes = object->size;
        bool is_freed = object->is_freed;
        bool is_block = object->role == BLOCK_ROLE;
        if (is_block) bytes = load_fresh(&object->size), is_freed = load_fresh(&object->is_freed);
        bool fits = offset < bytes && length <= bytes - offset && !is_freed;
        if (u32 step = object->frame_step)
            fits &= u32(offset) % step + length + object->frame_gap <= step;
        if (fits && (address & (size - 1)) == 0) return whole;
        fault = fits ? MISALIGNED : OUTSIDE;
        if (!fits && whole != object && holds(whole, start)) fault = OUTSIDE_WINDOW;
        id = is_block ? HEAP_BLOCK | is_freed * FREED_BLOCK | bytes : object->id;
    }
    report(directory->table->log, directory->launch, BAD_ACCESS, site, fault, id,
           address - (whole ? whole->base : 0), (length > size ? (u64)length << 32 : 0) | cause);
    return nullptr;
}
