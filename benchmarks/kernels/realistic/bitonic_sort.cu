// Sorts each row in shared memory, and gives the keys' original columns too.
// A block takes a row of up to 1,024 keys, two for each thread. Equal keys keep their order.
constexpr int SLOTS = 1024, THREADS = SLOTS / 2;

extern "C" __global__ void __launch_bounds__(THREADS)
bitonic_sort(const unsigned *__restrict__ in, unsigned *__restrict__ out, int *__restrict__ order, int width) {
    __shared__ unsigned keys[SLOTS];
    __shared__ int columns[SLOTS];
    const size_t row = (size_t)blockIdx.x * width;
    for (int i = threadIdx.x; i < SLOTS; i += THREADS) {
        keys[i] = i < width ? in[row + i] : 0xffffffffu;
        columns[i] = i;
    }

#pragma unroll 1
    for (int size = 2; size <= SLOTS; size *= 2) {
        const bool descending = threadIdx.x & (size / 2);
        for (int stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            const int low = 2 * threadIdx.x - (threadIdx.x & (stride - 1)), high = low + stride;
            const unsigned low_key = keys[low], high_key = keys[high];
            const int low_column = columns[low], high_column = columns[high];
            const bool greater = low_key > high_key || (low_key == high_key && low_column > high_column);
            if (greater != descending) {
                keys[low] = high_key;
                keys[high] = low_key;
                columns[low] = high_column;
                columns[high] = low_column;
            }
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < width; i += THREADS) {
        out[row + i] = keys[i];
        order[row + i] = columns[i];
    }
}
