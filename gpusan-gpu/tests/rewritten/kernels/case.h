// A case is a kernel with its launch. A comment that names a kind marks where that must be found.
//
// Each buffer has 256 ints. `counting` holds 0, 1, 2 and so on, and `fresh` is unwritten. `table`
// points to `counting` and `zeros`. There are 260 bytes of dynamic shared memory.
#define CASE(name, blocks, threads)                                                               \
    extern "C" __global__ void name(int *counting, int *zeros, int *fresh, int *freed, int **table, \
                                    int *null, long long four)

#define T int(threadIdx.x)
#define G int(blockIdx.x * blockDim.x + threadIdx.x)
