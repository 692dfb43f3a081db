// Checks a bulk copy before it starts, and moves the state of its bytes at once.
//
// A bad copy is skipped. Its target counts as written, and its `mbarrier` is still told of its
// bytes, so that the kernel goes on.
#pragma once
#include "async_races.h"
#include "tensor_box.h"

// The modes of a footprint.
const u32 READS = 0, WRITES = 1, UPDATES = 2;
// No shared memory holds more.
const u32 LONGEST_COPY = 256 << 10;

// A copy's `near` side is in shared memory, and is the target if both are. An object of size zero
// stands for a side that is not known.
struct Shipment {
    HopperThread *thread;
    const BulkRequest *copy;
    Descriptor near, far;
    // As the block's own variables would name it.
    u64 near_address;
    AsyncAccess access;
    bool is_skipped;
};

INLINE bool has_word(const Descriptor &object, u64 offset) {
    return object.init_shadow && offset < object.size;
}

INLINE u64 load_state(Context context, u32 site, const Descriptor &object, u64 offset, u32 size) {
    if (!has_word(object, offset)) return 0;
    // A stale state can only say "unwritten" wrongly, and is then read again.
    bool is_written = object.space == GLOBAL ? !object.init_shadow[offset / 4]
                                             : !load_fresh((u32 *)object.init_shadow + offset / 4);
    return is_written ? 0
                      : gpusan_load_init(context.log, context.launch, site, object.space,
                                         object.init_shadow, object.id, offset, size);
}

INLINE void store_state(Context context, u32 site, const Descriptor &object, u64 offset, u32 size,
                        u64 state) {
    if (offset >= object.size || (!state && !object.init_shadow)) return;
    if (state || size < 4)
        gpusan_store_init(context.log, context.launch, site, object.space, object.init_shadow,
                          offset, size, state, state >> 32);
    else if (object.space == GLOBAL)
        object.init_shadow[offset / 4] = 0;
    else
        ((u32 *)object.init_shadow)[offset / 4] = 0;
}

// Moves the states of a piece. Its first `inside` bytes come from the source, and a load fills the rest.
INLINE void move_states(const Shipment &load, u64 near, u64 far, u32 bytes, u32 inside) {
    const BulkRequest *copy = load.copy;
    bool is_load = copy->form & TO_SHARED;
    const Descriptor &from = is_load ? load.far : load.near, &to = is_load ? load.near : load.far;
    if (is_load && !to.init_shadow) return;
    u64 source = is_load ? far : near, target = (is_load ? near : far) & ~3ull;
    Context context = context_of(load.thread, NO_OBJECT, 0);
#pragma unroll 1
    for (u32 at = 0; at < (is_load ? bytes : inside); at += 4) {
        u32 size = at < inside ? min(inside - at, 4u) : 0;
        bool is_real = size && !load.is_skipped;
        u64 state = is_real ? load_state(context, copy->from.site, from, source + at, size) : 0;
        if (is_real && copy->form & REDUCES) {
            state = max(state, load_state(context, copy->to.site, to, target + at, size));
            if (!state) continue;
            state |= (u64)COMPUTED << 32 | ~0u;
        }
        store_state(context, copy->to.site, to, target + at, is_load ? 4 : size, state);
    }
}

// The first word of a piece in global memory stands for all of it.
INLINE void visit_global(const Shipment &load, u64 near, u64 far, u32 inside) {
    const BulkRequest *copy = load.copy;
    bool is_load = copy->form & TO_SHARED;
    u32 race_site = is_load ? copy->from.race_site : copy->to.race_site;
    // Any allocation may have cells for the sake of a tensor store, and loads are most of the traffic.
    if (race_site >= RACE_SITES || (is_load && copy->form & TENSOR)) return;
    CellClass kind = is_load ? READ : copy->form & REDUCES ? DEVICE_ATOMIC : STORE;
    u32 own = thread_in_block() | race_site << SITE_SHIFT |
              bytes_of(0, min(inside, 4u)) << BYTES_SHIFT | kind << CLASS_SHIFT;
    u32 value = kind == STORE && near < load.near.size ? *(const u32 *)(load.near.base + near) : 0;
    if (inside < 4) value &= (1u << 8 * inside) - 1;
    Context context = context_of(load.thread, load.far.id, far);
    gpusan_access_global(context.log, context.launch, context.traits & (RELEASES | OBSERVES),
                         load.far.race_shadow, context.object, far, own, copy->global_time, value);
}

