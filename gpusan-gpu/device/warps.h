// Checks the masks of warp-level calls.
#pragma once
#include "log.h"

INLINE u32 lane() { return thread_in_block() % 32; }

// Gives the mask if it is sound, and else one with which the call cannot hang.
EXPORT u32 gpusan_check_mask(Log *log, u32 launch, u32 site, u32 mask) {
    u32 active = __activemask();
    u32 here = __match_any_sync(active, site), agreeing = __match_any_sync(active, mask) & here;
    u32 own = 1u << lane(), disagreeing = mask & here & ~agreeing;
    // A lane that is missing from its own mask has no say in the masks of others.
    disagreeing &= __ballot_sync(active, mask & own);
    u32 theirs = __shfl_sync(active, mask, disagreeing ? __ffs(disagreeing) - 1 : lane());
    u32 sound = mask & ~(here & ~agreeing);
    if (!(mask & own)) {
        report(log, launch, NOT_IN_MASK, site, 0, NO_OBJECT, 0, mask);
        return own;
    }
    if (disagreeing)
        report(log, launch, MASKS_DISAGREE, site, 0, NO_OBJECT, 0, (u64)theirs << 32 | mask);
    return sound;
}

enum Shuffle : u32 { UP, DOWN, BUTTERFLY, INDEX };

// Whether a shuffle with these operands reads a lane that is not among those present.
EXPORT u32 gpusan_reads_absent_lane(Shuffle mode, u32 operand, u32 bounds, u32 present) {
    int own = lane(), distance = operand & 31, segment = bounds >> 8 & 31;
    int first = own & segment, limit = first | (bounds & 31 & ~segment);
    int source = mode == UP          ? own - distance
                 : mode == DOWN      ? own + distance
                 : mode == BUTTERFLY ? own ^ distance
                                     : first | (distance & ~segment);
    bool is_in_range = mode == UP ? source >= limit : source <= limit;
    return is_in_range && !(present >> source & 1);
}
