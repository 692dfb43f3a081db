// What the inline race checks of global memory leave undecided. src/emit/global_races.rs writes those.
#pragma once
#include "races.h"

// As `gpusan_access_global`, for a caller that has found the cell.
EXPORT void gpusan_access_cell(Log *log, u32 launch, u32 traits, u64 *cell, u32 object, u64 offset,
                               u32 own, u32 when, u32 value) {
    access<GLOBAL>({log, launch, object, offset, traits}, cell - offset / 4, {own, when}, value);
}

// Compares a write with the access that it has displaced from a cell.
EXPORT void gpusan_compare_cells(Log *log, u32 launch, u32 traits, u32 object, u64 offset, u32 own,
                                 u32 when, u64 old) {
    races<GLOBAL>({log, launch, object, offset, traits}, unpack(old), {own, when});
}
