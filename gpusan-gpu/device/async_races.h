// Finds races in shared memory with asynchronous work, and with the cluster's other blocks. As in
// races.h, each test errs only towards "ordered".
//
// A piece cell holds the latest bulk copy or product to touch 16 bytes. That work is in flight for
// as long as no thread at all has waited for it.
//
//   thread:10  site:11  words:4  work:2  slot:5    rank:4  parity:2  count:26
//
// A peer cell holds the latest access to a word from any block. It is ordered before an access from
// another block only if its own block has since released to the cluster.
//
//   the low half of a race cell                    rank:4  arrivals:14  releases:14
#pragma once
#include "cluster.h"
#include "races.h"

enum Work : u32 { LOADING, REDUCING, STORING, MULTIPLYING };
const u32 WORK_SHIFT = 25, WAIT_SLOT_SHIFT = 27;
const u32 RANK = 15, PARITY_SHIFT = 4, COUNT_SHIFT = 6, COUNT = ~0u >> COUNT_SHIFT;
const u32 EITHER_PARITY = 2, MOST_STORES = 0xffff, WARPGROUP = 128;
const u32 ARRIVALS_SHIFT = 4, FAR_SHIFT = 18, PEER_COUNT = 0x3fff;

INLINE Context context_of(const HopperThread *thread, u32 object, u64 offset) {
    const Directory *directory = thread->directory;
    return {directory->table->log, directory->launch, object, offset, thread->traits};
}

INLINE u32 interval_of(u32 time) { return (time & SHARED_TIME) / (TICKS + 1); }

INLINE u32 wait_slot(u64 barrier) { return barrier / sizeof(u64) % WAIT_SLOTS; }

INLINE u32 waits_for(const HopperBlock *block, u32 slot, u32 parity) {
    u32 even = load_fresh(&block->waits[slot][0]), odd = load_fresh(&block->waits[slot][1]);
    return (parity == EITHER_PARITY ? even + odd : parity ? odd : even) & COUNT;
}

// The cells of one word of a variable, in the block that holds it.
struct SharedWord {
    const HopperBlock *block;
    u64 *race, *peer, *piece;
    // The word's bit in its piece.
    u32 bit;
    bool is_own;
};

INLINE SharedWord word_at(const HopperThread *thread, u64 *race_shadow, u64 offset) {
    u32 rank = rank_at((u64)race_shadow);
    u64 *race = race_shadow + offset / 4;
    u32 index = in_block(race, 0) - in_block(thread->race_cells, 0);
    SharedWord word = {thread->block, race, thread->peer_cells, thread->piece_cells, 1u << index % 4,
                       rank == own_rank()};
    if (word.peer) word.peer += index;
    if (word.piece) word.piece += index / 4;
    if (word.is_own) return word;
    word.block = in_block(word.block, rank);
    word.peer = in_block(word.peer, rank), word.piece = in_block(word.piece, rank);
    return word;
}

// Reports an access to `words` of a piece if work on them is in flight, and says whether it was.
INLINE bool meets_work(Context context, SharedWord at, u32 words, Cell own) {
    u64 bits = at.piece ? load_fresh(at.piece) : 0;
    Cell old = unpack(bits);
    Work work = Work(old.access >> WORK_SHIFT & 3);
    if (!(old.access >> BYTES_SHIFT & words) || (work >= STORING && is_read(own)) ||
        (work == REDUCING && is_strong(own)))
        return false;
    u32 count = old.when >> COUNT_SHIFT, starter = old.access & THREAD;
    bool is_over =
        work == STORING ? load_fresh(&at.block->awaited_stores[starter]) >= count
        : work == MULTIPLYING
            ? load_fresh(&at.block->awaited_products[starter / WARPGROUP]) >= count
            : waits_for(at.block, old.access >> WAIT_SLOT_SHIFT, old.when >> PARITY_SHIFT & 3) !=
                  count;
    if (is_over) {
        // The count of waits may come round to the same value.
        if (work < STORING) atomicCAS(at.piece, bits, 0ull);
        return false;
    }
    report_race(context, {old.access | BYTES}, own, block_of_rank(old.when & RANK) % BLOCKS,
                IN_FLIGHT, false);
    return true;
}

