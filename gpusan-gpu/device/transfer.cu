// Follows a copy or memset in the shadows. scripts/build-device-code compiles it to transfer.ptx.
#include "common.h"

// Gives rows of one allocation the state of another's, or marks them written if `from` is null.
extern "C" __global__ void gpusan_transfer(u8 *to, u64 to_offset, u64 to_pitch, const u8 *from,
                                           u64 from_offset, u64 from_pitch, u64 width, u64 height) {
    u64 row_words = width / 4 + 2, stride = (u64)gridDim.x * blockDim.x;
    for (u64 index = blockIdx.x * blockDim.x + threadIdx.x; index < row_words * height;
         index += stride) {
        u64 row = height == 1 ? 0 : index / row_words;
        u64 start = to_offset + row * to_pitch, word = start / 4 + (index - row * row_words);
        u32 bytes = 0, unwritten = 0;
        for (u32 byte = 0; byte < 4; byte++) {
            u64 column = word * 4 + byte - start, source = from_offset + row * from_pitch + column;
            if (column >= width) continue;
            bytes |= 1 << byte;
            if (from) unwritten |= (from[source / 4] >> source % 4 & 1) << byte;
        }
        set_bytes(to, word, bytes, unwritten);
    }
}
