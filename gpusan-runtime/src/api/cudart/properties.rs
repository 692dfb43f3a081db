//! `cudaDeviceProp`, whose layout changed between CUDA 12 and 13.

use cudarc::driver::sys::CUdevice_attribute::{self as Attribute, *};

use crate::backend::emulated::profile::{MEMORY_BYTES, Profile, uuid};

enum Property {
    Int(Attribute),
    Size(Attribute),
    /// An `int` that CUDA 13 dropped.
    Until13(Attribute),
    /// An `int` for the attribute with each of these numbers.
    Numbered(&'static [u32]),
    /// So many `int`s of features that the device lacks.
    Zeros(usize),
    Memory,
}

use Property::{Int, Memory, Numbered, Size, Until13, Zeros};

/// The fields after the name and the identifiers. The rest of the structure is zero.
const FIELDS: &[Property] = &[
    Memory,
    Size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
    Int(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK),
    Int(CU_DEVICE_ATTRIBUTE_WARP_SIZE),
    Size(CU_DEVICE_ATTRIBUTE_MAX_PITCH),
    Int(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
    Int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X),
    Int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
    Int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z),
    Int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
    Int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
    Int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z),
    Until13(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
    Size(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY),
    Int(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
    Int(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
    Size(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT),
    Size(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT),
    Until13(CU_DEVICE_ATTRIBUTE_GPU_OVERLAP),
    Int(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
    Until13(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT),
    Int(CU_DEVICE_ATTRIBUTE_INTEGRATED),
    Int(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY),
    Until13(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE),
    Int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH),
    Int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH),
    Until13(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH),
    // The other limits of textures, and those of surfaces.
    Numbered(&[
        22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54,
    ]),
    Numbered(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),
    Size(CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT),
    Int(CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS),
    Zeros(1),
    Int(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
    Zeros(3),
    Int(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
    Int(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING),
    Until13(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
    Int(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
    Int(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
    Zeros(1),
    Int(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
    Int(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED),
    Int(CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED),
    Int(CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED),
    Size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    Int(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
    Int(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
    Zeros(3),
    Until13(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
    Int(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS),
    Int(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
    Int(CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED),
    Int(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    Int(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
    Until13(CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH),
    Size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    Zeros(2),
    Int(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
    Zeros(1),
    Size(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK),
    Int(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED),
    Zeros(3),
    Int(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
];

const NAME_BYTES: usize = 256;
/// A local identifier and its mask, which only Windows has.
const LUID_BYTES: usize = 12;

pub fn properties(profile: &Profile, device: u32, cuda_major: u32) -> Vec<u8> {
    let mut bytes = profile.name().into_bytes();
    bytes.resize(NAME_BYTES, 0);
    bytes.extend(uuid(device).into_iter().chain([0; LUID_BYTES]));
    let mut push = |field: &[u8], alignment: usize| {
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        bytes.extend(field);
    };
    let value = |attribute: Attribute| profile.attribute(attribute as u32, device).unwrap_or(0);
    for field in FIELDS {
        match *field {
            Until13(_) if cuda_major >= 13 => {}
            Int(attribute) | Until13(attribute) => push(&value(attribute).to_le_bytes(), 4),
            Size(attribute) => push(&i64::from(value(attribute)).to_le_bytes(), 8),
            Numbered(all) => all.iter().for_each(|&number| {
                push(&profile.attribute(number, device).unwrap_or(0).to_le_bytes(), 4)
            }),
            Zeros(count) => push(&vec![0; 4 * count], 4),
            Memory => push(&MEMORY_BYTES.to_le_bytes(), 8),
        }
    }
    bytes.resize(if cuda_major >= 13 { 1008 } else { 1032 }, 0);
    bytes
}
