// A register-tiled product in f32: c[m][n] = a[m][k] * b[k][n].
// A block makes 128 x 128 results and a thread 8 x 8, from double-buffered shared tiles.
// m and n are multiples of 128, and k of 8.
constexpr int BM = 128, BN = 128, BK = 8, THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 2)
sgemm(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c, int n, int k) {
    // a's tile is transposed, and padded so that its stores meet no bank conflict.
    __shared__ __align__(16) float a_tiles[2][BK][BM + 4];
    __shared__ __align__(16) float b_tiles[2][BK][BN];
    const int t = threadIdx.x;
    const int a_row = t / 2, a_column = t % 2 * 4, b_row = t / 32, b_column = t % 32 * 4;
    a += (size_t)(blockIdx.y * BM + a_row) * k + a_column;
    b += (size_t)b_row * n + blockIdx.x * BN + b_column;

    float4 next_a, next_b;
    auto fetch = [&](int step) {
        next_a = *(const float4 *)(a + step * BK);
        next_b = *(const float4 *)(b + (size_t)step * BK * n);
    };
    auto stash = [&](int buffer) {
        a_tiles[buffer][a_column + 0][a_row] = next_a.x;
        a_tiles[buffer][a_column + 1][a_row] = next_a.y;
        a_tiles[buffer][a_column + 2][a_row] = next_a.z;
        a_tiles[buffer][a_column + 3][a_row] = next_a.w;
        *(float4 *)&b_tiles[buffer][b_row][b_column] = next_b;
    };
    fetch(0);
    stash(0);
    __syncthreads();

    // A thread's results are four squares of 4 x 4, half a tile apart.
    const int row = t / 16 * 4, column = t % 16 * 4, steps = k / BK;
    float sums[8][8] = {};
    for (int step = 0; step < steps; step++) {
        const int buffer = step % 2;
        if (step + 1 < steps) fetch(step + 1);
#pragma unroll
        for (int p = 0; p < BK; p++) {
            __align__(16) float left[8], right[8];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                *(float4 *)&left[half * 4] = *(const float4 *)&a_tiles[buffer][p][half * BM / 2 + row];
                *(float4 *)&right[half * 4] = *(const float4 *)&b_tiles[buffer][p][half * BN / 2 + column];
            }
#pragma unroll
            for (int i = 0; i < 8; i++)
#pragma unroll
                for (int j = 0; j < 8; j++) sums[i][j] += left[i] * right[j];
        }
        if (step + 1 < steps) stash(buffer ^ 1);
        __syncthreads();
    }

    c += (size_t)(blockIdx.y * BM + row) * n + blockIdx.x * BN + column;
#pragma unroll
    for (int i = 0; i < 8; i++)
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float *four = &sums[i][half * 4];
            float *to = c + (size_t)(i / 4 * BM / 2 + i % 4) * n + half * BN / 2;
            *(float4 *)to = make_float4(four[0], four[1], four[2], four[3]);
        }
}
