//! cudarc's `LaunchArgs` keeps the type of each argument, and tells the runtime as it launches.

use super::Patch;
use super::edit::Edit;

const LAUNCH: &str = "src/driver/safe/launch.rs";
const UNIFIED: &str = "src/driver/safe/unified_memory.rs";

const PUSH_SLICE: &[&str] = &[".push((&arg.cu_device_ptr) as *const sys::CUdeviceptr as _);"];
const SLICE: &str = "self.types.push(crate::__gpusan::buffer::<T, _>(
    crate::__gpusan::PassedKind::Buffer, &arg, arg.len));";
const PUSH_VIEW: &[&str] = &[".push((&arg.ptr) as *const sys::CUdeviceptr as _);"];
const VIEW: &str = "self.types.push(crate::__gpusan::buffer::<T, _>(
    crate::__gpusan::PassedKind::View, &arg, arg.len));";

pub const ARGUMENTS: Patch = Patch {
    package: "cudarc",
    versions: &["0.17", "0.18", "0.19"],
    edits: &[
        Edit::after(
            LAUNCH,
            &["pub(super) args: Vec<*mut std::ffi::c_void>,"],
            "pub(super) types: Vec<crate::__gpusan::ArgumentRecord>,",
        ),
        Edit::after(LAUNCH, &["args: Vec::new(),"], "types: Vec::new(),"),
        Edit::after(
            LAUNCH,
            &[".push(arg as *const T as *mut _);"],
            "self.types.push(crate::__gpusan::value::<T>());",
        ),
        Edit::after(LAUNCH, PUSH_SLICE, SLICE),
        Edit::after(LAUNCH, PUSH_VIEW, VIEW),
        Edit::after(UNIFIED, PUSH_SLICE, SLICE),
        Edit::after(UNIFIED, PUSH_VIEW, VIEW).optional(),
        Edit::after(
            LAUNCH,
            &["pub unsafe fn launch", "bind_to_thread()?;"],
            "let _told = crate::__gpusan::tell(&self.args, &self.types);",
        ),
    ],
};