// Takes each piece of the copy to the shadows of both sides.
static __device__ __noinline__ void gpusan_ship(const Shipment *shipment, CopyRows *all) {
    const Shipment &load = *shipment;
    const BulkRequest *copy = load.copy;
    CopyRows &rows = *all;
    bool is_load = copy->form & TO_SHARED, is_real = !load.is_skipped;
    bool has_cells = is_real && load.thread->piece_cells && load.near.race_shadow &&
                     (is_load ? copy->to : copy->from).race_site < RACE_SITES;
    bool has_far_cells = is_real && load.far.space == GLOBAL && load.far.race_shadow &&
                         !(is_load && copy->form & TENSOR);
    bool has_states = load.near.init_shadow || (!is_load && load.far.init_shadow);
    bool goes_by_pieces = has_cells || has_far_cells || has_states;
    u32 *footprint = is_real ? load.far.footprint : nullptr;
    if (!goes_by_pieces && !footprint) return;
    u32 mode = is_load ? READS : copy->form & REDUCES ? UPDATES : WRITES;
    u32 swizzle = rows.shape ? rows.shape->swizzle : 0;
    rewind(rows, copy);
#pragma unroll 1
    for (u32 row = 0; row < rows.count && row * rows.pitch < LONGEST_COPY; row++) {
        u64 address = row_address(rows, copy);
        i64 first = max(rows.start, 0ll), end = min(rows.start + rows.length, rows.extent);
        // A store writes all of the piece in which its row ends. Past the allocation that is padding.
        if (!is_load && rows.shape)
            end = max(end, min((end + PIECE - 1) / PIECE * PIECE,
                               i64(load.far.base + load.far.size - address)));
        if (address && first < end)
            gpusan_touch(footprint, mode, address + first - load.far.base, end - first);
#pragma unroll 1
        for (u32 along = 0; goes_by_pieces && along < min(rows.length, LONGEST_COPY);
             along += PIECE) {
            i64 byte = rows.start + along;
            u32 bytes = min(rows.length - along, PIECE);
            u32 inside = address && byte >= 0 && byte < end ? min(end - byte, i64(bytes)) : 0;
            u64 near =
                swizzled(load.near_address + row * rows.pitch + along, swizzle) - load.near.base;
            u64 far = address + byte - load.far.base;
            if (has_cells && near < load.near.size && (is_load || inside))
                gpusan_start_work(load.thread, &load.near, near, bytes, &load.access);
            if (has_far_cells && inside) visit_global(load, near, far, inside);
            if (has_states) move_states(load, near, far, bytes, inside);
        }
        advance(rows, copy);
    }
}

// The object that a bad side was meant for, if it is still there.
INLINE Descriptor meant_object(const Directory *directory, u64 tag, u64 address) {
    const Descriptor *object =
        tag > UNKNOWN_TAG ? (const Descriptor *)(tag & ~PLAIN_TAG) : object_for(directory, address);
    if (object && object->role == WINDOW_ROLE) object = &((const Window *)object)->whole;
    return object && !object->is_freed ? *object : Descriptor{};
}

// A card ends the context at such a copy too, and nothing says how many bytes its barrier expects.
INLINE void refuse(const HopperThread *thread, u32 site, HopperRecord why, u64 value = 0,
                   u64 detail = 0) {
    report_hopper(thread, site, why, value, detail);
    const Directory *directory = thread->directory;
    await_publication(directory->table->log,
                      key_of(directory->launch, HOPPER << SITE_BITS | site, why, 0));
    __trap();
}

// All that a copy by an unknown map may write counts as written.
INLINE void assume_written(const HopperThread *thread, const BulkRequest *copy,
                           const Descriptor *tensor) {
    const Directory *directory = thread->directory;
    if (copy->form & TO_SHARED) {
        u64 address = in_own_block(directory, copy->to.address);
        Descriptor own = meant_object(directory, copy->to.tag, address);
        u32 ranks = copy->form & MULTICAST ? copy->ranks : 1u << rank_at(copy->to.address);
#pragma unroll 1
        for (u32 rank = 0; rank < blocks_per_cluster() && own.space == SHARED; rank++) {
            u32 *states = ranks >> rank & 1 ? (u32 *)in_block(own.init_shadow, rank) : nullptr;
#pragma unroll 1
            for (u64 at = address - own.base; states && at < own.size; at += 4) states[at / 4] = 0;
        }
    } else if (tensor->init_shadow) {
        auto &latest = directory->table->log->assumed_written;
        u64 *slot = &latest[tensor->id % (sizeof latest / sizeof(u64))];
        u64 key = (u64)directory->launch << 32 | tensor->id;
        if (load_fresh(slot) == key) return;
#pragma unroll 1
        for (u64 word = 0; word < (tensor->size + 3) / 4; word++) tensor->init_shadow[word] = 0;
        __threadfence();
        atomicExch(slot, key);
    }
}

