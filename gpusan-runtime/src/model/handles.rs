//! The handles of the driver API, and how gpusan makes its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Declares the types of handles, as they cross the C ABI.
macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            fn from(value: u64) -> Self {
                Self(value)
            }
        }
    )*};
}

handles!(ContextId, StreamId, EventId, PoolId, ModuleId, FunctionHandle, LinkId);
handles!(GraphId, GraphExecId, NodeId);

impl StreamId {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}

/// A handle that was never used before. It looks like an aligned pointer, and points at nothing.
pub fn new_handle<H: From<u64>>() -> H {
    static NEXT: AtomicU64 = AtomicU64::new(0x6000_0000_0000_0000 >> 8);
    NEXT.fetch_add(16, Relaxed).into()
}
