//! The calls that are the driver's under another name.

use super::Cudart;
use crate::abi::node::{AllocateNode, FillNode, HostNode, KernelNodeOut};
use crate::abi::pool::{MemoryLocation, PoolProperties};
use crate::abi::{AnyOut, In, Out, Text};
use crate::api::graph::{InstantiateParameters, UpdateInfo};
use crate::api::pool::AccessDescription;
use crate::api::{
    context, device, graph, graph_node, launch, memory, module, pointer, pool, stream,
};
use crate::model::command::{HostFn, StreamCallback};
use crate::model::{EventId, FunctionHandle, GraphExecId, GraphId, ModuleId, NodeId};
use crate::model::{PoolId, StreamId};

macro_rules! same_as {
    ($($driver:path: $($name:ident)|+ $([$suffix:ident])? ($($argument:ident: $type:ty),* $(,)?) $(as $purpose:ident)?;)*) => {
        entry_points! { Cudart, call; $(
            fn $($name)|+ $([$suffix])? ($($argument: $type),*) $(as $purpose)? { Ok($driver(call, $($argument),*)?) }
        )*}
    };
}

same_as! {
    device::cuDriverGetVersion: cudaDriverGetVersion(out: Out<i32>);
    device::cuDeviceGetCount: cudaGetDeviceCount(out: Out<i32>);
    device::cuDeviceGetAttribute: cudaDeviceGetAttribute(
        out: Out<i32>, attribute: u32, device: i32,
    );
    device::cuDeviceGetPCIBusId: cudaDeviceGetPCIBusId(out: Out<u8>, room: i32, device: i32);
    device::cuDeviceGetByPCIBusId: cudaDeviceGetByPCIBusId(out: Out<i32>, id: Text);
    device::cuDeviceCanAccessPeer: cudaDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32);
    device::cuDeviceGetP2PAttribute: cudaDeviceGetP2PAttribute(
        out: Out<i32>, attribute: u32, from: i32, to: i32,
    );
    device::cuProfilerStart: cudaProfilerStart | cudaProfilerStop();

    context::cuCtxSynchronize: cudaDeviceSynchronize | cudaThreadSynchronize();
    context::cuCtxGetFlags: cudaGetDeviceFlags(out: Out<u32>);
    context::cuCtxGetLimit: cudaDeviceGetLimit(out: Out<usize>, which: u32);
    context::cuCtxSetLimit: cudaDeviceSetLimit(which: u32, value: usize);
    context::cuCtxGetCacheConfig: cudaDeviceGetCacheConfig(out: Out<u32>);
    context::cuCtxSetCacheConfig: cudaDeviceSetCacheConfig(config: u32);
    context::cuCtxGetSharedMemConfig: cudaDeviceGetSharedMemConfig(out: Out<u32>);
    context::cuCtxSetSharedMemConfig: cudaDeviceSetSharedMemConfig(config: u32);
    context::cuCtxResetPersistingL2Cache: cudaCtxResetPersistingL2Cache();
    context::cuCtxGetStreamPriorityRange: cudaDeviceGetStreamPriorityRange(
        least: Out<i32>, greatest: Out<i32>,
    );

    memory::cuMemGetInfo_v2: cudaMemGetInfo(free: Out<u64>, total: Out<u64>);
    memory::cuMemAllocHost_v2: cudaMallocHost(out: Out<u64>, size: u64);
    memory::cuMemHostAlloc: cudaHostAlloc(out: Out<u64>, size: u64, flags: u32);
    memory::cuMemHostRegister_v2: cudaHostRegister(address: u64, size: u64, flags: u32);
    memory::cuMemFree_v2: cudaFree(address: u64);
    memory::cuMemFreeHost: cudaFreeHost(address: u64);
    memory::cuMemHostUnregister: cudaHostUnregister(address: u64);

    pointer::cuMemHostGetDevicePointer_v2: cudaHostGetDevicePointer(
        out: Out<u64>, address: u64, flags: u32,
    );
    pointer::cuMemHostGetFlags: cudaHostGetFlags(out: Out<u32>, address: u64);
    pointer::cuMemAdvise: cudaMemAdvise(address: u64, size: u64, advice: u32, device: i32);
    pointer::cuMemAdvise_v2: cudaMemAdvise_v2(
        address: u64, size: u64, advice: u32, location: MemoryLocation,
    );
    pointer::cuMemPrefetchAsync: cudaMemPrefetchAsync [_ptsz] (
        address: u64, size: u64, device: i32, stream: StreamId,
    );
    pointer::cuMemPrefetchAsync_v2: cudaMemPrefetchAsync_v2 [_ptsz] (
        address: u64, size: u64, location: MemoryLocation, flags: u32, stream: StreamId,
    );
    pointer::cuStreamAttachMemAsync: cudaStreamAttachMemAsync [_ptsz] (
        stream: StreamId, address: u64, size: u64, flags: u32,
    );

    pool::cuMemAllocAsync: cudaMallocAsync [_ptsz] (out: Out<u64>, size: u64, stream: StreamId);
    pool::cuMemAllocFromPoolAsync: cudaMallocFromPoolAsync [_ptsz] (
        out: Out<u64>, size: u64, pool: PoolId, stream: StreamId,
    );
    pool::cuMemFreeAsync: cudaFreeAsync [_ptsz] (address: u64, stream: StreamId);
    pool::cuDeviceGetDefaultMemPool: cudaDeviceGetDefaultMemPool(out: Out<PoolId>, device: i32);
    pool::cuDeviceGetMemPool: cudaDeviceGetMemPool(out: Out<PoolId>, device: i32);
    pool::cuDeviceSetMemPool: cudaDeviceSetMemPool(device: i32, pool: PoolId);
    pool::cuMemPoolCreate: cudaMemPoolCreate(out: Out<PoolId>, properties: In<PoolProperties>);
    pool::cuMemPoolDestroy: cudaMemPoolDestroy(pool: PoolId);
    pool::cuMemPoolTrimTo: cudaMemPoolTrimTo(pool: PoolId, size: u64);
    pool::cuMemPoolGetAttribute: cudaMemPoolGetAttribute(id: PoolId, number: u32, out: AnyOut);
    pool::cuMemPoolSetAttribute: cudaMemPoolSetAttribute(pool: PoolId, number: u32, value: In<u64>);
    pool::cuMemPoolGetAccess: cudaMemPoolGetAccess(
        out: Out<u32>, pool: PoolId, location: In<MemoryLocation>,
    );
    pool::cuMemPoolSetAccess: cudaMemPoolSetAccess(
        pool: PoolId, descriptions: In<AccessDescription>, count: usize,
    );
    pool::cuDeviceGraphMemTrim: cudaDeviceGraphMemTrim(device: i32);

    stream::cuStreamCreate: cudaStreamCreateWithFlags(out: Out<StreamId>, flags: u32);
    stream::cuStreamCreateWithPriority: cudaStreamCreateWithPriority(
        out: Out<StreamId>, flags: u32, priority: i32,
    );
    stream::cuStreamDestroy_v2: cudaStreamDestroy(stream: StreamId);
    stream::cuStreamSynchronize: cudaStreamSynchronize [_ptsz] (stream: StreamId);
    stream::cuStreamQuery: cudaStreamQuery [_ptsz] (stream: StreamId);
    stream::cuStreamGetFlags: cudaStreamGetFlags [_ptsz] (stream: StreamId, out: Out<u32>);
    stream::cuStreamGetPriority: cudaStreamGetPriority [_ptsz] (stream: StreamId, out: Out<i32>);
    stream::cuStreamGetId: cudaStreamGetId [_ptsz] (stream: StreamId, out: Out<StreamId>);
    stream::cuStreamGetDevice: cudaStreamGetDevice [_ptsz] (stream: StreamId, out: Out<i32>);
    stream::cuStreamWaitEvent: cudaStreamWaitEvent [_ptsz] (
        stream: StreamId, event: EventId, flags: u32,
    );
    stream::cuStreamAddCallback: cudaStreamAddCallback [_ptsz] (
        handle: StreamId, callback: Option<StreamCallback>, data: usize, flags: u32,
    );
    stream::cuEventCreate: cudaEventCreateWithFlags(out: Out<EventId>, flags: u32);
    stream::cuEventDestroy_v2: cudaEventDestroy(event: EventId);
    stream::cuEventRecord: cudaEventRecord [_ptsz] (event: EventId, stream: StreamId);
    stream::cuEventRecordWithFlags: cudaEventRecordWithFlags [_ptsz] (
        event: EventId, stream: StreamId, flags: u32,
    );
    stream::cuEventSynchronize: cudaEventSynchronize(event: EventId);
    stream::cuEventQuery: cudaEventQuery(event: EventId);
    stream::cuEventElapsedTime: cudaEventElapsedTime | cudaEventElapsedTime_v2(
        out: Out<f32>, start: EventId, end: EventId,
    );
    stream::cuStreamBeginCapture_v2: cudaStreamBeginCapture [_ptsz] (stream: StreamId, mode: u32);
    stream::cuStreamBeginCaptureToGraph: cudaStreamBeginCaptureToGraph [_ptsz] (
        stream: StreamId, graph: GraphId, nodes: In<NodeId>, edges: usize, count: usize,
        mode: u32,
    );
    stream::cuStreamEndCapture: cudaStreamEndCapture [_ptsz] (stream: StreamId, out: Out<GraphId>);
    stream::cuStreamIsCapturing: cudaStreamIsCapturing [_ptsz] (stream: StreamId, status: Out<u32>);
    stream::cuStreamGetCaptureInfo: cudaStreamGetCaptureInfo [_ptsz] (
        stream: StreamId, status: Out<u32>, id: Out<GraphId>,
    );
    stream::cuStreamGetCaptureInfo_v2: cudaStreamGetCaptureInfo_v2 [_ptsz] (
        stream: StreamId, status: Out<u32>, id: Out<GraphId>, graph: Out<GraphId>,
        nodes: Out<*const NodeId>, count: Out<usize>,
    );
    stream::cuStreamGetCaptureInfo_v3: cudaStreamGetCaptureInfo_v3 [_ptsz] (
        stream: StreamId, status: Out<u32>, id: Out<GraphId>, graph: Out<GraphId>,
        nodes: Out<*const NodeId>, edges: Out<usize>, count: Out<usize>,
    );
    stream::cuStreamUpdateCaptureDependencies: cudaStreamUpdateCaptureDependencies [_ptsz] (
        stream: StreamId, nodes: In<NodeId>, count: usize, flags: u32,
    );
    stream::cuStreamUpdateCaptureDependencies_v2: cudaStreamUpdateCaptureDependencies_v2 [_ptsz] (
        stream: StreamId, nodes: In<NodeId>, edges: usize, count: usize, flags: u32,
    );
    stream::cuThreadExchangeStreamCaptureMode: cudaThreadExchangeStreamCaptureMode(mode: Out<u32>);

    launch::cuLaunchHostFunc: cudaLaunchHostFunc [_ptsz] (
        stream: StreamId, function: Option<HostFn>, data: usize,
    ) as Work;

    module::cuLibraryLoadData: cudaLibraryLoadData(
        out: Out<ModuleId>, image: In<u8>, keys: In<u32>, values: Out<usize>, count: u32,
    );
    module::cuLibraryLoadFromFile: cudaLibraryLoadFromFile(
        out: Out<ModuleId>, path: Text, keys: In<u32>, values: Out<usize>, count: u32,
    );
    module::cuModuleUnload: cudaLibraryUnload(module: ModuleId);
    module::cuLibraryGetKernel: cudaLibraryGetKernel(
        out: Out<FunctionHandle>, module: ModuleId, name: Text,
    );
    module::cuModuleGetGlobal_v2: cudaLibraryGetGlobal(
        address: Out<u64>, size: Out<u64>, module: ModuleId, name: Text,
    );
    module::cuLibraryGetManaged: cudaLibraryGetManaged(
        address: Out<u64>, size: Out<u64>, library: ModuleId, name: Text,
    );

    graph::cuGraphCreate: cudaGraphCreate(out: Out<GraphId>, flags: u32);
    graph::cuGraphDestroy: cudaGraphDestroy(graph: GraphId);
    graph::cuGraphClone: cudaGraphClone(out: Out<GraphId>, graph: GraphId);
    graph::cuGraphNodeFindInClone: cudaGraphNodeFindInClone(
        out: Out<NodeId>, original: NodeId, clone: GraphId,
    );
    graph::cuGraphDestroyNode: cudaGraphDestroyNode(node: NodeId);
    graph::cuGraphGetNodes: cudaGraphGetNodes(graph: GraphId, out: Out<NodeId>, count: Out<usize>);
    graph::cuGraphGetRootNodes: cudaGraphGetRootNodes(
        graph: GraphId, out: Out<NodeId>, count: Out<usize>,
    );
    graph::cuGraphGetEdges: cudaGraphGetEdges(
        graph: GraphId, from: Out<NodeId>, to: Out<NodeId>, count: Out<usize>,
    );
    graph::cuGraphGetEdges_v2: cudaGraphGetEdges_v2(
        graph: GraphId, from: Out<NodeId>, to: Out<NodeId>, edges: Out<u64>, count: Out<usize>,
    );
    graph::cuGraphNodeGetDependencies: cudaGraphNodeGetDependencies(
        node: NodeId, out: Out<NodeId>, count: Out<usize>,
    );
    graph::cuGraphNodeGetDependencies_v2: cudaGraphNodeGetDependencies_v2(
        node: NodeId, out: Out<NodeId>, edges: Out<u64>, count: Out<usize>,
    );
    graph::cuGraphNodeGetDependentNodes: cudaGraphNodeGetDependentNodes(
        node: NodeId, out: Out<NodeId>, count: Out<usize>,
    );
    graph::cuGraphNodeGetDependentNodes_v2: cudaGraphNodeGetDependentNodes_v2(
        node: NodeId, out: Out<NodeId>, edges: Out<u64>, count: Out<usize>,
    );
    graph::cuGraphAddDependencies: cudaGraphAddDependencies(
        graph: GraphId, from: In<NodeId>, to: In<NodeId>, count: usize,
    );
    graph::cuGraphAddDependencies_v2: cudaGraphAddDependencies_v2(
        graph: GraphId, from: In<NodeId>, to: In<NodeId>, edges: usize, count: usize,
    );
    graph::cuGraphRemoveDependencies: cudaGraphRemoveDependencies(
        graph: GraphId, from: In<NodeId>, to: In<NodeId>, count: usize,
    );
    graph::cuGraphRemoveDependencies_v2: cudaGraphRemoveDependencies_v2(
        graph: GraphId, from: In<NodeId>, to: In<NodeId>, edges: usize, count: usize,
    );
    graph::cuGraphInstantiateWithFlags: cudaGraphInstantiate | cudaGraphInstantiateWithFlags(
        out: Out<GraphExecId>, graph: GraphId, flags: u64,
    );
    graph::cuGraphInstantiateWithParams: cudaGraphInstantiateWithParams [_ptsz] (
        out: Out<GraphExecId>, graph: GraphId, parameters: Out<InstantiateParameters>,
    );
    graph::cuGraphExecDestroy: cudaGraphExecDestroy(executable: GraphExecId);
    graph::cuGraphExecGetFlags: cudaGraphExecGetFlags(executable: GraphExecId, out: Out<u64>);
    graph::cuGraphUpload: cudaGraphUpload [_ptsz] (executable: GraphExecId, stream: StreamId);
    graph::cuGraphLaunch: cudaGraphLaunch [_ptsz] (executable: GraphExecId, stream: StreamId) as Work;
    graph::cuGraphExecUpdate_v2: cudaGraphExecUpdate(
        executable: GraphExecId, graph: GraphId, info: Out<UpdateInfo>,
    );
    graph::cuGraphNodeSetEnabled: cudaGraphNodeSetEnabled(
        executable: GraphExecId, node: NodeId, enabled: u32,
    );
    graph::cuGraphNodeGetEnabled: cudaGraphNodeGetEnabled(
        executable: GraphExecId, node: NodeId, out: Out<u32>,
    );

    graph_node::cuGraphAddMemsetNode: cudaGraphAddMemsetNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<FillNode>,
    );
    graph_node::cuGraphAddHostNode: cudaGraphAddHostNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<HostNode>,
    );
    graph_node::cuGraphAddChildGraphNode: cudaGraphAddChildGraphNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, child: GraphId,
    );
    graph_node::cuGraphAddEmptyNode: cudaGraphAddEmptyNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize,
    );
    graph_node::cuGraphAddEventRecordNode: cudaGraphAddEventRecordNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId,
    );
    graph_node::cuGraphAddEventWaitNode: cudaGraphAddEventWaitNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId,
    );
    graph_node::cuGraphAddMemAllocNode: cudaGraphAddMemAllocNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize,
        node: Out<AllocateNode>,
    );
    graph_node::cuGraphAddMemFreeNode: cudaGraphAddMemFreeNode(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, address: u64,
    );
    graph_node::cuGraphMemsetNodeSetParams: cudaGraphMemsetNodeSetParams(
        id: NodeId, node: In<FillNode>,
    );
    graph_node::cuGraphHostNodeSetParams: cudaGraphHostNodeSetParams(
        id: NodeId, node: In<HostNode>,
    );
    graph_node::cuGraphExecMemsetNodeSetParams: cudaGraphExecMemsetNodeSetParams(
        within: GraphExecId, id: NodeId, node: In<FillNode>,
    );
    graph_node::cuGraphExecHostNodeSetParams: cudaGraphExecHostNodeSetParams(
        within: GraphExecId, id: NodeId, node: In<HostNode>,
    );
    graph_node::cuGraphExecChildGraphNodeSetParams: cudaGraphExecChildGraphNodeSetParams(
        within: GraphExecId, id: NodeId, child: GraphId,
    );
    graph_node::cuGraphExecEventRecordNodeSetEvent: cudaGraphExecEventRecordNodeSetEvent(
        within: GraphExecId, id: NodeId, event: EventId,
    );
    graph_node::cuGraphExecEventWaitNodeSetEvent: cudaGraphExecEventWaitNodeSetEvent(
        within: GraphExecId, id: NodeId, event: EventId,
    );
    graph_node::cuGraphNodeGetType: cudaGraphNodeGetType(id: NodeId, out: Out<u32>);
    graph_node::cuGraphKernelNodeGetParams: cudaGraphKernelNodeGetParams(
        id: NodeId, out: Out<KernelNodeOut>,
    );
    graph_node::cuGraphMemsetNodeGetParams: cudaGraphMemsetNodeGetParams(
        id: NodeId, out: Out<FillNode>,
    );
    graph_node::cuGraphHostNodeGetParams: cudaGraphHostNodeGetParams(
        id: NodeId, out: Out<HostNode>,
    );
}