// Finds a tensor copy's rows, or leaves their shape null. Says whether its coordinates are sound.
INLINE bool find_box(const HopperThread *thread, const BulkRequest *copy, CopyRows &rows) {
    const Directory *directory = thread->directory;
    bool is_load = copy->form & TO_SHARED;
    const BulkSide &side = is_load ? copy->from : copy->to;
    if (is_own(side.address) || side.address < MAP_BYTES) refuse(thread, side.site, NOT_A_MAP);
    if (side.address % MAP_ALIGNMENT) refuse(thread, side.site, ODD_MAP_ADDRESS);
    if (!gpusan_resolve(directory, side.site, UNKNOWN_TAG, side.address, PIECE, 0, MAP_BYTES, 0))
        refuse(thread, side.site, NOT_A_MAP);
    const u64 *map = (const u64 *)side.address;
    const TensorShape *shape = shape_of(copy, map);
    if (!shape) {
        const Descriptor *tensor = object_holding(directory, map[0]);
        if (!tensor) refuse(thread, side.site, NOT_A_MAP);
        report_hopper(thread, side.site, UNKNOWN_MAP);
        assume_written(thread, copy, tensor);
        return true;
    }
    if (shape->axes != copy->axes || !shape->is_im2col != !(copy->form & IM2COL))
        refuse(thread, side.site, OTHER_LAYOUT, shape->axes, shape->is_im2col);
    rows = rows_of_box(copy, shape, map[0]);
    bool is_negative = false, is_astray = false;
#pragma unroll 1
    for (u32 axis = 0; axis < copy->axes; axis++) {
        i64 at = coordinate(copy, axis);
        is_negative |= !is_load && at < 0;
        is_astray |= shape->is_im2col && axis > 0 && axis + 1 < copy->axes &&
                     (at < lower_corner(shape, axis) || at >= upper_corner(shape, axis));
    }
    HopperRecord why = is_astray                                                   ? OUTSIDE_CORNERS
                       : rows.start % PIECE                                        ? ODD_BOX_START
                       : (is_load ? copy->to : copy->from).address % BOX_ALIGNMENT ? ODD_BOX_ADDRESS
                                                                                   : NEGATIVE_STORE;
    if (why == NEGATIVE_STORE && !is_negative) return true;
    report_hopper(thread, side.site, why, rows.start);
    return false;
}

// Says whether the part of the box that is within its tensor is within the tensor's allocation too.
INLINE bool box_fits(const HopperThread *thread, const BulkRequest *copy, u32 site, u64 tag,
                     CopyRows &rows) {
    const Directory *directory = thread->directory;
    i64 first = max(rows.start, 0ll), end = min(rows.start + rows.length, rows.extent);
    bool is_tiled = !rows.shape->is_im2col;
    is_tiled ? seek_last(rows, copy) : rewind(rows, copy);
#pragma unroll 1
    for (u32 row = 0; first < end && row < (is_tiled ? 1 : rows.count); row++) {
        u64 address = row_address(rows, copy);
        advance(rows, copy);
        if (!address) continue;
        if (tag == INTEGER_TAG && !object_holding(directory, address + first)) {
            report(directory->table->log, directory->launch, BAD_ACCESS, site, NOWHERE, NO_OBJECT,
                   address + first);
            return false;
        }
        if (!gpusan_resolve(directory, site, tag, address + first, 1, 0, end - first, 0))
            return false;
    }
    return true;
}

