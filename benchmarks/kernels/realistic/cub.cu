// CUB's device-wide algorithms launch their own kernels from host code, so nvcc builds this file
// into a library. Each function has CUB's convention: with no scratch it only says how much it needs.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

extern "C" int cub_scan(void *scratch, size_t *scratch_bytes, const unsigned *in, unsigned *out, int n) {
    return cub::DeviceScan::InclusiveSum(scratch, *scratch_bytes, in, out, n);
}

extern "C" int cub_sort(void *scratch, size_t *scratch_bytes, const unsigned *in, unsigned *out, int n) {
    return cub::DeviceRadixSort::SortKeys(scratch, *scratch_bytes, in, out, n);
}
