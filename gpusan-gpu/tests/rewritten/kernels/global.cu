// The inline checks of global memory: wide cells, vectors, shared reads and loaded pointers.
#include "case.h"

CASE(vectors_of_neighbours, 2, 32) {
    int4 own = ((int4 *)counting)[G];
    ((int4 *)fresh)[G] = own;
    __syncthreads();
    ((int4 *)zeros)[G] = ((int4 *)fresh)[G ^ 1];
}

CASE(vectors_that_differ_in_one_word, 1, 64) {
    ((int4 *)zeros)[T % 32] = make_int4(1, T, 3, 4); // data-race
}

CASE(vector_against_its_third_word, 1, 64) {
    if (T < 32) ((int4 *)zeros)[T] = make_int4(T, 1, 2, 3); // data-race
    if (T == 40) fresh[0] = zeros[four * 7 + 2];
}

CASE(pairs_beside_vectors, 1, 32) {
    if (T < 16) ((int4 *)zeros)[2 * T] = make_int4(T, 1, 2, 3);
    ((int2 *)zeros)[T / 2 * 4 + 2 + T % 2] = make_int2(T, 1);
}

CASE(vector_with_an_unwritten_word, 1, 32) {
    for (int word = 0; word < (T == 7 ? 3 : four); word++) fresh[4 * T + word] = word;
    __syncthreads();
    int4 all = ((int4 *)fresh)[31 - T]; // uninitialized-read
    zeros[T] = all.x + all.y + all.z + all.w;
}

CASE(bytes_of_all_but_one, 1, 64) {
    if (T != 22) ((char *)fresh)[T] = T;
    __syncthreads();
    if (T != 22) zeros[T] = ((char *)fresh)[T] + 1;
    if (T < 16) zeros[64 + T] = fresh[T] + 1; // uninitialized-read
}

CASE(all_blocks_read_and_an_inner_one_writes, 4, 32) {
    fresh[G] = zeros[0];
    __syncthreads();
    if (G == 64) zeros[0] = 1; // data-race
}

CASE(all_lanes_read_and_the_last_writes, 1, 32) {
    fresh[T] = zeros[0];
    if (T == 31) zeros[four - 4] = 1; // data-race
}

CASE(vectors_through_a_table, 2, 32) {
    int4 own = ((int4 *)table[0])[G];
    ((int4 *)table[1])[63 - G] = own;
}

CASE(vector_past_a_loaded_pointer, 1, 32) {
    ((int4 *)table[1])[33 + T] = make_int4(T, 1, 2, 3); // out-of-bounds
}

CASE(race_between_a_loaded_pointer_and_a_parameter, 1, 64) {
    if (T < 32) ((int4 *)table[1])[T] = make_int4(T, 1, 2, 3); // data-race
    if (T == 40) fresh[0] = zeros[four * 7 + 3];
}

CASE(pointer_to_either_space, 1, 32) {
    __shared__ int tile[32];
    int *either = T % 2 ? tile : fresh;
    if (T != 4) either[T] = T;
    __syncthreads();
    zeros[T] = either[T ^ 2] + 1; // uninitialized-read
}
