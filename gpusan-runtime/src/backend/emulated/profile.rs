//! What the emulated device says of itself: the limits of a typical card of its architecture.

use cudarc::driver::sys::CUdevice_attribute as Attribute;

use super::arrays;
use crate::error::{Result, require};
use crate::model::launch::{BLOCK_SIZE, BLOCK_THREADS, GRID_SIZE, REGISTERS};

pub const MEMORY_BYTES: u64 = 40 << 30;
pub const WARP_SIZE: u32 = 32;
pub const CLOCK_KHZ: u32 = 1_000_000;
/// The shared memory that a block may have without raising its kernel's limit.
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub const CONSTANT_BYTES: u64 = 64 << 10;
/// Half a MiB, less what the driver keeps for itself.
const LARGEST_STACK: u64 = (512 << 10) - 576;
pub const LONGEST_PITCH: u64 = i32::MAX as u64;
pub const TEXTURE_ALIGNMENT: u64 = 512;
/// The greatest and the least priority of a stream.
pub const PRIORITIES: (i32, i32) = (-5, 0);

pub fn uuid(device: u32) -> [u8; 16] {
    let mut bytes = *b"gpusan device 0\0";
    bytes[14] += device as u8;
    bytes
}

#[derive(Clone, Copy)]
pub struct Profile {
    pub arch: u32,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    pub shared_per_multiprocessor: u32,
    pub shared_per_block: u32,
    /// What the system takes of each block's shared memory.
    pub reserved_shared: u32,
    /// The named barriers that a multiprocessor's blocks share, if they can run out.
    pub barriers: Option<u32>,
}

impl Profile {
    pub fn new(arch: u32) -> Self {
        let (multiprocessors, threads, blocks, shared_kib, block_kib) = match arch {
            ..70 => (56, 2048, 32, 64, 48),
            70..75 => (80, 2048, 32, 96, 96),
            75..80 => (40, 1024, 16, 64, 64),
            80..86 => (108, 2048, 32, 164, 163),
            87 => (16, 1536, 16, 164, 163),
            86..89 => (82, 1536, 16, 100, 99),
            89 => (128, 1536, 24, 100, 99),
            90..100 => (132, 2048, 32, 228, 227),
            101 => (20, 1536, 24, 228, 227),
            100..110 => (148, 2048, 32, 228, 227),
            110..120 => (20, 1536, 24, 228, 227),
            120.. => (170, 1536, 24, 100, 99),
        };
        Self {
            arch,
            multiprocessors,
            threads_per_multiprocessor: threads,
            blocks_per_multiprocessor: blocks,
            shared_per_multiprocessor: shared_kib << 10,
            shared_per_block: block_kib << 10,
            reserved_shared: if arch >= 80 { 1024 } else { 0 },
            barriers: (arch >= 90).then_some(if blocks == 32 { 64 } else { blocks }),
        }
    }

    /// The stack that each thread gets if it needs so many bytes. Every thread that the device can hold gets one.
    pub fn stack_for(&self, bytes: u64) -> Result<u64> {
        require!(
            bytes <= LARGEST_STACK,
            "a thread needs {bytes} bytes of stack, and the limit is {LARGEST_STACK}"
        );
        let threads = u64::from(self.multiprocessors * self.threads_per_multiprocessor);
        require!(
            CUDA_ERROR_OUT_OF_MEMORY: bytes * threads <= MEMORY_BYTES,
            "{bytes} bytes of stack for each of the device's {threads} threads do not fit in its memory"
        );
        Ok(bytes.next_multiple_of(16))
    }

    pub fn name(&self) -> String {
        format!("gpusan emulated sm_{}", self.arch)
    }

    /// A feature that the runtime lacks reads as unsupported, so that programs avoid it.
    pub fn attribute(&self, number: u32, device: u32) -> Option<i32> {
        use Attribute::*;
        if !(1..CU_DEVICE_ATTRIBUTE_MAX as u32).contains(&number) {
            return None;
        }
        // SAFETY: the attributes are numbered from 1 without a gap.
        let value = match unsafe { std::mem::transmute::<u32, Attribute>(number) } {
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => BLOCK_THREADS,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => BLOCK_SIZE[0],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => BLOCK_SIZE[1],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => BLOCK_SIZE[2],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => GRID_SIZE[0],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => GRID_SIZE[1],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => GRID_SIZE[2],
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => DEFAULT_SHARED_BYTES,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => self.shared_per_block,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
                self.shared_per_multiprocessor
            }
            CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => self.reserved_shared,
            CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => CONSTANT_BYTES as u32,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => WARP_SIZE,
            CU_DEVICE_ATTRIBUTE_MAX_PITCH => LONGEST_PITCH as u32,
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
            | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => REGISTERS,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => self.multiprocessors,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => self.threads_per_multiprocessor,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => self.blocks_per_multiprocessor,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => self.arch / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => self.arch % 10,
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE | CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => CLOCK_KHZ,
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 5120,
            CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
            | CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED => (self.arch >= 90).into(),
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 40 << 20,
            CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT => 3,
            CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
            CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT | CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT => {
                TEXTURE_ALIGNMENT as u32
            }
            CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT => arrays::PITCH_ALIGNMENT as u32,
            CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID | CU_DEVICE_ATTRIBUTE_NUMA_ID => return Some(-1),
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device,
            CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
            | CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
            | CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
            | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
            | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
            | CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR
            | CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT => 1,
            _ => arrays::limit(number).unwrap_or(0),
        };
        Some(value as i32)
    }
}
