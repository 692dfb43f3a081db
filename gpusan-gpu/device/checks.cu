// The functions that rewritten kernels call. scripts/build-device-code compiles them to checks.ptx.
#include "barriers.h"
#include "bounds.h"
#include "heap.h"
#include "races.h"
#include "states.h"
#include "warps.h"
