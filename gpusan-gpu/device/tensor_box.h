// Finds a tensor map's shape, and walks over the rows of a box.
//
// NVIDIA does not publish a map's layout, beyond what its compiler shows: the address comes first.
// So the rest is only a key, under which the host has kept what the driver was told.
#pragma once
#include "common.h"

typedef long long i64;

const u32 MAP_BYTES = 128, MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128;

INLINE const TensorShape *shape_of(const BulkRequest *copy, const u64 *map) {
    u64 key = 0;
#pragma unroll
    for (u32 word = 1; word < MAP_BYTES / 8; word++) {
        key = (key ^ (map[word] & (word == 1 ? ~MAP_LOOSE_BIT : ~0ull))) * MAP_KEY_FACTOR;
        key ^= key >> 32;
    }
    const TensorShape *first = copy->shapes;
    u32 length = copy->shape_count;
    if (length == 0) return nullptr;
    while (length > 1) {
        u32 half = length / 2;
        if (first[half].key <= key) first += half;
        length -= half;
    }
    return first->key == key ? first : nullptr;
}

// The rows of a copy. One that is no tensor's has a single row, which lies wholly inside.
struct CopyRows {
    const TensorShape *shape;
    u64 address;
    u32 count, length;
    // From a row's start in shared memory to the next one's.
    u32 pitch;
    // Where the box starts in a row of the tensor, and the bytes that such a row has.
    i64 start, extent;
    i64 position[TENSOR_AXES];
};

INLINE i64 coordinate(const BulkRequest *copy, u32 axis) { return int(copy->coordinates[axis]); }

// The first position of `im2col` along an axis of the image, and the one after its last.
INLINE i64 lower_corner(const TensorShape *shape, u32 axis) {
    return int(shape->corners[0][axis - 1]);
}

INLINE i64 upper_corner(const TensorShape *shape, u32 axis) {
    return shape->extents[axis] + int(shape->corners[1][axis - 1]);
}

INLINE void rewind(CopyRows &rows, const BulkRequest *copy) {
#pragma unroll 1
    for (u32 axis = 1; axis < copy->axes; axis++) rows.position[axis] = coordinate(copy, axis);
}

INLINE CopyRows rows_of_box(const BulkRequest *copy, const TensorShape *shape, u64 address) {
    u32 element = shape->element_bytes, length = shape->box_sizes[0] * element;
    u32 count = shape->is_im2col ? shape->box_sizes[1] : 1;
#pragma unroll 1
    for (u32 axis = 1; axis < shape->axes && !shape->is_im2col; axis++)
        count *= (shape->box_sizes[axis] + shape->steps[axis] - 1) / shape->steps[axis];
    // A row that is shorter than the swizzle's span still takes a whole one.
    return {shape,
            address,
            count,
            length,
            max(length, PIECE << shape->swizzle),
            coordinate(copy, 0) * element,
            i64(shape->extents[0] * element)};
}

// The address of the present row's element 0, or zero for a row outside the tensor.
INLINE u64 row_address(const CopyRows &rows, const BulkRequest *copy) {
    u64 address = rows.address;
#pragma unroll 1
    for (u32 axis = 1; axis < copy->axes; axis++) {
        bool is_moved = copy->form & IM2COL && axis + 1 < copy->axes;
        u64 index = rows.position[axis] + (is_moved ? copy->offsets[axis - 1] : 0);
        if (index >= rows.shape->extents[axis]) return 0;
        address += index * rows.shape->strides[axis];
    }
    return address;
}

INLINE void advance(CopyRows &rows, const BulkRequest *copy) {
    const TensorShape *shape = rows.shape;
#pragma unroll 1
    for (u32 axis = 1; axis < copy->axes; axis++) {
        rows.position[axis] += shape->steps[axis];
        if (axis + 1 == copy->axes) return;
        i64 first = shape->is_im2col ? lower_corner(shape, axis) : coordinate(copy, axis);
        i64 end = shape->is_im2col ? upper_corner(shape, axis) : first + shape->box_sizes[axis];
        if (rows.position[axis] < end) return;
        rows.position[axis] = first;
    }
}

// Goes to the row of a tiled box that has the highest address in the tensor, if any lies there.
INLINE void seek_last(CopyRows &rows, const BulkRequest *copy) {
    const TensorShape *shape = rows.shape;
#pragma unroll 1
    for (u32 axis = 1; axis < copy->axes; axis++) {
        i64 first = coordinate(copy, axis), step = shape->steps[axis];
        i64 room = min(i64(shape->box_sizes[axis]), i64(shape->extents[axis]) - first);
        rows.position[axis] = room > 0 ? first + u32(room - 1) / u32(step) * step : -1;
    }
}

// Permutes the pieces of each span of `16 << mode` bytes by the number of its 128-byte line.
INLINE u64 swizzled(u64 address, u32 mode, u32 first_line = 0) {
    return address ^ ((u32(address >> 7) - first_line) & ((1 << mode) - 1)) << 4;
}
