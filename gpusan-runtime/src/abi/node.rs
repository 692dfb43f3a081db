//! The structures in which calls describe the nodes of graphs.

use super::copy::Copy3d;
use super::launch::{KernelCall, PassedArguments, Sizes};
use super::pool::PoolProperties;
use super::{Describe, Description, In, Out};
use crate::error::{Refusal, Result, require};
use crate::model::command::{Command, HostFn};
use crate::model::transfer::Fill;
use crate::model::{FunctionHandle, GraphId};

/// The numbers of `CUgraphNodeType`.
pub mod kind {
    pub const KERNEL: u32 = 0;
    pub const COPY: u32 = 1;
    pub const FILL: u32 = 2;
    pub const HOST: u32 = 3;
    pub const GRAPH: u32 = 4;
    pub const EMPTY: u32 = 5;
    pub const WAIT_EVENT: u32 = 6;
    pub const RECORD_EVENT: u32 = 7;
    pub const ALLOCATE: u32 = 10;
    pub const FREE: u32 = 11;
    pub const MEMORY_OPERATION: u32 = 12;
    pub const CONDITIONAL: u32 = 13;
}

/// `CUDA_KERNEL_NODE_PARAMS`. From its second version on, a `CUkernel` follows.
#[repr(C)]
pub struct KernelNode {
    pub function: FunctionHandle,
    pub sizes: Sizes,
    pub arguments: PassedArguments,
}

impl Describe for In<KernelNode> {
    fn describe(self) -> Result<Description> {
        let KernelNode { function, sizes, arguments } = self.get()?;
        let function = if function.0 == 0 { self.at(1).cast().get()? } else { function };
        KernelCall::new(function, sizes, Vec::new(), arguments).describe()
    }
}

/// `CUDA_MEMSET_NODE_PARAMS`
#[repr(C)]
pub struct FillNode {
    address: u64,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    width: u64,
    height: u64,
}

impl FillNode {
    pub fn of(fill: &Fill) -> Self {
        Self {
            address: fill.to.address,
            pitch: fill.to.pitch.row,
            value: fill.value,
            element_bytes: fill.element_bytes as u32,
            width: fill.extent.width / fill.element_bytes,
            height: fill.extent.height,
        }
    }
}

impl Describe for In<FillNode> {
    fn describe(self) -> Result<Description> {
        let FillNode { address, pitch, value, element_bytes: bytes, width, height } = self.get()?;
        require!(matches!(bytes, 1 | 2 | 4), "the element size is 1, 2 or 4, not {bytes}");
        Command::Fill(Fill::rows(address, pitch, value, bytes.into(), [width, height])?).describe()
    }
}

/// `CUDA_HOST_NODE_PARAMS`
#[repr(C)]
pub struct HostNode {
    pub function: Option<HostFn>,
    pub data: usize,
}

impl Describe for In<HostNode> {
    fn describe(self) -> Result<Description> {
        self.get().and_then(|node| Command::host_function(node.function, node.data)).describe()
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[repr(C)]
pub struct AllocateNode {
    pub properties: PoolProperties,
    _access: [usize; 2],
    pub size: u64,
    pub address: u64,
}

impl Describe for Out<AllocateNode> {
    fn describe(self) -> Result<Description> {
        Ok(Description::Allocate(self))
    }
}

/// `cudaConditionalNodeParams`, which is also the head of the driver's.
#[repr(C)]
pub struct ConditionalNode {
    pub handle: u64,
    pub kind: u32,
    pub size: u32,
    pub graphs: *const GraphId,
}

/// The head of a `CUgraphNodeParams`, after which come the parameters of its type.
#[repr(C)]
pub struct AnyNode {
    pub kind: u32,
    _reserved: [u32; 3],
}

impl AnyNode {
    /// A copy's flags and context come first, and take as much room as the head.
    pub fn parameters_offset(kind: u32) -> usize {
        size_of::<Self>() * if kind == kind::COPY { 2 } else { 1 }
    }
}

impl Describe for In<AnyNode> {
    fn describe(self) -> Result<Description> {
        let kind = self.get()?.kind;
        let rest = self.cast::<u8>().at(AnyNode::parameters_offset(kind));
        // SAFETY: the API has the caller give writable parameters, for results to come back in.
        let results = unsafe { Out::at_address(rest.address() as usize) };
        match kind {
            kind::KERNEL => rest.cast::<KernelNode>().describe(),
            kind::COPY => rest.cast::<Copy3d>().describe(),
            kind::FILL => rest.cast::<FillNode>().describe(),
            kind::HOST => rest.cast::<HostNode>().describe(),
            kind::GRAPH => rest.cast::<GraphId>().get()?.describe(),
            kind::EMPTY => Command::Nothing.describe(),
            kind::WAIT_EVENT => rest.cast().get().map(Command::WaitEvent).describe(),
            kind::RECORD_EVENT => rest.cast().get().map(Command::RecordEvent).describe(),
            kind::ALLOCATE => results.cast::<AllocateNode>().describe(),
            kind::CONDITIONAL => Ok(Description::Conditional(results.cast())),
            kind::FREE => rest.cast().get().map(Command::Free).describe(),
            other if other < kind::CONDITIONAL => {
                Err(Refusal::unsupported("semaphore and batched nodes"))
            }
            other => Err(Refusal::invalid(format!("there is no node type {other}"))),
        }
    }
}

/// [`KernelNode`] as a result.
#[repr(C)]
pub struct KernelNodeOut {
    function: FunctionHandle,
    sizes: Sizes,
    each: *const usize,
    extra: usize,
}

pub fn describe_kernel(command: &Command) -> Option<KernelNodeOut> {
    let Command::Kernel(launch) = command else { return None };
    let given = &launch.configuration;
    let [grid, block] = [given.grid, given.block].map(|size| [size.x, size.y, size.z]);
    let sizes = Sizes { grid, block, shared: given.dynamic_shared_bytes };
    Some(KernelNodeOut {
        function: launch.function,
        sizes,
        each: launch.argument_addresses().as_ptr(),
        extra: 0,
    })
}

const _: () = assert!(
    size_of::<AllocateNode>() == size_of::<cudarc::driver::sys::CUDA_MEM_ALLOC_NODE_PARAMS>()
);
