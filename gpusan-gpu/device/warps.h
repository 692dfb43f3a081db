// Checks warp-level calls, and passes undefined bits through shuffles.
//
// The hardware waits for ever for a lane that never comes. So lanes that are not all at one
// instruction first meet at a gate in shared memory, where they can see what the others wait for.
#pragma once
#include "log.h"

INLINE u32 lane() { return thread_in_block() % 32; }

// The lanes that have exited, or that the warp never had.
INLINE u32 gone_from(const Gates *gates, u32 warp) {
    u32 lanes = threads_per_block() - 32 * warp;
    return load_fresh(&gates->warps[warp].exited) | (lanes < 32 ? ALL_LANES << lanes : 0);
}

// The waiting lanes that have the same call and mask as one of them.
INLINE u32 party_of(const volatile WarpGate *gate, u32 waiting, u32 member) {
    u32 mask = gate->masks[member], kind = gate->kinds[member], party = 0;
#pragma unroll 1
    for (u32 rest = waiting & mask; rest; rest &= rest - 1) {
        u32 other = __ffs(rest) - 1;
        if (gate->masks[other] == mask && gate->kinds[other] == kind) party |= 1u << other;
    }
    return party | 1u << member;
}

// When all live lanes wait and no party is whole, the first that is not at a barrier. Else none.
INLINE u32 stuck_party(const volatile WarpGate *gate, u32 waiting) {
    u32 first = 0;
#pragma unroll 1
    for (u32 rest = waiting, party; rest; rest &= ~party) {
        u32 member = __ffs(rest) - 1;
        party = party_of(gate, waiting, member);
        if (!(gate->masks[member] & waiting & ~party)) return 0;
        if (!first && gate->kinds[member] != BARRIER) first = party;
    }
    return first;
}

INLINE void report_missing(Log *log, u32 launch, u32 site, const volatile WarpGate *gate,
                           u32 missing) {
    u32 mask = gate->masks[lane()], detail = missing;
    MaskFault why = LANES_NEVER_COME;
#pragma unroll 1
    for (u32 rest = missing; rest && why == LANES_NEVER_COME; rest &= rest - 1) {
        u32 other = __ffs(rest) - 1;
        if (gate->kinds[other] != BARRIER && gate->masks[other] != mask)
            why = MASKS_DISAGREE, detail = gate->masks[other];
    }
    report(log, launch, BAD_MASK, site, why, NO_OBJECT, 0, (u64)detail << 32 | mask);
}

// Comes before a warp-level call or a barrier, in all of the `active` lanes. Gives the mask if it
// is sound, and else one with which the call cannot hang. `gates` is null if there was no room.
EXPORT u32 gpusan_meet(Log *log, u32 launch, u32 site, Gates *gates, u32 kind, u32 mask,
                       u32 active) {
    u32 own = 1u << lane(), warp = thread_in_block() / 32;
    u32 party = __match_any_sync(active, mask) & mask;
    if (!(mask & own)) {
        report(log, launch, BAD_MASK, site, NOT_IN_MASK, NO_OBJECT, 0, mask);
        return own;
    }
    if (!gates || __all_sync(party, !(mask & ~party & ~gone_from(gates, warp)))) return mask;

    volatile WarpGate *gate = &gates->warps[warp];
    gate->masks[lane()] = mask;
    gate->kinds[lane()] = kind;
    __threadfence_block();
    atomicOr(&gates->warps[warp].waiting, own);
    for (;; __nanosleep(32)) {
        u32 departures = gate->departures, waiting = gate->waiting, gone = gone_from(gates, warp);
        party = party_of(gate, waiting, lane());
        u32 missing = mask & ~party & ~gone;
        if (!missing) break;
        if ((waiting | gone) == ALL_LANES && stuck_party(gate, waiting) == party &&
            gate->departures == departures) {
            report_missing(log, launch, site, gate, missing);
            mask = party;
            break;
        }
    }
    __syncwarp(party);
    atomicAnd(&gates->warps[warp].waiting, ~own);
    atomicAdd(&gates->warps[warp].departures, 1);
    __syncwarp(party);
    return mask;
}

// The undefined bits that a shuffle with these operands brings, with their origin in the high half.
// What comes from a lane that takes no part has the origin `absent`.
EXPORT u64 gpusan_shuffle_shadow(ShuffleKind mode, u32 operand, u32 bounds, u32 mask, u32 bits,
                                 u32 origin, u32 absent) {
    int own = lane(), distance = operand & 31, segment = bounds >> 8 & 31;
    int first = own & segment, limit = first | (bounds & 31 & ~segment);
    int source = mode == UP          ? own - distance
                 : mode == DOWN      ? own + distance
                 : mode == BUTTERFLY ? own ^ distance
                                     : first | (distance & ~segment);
    if (mode == UP ? source < limit : source > limit) source = own;
    bool is_present = __ballot_sync(mask, true) >> source & 1;
    u64 shadow = __shfl_sync(mask, (u64)origin << 32 | bits, is_present ? source : own);
    return is_present ? shadow : absent ? (u64)absent << 32 | ~0u : 0;
}
