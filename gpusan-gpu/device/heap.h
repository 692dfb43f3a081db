// Stands in for `malloc` and `free`, so that each block has bounds and shadows.
//
// A block is a header and then a power of two of granules. It keeps its place and its capacity for
// ever, and a freed one is used again only when there is no fresh memory left.
#pragma once
#include "bounds.h"

// A free list is a count of its changes, and the granule of its first block.
INLINE u64 changed(u64 list, u32 first) { return ((list >> 32) + 1) << 32 | first; }

INLINE HeapBlock *fresh_block(Heap *heap, u32 order) {
    u32 granules = 1 + (1u << order), total = heap->arena.size / GRANULE;
    // Granule 0 means no block.
    u32 start = load_fresh(&heap->granules_used);
    for (u32 seen;; start = seen) {
        if (start + granules >= total) return nullptr;
        if ((seen = atomicCAS(&heap->granules_used, start, start + granules)) == start) break;
    }
    u32 header = start + 1;
    u64 offset = (header + 1ull) * GRANULE;
    const Descriptor &arena = heap->arena;
    HeapBlock *block = block_of(heap, header);
    block->object = {arena.base + offset,
                     0,
                     arena.init_shadow ? arena.init_shadow + offset / 4 : nullptr,
                     arena.race_shadow ? arena.race_shadow + offset / 4 : nullptr,
                     nullptr,
                     0,
                     GLOBAL,
                     1,
                     BLOCK_ROLE};
    block->order = order;
    __threadfence();
#pragma unroll 1
    for (u32 granule = 0; granule < granules; granule++) heap->headers[header + granule] = header;
    return block;
}

INLINE HeapBlock *used_block(Heap *heap, u32 order) {
    u64 *list = &heap->free_lists[order];
    for (u64 head = load_fresh(list), seen; u32(head); head = seen) {
        HeapBlock *block = block_of(heap, head);
        __threadfence();
        seen = atomicCAS(list, head, changed(head, load_fresh(&block->next_free)));
        if (seen == head) return block;
    }
    return nullptr;
}

// `is_tracked` says whether this kernel's stores mark what they write.
EXPORT void *gpusan_malloc(const Directory *directory, u32 site, u32 is_tracked, u64 size) {
    Heap *heap = directory->table->heap;
    if (size > heap->limit) return nullptr;
    if (atomicAdd(&heap->live_bytes, size) + size > heap->limit) {
        atomicAdd(&heap->live_bytes, -size);
        return nullptr;
    }
    u32 granules = (size + GRANULE - 1) / GRANULE;
    u32 order = granules > 1 ? 32 - __clz(granules - 1) : 0;
    HeapBlock *block = size < heap->arena.size ? fresh_block(heap, order) : nullptr;
    if (!block && size < heap->arena.size) block = used_block(heap, order);
    if (!block) {
        atomicAdd(&heap->live_bytes, -size);
        atomicExch(&heap->has_spilled, 1u);
        report(directory->table->log, directory->launch, SPILLED, site);
        return malloc(size);
    }
    Descriptor *object = &block->object;
    u32 fill = is_tracked ? ALL_BYTES * 0x01010101 : 0;
#pragma unroll 1
    for (u32 granule = 0; granule < granules; granule++) {
        if (object->init_shadow)
            ((uint4 *)object->init_shadow)[granule] = make_uint4(fill, fill, fill, fill);
        for (u32 part = 0; object->race_shadow && part < GRANULE / 8; part++)
            ((uint4 *)object->race_shadow)[granule * GRANULE / 8 + part] = uint4{};
    }
    object->size = size;
    object->id = HEAP_BLOCK | size;
    object->is_freed = 0;
    __threadfence();
    return (void *)object->base;
}

EXPORT void gpusan_free(const Directory *directory, u32 site, u64 address) {
    if (!address) return;
    Heap *heap = directory->table->heap;
    const Descriptor *object = object_holding(directory, address);
    if (!object && !is_own(address) && is_open(directory)) return free((void *)address);
    HeapBlock *block = (HeapBlock *)object;
    FreeFault why = !object                      ? NEVER_ALLOCATED
                    : address != object->base    ? INTERIOR
                    : object->role != BLOCK_ROLE ? WRONG_FUNCTION
                                                 : TWICE;
    if (why != TWICE || atomicExch(&block->object.is_freed, 1u)) {
        u32 id = object ? load_fresh(&object->id) : NO_OBJECT;
        return report(directory->table->log, directory->launch, BAD_FREE, site, why, id,
                      object ? address - object->base : 0);
    }
    atomicAdd(&heap->live_bytes, -load_fresh(&object->size));
    u64 *list = &heap->free_lists[block->order];
    for (u64 head = load_fresh(list), seen;; head = seen) {
        block->next_free = head;
        __threadfence();
        seen = atomicCAS(list, head, changed(head, ((u64)block - heap->arena.base) / GRANULE));
        if (seen == head) break;
    }
}
