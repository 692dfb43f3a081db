// Copies and sets bytes that the driver's own calls refuse to touch. scripts/build-device-code
// compiles it to bytes.ptx.
typedef unsigned char u8;
typedef unsigned long long u64;

// Copies rows, or if `from` is null fills them with `pattern`, which repeats every four bytes.
extern "C" __global__ void gpusan_bytes(u8 *to, u64 to_pitch, const u8 *from, u64 from_pitch,
                                        u64 pattern, u64 width, u64 height) {
    u64 stride = (u64)gridDim.x * blockDim.x;
    for (u64 index = blockIdx.x * blockDim.x + threadIdx.x; index < width * height;
         index += stride) {
        u64 row = height == 1 ? 0 : index / width, column = index - row * width;
        to[row * to_pitch + column] =
            from ? from[row * from_pitch + column] : pattern >> column % 4 * 8;
    }
}
