// The functions that rewritten kernels call. scripts/build-device-code compiles them to checks.ptx.
#include "bounds.h"
#include "races.h"
#include "states.h"
#include "warps.h"
