#include "case.h"

CASE(fill, 1, 1) {
    ((char *)fresh)[T] = T;
}

CASE(consume, 1, 1) {
    zeros[T] = ((char *)fresh)[T] * 3;
}

struct Pointers {
    int *all[3];
};

extern "C" __global__ void store_through_a_table_of_parameters(Pointers table) {
    table.all[2 - blockIdx.x][0] = T;
}
