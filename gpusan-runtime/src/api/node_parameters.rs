//! The structures in which calls describe the nodes of graphs.

use super::arguments::{In, Out};
use super::copy::{Copy3d, fill};
use super::launch::{Parameters, Sizes, host_function};
use super::pool::PoolProperties;
use crate::backend::emulated::command::{Command, HostFn};
use crate::backend::emulated::{Driver, FunctionHandle, GraphId};
use crate::error::{Refusal, Result, require};
use crate::model::transfer::Fill;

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
    pub const LAST: u32 = 13;
}

/// What a node is to do, as a call gives it.
pub trait Describe {
    fn command(self, driver: &mut Driver) -> Result<Command>;
}

/// `CUDA_KERNEL_NODE_PARAMS`. From its second version on, a `CUkernel` follows.
#[repr(C)]
pub struct KernelNode {
    pub function: FunctionHandle,
    pub sizes: Sizes,
    pub parameters: Parameters,
}

impl KernelNode {
    pub fn read(given: In<Self>) -> Result<Self> {
        let mut node = given.get()?;
        if node.function == FunctionHandle::default() {
            node.function = given.at(1).cast().get()?;
        }
        Ok(node)
    }
}

impl Describe for In<KernelNode> {
    fn command(self, driver: &mut Driver) -> Result<Command> {
        let KernelNode { function, sizes, parameters } = KernelNode::read(self)?;
        let context = driver.current()?;
        let launch =
            driver.prepare_launch(function, context, sizes.configuration(false), |kernel| {
                parameters.read(&kernel.name, &kernel.parameters)
            });
        launch.map(Command::Kernel)
    }
}

impl Describe for In<Copy3d> {
    fn command(self, _: &mut Driver) -> Result<Command> {
        self.get()?.read().map(Command::Copy)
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

    pub fn read(self) -> Result<Fill> {
        let FillNode { address, pitch, value, element_bytes, width, height } = self;
        require!(
            matches!(element_bytes, 1 | 2 | 4),
            "the element size is 1, 2 or 4, not {element_bytes}"
        );
        fill(address, pitch, value, element_bytes.into(), width, height)
    }
}

impl Describe for In<FillNode> {
    fn command(self, _: &mut Driver) -> Result<Command> {
        self.get()?.read().map(Command::Fill)
    }
}

/// `CUDA_HOST_NODE_PARAMS`
#[repr(C)]
pub struct HostNode {
    pub function: Option<HostFn>,
    pub data: usize,
}

impl Describe for In<HostNode> {
    fn command(self, _: &mut Driver) -> Result<Command> {
        self.get().and_then(|node| host_function(node.function, node.data))
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[repr(C)]
pub struct AllocateNode {
    properties: PoolProperties,
    _access: [usize; 2],
    pub size: u64,
    pub address: u64,
}

impl Describe for Out<AllocateNode> {
    fn command(self, driver: &mut Driver) -> Result<Command> {
        let node = self.get()?;
        node.properties.check()?;
        require!(node.size > 0, "the size is 0");
        let (address, size) = (driver.promise_graph_memory(node.size)?, node.size);
        self.set(AllocateNode { address, ..node })?;
        Ok(Command::Allocate { address, size })
    }
}

/// A child graph.
impl Describe for GraphId {
    fn command(self, driver: &mut Driver) -> Result<Command> {
        driver.graph(self)?.plan().map(Command::Graph)
    }
}

impl Describe for Command {
    fn command(self, _: &mut Driver) -> Result<Command> {
        Ok(self)
    }
}

/// The head of a `CUgraphNodeParams`, after which come the parameters of its type.
#[repr(C)]
pub struct AnyNode {
    kind: u32,
    _reserved: [u32; 3],
}

impl Describe for In<AnyNode> {
    fn command(self, driver: &mut Driver) -> Result<Command> {
        let rest = self.at(1);
        match self.get()?.kind {
            kind::KERNEL => rest.cast::<KernelNode>().command(driver),
            // Flags and a context come first, and take as much room as the head.
            kind::COPY => rest.at(1).cast::<Copy3d>().command(driver),
            kind::FILL => rest.cast::<FillNode>().command(driver),
            kind::HOST => rest.cast::<HostNode>().command(driver),
            kind::GRAPH => rest.cast::<GraphId>().get()?.command(driver),
            kind::EMPTY => Ok(Command::Nothing),
            kind::WAIT_EVENT => rest.cast().get().map(Command::WaitEvent),
            kind::RECORD_EVENT => rest.cast().get().map(Command::RecordEvent),
            // SAFETY: the API has the caller give writable parameters, for the address to come back in.
            kind::ALLOCATE => unsafe { Out::at_address(rest.address() as usize) }
                .cast::<AllocateNode>()
                .command(driver),
            kind::FREE => rest.cast().get().map(Command::Free),
            other if other <= kind::LAST => {
                Err(Refusal::unsupported("conditional, semaphore and batched nodes"))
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
    let [grid, block] =
        [launch.shape.grid, launch.shape.block].map(|size| [size.x, size.y, size.z]);
    let sizes = Sizes { grid, block, shared: launch.dynamic_shared_bytes };
    Some(KernelNodeOut {
        function: launch.function,
        sizes,
        each: launch.parameter_addresses().as_ptr(),
        extra: 0,
    })
}

const _: () = assert!(
    size_of::<AllocateNode>() == size_of::<cudarc::driver::sys::CUDA_MEM_ALLOC_NODE_PARAMS>()
);
