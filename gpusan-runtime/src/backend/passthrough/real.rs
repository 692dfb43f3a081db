//! NVIDIA's own driver: loading it, and the calls that gpusan makes for itself.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use gpusan_core::protocol::Settings;

use crate::abi::copy::Copy3d;
use crate::error::{Code, Refusal};
use crate::model::command::HostFn;
use crate::model::reporter::Reporter;
use crate::model::{
    ContextId, EventId, FunctionHandle, GraphExecId, GraphId, ModuleId, NodeId, PoolId, StreamId,
};

/// An error code of the real driver, which may be newer than any list of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverCode(pub u32);

pub type DriverResult<T = ()> = Result<T, DriverCode>;

impl DriverCode {
    pub fn outcome(self) -> DriverResult {
        if self.is(Code::CUDA_SUCCESS) { Ok(()) } else { Err(self) }
    }

    pub fn is(self, code: Code) -> bool {
        self.0 == code as u32
    }

    /// Whether a kernel has failed, after which its context gives this code to every call.
    pub fn is_sticky(self) -> bool {
        let exceptions =
            Code::CUDA_ERROR_HARDWARE_STACK_ERROR as u32..=Code::CUDA_ERROR_LAUNCH_FAILED as u32;
        exceptions.contains(&self.0)
            || self.is(Code::CUDA_ERROR_ILLEGAL_ADDRESS)
            || self.is(Code::CUDA_ERROR_LAUNCH_TIMEOUT)
            || self.is(Code::CUDA_ERROR_ASSERT)
    }

    pub fn name(self) -> String {
        text(|out| cuGetErrorName(self.0, out)).unwrap_or_else(|_| format!("error {}", self.0))
    }

    pub fn description(self) -> String {
        text(|out| cuGetErrorString(self.0, out)).unwrap_or_else(|_| self.name())
    }
}

impl From<Code> for DriverCode {
    fn from(code: Code) -> Self {
        Self(code as u32)
    }
}

impl From<DriverCode> for Refusal {
    fn from(status: DriverCode) -> Self {
        Self::by_driver(status.0)
    }
}

static CHOSEN: OnceLock<(&Settings, &Reporter)> = OnceLock::new();

/// Says which driver to load when it is first needed, and whom to tell if that fails.
pub fn choose_library(settings: &'static Settings, reporter: &'static Reporter) {
    CHOSEN.get_or_init(|| (settings, reporter));
}

/// The address of one of the driver's exported functions.
pub fn symbol(name: &str) -> Option<usize> {
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    let (library, name) = (*LIBRARY.get_or_init(open), CString::new(name).ok()?);
    // SAFETY: the library is never closed, and the name is terminated.
    let address = unsafe { libc::dlsym(library as *mut c_void, name.as_ptr()) };
    Some(address as usize).filter(|&address| address != 0)
}

/// Its soname is also ours, so it is opened by its path, and kept out of the global scope.
fn open() -> usize {
    let (settings, reporter) = CHOSEN.get().expect("the back end has chosen it");
    let path = settings.driver.clone().unwrap_or_default();
    let c_path = CString::new(path.as_os_str().as_bytes()).ok().filter(|_| path.is_absolute());
    let Some(c_path) = c_path else {
        reporter.fatal("the GPU back end needs the full path of NVIDIA's driver".into())
    };
    // SAFETY: the path is terminated, and after a failure `dlerror` gives a terminated text.
    unsafe {
        let library = libc::dlopen(c_path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() {
            let reason = CStr::from_ptr(libc::dlerror()).to_string_lossy();
            reporter.fatal(format!("cannot load NVIDIA's driver: {reason}"));
        }
        library as usize
    }
}

/// The result of a call that writes it through a pointer.
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> DriverResult) -> DriverResult<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// A text that the driver owns.
#[derive(Default)]
#[repr(transparent)]
pub struct DriverText(*const c_char);

