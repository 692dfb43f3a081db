// The functions that instrumented kernels call. scripts/build-device-code compiles them to
// checks.ptx.
#include "barriers.h"
#include "bounds.h"
#include "bulk.h"
#include "global_races.h"
#include "heap.h"
#include "init.h"
#include "products.h"
#include "races.h"
#include "stack.h"
#include "warps.h"