// Sets how the copy ends, for the block of this rank.
INLINE AsyncAccess access_of(HopperThread *thread, const BulkRequest *copy, u32 rank) {
    bool is_load = copy->form & TO_SHARED, reduces = copy->form & REDUCES;
    CellClass kind = !is_load ? READ : reduces ? DEVICE_ATOMIC : UPDATE;
    AsyncAccess access = async_access((is_load ? copy->to : copy->from).race_site, kind, copy->time);
    access.needs_fence = !(copy->form & FROM_REGISTERS);
    if (!thread->block) return access;
    if (!is_load) {
        if (thread->stores + 1 < MOST_STORES) set_end(access, STORING, thread->stores + 1);
        return access;
    }
    const HopperBlock *block = in_block(thread->block, rank);
    u32 slot = wait_slot(copy->barrier), parity = EITHER_PARITY;
    // The counts are read first, so that they hold no wait for the phase that is then found.
    u32 counts[] = {waits_for(block, slot, 0), waits_for(block, slot, 1)};
    if (rank == own_rank() && !(copy->form & MULTICAST) && rank_at(copy->barrier) == rank)
        asm volatile("{.reg .pred p; mbarrier.test_wait.parity.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                     : "=r"(parity)
                     : "l"(in_own_block(thread->directory, copy->barrier))
                     : "memory");
    u32 count = parity == EITHER_PARITY ? counts[0] + counts[1] : parity ? counts[1] : counts[0];
    set_end(access, reduces ? REDUCING : LOADING, count & COUNT, slot, parity);
    return access;
}

// Says whether the copy may start.
EXPORT u32 gpusan_bulk_copy(HopperThread *thread, const BulkRequest *copy) {
    const Directory *directory = thread->directory;
    bool is_load = copy->form & TO_SHARED, is_sound = true;
    const BulkSide &near = is_load ? copy->to : copy->from, &far = is_load ? copy->from : copy->to;
    CopyRows rows = {nullptr, far.address, 1, copy->bytes, copy->bytes, 0, copy->bytes};
    u32 alignment = copy->form & FROM_REGISTERS ? copy->bytes : PIECE;
    u64 far_tag = far.tag;
    if (copy->form & TENSOR) {
        is_sound = find_box(thread, copy, rows);
        if (!rows.shape) return true;
        far_tag = gpusan_tag(directory, rows.address);
        is_sound = is_sound && box_fits(thread, copy, far.site, far_tag, rows);
    } else if (copy->bytes == 0) {
        return true;
    } else if (copy->bytes % alignment) {
        report_hopper(thread, near.site, ODD_SIZE, copy->bytes);
        is_sound = false;
    } else if (!(copy->form & FROM_REGISTERS)) {
        is_sound = gpusan_resolve(directory, far.site, far.tag, far.address, PIECE, 0, copy->bytes, 0);
    }
    u32 span = (rows.count - 1) * rows.pitch + rows.length;
    is_sound = is_sound &&
               gpusan_resolve_peer(thread, near.site, near.tag, near.address, alignment, 0, span, 0);
    u32 target = is_in_cluster(near.address) ? min(rank_at(near.address), 31u) : own_rank();
    u32 ranks = copy->form & MULTICAST ? copy->ranks & 0xffff : 1u << target;
    if (copy->form & MULTICAST && ranks)
        is_sound = is_sound && has_block(thread, near.site, 31 - __clz(ranks));
    else if (is_load && is_sound && rank_at(copy->barrier) != target)
        report_hopper(thread, near.site, BARRIER_ELSEWHERE);

    Shipment load = {thread, copy};
    load.is_skipped = !is_sound;
    load.near_address = in_own_block(directory, near.address);
    Descriptor own = meant_object(directory, near.tag, load.near_address);
    if (!(copy->form & FROM_REGISTERS)) load.far = meant_object(directory, far_tag, rows.address);
    if (!is_load && is_sound && thread->traits & SEEKS_RACES)
        thread->open_group = thread->stores + 1, thread->open_site = near.site,
        thread->open_object = own.id;
#pragma unroll 1
    for (ranks &= (1u << blocks_per_cluster()) - 1; ranks; ranks &= ranks - 1) {
        u32 rank = __ffs(ranks) - 1;
        load.near = rank == own_rank() ? own : variable_in_block(own, rank);
        if (is_sound) load.access = access_of(thread, copy, rank);
        gpusan_ship(&load, &rows);
        if (is_sound || !is_load) continue;
        // A skipped load gives zero.
#pragma unroll 1
        for (u64 at = load.near_address - own.base, end = min(at + span, own.size);
             own.space == SHARED && at < end; at++)
            *(u8 *)in_block(own.base + at, rank) = 0;
        __threadfence();
        asm volatile("mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(
                         u32(in_block(copy->barrier, rank))),
                     "r"(rows.count * rows.length)
                     : "memory");
    }
    // Whoever sees the bytes must see their shadows.
    if (own.init_shadow || own.race_shadow || !is_load) __threadfence();
    return is_sound;
}