pub fn text(call: impl FnOnce(&mut DriverText) -> DriverResult) -> DriverResult<String> {
    let DriverText(start) = get(call)?;
    if start.is_null() {
        return Err(Code::CUDA_ERROR_NOT_FOUND.into());
    }
    // SAFETY: only the driver fills a `Text`, with a terminated string.
    Ok(unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// Declares functions of the driver. One that it is too old for gives `CUDA_ERROR_NOT_SUPPORTED`.
macro_rules! functions {
    ($([$($safety:tt)?] $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub $($safety)? fn $name($($argument: $type),*) -> DriverResult {
            static ADDRESS: OnceLock<Option<usize>> = OnceLock::new();
            let address = ADDRESS.get_or_init(|| symbol(stringify!($name)));
            let address = address.ok_or(Code::CUDA_ERROR_NOT_SUPPORTED)?;
            // SAFETY: this is the function's signature. One that takes a raw pointer is `unsafe`.
            let code = unsafe {
                std::mem::transmute::<usize, extern "C" fn($($type),*) -> u32>(address)($($argument),*)
            };
            DriverCode(code).outcome()
        }
    )*};
}

functions! {
    [] cuGetErrorName(code: u32, out: &mut DriverText);
    [] cuGetErrorString(code: u32, out: &mut DriverText);
    [] cuDeviceGetAttribute(out: &mut i32, attribute: u32, device: i32);
    [] cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, active: &mut i32);
    [] cuCtxGetCurrent(out: &mut ContextId);
    [] cuCtxGetFlags(out: &mut u32);
    [] cuCtxGetDevice(out: &mut i32);
    [] cuCtxPushCurrent_v2(context: ContextId);
    [] cuCtxPopCurrent_v2(out: &mut ContextId);
    [] cuCtxSynchronize();
    [] cuCtxGetStreamPriorityRange(least: &mut i32, greatest: &mut i32);
    [] cuThreadExchangeStreamCaptureMode(mode: &mut u32);

    [] cuStreamCreateWithPriority(out: &mut StreamId, flags: u32, priority: i32);
    [] cuStreamDestroy_v2(stream: StreamId);
    [] cuStreamGetCtx(stream: StreamId, out: &mut ContextId);
    [] cuStreamGetFlags(stream: StreamId, out: &mut u32);
    [] cuStreamQuery(stream: StreamId);
    [] cuStreamSynchronize(stream: StreamId);
    [] cuStreamWaitEvent(stream: StreamId, event: EventId, flags: u32);
    [] cuStreamIsCapturing(stream: StreamId, out: &mut u32);
    [] cuStreamGetCaptureInfo_v2(
        stream: StreamId, status: &mut u32, id: &mut u64, graph: &mut GraphId,
        tails: &mut *const NodeId, count: &mut usize
    );
    [] cuEventCreate(out: &mut EventId, flags: u32);
    [] cuEventDestroy_v2(event: EventId);
    [] cuEventRecord(event: EventId, stream: StreamId);
    [] cuEventSynchronize(event: EventId);
    [] cuEventQuery(event: EventId);

    [] cuMemAlloc_v2(out: &mut u64, size: u64);
    [] cuMemFree_v2(address: u64);
    [] cuMemFreeHost(address: u64);
    [] cuMemAllocFromPoolAsync(out: &mut u64, size: u64, pool: PoolId, stream: StreamId);
    [] cuMemFreeAsync(address: u64, stream: StreamId);
    [] cuMemPoolCreate(out: &mut PoolId, properties: &[u32; 22]);
    [] cuMemPoolSetAttribute(pool: PoolId, attribute: u32, value: &u64);
    [] cuMemPoolDestroy(pool: PoolId);
    [unsafe] cuMemHostRegister_v2(start: *mut u8, size: usize, flags: u32);
    [] cuMemHostUnregister(address: u64);
    [] cuMemHostGetDevicePointer_v2(out: &mut u64, address: u64, flags: u32);
    [] cuPointerGetAttribute(out: &mut u64, attribute: u32, address: u64);
    [] cuMemsetD8Async(address: u64, value: u8, count: u64, stream: StreamId);
    [] cuMemsetD2D8Async(address: u64, pitch: u64, value: u8, width: u64, height: u64, stream: StreamId);
    [] cuMemsetD2D16Async(address: u64, pitch: u64, value: u16, width: u64, height: u64, stream: StreamId);
    [] cuMemsetD2D32Async(address: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamId);
    [unsafe] cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, stream: StreamId);
    [unsafe] cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, stream: StreamId);
    [unsafe] cuMemcpy3DAsync_v2(copy: &Copy3d, stream: StreamId);
    [unsafe] cuMemcpyAsync(to: u64, from: u64, size: u64, stream: StreamId);

    [unsafe] cuModuleLoadDataEx(out: &mut ModuleId, image: *const c_char, count: u32, keys: *const u32, values: *mut usize);
    [] cuModuleUnload(module: ModuleId);
    [unsafe] cuModuleGetFunction(out: &mut FunctionHandle, module: ModuleId, name: *const c_char);
    [unsafe] cuModuleGetGlobal_v2(address: &mut u64, size: &mut u64, module: ModuleId, name: *const c_char);
    [unsafe] cuLibraryGetGlobal(address: &mut u64, size: &mut u64, library: ModuleId, name: *const c_char);
    [unsafe] cuLibraryGetManaged(address: &mut u64, size: &mut u64, library: ModuleId, name: *const c_char);
    [] cuFuncGetAttribute(out: &mut i32, attribute: u32, function: FunctionHandle);
    [] cuFuncSetAttribute(function: FunctionHandle, attribute: u32, value: i32);
    [] cuFuncLoad(function: FunctionHandle);
    [] cuFuncGetName(out: &mut DriverText, function: FunctionHandle);
    [] cuFuncGetModule(out: &mut ModuleId, function: FunctionHandle);
    [] cuFuncGetParamInfo(function: FunctionHandle, index: usize, offset: &mut usize, size: &mut usize);
    [] cuKernelGetName(out: &mut DriverText, kernel: FunctionHandle);
    [] cuKernelGetLibrary(out: &mut ModuleId, kernel: FunctionHandle);
    [] cuKernelGetFunction(out: &mut FunctionHandle, kernel: FunctionHandle);
    [unsafe] cuLaunchKernel(
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: *const usize, extra: *const usize
    );
    [unsafe] cuLaunchKernelEx(config: *const c_void, function: FunctionHandle, each: *const usize, extra: *const usize);
    [unsafe] cuLaunchHostFunc(stream: StreamId, function: HostFn, data: usize);

    [unsafe] cuGraphGetNodes(graph: GraphId, nodes: *mut NodeId, count: &mut usize);
    [unsafe] cuGraphGetEdges(graph: GraphId, from: *mut NodeId, to: *mut NodeId, count: &mut usize);
    [unsafe] cuGraphGetEdges_v2(graph: GraphId, from: *mut NodeId, to: *mut NodeId, data: *mut u64, count: &mut usize);
    [] cuGraphUpload(executable: GraphExecId, stream: StreamId);
    [] cuGraphMemAllocNodeGetParams(node: NodeId, out: &mut NodeParameters);
    [] cuGraphMemFreeNodeGetParams(node: NodeId, out: &mut NodeParameters);
    [] cuGraphNodeGetType(node: NodeId, out: &mut u32);
    [] cuGraphKernelNodeGetAttribute(node: NodeId, attribute: u32, out: &mut [u32; 16]);
    [] cuGraphChildGraphNodeGetGraph(node: NodeId, out: &mut NodeParameters);
    [] cuGraphEventRecordNodeGetEvent(node: NodeId, out: &mut NodeParameters);
    [] cuGraphEventWaitNodeGetEvent(node: NodeId, out: &mut NodeParameters);
    [] cuGraphKernelNodeGetParams(node: NodeId, out: &mut NodeParameters);
    [] cuGraphKernelNodeGetParams_v2(node: NodeId, out: &mut NodeParameters);
    [] cuGraphMemcpyNodeGetParams(node: NodeId, out: &mut NodeParameters);
    [] cuGraphMemsetNodeGetParams(node: NodeId, out: &mut NodeParameters);
    [] cuGraphHostNodeGetParams(node: NodeId, out: &mut NodeParameters);
}

/// Room for the parameters of any type of node.
pub type NodeParameters = [u64; 32];