INLINE Releases *releases_of(Context context, u32 rank) {
    return &context.log->releases[block_of_rank(rank) % RELEASE_SLOTS];
}

// The low half of a word that has a launch in its high half. A later launch has made it all ones.
INLINE u32 of_launch(const u64 *word, u32 launch) {
    u64 bits = load_fresh(word);
    return bits >> 32 == launch ? u32(bits) : bits >> 32 < launch ? 0 : ~0u;
}

INLINE u32 far_releases(Context context, u32 rank) {
    return min(of_launch(&releases_of(context, rank)->to_cluster, context.launch), PEER_COUNT);
}

// Reports an access that races with what a peer cell holds, and says whether it does.
INLINE bool meets_peer(const HopperThread *thread, Context context, Cell old, Cell own) {
    u32 rank = old.when & RANK, arrivals = old.when >> ARRIVALS_SHIFT & PEER_COUNT;
    if (!(old.access & own.access & BYTES) || rank == own_rank() || (is_read(old) && is_read(own)) ||
        (is_device_wide(old) && is_device_wide(own)) ||
        (context.traits & OBSERVES && is_strong(old) && !is_strong(own)))
        return false;
    // Word of a barrier's end may also come from a third block, once this thread has arrived.
    u32 passes =
        thread->traits & HEARS_PEERS ? thread->arrivals : load_fresh(&thread->block->passes);
    if (passes > arrivals) {
        u32 releasing = of_launch(&releases_of(context, rank)->releasing_phases, context.launch);
        u32 since = __funnelshift_r(releasing, releasing, arrivals), count = passes - arrivals;
        if (arrivals == PEER_COUNT || count >= 32 || since & ((1u << count) - 1)) return false;
    }
    u32 releases = far_releases(context, rank);
    if (releases != old.when >> FAR_SHIFT || releases == PEER_COUNT) return false;
    bool is_same_value = is_store(own) && (class_of(old) ^ class_of(own)) % DEVICE_STORE == 0;
    report_race(context, old, own, block_of_rank(rank) % BLOCKS, SAME_GRID, is_same_value);
    return true;
}

INLINE void visit_peer_cell(const HopperThread *thread, Context context, SharedWord at, Cell own) {
    const u32 ATTEMPTS = 3;
    own.when = own_rank() | min(thread->arrivals, PEER_COUNT) << ARRIVALS_SHIFT |
               far_releases(context, own_rank()) << FAR_SHIFT;
    u64 bits = load_fresh(at.peer);
#pragma unroll 1
    for (u32 attempt = 0; attempt < ATTEMPTS; attempt++) {
        Cell old = unpack(bits);
        if (meets_peer(thread, context, old, own)) return;
        // In one phase, a read tells less than its block's write, and the owner's than a peer's.
        bool is_same_phase = !((old.when ^ own.when) >> ARRIVALS_SHIFT & PEER_COUNT);
        bool stays = old.when == own.when
                         ? !is_read(old) || old.access >> SITE_SHIFT == own.access >> SITE_SHIFT
                         : is_same_phase && is_read(old) && at.is_own && (old.when ^ own.when) & RANK;
        if (bits && is_read(own) && stays) return;
        u64 expected = bits;
        if ((bits = atomicCAS(at.peer, expected, pack(own))) == expected) return;
    }
}

