// Checks the factors that `wgmma` reads from shared memory.
#pragma once
#include "async_races.h"
#include "tensor_box.h"

// A factor as pieces. Its rows are its lines, or if it is transposed run across them.
struct Factor {
    u64 descriptor;
    u32 rows, pieces_per_row;
    bool is_transposed;
};

// Memory holds tiles of eight rows, each as long as the swizzle's span.
INLINE u32 piece_address(Factor factor, u32 row, u32 piece) {
    u64 bits = factor.descriptor;
    u32 start = (bits & 0x3fff) * PIECE, leading = (bits >> 16 & 0x3fff) * PIECE,
        stride = (bits >> 32 & 0x3fff) * PIECE, swizzle = -u32(bits >> 62) & 3;
    bool is_swapped = factor.is_transposed && !swizzle;
    u32 tile = start + row / 8 * (is_swapped ? leading : stride) +
               (piece >> swizzle) * (is_swapped ? stride : leading);
    u32 within = (row % 8 << swizzle) + (piece & ((1 << swizzle) - 1));
    return swizzled(tile + within * PIECE, swizzle, bits >> 49 & 7);
}

// Comes before a product, in all threads of its warpgroup. Each warp reads only its own quarter of
// `A`. A bad product still runs, since its warps must stay together.
EXPORT void gpusan_read_factor(const HopperThread *thread, u32 site, u32 race_site, u64 descriptor,
                               u32 rows, u32 pieces_per_row, u32 is_transposed, u32 is_a,
                               u32 time) {
    // A descriptor has this much of an address.
    const u64 WITHIN_BLOCK = 0x3ffff;
    const Directory *directory = thread->directory;
    Factor factor = {descriptor, rows, pieces_per_row, bool(is_transposed)};
    u32 own = thread_in_block() % WARPGROUP;
    bool has_cells = thread->piece_cells && race_site < RACE_SITES;
    if (!has_cells && own) return;
    const Descriptor *variable = nearest_own(directory, SHARED, 0);
    if (!variable) return;
    u64 window = variable->base & ~WITHIN_BLOCK;
    variable = nearest_own(directory, SHARED, window + piece_address(factor, 0, 0));
    if (own == 0) {
        for (u32 last = 0; last < 2; last++) {
            u32 at = piece_address(factor, last * (rows - 1), last * (pieces_per_row - 1));
            if (!gpusan_resolve(directory, site, (u64)variable, window + at, PIECE, 0, PIECE, 0))
                break;
        }
    }
    if (!has_cells) return;
    AsyncAccess access = async_access(race_site, READ, time);
    if (thread->products + 1 < COUNT) set_end(access, MULTIPLYING, thread->products + 1);
    u32 sharers = is_a ? WARP : WARPGROUP, warp = is_a ? own / WARP : 0;
    u32 width = is_a && is_transposed ? pieces_per_row / 4 : pieces_per_row;
    u32 height = is_a && !is_transposed ? rows / 4 : rows;
#pragma unroll 1
    for (u32 piece = own % sharers; piece < width * height; piece += sharers) {
        u32 row = piece / width + (is_transposed ? 0 : warp * height);
        u32 along = piece % width + (is_transposed ? warp * width : 0);
        u64 offset = window + piece_address(factor, row, along) - variable->base;
        if (offset < variable->size) gpusan_start_work(thread, variable, offset, PIECE, &access);
    }
}
