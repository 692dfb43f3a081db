//! gpusan's own work in one of the program's contexts, which neither waits for the program's
//! streams nor breaks its captures.

use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUdevice_attribute as DeviceAttribute, CUlaunchConfig};
use gpusan_gpu::{Code, DeviceError, Dispatch};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::real::{self, DriverCode, DriverResult, get};
use crate::error;
use crate::model::kernel::attribute;
use crate::model::launch::LaunchAttribute;
use crate::model::{ContextId, FunctionHandle, ModuleId, PoolId, StreamId};
use crate::os::mapping;

const NOT_READY: error::Code = error::Code::CUDA_ERROR_NOT_READY;
const NON_BLOCKING: u32 = 1;
const RELAXED_CAPTURE: u32 = 2;

/// Makes a context current, and lets the thread make any call during a capture, until it is dropped.
pub struct Entered {
    capture_mode: u32,
}

pub fn enter(context: ContextId) -> DriverResult<Entered> {
    real::cuCtxPushCurrent_v2(context)?;
    let mut entered = Entered { capture_mode: RELAXED_CAPTURE };
    real::cuThreadExchangeStreamCaptureMode(&mut entered.capture_mode).map(|()| entered)
}

impl Drop for Entered {
    fn drop(&mut self) {
        _ = real::cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
        _ = get(real::cuCtxPopCurrent_v2);
    }
}

pub struct Private {
    context: ContextId,
    pub stream: StreamId,
    /// `None` on a device without pools, where a free waits for the whole context.
    pool: Option<PoolId>,
    /// 90 for `sm_90`.
    pub arch: u32,
    shared_bytes_per_block: u32,
    modules: Mutex<FxHashMap<Code, ModuleId>>,
    /// The address and length of each piece of host memory.
    mapped: Mutex<Vec<(u64, usize)>>,
}

impl Private {
    pub fn new(context: ContextId) -> DriverResult<Self> {
        use DeviceAttribute::*;
        let _entered = enter(context)?;
        let device = get(real::cuCtxGetDevice)?;
        let attribute = |which: DeviceAttribute| {
            get(|out| real::cuDeviceGetAttribute(out, which as u32, device)).map(|n| n as u32)
        };
        let arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let shared_bytes_per_block =
            attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let urgent = get(|out| real::cuCtxGetStreamPriorityRange(&mut 0, out))?;
        let stream = get(|out| real::cuStreamCreateWithPriority(out, NON_BLOCKING, urgent))?;
        let (pool, (modules, mapped)) = (create_pool(device).ok(), Default::default());
        Ok(Self { context, stream, pool, arch, shared_bytes_per_block, modules, mapped })
    }

    /// The error with which a kernel has made the context unusable.
    pub fn failure(&self) -> Option<DriverCode> {
        let query = enter(self.context).and_then(|_entered| real::cuStreamQuery(self.stream));
        query.err().filter(|status| status.is_sticky())
    }

    /// Runs calls that give our stream work, and waits for it.
    pub fn complete<T>(&self, work: impl FnOnce(StreamId) -> DriverResult<T>) -> DriverResult<T> {
        let _entered = enter(self.context)?;
        let result = work(self.stream)?;
        real::cuStreamSynchronize(self.stream).map(|()| result)
    }
}

fn create_pool(device: i32) -> DriverResult<PoolId> {
    const PINNED: u32 = 1;
    const ON_DEVICE: u32 = 1;
    const RELEASE_THRESHOLD: u32 = 4;
    /// Without it, each launch's small buffers would be mapped anew.
    const KEPT_BYTES: u64 = 64 << 20;
    let mut properties = [0; 22];
    properties[..4].copy_from_slice(&[PINNED, 0, ON_DEVICE, device as u32]);
    let pool = get(|out| real::cuMemPoolCreate(out, &properties))?;
    real::cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &KEPT_BYTES).map(|()| pool)
}