// Comes before `gpusan_access_shared`, and says whether the word is the block's own. If it is not,
// that call is left out.
EXPORT u32 gpusan_visit_shared(HopperThread *thread, u64 *shadow, u32 object, u64 offset,
                               u32 access, u32 value, u32 time) {
    if (!thread->block) return rank_at((u64)shadow) == own_rank();
    Context context = context_of(thread, object, offset);
    SharedWord at = word_at(thread, shadow, offset);
    Cell own = {(access & ~BYTES) | (access & BYTES) << (offset & 3)};
    if (!is_read(own)) thread->stored_in = interval_of(time) + 1;
    if (is_store(own)) own.access += value % HASHES << CLASS_SHIFT;
    if (!meets_work(context, at, at.bit, own) && at.peer) visit_peer_cell(thread, context, at, own);
    return at.is_own;
}

// Tests asynchronous work against the access of one of its block's threads that a race cell holds.
INLINE void meet_thread(const HopperThread *thread, Context context, Cell old, Cell own,
                        bool needs_fence) {
    if (!(old.access & BYTES) || (is_read(old) && is_read(own)) ||
        (is_strong(old) && is_strong(own) && !needs_fence))
        return;
    u32 time = old.when & SHARED_TIME, warp = (old.access & THREAD) / WARP;
    // Whatever orders an access before another warp starts with a barrier or a release in its own.
    bool is_unordered = interval_of(time) == interval_of(own.when) && (time & TICKS) != TICKS &&
                        (time | TICKS) != SHARED_TIME && warp != thread_in_block() / WARP &&
                        !(is_strong(old) && (is_strong(own) || context.traits & OBSERVES)) &&
                        load_fresh(&thread->block->released[warp]) <= time;
    bool is_unfenced = needs_fence && !is_read(old) && !(thread->traits & HAS_COPIES) &&
                       (time | TICKS) != SHARED_TIME &&
                       load_fresh(&thread->block->fenced) <= interval_of(time) &&
                       load_fresh(&thread->block->self_fenced[old.access & THREAD]) <=
                           interval_of(time);
    if (is_unordered || is_unfenced)
        report_race(context, old, own, block_in_grid() % BLOCKS,
                    is_unordered ? SAME_BLOCK : OTHER_PROXY, false);
}

// Work that is about to start on a variable.
struct AsyncAccess {
    // As a race cell of shared memory would hold it.
    Cell own;
    // For its piece cells, but for their words. Zero if its end cannot be told.
    Cell record;
    bool needs_fence;
};

INLINE AsyncAccess async_access(u32 race_site, CellClass kind, u32 time) {
    u32 access = thread_in_block() | race_site << SITE_SHIFT;
    return {{access | BYTES | kind << CLASS_SHIFT, time}, {access, 0}, true};
}

// `count` is its group, or for work that a barrier counts the waits so far.
INLINE void set_end(AsyncAccess &access, Work work, u32 count, u32 slot = 0, u32 parity = 0) {
    access.record.access |= BYTES | work << WORK_SHIFT | slot << WAIT_SLOT_SHIFT;
    access.record.when = own_rank() | parity << PARITY_SHIFT | count << COUNT_SHIFT;
}

// Tests the work's access to some bytes of one piece, and leaves its record.
static __device__ __noinline__ void gpusan_start_work(const HopperThread *thread,
                                                      const Descriptor *variable, u32 offset,
                                                      u32 bytes, const AsyncAccess *access) {
    SharedWord at = word_at(thread, variable->race_shadow, offset);
    u32 words = (at.bit << bytes / 4) - at.bit;
    if (!at.piece || words > 15) return;
    if (meets_work(context_of(thread, variable->id, offset), at, words, access->own)) return;
#pragma unroll 1
    for (u32 word = 0; word < bytes / 4; word++) {
        Context context = context_of(thread, variable->id, offset + 4 * word);
        if (at.is_own)
            meet_thread(thread, context, unpack(load_fresh(at.race + word)), access->own,
                        access->needs_fence);
        if (at.peer) meets_peer(thread, context, unpack(load_fresh(at.peer + word)), access->own);
    }
    Cell record = access->record;
    if (record.access & BYTES)
        *(volatile u64 *)at.piece =
            pack({(record.access & ~BYTES) | words << BYTES_SHIFT, record.when});
}

