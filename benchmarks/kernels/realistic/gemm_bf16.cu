// A linear layer on tensor cores: out[m][n] = x[m][k] * weight[n][k]' + bias[n].
// A block of eight warps makes 128 x 128 results, through a three-stage cp.async pipeline.
// n is a multiple of 128 and k of 32; m is free.
#include "primitives.cuh"

constexpr int BM = 128, BN = 128, BK = 32, STAGES = 3, THREADS = 256;
constexpr int WARP_M = 64, WARP_N = 32;

extern "C" __global__ void __launch_bounds__(THREADS)
gemm_bf16(const bf16 *__restrict__ x, const bf16 *__restrict__ weight, const float *__restrict__ bias,
          bf16 *__restrict__ out, int m, int n, int k) {
    __shared__ Tile<BM, BK> x_tiles[STAGES];
    __shared__ Tile<BN, BK> weight_tiles[STAGES];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int block_row = blockIdx.y * BM, block_column = blockIdx.x * BN;
    const int warp_row = warp / 4 * WARP_M, warp_column = warp % 4 * WARP_N;
    const int steps = k / BK;
    x += (size_t)block_row * k;
    weight += (size_t)block_column * k;

    // Past the last step the group is empty, which keeps the count of pending groups constant.
    auto prefetch = [&](int step) {
        if (step < steps) {
            x_tiles[step % STAGES].fill<THREADS>(x + step * BK, k, m - block_row);
            weight_tiles[step % STAGES].fill<THREADS>(weight + step * BK, k);
        }
        commit_copies();
    };
#pragma unroll
    for (int step = 0; step < STAGES - 1; step++) prefetch(step);

    float sums[WARP_M / 16][WARP_N / 8][4] = {};
    for (int step = 0; step < steps; step++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        prefetch(step + STAGES - 1);
        const int stage = step % STAGES;
#pragma unroll
        for (int chunk = 0; chunk < BK / 8; chunk += 2) {
            unsigned a[WARP_M / 16][4], b[WARP_N / 16][4];
#pragma unroll
            for (int i = 0; i < WARP_M / 16; i++)
                load_matrices(a[i], x_tiles[stage].at(warp_row + i * 16 + lane % 16, chunk + lane / 16));
#pragma unroll
            for (int j = 0; j < WARP_N / 16; j++) {
                int row = warp_column + j * 16 + lane / 16 * 8 + lane % 8;
                load_matrices(b[j], weight_tiles[stage].at(row, chunk + lane / 8 % 2));
            }
#pragma unroll
            for (int i = 0; i < WARP_M / 16; i++)
#pragma unroll
                for (int j = 0; j < WARP_N / 8; j++)
                    mma(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
    }

#pragma unroll
    for (int j = 0; j < WARP_N / 8; j++) {
        const int column = block_column + warp_column + j * 8 + lane % 4 * 2;
        const float2 shift = *(const float2 *)(bias + column);
#pragma unroll
        for (int i = 0; i < WARP_M / 8; i++) {
            const int row = block_row + warp_row + i * 8 + lane / 4;
            const float *pair = &sums[i / 2][j][i % 2 * 2];
            if (row < m)
                *(unsigned *)(out + (size_t)row * n + column) = pack_bf16(pair[0] + shift.x, pair[1] + shift.y);
        }
    }
}
