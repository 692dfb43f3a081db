//! What the checks need from a device. The real driver and the CPU engine can both supply it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use gpusan_core::site::Dim3;

/// A call that the device refused, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub String);

pub type Result<T> = std::result::Result<T, DeviceError>;

/// One of the program's streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub u64);

/// A loaded kernel, as the device names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code(pub u64);

/// A launch of a loaded kernel.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub code: Code,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    /// Laid out as the kernel declares them.
    pub parameters: Vec<u8>,
}

/// One context of one device.
///
/// A method that takes no stream has taken effect when it returns. It must not wait for the program's
/// streams, nor disturb a capture.
///
/// # Safety
///
/// [`Device::allocate_mapped`] must give zeroed memory, aligned to 8 bytes, that stays valid for as
/// long as the value lives, even if the context dies.
pub unsafe trait Device: Send + Sync {
    /// Device memory with every byte set to `fill`, aligned to 16 bytes.
    fn allocate(&self, bytes: u64, fill: u8) -> Result<u64>;

    /// Frees what `allocate` gave. No work that uses it is left.
    fn free(&self, address: u64);

    /// Host memory that kernels can reach, and its address for them.
    fn allocate_mapped(&self, bytes: usize) -> Result<(NonNull<u8>, u64)>;

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Queues the zeroing of device memory.
    fn clear(&self, stream: Stream, address: u64, bytes: u64) -> Result<()>;

    /// Compiles a module and gives one of its kernels, allowed all the dynamic shared memory that
    /// fits beside its static one.
    fn load(&self, ptx: &str, kernel: &str) -> Result<Code>;

    /// Unloads what `load` gave. No launch of it is left.
    fn unload(&self, code: Code);

    /// Queues a launch.
    fn launch(&self, stream: Stream, dispatch: &Dispatch) -> Result<()>;

    /// Waits at most this long for a stream's work, and says whether that has ended well.
    fn finishes(&self, stream: Stream, patience: Duration) -> bool;

    /// The most shared memory that one block can opt in to.
    fn shared_bytes_per_block(&self) -> u32;
}

/// Device memory that is freed when it is dropped.
pub(crate) struct Buffer {
    device: Arc<dyn Device>,
    pub address: u64,
    pub bytes: u64,
}

impl Buffer {
    pub fn new(device: &Arc<dyn Device>, bytes: u64, fill: u8) -> Result<Arc<Self>> {
        let bytes = bytes.max(1).next_multiple_of(16);
        Ok(Arc::new(Self { device: device.clone(), address: device.allocate(bytes, fill)?, bytes }))
    }

    pub fn clear(&self, stream: Stream) -> Result<()> {
        self.device.clear(stream, self.address, self.bytes)
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes as usize];
        self.device.read(self.address, &mut bytes).map(|()| bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.device.free(self.address);
    }
}

/// A kernel that is unloaded when it is dropped.
pub(crate) struct LoadedCode {
    device: Arc<dyn Device>,
    pub code: Code,
}

impl LoadedCode {
    pub fn new(device: &Arc<dyn Device>, ptx: &str, kernel: &str) -> Result<Self> {
        Ok(Self { device: device.clone(), code: device.load(ptx, kernel)? })
    }
}

impl Drop for LoadedCode {
    fn drop(&mut self) {
        self.device.unload(self.code);
    }
}
