//! The driver's functions that the emulator lacks. It refuses each by name, and a card runs them.

use super::call::Cuda;
use crate::abi::Out;
use crate::error::{Cause, Code, Refusal, Result};
use crate::model::StreamId;

pub fn refuse() -> Result {
    Err(Refusal::new(Code::CUDA_ERROR_NOT_SUPPORTED, Cause::Unsupported(None)))
}

fn refuse_old_form() -> Result {
    Err(Refusal::unsupported(
        "this symbol is the form for 32-bit addresses; `cuda.h` adds `_v2` to its name",
    ))
}

entry_points! { Cuda, call;
    fn cuArrayGetMemoryRequirements
        | cuArrayGetSparseProperties | cuCoredumpDeregisterCompleteCallback
        | cuCoredumpDeregisterStartCallback | cuCoredumpGetAttribute | cuCoredumpGetAttributeGlobal
        | cuCoredumpRegisterCompleteCallback | cuCoredumpRegisterStartCallback
        | cuCoredumpSetAttribute | cuCoredumpSetAttributeGlobal | cuCtxAttach | cuCtxFromGreenCtx
        | cuCtxGetDevResource | cuCtxGetExecAffinity | cuDestroyExternalMemory
        | cuDestroyExternalSemaphore | cuDevResourceGenerateDesc | cuDevSmResourceSplit
        | cuDevSmResourceSplitByCount | cuDeviceGetCliqueCount | cuDeviceGetCliqueInfo
        | cuDeviceGetDevResource | cuDeviceGetFabricClusterUuid | cuDeviceGetGraphMemAttribute
        | cuDeviceGetHostAtomicCapabilities | cuDeviceGetLuid | cuDeviceGetP2PAtomicCapabilities | cuDeviceRegisterAsyncNotification
        | cuDeviceSetGraphMemAttribute | cuDeviceUnregisterAsyncNotification | cuFlushGPUDirectRDMAWrites | cuFuncSetBlockShape
        | cuFuncSetSharedSize | cuGraphAddBatchMemOpNode | cuGraphAddExternalSemaphoresSignalNode
        | cuGraphAddExternalSemaphoresWaitNode | cuGraphAddNode_v3 | cuGraphBatchMemOpNodeGetParams
        | cuGraphBatchMemOpNodeSetParams | cuGraphChildGraphNodeGetGraph | cuGraphDebugDotPrint | cuGraphExecBatchMemOpNodeSetParams
        | cuGraphExecExternalSemaphoresSignalNodeSetParams
        | cuGraphExecExternalSemaphoresWaitNodeSetParams | cuGraphExecGetId
        | cuGraphExternalSemaphoresSignalNodeGetParams
        | cuGraphExternalSemaphoresSignalNodeSetParams | cuGraphExternalSemaphoresWaitNodeGetParams
        | cuGraphExternalSemaphoresWaitNodeSetParams | cuGraphGetId
        | cuGraphMemAllocNodeGetParams
        | cuGraphNodeGetContainingGraph | cuGraphNodeGetLocalId | cuGraphNodeGetParams
        | cuGraphNodeGetToolsId | cuGraphNodeSetParams_v2 | cuGraphReleaseUserObject
        | cuGraphRetainUserObject
        | cuGraphicsResourceSetMapFlags_v2
        | cuGraphicsUnregisterResource | cuGreenCtxCreate | cuGreenCtxDestroy
        | cuGreenCtxGetDevResource | cuGreenCtxGetId | cuGreenCtxRecordEvent
        | cuGreenCtxStreamCreate | cuGreenCtxWaitEvent | cuImportExternalMemory
        | cuImportExternalSemaphore | cuIpcGetEventHandle | cuIpcOpenEventHandle
        | cuLibraryGetUnifiedFunction | cuLogicalEndpointAddDevice | cuLogicalEndpointBindAddr
        | cuLogicalEndpointBindMem | cuLogicalEndpointCreate | cuLogicalEndpointDestroy
        | cuLogicalEndpointExport | cuLogicalEndpointGetLimits | cuLogicalEndpointIdRelease
        | cuLogicalEndpointIdReserve | cuLogicalEndpointImport | cuLogicalEndpointQuery
        | cuLogicalEndpointUnbind | cuLogsCurrent | cuLogsDumpToFile | cuLogsDumpToMemory
        | cuLogsRegisterCallback | cuLogsUnregisterCallback | cuMemExportToShareableHandle
        | cuMemGetDefaultMemPool | cuMemGetHandleForAddressRange | cuMemGetLocationInfo
        | cuMemGetMemPool | cuMemImportFromShareableHandle | cuMemPoolExportToShareableHandle
        | cuMemPoolImportFromShareableHandle | cuMemRangeGetAttribute | cuMemRangeGetAttributes | cuMemSetMemPool
        | cuMipmappedArrayGetMemoryRequirements | cuMipmappedArrayGetSparseProperties
        | cuModuleGetSurfRef | cuModuleGetTexRef | cuMulticastAddDevice | cuMulticastBindAddr
        | cuMulticastBindAddr_v2 | cuMulticastBindMem | cuMulticastBindMem_v2 | cuMulticastCreate
        | cuMulticastGetGranularity | cuMulticastUnbind
        | cuParamSetSize | cuParamSetTexRef | cuParamSetf
        | cuParamSeti | cuParamSetv | cuProfilerInitialize
        | cuStreamBeginCaptureToCig | cuStreamBeginRecaptureToGraph | cuStreamEndCaptureToCig
        | cuStreamGetDevResource | cuStreamGetGreenCtx | cuSurfRefGetArray | cuSurfRefSetArray
        | cuTensorMapEncodeIm2colWide | cuTexObjectGetResourceViewDesc
        | cuTexRefCreate | cuTexRefDestroy | cuTexRefGetAddressMode | cuTexRefGetAddress_v2
        | cuTexRefGetArray | cuTexRefGetBorderColor | cuTexRefGetFilterMode | cuTexRefGetFlags
        | cuTexRefGetFormat | cuTexRefGetMaxAnisotropy | cuTexRefGetMipmapFilterMode
        | cuTexRefGetMipmapLevelBias | cuTexRefGetMipmapLevelClamp | cuTexRefGetMipmappedArray
        | cuTexRefSetAddress2D_v3 | cuTexRefSetAddressMode | cuTexRefSetAddress_v2
        | cuTexRefSetArray | cuTexRefSetBorderColor | cuTexRefSetFilterMode | cuTexRefSetFlags
        | cuTexRefSetFormat | cuTexRefSetMaxAnisotropy | cuTexRefSetMipmapFilterMode
        | cuTexRefSetMipmapLevelBias | cuTexRefSetMipmapLevelClamp | cuTexRefSetMipmappedArray
        | cuUserObjectCreate | cuUserObjectRelease | cuUserObjectRetain()
    {
        refuse()
    }

    fn cuGraphicsMapResources | cuGraphicsUnmapResources | cuMemDiscardAndPrefetchBatchAsync
        | cuMemDiscardBatchAsync | cuMemMapArrayAsync | cuSignalExternalSemaphoresAsync [_ptsz] ()
    {
        refuse()
    }

    /// Those that only other headers than `cuda.h` declare, or an older one.
    fn cuCheckpointProcessCheckpoint | cuCheckpointProcessGetRestoreThreadId
        | cuCheckpointProcessGetState | cuCheckpointProcessLock | cuCheckpointProcessRestore
        | cuCheckpointProcessUnlock | cuDeviceGetNvSciSyncAttributes | cuEGLApiInit
        | cuEGLStreamConsumerAcquireFrame | cuEGLStreamConsumerConnect
        | cuEGLStreamConsumerConnectWithFlags | cuEGLStreamConsumerDisconnect
        | cuEGLStreamConsumerReleaseFrame | cuEGLStreamProducerConnect
        | cuEGLStreamProducerDisconnect | cuEGLStreamProducerPresentFrame
        | cuEGLStreamProducerReturnFrame | cuGLCtxCreate | cuGLCtxCreate_v2 | cuGLGetDevices
        | cuGLGetDevices_v2 | cuGLInit | cuGLMapBufferObject | cuGLMapBufferObjectAsync
        | cuGLMapBufferObjectAsync_v2 | cuGLMapBufferObjectAsync_v2_ptsz | cuGLMapBufferObject_v2
        | cuGLMapBufferObject_v2_ptds | cuGLRegisterBufferObject | cuGLSetBufferObjectMapFlags
        | cuGLUnmapBufferObject | cuGLUnmapBufferObjectAsync | cuGLUnregisterBufferObject
        | cuGraphicsEGLRegisterImage | cuGraphicsGLRegisterBuffer | cuGraphicsGLRegisterImage
        | cuGraphicsResourceGetMappedEglFrame | cuGraphicsVDPAURegisterOutputSurface
        | cuGraphicsVDPAURegisterVideoSurface | cuTexRefSetAddress2D_v2 | cuVDPAUCtxCreate
        | cuVDPAUCtxCreate_v2 | cuVDPAUGetDevice()
    {
        refuse()
    }

    /// The forms from before CUDA 3.2, which hand-written bindings name by mistake.
    fn cuArray3DCreate | cuArray3DGetDescriptor | cuArrayCreate | cuArrayGetDescriptor | cuCtxCreate
        | cuDeviceTotalMem | cuGraphicsResourceGetMappedPointer | cuGraphicsResourceSetMapFlags
        | cuMemAlloc | cuMemAllocHost | cuMemAllocPitch | cuMemFree | cuMemGetAddressRange
        | cuMemGetInfo | cuMemHostGetDevicePointer | cuMemcpyAtoA | cuMemcpyDtoA | cuMemcpyHtoA
        | cuMemcpyHtoAAsync | cuModuleGetGlobal | cuTexRefGetAddress | cuTexRefSetAddress
        | cuTexRefSetAddress2D()
    {
        refuse_old_form()
    }

    /// From here on come the functions that may write to device memory, which the checks on a card must know.
    fn cuLaunch | cuLaunchCooperativeKernelMultiDevice | cuLaunchGrid | cuLaunchGridAsync | cuMemcpy3DWithAttributesAsync
        | cuMemcpyWithAttributesAsync() as Work
    {
        refuse()
    } passthrough(card) {
        card.forward_unfollowed(None, call)
    }

    fn cuMemBatchDecompressAsync [_ptsz] () as Work
    {
        refuse()
    } passthrough(card) {
        card.forward_unfollowed(None, call)
    }

    fn cuMemcpy2D | cuMemcpy2DAsync | cuMemcpy2DUnaligned | cuMemcpy3D | cuMemcpy3DAsync
        | cuMemcpyAtoD | cuMemcpyAtoH | cuMemcpyAtoHAsync | cuMemcpyDtoD | cuMemcpyDtoDAsync
        | cuMemcpyDtoH | cuMemcpyDtoHAsync | cuMemcpyHtoD | cuMemcpyHtoDAsync | cuMemsetD16
        | cuMemsetD2D16 | cuMemsetD2D32 | cuMemsetD2D8 | cuMemsetD32 | cuMemsetD8() as Work
    {
        refuse_old_form()
    } passthrough(card) {
        card.forward_unfollowed(None, call)
    }

    fn cuStreamBatchMemOp | cuStreamBatchMemOp_v2 [_ptsz] (stream: StreamId) {
        refuse()
    } passthrough(card) {
        card.forward_wait(call.explicit(stream), call)
    }

    fn cuWaitExternalSemaphoresAsync [_ptsz] (semaphores: usize, parameters: usize, count: u32, stream: StreamId) {
        refuse()
    } passthrough(card) {
        card.forward_wait(call.explicit(stream), call)
    }

    fn cuExternalMemoryGetMappedBuffer | cuGraphicsResourceGetMappedPointer_v2(out: Out<u64>) {
        refuse()
    } passthrough(card) {
        call.forward()?;
        out.get().map(|address| card.lock().recognise(address, Some(&call.site())))
    }

    fn cuArrayGetPlane | cuExternalMemoryGetMappedMipmappedArray | cuGraphicsResourceGetMappedMipmappedArray
        | cuGraphicsSubResourceGetMappedArray(out: Out<u64>)
    {
        refuse()
    } passthrough(card) {
        call.forward()?;
        out.get().map(|handle| card.lock().host.arrays.forget(handle))
    }

    fn cuIpcGetMemHandle | cuMemPoolExportPointer(handle: usize, address: u64) {
        refuse()
    } passthrough(card) {
        card.export(address);
        call.forward()
    }

    fn cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2 | cuMemPoolImportPointer(out: Out<u64>) {
        refuse()
    } passthrough(card) {
        call.forward()?;
        out.set(card.import(out.get()?, &call.site())?)
    }

    fn cuIpcCloseMemHandle(address: u64) {
        refuse()
    } passthrough(card) {
        let start = card.lock().host.allocations.live_at(address).map(|found| found.region.base);
        call.forward_with(&[(0, start.unwrap_or(address))]).map(|()| card.lock().recognise(address, None))
    }
}
