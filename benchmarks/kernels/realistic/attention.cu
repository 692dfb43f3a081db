// Causal attention in one pass, with an online softmax and both products on tensor cores.
// q, k, v and out are [heads][length][64] in bf16, and length is a multiple of 64.
// A block takes 64 queries, 16 for each warp. Keys and values arrive through a double buffer.
#include "primitives.cuh"

constexpr int DIM = 64, TILE = 64, THREADS = 128;

extern "C" __global__ void __launch_bounds__(THREADS)
attention(const bf16 *__restrict__ q, const bf16 *__restrict__ k, const bf16 *__restrict__ v,
          bf16 *__restrict__ out, int length, float scale) {
    __shared__ Tile<TILE, DIM> q_tile, k_tiles[2], v_tiles[2];
    const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16;
    // The blocks with the most keys to visit go first.
    const int diagonal = gridDim.x - 1 - blockIdx.x;
    const size_t head = (size_t)blockIdx.y * length * DIM, queries = head + diagonal * TILE * DIM;
    const float minus_infinity = __uint_as_float(0xff800000u), to_base_2 = scale * 1.44269504f;

    auto prefetch = [&](int step) {
        k_tiles[step % 2].fill<THREADS>(k + head + step * TILE * DIM, DIM);
        v_tiles[step % 2].fill<THREADS>(v + head + step * TILE * DIM, DIM);
        commit_copies();
    };
    q_tile.fill<THREADS>(q + queries, DIM);
    commit_copies();
    prefetch(0);
    wait_for_copies<1>();
    __syncthreads();
    unsigned query[DIM / 16][4];
#pragma unroll
    for (int d = 0; d < DIM / 16; d++) load_matrices(query[d], q_tile.at(warp_row + lane % 16, d * 2 + lane / 16));

    // Four neighbouring lanes share two rows, which lie eight apart.
    float sums[DIM / 8][4] = {}, top[2] = {minus_infinity, minus_infinity}, total[2] = {};
    for (int step = 0; step <= diagonal; step++) {
        wait_for_copies<0>();
        __syncthreads();
        if (step < diagonal) prefetch(step + 1);

        float scores[TILE / 8][4] = {};
#pragma unroll
        for (int d = 0; d < DIM / 16; d++)
#pragma unroll
            for (int j = 0; j < TILE / 16; j++) {
                unsigned key[4];
                load_matrices(key, k_tiles[step % 2].at(j * 16 + lane / 16 * 8 + lane % 8, d * 2 + lane / 8 % 2));
                mma(scores[2 * j], query[d], key[0], key[1]);
                mma(scores[2 * j + 1], query[d], key[2], key[3]);
            }
        if (step == diagonal) {
#pragma unroll
            for (int j = 0; j < TILE / 8; j++)
#pragma unroll
                for (int e = 0; e < 4; e++)
                    if (j * 8 + lane % 4 * 2 + e % 2 > warp_row + lane / 4 + e / 2 * 8) scores[j][e] = minus_infinity;
        }

#pragma unroll
        for (int r = 0; r < 2; r++) {
            float new_top = top[r];
#pragma unroll
            for (int j = 0; j < TILE / 8; j++) new_top = fmaxf(new_top, fmaxf(scores[j][2 * r], scores[j][2 * r + 1]));
            new_top = warp_max<4>(new_top);
            const float shrink = exp2f((top[r] - new_top) * to_base_2);
            top[r] = new_top;
            total[r] *= shrink;
#pragma unroll
            for (int e = 2 * r; e < 2 * r + 2; e++) {
#pragma unroll
                for (int d = 0; d < DIM / 8; d++) sums[d][e] *= shrink;
#pragma unroll
                for (int j = 0; j < TILE / 8; j++) {
                    scores[j][e] = exp2f((scores[j][e] - new_top) * to_base_2);
                    total[r] += scores[j][e];
                }
            }
        }

        // The first product's result has the layout of the second one's left operand.
#pragma unroll
        for (int j = 0; j < TILE / 16; j++) {
            const float *low = scores[2 * j], *high = scores[2 * j + 1];
            const unsigned weights[4] = {pack_bf16(low[0], low[1]), pack_bf16(low[2], low[3]),
                                         pack_bf16(high[0], high[1]), pack_bf16(high[2], high[3])};
#pragma unroll
            for (int d = 0; d < DIM / 16; d++) {
                unsigned value[4];
                load_matrices_transposed(value, v_tiles[step % 2].at(j * 16 + lane % 16, d * 2 + lane / 16));
                mma(sums[2 * d], weights, value[0], value[1]);
                mma(sums[2 * d + 1], weights, value[2], value[3]);
            }
        }
    }

    // Each warp passes its results through its own rows of q's tile, to store 16 bytes a lane.
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float inverse = 1.0f / warp_sum<4>(total[r]);
#pragma unroll
        for (int d = 0; d < DIM / 8; d++) {
            unsigned *chunk = (unsigned *)q_tile.at(warp_row + lane / 4 + r * 8, d);
            chunk[lane % 4] = pack_bf16(sums[d][2 * r] * inverse, sums[d][2 * r + 1] * inverse);
        }
    }
    __syncwarp();
#pragma unroll
    for (int round = 0; round < 4; round++) {
        const int row = warp_row + round * 4 + lane / 8;
        ((uint4 *)(out + queries + row * DIM))[lane % 8] = *q_tile.at(row, lane % 8);
    }
}
