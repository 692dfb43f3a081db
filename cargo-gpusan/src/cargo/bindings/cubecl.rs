//! CubeCL marks each tensor in its pool, and its server thread acts for the thread that asked.

use super::Patch;
use super::edit::Edit;

const VERSIONS: &[&str] = &["0.10"];
const CHANNEL: &str = "src/device/handle/channel.rs";
const HANDLE: &str = "src/memory_management/memory_pool/handle.rs";
const COMMAND: &str = "src/compute/command.rs";

/// Each task for the server takes its caller's stack with it.
pub const CALLERS: Patch = Patch {
    package: "cubecl-common",
    versions: VERSIONS,
    edits: &[
        Edit::replace(
            CHANNEL,
            &["self.state.client.enqueue(task)"],
            "self.state.client.enqueue(gpusan_for_caller(task))",
        ),
        Edit::append(CHANNEL, include_str!("inserted/cubecl_callers.rs")),
    ],
};

/// A handle knows which tensors lie in its memory, and releases them when only the pool holds it.
/// Every back end of CubeCL shares this crate, and only [`MARKS`] gives it anything to release.
pub const TENSORS: Patch = Patch {
    package: "cubecl-runtime",
    versions: VERSIONS,
    edits: &[
        Edit::after(
            HANDLE,
            &["location: Cell<MemoryLocation>,"],
            "gpusan: spin::Mutex<GpusanTensors>,",
        ),
        Edit::after(
            HANDLE,
            &["location: Cell::new(MemoryLocation::uninit()),"],
            "gpusan: Default::default(),",
        ),
        Edit::after(
            "src/allocator.rs",
            &["pub fn offset_handles(", "for size in sizes_bytes {"],
            "base_handle.memory.gpusan_add_tensor(offset as u64, *size as u64);",
        ),
        Edit::append(HANDLE, include_str!("inserted/cubecl_tensors.rs")),
    ],
};

/// Marks a handle's tensors when it gets its memory. It does not compile without [`TENSORS`].
pub const MARKS: Patch = Patch {
    package: "cubecl-cuda",
    versions: VERSIONS,
    edits: &[
        // CubeCL drops a binding as soon as it has the address, before the launch or copy is issued.
        Edit::after(
            COMMAND,
            &["pub(crate) streams: ResolvedStreams<'a, CudaStreamBackend>,"],
            "#[new(default)] gpusan_in_use: Vec<cubecl_runtime::memory_management::ManagedMemoryBinding>,",
        ),
        Edit::after(
            COMMAND,
            &["pub fn resource(&mut self, binding: Binding)", "{"],
            "self.gpusan_in_use.push(binding.memory.clone());",
        ),
        Edit::after(
            COMMAND,
            &["pub fn bind(&mut self,", "{"],
            "let gpusan_bound = new.gpusan_binding();",
        ),
        Edit::after(
            COMMAND,
            &[".bind(reserved, new, cursor)", ".unwrap();"],
            "let memory = &mut self.streams.current().memory_management_gpu;
            if let Ok(resource) = memory.get_resource(gpusan_bound.clone(), None, None) {
                gpusan_bound.gpusan_mark(resource.ptr, resource.size);
            }",
        ),
    ],
};
