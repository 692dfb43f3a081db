#include "case.h"

CASE(fill, 1, 1) {
    ((char *)fresh)[T] = T;
}

CASE(consume, 1, 1) {
    zeros[T] = ((char *)fresh)[T] * 3;
}