impl Drop for Private {
    fn drop(&mut self) {
        // A failed context refuses all of this, and lets go of it when it is destroyed.
        let _entered = enter(self.context);
        _ = real::cuStreamSynchronize(self.stream);
        _ = real::cuStreamDestroy_v2(self.stream);
        _ = self.pool.map(real::cuMemPoolDestroy);
        for &(address, len) in self.mapped.get_mut().iter() {
            if real::cuMemHostUnregister(address).is_ok() {
                // SAFETY: we mapped these pages, and their users are gone with this value.
                unsafe { libc::munmap(address as *mut _, len) };
            }
        }
    }
}

impl From<DriverCode> for DeviceError {
    fn from(status: DriverCode) -> Self {
        DeviceError(status.description())
    }
}

/// Queues a launch whose parameters are laid out in one buffer.
///
/// The driver puts a parameter that is aligned to more than 16 bytes elsewhere than C would. So a
/// kernel that may have one needs `starts`, which says where each lies in the buffer.
pub fn launch(
    stream: StreamId,
    dispatch: &Dispatch,
    starts: &[usize],
    attributes: &[LaunchAttribute],
) -> DriverResult {
    const BUFFER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let Dispatch { code, grid, block, dynamic_shared_bytes: shared, parameters } = dispatch;
    let (function, size) = (FunctionHandle(code.0), parameters.len());
    let extra = [BUFFER, parameters.as_ptr() as usize, BUFFER_SIZE, &raw const size as usize, 0];
    let each = Vec::from_iter(starts.iter().map(|&start| parameters[start..].as_ptr() as usize));
    let (each, extra) = match (size, starts) {
        (0, _) => (std::ptr::null(), std::ptr::null()),
        (_, []) => (std::ptr::null(), extra.as_ptr()),
        _ => (each.as_ptr(), std::ptr::null()),
    };
    if attributes.is_empty() {
        // SAFETY: `each` or `extra` describes the buffer, which outlives the call.
        return unsafe {
            real::cuLaunchKernel(
                function, grid.x, grid.y, grid.z, block.x, block.y, block.z, *shared, stream, each,
                extra,
            )
        };
    }
    let config = CUlaunchConfig {
        gridDimX: grid.x,
        gridDimY: grid.y,
        gridDimZ: grid.z,
        blockDimX: block.x,
        blockDimY: block.y,
        blockDimZ: block.z,
        sharedMemBytes: *shared,
        hStream: stream.0 as _,
        attrs: attributes.as_ptr().cast_mut().cast(),
        numAttrs: attributes.len() as u32,
    };
    // SAFETY: as above, and the attributes outlive the call too.
    unsafe { real::cuLaunchKernelEx((&raw const config).cast(), function, each, extra) }
}

// SAFETY: `allocate_mapped` gives fresh pages of our own, which only `drop` unmaps.
unsafe impl gpusan_gpu::Device for Private {
    fn allocate(&self, bytes: u64, fill: u8) -> gpusan_gpu::Result<u64> {
        Ok(self.complete(|stream| {
            let address = get(|out| match self.pool {
                Some(pool) => real::cuMemAllocFromPoolAsync(out, bytes, pool, stream),
                None => real::cuMemAlloc_v2(out, bytes),
            })?;
            real::cuMemsetD8Async(address, fill, bytes, stream).map(|()| address)
        })?)
    }

    fn free(&self, address: u64) {
        _ = self.complete(|stream| match self.pool {
            Some(_) => real::cuMemFreeAsync(address, stream),
            None => real::cuMemFree_v2(address),
        });
    }

