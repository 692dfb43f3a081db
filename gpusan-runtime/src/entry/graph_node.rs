//! The nodes of graphs: adding them, and reading and changing their parameters.

use super::arguments::{In, Out};
use super::call::{Call, Cuda};
use super::copy::{Copy3d, fill};
use super::launch::{Parameters, Sizes, host_function};
use super::pool::PoolProperties;
use crate::device::command::{Command, HostCall, HostFn};
use crate::device::{Driver, EventId, FunctionHandle, GraphExecId, GraphId, NodeId};
use crate::error::{Refusal, Result, require};
use crate::host::transfer::Fill;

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
    function: Option<HostFn>,
    data: usize,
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
struct AnyNode {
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

impl Call {
    pub fn add(
        &self,
        out: Out<NodeId>,
        graph: GraphId,
        after: In<NodeId>,
        count: usize,
        node: impl Describe,
    ) -> Result {
        let mut driver = self.driver()?;
        out.make(|| {
            let command = node.command(&mut driver)?;
            driver.add_node(graph, &after.all(count)?, command, self.site())
        })
    }

    pub fn set(&self, within: Option<GraphExecId>, id: NodeId, node: impl Describe) -> Result {
        let mut driver = self.driver()?;
        let command = node.command(&mut driver)?;
        driver.set_node(within, id, command, self.site())
    }

    fn get<T>(
        &self,
        node: NodeId,
        out: Out<T>,
        read: impl FnOnce(&Command) -> Option<T>,
    ) -> Result {
        out.set(
            read(&self.driver()?.node(node)?.command)
                .ok_or_else(|| Refusal::invalid("the node is of another type"))?,
        )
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

fn describe_kernel(command: &Command) -> Option<KernelNodeOut> {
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

entry_points! { Cuda, call;
    fn cuGraphAddNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<AnyNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddNode_v2(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, edges: usize, count: usize, node: In<AnyNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddKernelNode | cuGraphAddKernelNode_v2(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<KernelNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemcpyNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<Copy3d>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemsetNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<FillNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddHostNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<HostNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddChildGraphNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, child: GraphId) {
        call.add(out, graph, after, count, child)
    }

    fn cuGraphAddEmptyNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize) {
        call.add(out, graph, after, count, Command::Nothing)
    }

    fn cuGraphAddEventRecordNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId) {
        call.add(out, graph, after, count, Command::RecordEvent(event))
    }

    fn cuGraphAddEventWaitNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId) {
        call.add(out, graph, after, count, Command::WaitEvent(event))
    }

    fn cuGraphAddMemAllocNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: Out<AllocateNode>) {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemFreeNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, address: u64) {
        call.add(out, graph, after, count, Command::Free(address))
    }

    fn cuGraphNodeSetParams(id: NodeId, node: In<AnyNode>) {
        call.set(None, id, node)
    }

    fn cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2(id: NodeId, node: In<KernelNode>) {
        call.set(None, id, node)
    }

    fn cuGraphMemcpyNodeSetParams(id: NodeId, node: In<Copy3d>) {
        call.set(None, id, node)
    }

    fn cuGraphMemsetNodeSetParams(id: NodeId, node: In<FillNode>) {
        call.set(None, id, node)
    }

    fn cuGraphHostNodeSetParams(id: NodeId, node: In<HostNode>) {
        call.set(None, id, node)
    }

    fn cuGraphEventRecordNodeSetEvent(id: NodeId, event: EventId) {
        call.set(None, id, Command::RecordEvent(event))
    }

    fn cuGraphEventWaitNodeSetEvent(id: NodeId, event: EventId) {
        call.set(None, id, Command::WaitEvent(event))
    }

    fn cuGraphExecNodeSetParams(within: GraphExecId, id: NodeId, node: In<AnyNode>) {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2(within: GraphExecId, id: NodeId, node: In<KernelNode>) {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecMemcpyNodeSetParams(within: GraphExecId, id: NodeId, node: In<Copy3d>) {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecMemsetNodeSetParams(within: GraphExecId, id: NodeId, node: In<FillNode>) {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecHostNodeSetParams(within: GraphExecId, id: NodeId, node: In<HostNode>) {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecChildGraphNodeSetParams(within: GraphExecId, id: NodeId, child: GraphId) {
        call.set(Some(within), id, child)
    }

    fn cuGraphExecEventRecordNodeSetEvent(within: GraphExecId, id: NodeId, event: EventId) {
        call.set(Some(within), id, Command::RecordEvent(event))
    }

    fn cuGraphExecEventWaitNodeSetEvent(within: GraphExecId, id: NodeId, event: EventId) {
        call.set(Some(within), id, Command::WaitEvent(event))
    }

    fn cuGraphNodeGetType(id: NodeId, out: Out<u32>) {
        call.get(id, out, |command| Some(match command {
            Command::Kernel(_) | Command::Routine(_) => kind::KERNEL,
            Command::Copy(_) => kind::COPY,
            Command::Fill(_) => kind::FILL,
            Command::Host(_) => kind::HOST,
            Command::Write(_) | Command::Wait(..) => kind::MEMORY_OPERATION,
            Command::Allocate { .. } => kind::ALLOCATE,
            Command::Free(_) => kind::FREE,
            Command::RecordEvent(_) => kind::RECORD_EVENT,
            Command::WaitEvent(_) => kind::WAIT_EVENT,
            Command::Graph(_) => kind::GRAPH,
            Command::Nothing => kind::EMPTY,
        }))
    }

    fn cuGraphKernelNodeGetParams(id: NodeId, out: Out<KernelNodeOut>) {
        call.get(id, out, describe_kernel)
    }

    fn cuGraphKernelNodeGetParams_v2(id: NodeId, out: Out<KernelNodeOut>) {
        call.get(id, out, describe_kernel)?;
        out.at(1).cast().set([0usize; 2])
    }

    fn cuGraphMemcpyNodeGetParams(id: NodeId, out: Out<Copy3d>) {
        call.get(id, out, |command| if let Command::Copy(copy) = *command { Some(copy.into()) } else { None })
    }

    fn cuGraphMemsetNodeGetParams(id: NodeId, out: Out<FillNode>) {
        call.get(id, out, |command| {
            let Command::Fill(fill) = command else { return None };
            let (address, pitch, element_bytes) = (fill.to.address, fill.to.pitch.row, fill.element_bytes as u32);
            let (width, height) = (fill.extent.width / fill.element_bytes, fill.extent.height);
            Some(FillNode { address, pitch, value: fill.value, element_bytes, width, height })
        })
    }

    fn cuGraphHostNodeGetParams(id: NodeId, out: Out<HostNode>) {
        call.get(id, out, |command| match *command {
            Command::Host(HostCall::Function(function, data)) => Some(HostNode { function: Some(function), data }),
            _ => None,
        })
    }

    fn cuGraphEventRecordNodeGetEvent(id: NodeId, out: Out<EventId>) {
        call.get(id, out, |command| if let Command::RecordEvent(event) = *command { Some(event) } else { None })
    }

    fn cuGraphEventWaitNodeGetEvent(id: NodeId, out: Out<EventId>) {
        call.get(id, out, |command| if let Command::WaitEvent(event) = *command { Some(event) } else { None })
    }

    fn cuGraphMemFreeNodeGetParams(id: NodeId, out: Out<u64>) {
        call.get(id, out, |command| if let Command::Free(address) = *command { Some(address) } else { None })
    }
}

const _: () = assert!(
    size_of::<AllocateNode>() == size_of::<cudarc::driver::sys::CUDA_MEM_ALLOC_NODE_PARAMS>()
);
