// The sm_80 instructions that the kernels here share. It stands in for cuda_bf16.h and
// cuda_pipeline.h, so that NVRTC needs no toolkit headers.
#pragma once

typedef unsigned short bf16;
constexpr unsigned FULL_WARP = 0xffffffffu;

__device__ inline unsigned pack_bf16(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline float2 unpack_bf16(unsigned pair) {
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
}

// Each reduces over groups of LANES neighbours, and gives all of them the result.
template <int LANES = 32> __device__ float warp_sum(float v) {
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) v += __shfl_xor_sync(FULL_WARP, v, step);
    return v;
}

template <int LANES = 32> __device__ float warp_max(float v) {
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) v = fmaxf(v, __shfl_xor_sync(FULL_WARP, v, step));
    return v;
}

__device__ inline unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// Starts a copy of 16 bytes to shared memory, or of zeros if the source is not valid.
__device__ inline void copy_async(uint4 *to, const void *from, bool valid = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

__device__ inline void load_matrices(unsigned (&r)[4], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

__device__ inline void load_matrices_transposed(unsigned (&r)[4], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// c (16 x 8) += a (16 x 16) * b (16 x 8)
__device__ inline void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A tile of bf16 in shared memory. Its rows are cut into 16-byte chunks, which are swizzled so that
// ldmatrix meets no bank conflict.
template <int ROWS, int COLUMNS> struct Tile {
    static constexpr int CHUNKS = COLUMNS / 8;
    uint4 chunks[ROWS * CHUNKS];

    __device__ uint4 *at(int row, int chunk) {
        return &chunks[row * CHUNKS + (chunk ^ (row / (8 / CHUNKS) % CHUNKS))];
    }

    // The whole block starts to copy a tile in. Rows from `valid_rows` on become zeros.
    template <int THREADS> __device__ void fill(const bf16 *from, int stride, int valid_rows = ROWS) {
#pragma unroll
        for (int round = 0; round < ROWS * CHUNKS / THREADS; round++) {
            int i = round * THREADS + threadIdx.x, row = i / CHUNKS, chunk = i % CHUNKS;
            bool valid = row < valid_rows;
            copy_async(at(row, chunk), from + (size_t)(valid ? row : 0) * stride + chunk * 8, valid);
        }
    }
};