// Readies a word that has a launch in its high half, and gives its low half.
INLINE u32 claim_for(u64 *word, u32 launch) {
    if (load_fresh(word) >> 32 < launch) atomicMax(word, (u64)launch << 32);
    return of_launch(word, launch);
}

INLINE void note_releasing_arrival(const HopperThread *thread) {
    if (!thread->peer_cells) return;
    Context context = context_of(thread, NO_OBJECT, 0);
    u64 *phases = &releases_of(context, own_rank())->releasing_phases;
    u32 bit = 1u << thread->arrivals % 32;
    if (!(claim_for(phases, context.launch) & bit)) atomicOr(phases, (u64)bit);
    __threadfence();
}

INLINE void note_far_release(const HopperThread *thread) {
    Context context = context_of(thread, NO_OBJECT, 0);
    u64 *count = &releases_of(context, own_rank())->to_cluster;
    if (claim_for(count, context.launch) < PEER_COUNT) atomicAdd(count, 1ull);
    __threadfence();
}

// A fence follows the stores of earlier barrier intervals. Of its own interval it follows the
// thread's own so far, and other threads' only if it has since met or waited for some.
INLINE void note_proxy_fence(const HopperThread *thread, u32 time) {
    u32 earlier = interval_of(time);
    bool has_heard = time & TICKS || thread->waited_in > earlier || thread->traits & OBSERVES;
    atomicMax(&thread->block->fenced, earlier + has_heard);
    if (thread->stored_in > earlier)
        *(volatile u16 *)&thread->block->self_fenced[thread_in_block()] = min(earlier + 1, 0xffff);
}

// `HopperEvent` says what the two values are.
EXPORT void gpusan_note(HopperThread *thread, HopperEvent event, u32 time, u32 value, u32 detail) {
    HopperBlock *block = thread->block;
    u32 own = thread_in_block();
    if (event == AWAITED_PHASE || event == PASSED_CLUSTER || event == AWAITED_PRODUCTS)
        thread->waited_in = interval_of(time) + 1;
    if (event == PROXY_FENCE && block) {
        note_proxy_fence(thread, time);
    } else if (event == RELEASE && block) {
        atomicMax(&block->released[own / WARP], time);
        if (value && thread->peer_cells) note_far_release(thread);
    } else if (event == AWAITED_PHASE && block) {
        if (detail != 1) atomicAdd(&block->waits[wait_slot(value)][0], 1u);
        if (detail != 0) atomicAdd(&block->waits[wait_slot(value)][1], 1u);
    } else if (event == COMMIT_STORES) {
        thread->stores++;
    } else if (event == AWAITED_STORES && thread->stores > value) {
        u32 groups = thread->stores - value;
        if (groups >= thread->open_group) thread->open_group = 0;
        if (block && groups > block->awaited_stores[own])
            *(volatile u16 *)&block->awaited_stores[own] = min(groups, MOST_STORES);
    } else if (event == COMMIT_PRODUCTS) {
        thread->products++;
    } else if (event == AWAITED_PRODUCTS && block && thread->products > value) {
        atomicMax(&block->awaited_products[own / WARPGROUP], thread->products - value);
    } else if (event == ARRIVE_AT_CLUSTER) {
        if (value) note_releasing_arrival(thread);
        thread->arrivals++;
    } else if (event == PASSED_CLUSTER && block) {
        atomicMax(&block->passes, ++thread->passes);
    } else if (event == LEAVE) {
        // A thread that has exited counts as having arrived.
        note_releasing_arrival(thread);
        if (thread->open_group)
            report_hopper(thread, thread->open_site, EXITED_IN_FLIGHT, block_in_grid(), 0,
                          thread->open_object);
    }
    __threadfence_block();
}