    fn allocate_mapped(&self, bytes: usize) -> gpusan_gpu::Result<(NonNull<u8>, u64)> {
        const DEVICE_MAP: u32 = 2;
        let _entered = enter(self.context)?;
        let start = mapping::map(bytes, libc::PROT_READ | libc::PROT_WRITE);
        let start = start.ok_or_else(|| DeviceError("the host is out of memory".into()))?;
        // SAFETY: the pages stay mapped until they are unregistered.
        unsafe { real::cuMemHostRegister_v2(start.as_ptr(), bytes, DEVICE_MAP) }?;
        let address = start.as_ptr() as u64;
        self.mapped.lock().push((address, bytes));
        Ok((start, get(|out| real::cuMemHostGetDevicePointer_v2(out, address, 0))?))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> gpusan_gpu::Result<()> {
        let (to, size) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the copy is complete before the borrow ends.
        Ok(self
            .complete(|stream| unsafe { real::cuMemcpyDtoHAsync_v2(to, address, size, stream) })?)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> gpusan_gpu::Result<()> {
        let (from, size) = (bytes.as_ptr(), bytes.len());
        // SAFETY: as in `read`.
        Ok(self.complete(|on| unsafe { real::cuMemcpyHtoDAsync_v2(address, from, size, on) })?)
    }

    fn clear(
        &self,
        stream: gpusan_gpu::Stream,
        address: u64,
        bytes: u64,
    ) -> gpusan_gpu::Result<()> {
        let _entered = enter(self.context)?;
        Ok(real::cuMemsetD8Async(address, 0, bytes, StreamId(stream.0))?)
    }

    fn load(&self, ptx: &str, kernel: &str) -> gpusan_gpu::Result<Code> {
        let _entered = enter(self.context)?;
        let terminated = |text| CString::new(text).map_err(|error| DeviceError(error.to_string()));
        let (module, name) = (compile(&terminated(ptx)?)?, terminated(kernel)?);
        // SAFETY: the name is terminated.
        let function = get(|out| unsafe { real::cuModuleGetFunction(out, module, name.as_ptr()) })?;
        self.modules.lock().insert(Code(function.0), module);
        let declared = get(|out| real::cuFuncGetAttribute(out, attribute::SHARED_BYTES, function))?;
        let room = self.shared_bytes_per_block as i32 - declared;
        real::cuFuncSetAttribute(function, attribute::DYNAMIC_SHARED_LIMIT, room)?;
        Ok(Code(function.0))
    }

    fn unload(&self, code: Code) {
        if let (Some(module), Ok(_entered)) =
            (self.modules.lock().remove(&code), enter(self.context))
        {
            _ = real::cuModuleUnload(module);
        }
    }

    fn launch(&self, stream: gpusan_gpu::Stream, dispatch: &Dispatch) -> gpusan_gpu::Result<()> {
        let _entered = enter(self.context)?;
        Ok(launch(StreamId(stream.0), dispatch, &[], &[])?)
    }

    fn finishes(&self, stream: gpusan_gpu::Stream, patience: Duration) -> bool {
        let (Ok(_entered), start) = (enter(self.context), Instant::now()) else { return false };
        loop {
            match real::cuStreamQuery(StreamId(stream.0)) {
                Err(status) if status.is(NOT_READY) && start.elapsed() < patience => {
                    std::thread::yield_now()
                }
                answer => return answer.is_ok(),
            }
        }
    }

    fn shared_bytes_per_block(&self) -> u32 {
        self.shared_bytes_per_block
    }
}

fn compile(ptx: &CStr) -> gpusan_gpu::Result<ModuleId> {
    const ERROR_LOG: u32 = 5;
    const ERROR_LOG_SIZE: u32 = 6;
    let mut log = [0u8; 1024];
    let (keys, mut values) = ([ERROR_LOG, ERROR_LOG_SIZE], [log.as_mut_ptr() as usize, log.len()]);
    // SAFETY: the text is terminated, and the options describe the log, which outlives the call.
    let loaded = get(|out| unsafe {
        real::cuModuleLoadDataEx(out, ptx.as_ptr(), 2, keys.as_ptr(), values.as_mut_ptr())
    });
    loaded.map_err(|status| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        DeviceError(log.lines().next().map_or_else(|| status.description(), str::to_owned))
    })
}
