// `alloca`. A thread takes its blocks from a local array, and lists each at the end of its
// directory, where lookups find it like any frame.
#pragma once
#include "init.h"

// The directory has `first` other objects, and room for `most` blocks. Gives the new block, or null
// if the directory or the array is full.
EXPORT const Descriptor *gpusan_alloca(Directory *directory, u32 first, u32 most, u64 array,
                                       u32 capacity, u8 *shadow, u32 bytes, u32 alignment) {
    u32 length = directory->own_length;
    if (length - first >= most) return nullptr;
    Descriptor *block = directory->own + length;
    u64 top = length == first ? array : block[-1].base + block[-1].size;
    u64 base = (top + STACK_GAP + alignment - 1) & -u64(alignment);
    if (base + bytes + STACK_GAP > array + capacity) return nullptr;
    if (shadow) {
        shadow += base - array;
        gpusan_enter_frame((u32 *)shadow, (bytes + WORD - 1) / WORD);
    }
    *block = Descriptor{base, bytes, shadow, nullptr, nullptr, STACK_BLOCK | bytes, LOCAL};
    directory->own_length = length + 1;
    return block;
}
