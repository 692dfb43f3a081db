// What `doctor` runs. With one thread too many, the kernel writes past its 32 numbers.
extern "C" __global__ void fill(int *numbers) {
    numbers[threadIdx.x] = 7; // the planted fault
}

#ifndef __CUDACC_RTC__
#include <cstdio>
#include <cstdlib>

int main(int, char **arguments) {
    int *numbers, last = 0;
    cudaMalloc(&numbers, 32 * sizeof(int));
    fill<<<1, atoi(arguments[1])>>>(numbers);
    cudaMemcpy(&last, numbers + 31, sizeof(int), cudaMemcpyDeviceToHost);
    cudaFree(numbers);
    cudaError_t error = cudaGetLastError();
    if (error) fprintf(stderr, "%s\n", cudaGetErrorName(error));
    return last != 7;
}
#endif
