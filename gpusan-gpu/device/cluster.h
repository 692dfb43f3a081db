// Finds the variable that an address in a cluster's shared memory stands for.
//
// The blocks of a cluster have their variables, and so their shadows, at the same places. An access
// to a peer is tested against the block's own variable, and visits the peer's shadows.
#pragma once
#include "bounds.h"

INLINE u32 own_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

INLINE u32 blocks_per_cluster() {
    u32 blocks;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    return blocks;
}

// The number in the grid of the cluster's block of this rank.
INLINE u64 block_of_rank(u32 rank) {
    u32 width, height, depth;
    asm("mov.u32 %0, %%cluster_nctaid.x;" : "=r"(width));
    asm("mov.u32 %0, %%cluster_nctaid.y;" : "=r"(height));
    asm("mov.u32 %0, %%cluster_nctaid.z;" : "=r"(depth));
    u32 x = blockIdx.x / width * width + rank % width;
    u32 y = blockIdx.y / height * height + rank / width % height;
    u32 z = blockIdx.z / depth * depth + rank / width / height;
    return ((u64)z * gridDim.y + y) * gridDim.x + x;
}

INLINE bool is_in_cluster(u64 address) {
    u32 is;
    asm("{.reg .pred p; isspacep.shared::cluster p, %1; selp.u32 %0, 1, 0, p;}"
        : "=r"(is)
        : "l"(address));
    return is;
}

INLINE u32 rank_at(u64 address) {
    u32 rank;
    asm("getctarank.u64 %0, %1;" : "=r"(rank) : "l"(address));
    return rank;
}

// The same place in the block of this rank. Null stays null.
template <typename T> INLINE T in_block(T place, u32 rank) {
    u64 address = 0;
    if (place) asm volatile("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(place), "r"(rank));
    return (T)address;
}

// The same place, as the addresses of the block's own variables would name it.
INLINE u64 in_own_block(const Directory *directory, u64 address) {
    const Descriptor *own = is_in_cluster(address) ? nearest_own(directory, SHARED, address) : 0;
    return own ? in_block(address, 0) - in_block(own->base, 0) + own->base : address;
}

INLINE Descriptor variable_in_block(Descriptor variable, u32 rank) {
    if (variable.space != SHARED) return variable;
    variable.init_shadow = in_block(variable.init_shadow, rank);
    variable.race_shadow = in_block(variable.race_shadow, rank);
    return variable;
}

INLINE void report_hopper(const HopperThread *thread, u32 site, HopperRecord why, u64 value = 0,
                          u64 detail = 0, u32 object = NO_OBJECT) {
    const Directory *directory = thread->directory;
    report(directory->table->log, directory->launch, HOPPER, site, why, object, value, detail);
}

INLINE bool has_block(const HopperThread *thread, u32 site, u32 rank) {
    u32 blocks = blocks_per_cluster();
    if (rank >= blocks) report_hopper(thread, site, NO_SUCH_BLOCK, rank, blocks);
    return rank < blocks;
}

// As `gpusan_resolve`, for an address that may be in another block. The result lasts until the
// thread's next call.
EXPORT const Descriptor *gpusan_resolve_peer(HopperThread *thread, u32 site, u64 tag, u64 address,
                                             u32 size, u32 first, u32 length, u32 cause) {
    // An index that strays below a variable borrows from the bits that name the block.
    const u64 NEAR = 1 << 22;
    const Directory *directory = thread->directory;
    const Descriptor *meant = tag > UNKNOWN_TAG ? (const Descriptor *)(tag & ~PLAIN_TAG) : nullptr;
    if (!is_in_cluster(address) || (meant && address - meant->base + NEAR < 2 * NEAR))
        return gpusan_resolve(directory, site, tag, address, size, first, length, cause);
    u32 rank = rank_at(address);
    if (!has_block(thread, site, rank)) return nullptr;
    u64 own = in_own_block(directory, address);
    const Descriptor *object =
        gpusan_resolve(directory, site, tag, own, size, first, length, cause);
    if (!object || object->space != SHARED) return object;
    bool is_unannounced =
        !thread->arrivals && (thread->traits & (SEEKS_RACES | HEARS_PEERS)) == SEEKS_RACES;
    if (is_unannounced && rank != own_rank())
        report_hopper(thread, site, NOT_STARTED, block_of_rank(rank), 0, object->id);
    thread->peer = rank == own_rank() ? *object : variable_in_block(*object, rank);
    thread->peer.base += address - own;
    return &thread->peer;
}
