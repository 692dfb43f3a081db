//! The driver's functions that are not implemented. Each is refused by name.

use super::call::Cuda;
use crate::error::{Cause, Code, Refusal, Result};

fn refuse() -> Result {
    Err(Refusal { code: Code::CUDA_ERROR_NOT_SUPPORTED, cause: Cause::Unsupported(None) })
}

entry_points! { Cuda, call;
    fn cuArray3DCreate_v2 | cuArray3DGetDescriptor_v2 | cuArrayCreate_v2 | cuArrayDestroy
        | cuArrayGetDescriptor_v2 | cuArrayGetMemoryRequirements | cuArrayGetPlane
        | cuArrayGetSparseProperties | cuCoredumpDeregisterCompleteCallback
        | cuCoredumpDeregisterStartCallback | cuCoredumpGetAttribute | cuCoredumpGetAttributeGlobal
        | cuCoredumpRegisterCompleteCallback | cuCoredumpRegisterStartCallback
        | cuCoredumpSetAttribute | cuCoredumpSetAttributeGlobal | cuCtxAttach | cuCtxFromGreenCtx
        | cuCtxGetDevResource | cuCtxGetExecAffinity | cuCtxRecordEvent | cuCtxWaitEvent
        | cuDestroyExternalMemory | cuDestroyExternalSemaphore | cuDevResourceGenerateDesc
        | cuDevSmResourceSplit | cuDevSmResourceSplitByCount | cuDeviceGetCliqueCount
        | cuDeviceGetCliqueInfo | cuDeviceGetDevResource | cuDeviceGetFabricClusterUuid
        | cuDeviceGetGraphMemAttribute | cuDeviceGetHostAtomicCapabilities | cuDeviceGetLuid
        | cuDeviceGetP2PAtomicCapabilities | cuDeviceGetTexture1DLinearMaxWidth
        | cuDeviceRegisterAsyncNotification | cuDeviceSetGraphMemAttribute
        | cuDeviceUnregisterAsyncNotification | cuExternalMemoryGetMappedBuffer
        | cuExternalMemoryGetMappedMipmappedArray | cuFlushGPUDirectRDMAWrites | cuFuncSetBlockShape
        | cuFuncSetSharedSize | cuGraphAddBatchMemOpNode | cuGraphAddExternalSemaphoresSignalNode
        | cuGraphAddExternalSemaphoresWaitNode | cuGraphAddNode_v3 | cuGraphBatchMemOpNodeGetParams
        | cuGraphBatchMemOpNodeSetParams | cuGraphChildGraphNodeGetGraph
        | cuGraphConditionalHandleCreate | cuGraphDebugDotPrint | cuGraphExecBatchMemOpNodeSetParams
        | cuGraphExecExternalSemaphoresSignalNodeSetParams
        | cuGraphExecExternalSemaphoresWaitNodeSetParams | cuGraphExecGetId
        | cuGraphExternalSemaphoresSignalNodeGetParams
        | cuGraphExternalSemaphoresSignalNodeSetParams | cuGraphExternalSemaphoresWaitNodeGetParams
        | cuGraphExternalSemaphoresWaitNodeSetParams | cuGraphGetId
        | cuGraphKernelNodeCopyAttributes | cuGraphKernelNodeGetAttribute
        | cuGraphKernelNodeSetAttribute | cuGraphMemAllocNodeGetParams
        | cuGraphNodeGetContainingGraph | cuGraphNodeGetLocalId | cuGraphNodeGetParams
        | cuGraphNodeGetToolsId | cuGraphNodeSetParams_v2 | cuGraphReleaseUserObject
        | cuGraphRetainUserObject | cuGraphicsResourceGetMappedMipmappedArray
        | cuGraphicsResourceGetMappedPointer_v2 | cuGraphicsResourceSetMapFlags_v2
        | cuGraphicsSubResourceGetMappedArray | cuGraphicsUnregisterResource | cuGreenCtxCreate
        | cuGreenCtxDestroy | cuGreenCtxGetDevResource | cuGreenCtxGetId | cuGreenCtxRecordEvent
        | cuGreenCtxStreamCreate | cuGreenCtxWaitEvent | cuImportExternalMemory
        | cuImportExternalSemaphore | cuIpcCloseMemHandle | cuIpcGetEventHandle | cuIpcGetMemHandle
        | cuIpcOpenEventHandle | cuIpcOpenMemHandle_v2 | cuLaunch
        | cuLaunchCooperativeKernelMultiDevice | cuLaunchGrid | cuLaunchGridAsync
        | cuLibraryGetUnifiedFunction | cuLogicalEndpointAddDevice | cuLogicalEndpointBindAddr
        | cuLogicalEndpointBindMem | cuLogicalEndpointCreate | cuLogicalEndpointDestroy
        | cuLogicalEndpointExport | cuLogicalEndpointGetLimits | cuLogicalEndpointIdRelease
        | cuLogicalEndpointIdReserve | cuLogicalEndpointImport | cuLogicalEndpointQuery
        | cuLogicalEndpointUnbind | cuLogsCurrent | cuLogsDumpToFile | cuLogsDumpToMemory
        | cuLogsRegisterCallback | cuLogsUnregisterCallback | cuMemAddressFree | cuMemAddressReserve
        | cuMemCreate | cuMemExportToShareableHandle | cuMemGetAccess
        | cuMemGetAllocationGranularity | cuMemGetAllocationPropertiesFromHandle
        | cuMemGetDefaultMemPool | cuMemGetHandleForAddressRange | cuMemGetLocationInfo
        | cuMemGetMemPool | cuMemImportFromShareableHandle | cuMemMap | cuMemPoolExportPointer
        | cuMemPoolExportToShareableHandle | cuMemPoolImportFromShareableHandle
        | cuMemPoolImportPointer | cuMemRangeGetAttribute | cuMemRangeGetAttributes | cuMemRelease
        | cuMemRetainAllocationHandle | cuMemSetAccess | cuMemSetMemPool | cuMemUnmap
        | cuMemcpy3DBatchAsync | cuMemcpy3DWithAttributesAsync | cuMemcpyBatchAsync
        | cuMemcpyWithAttributesAsync | cuMipmappedArrayCreate | cuMipmappedArrayDestroy
        | cuMipmappedArrayGetLevel | cuMipmappedArrayGetMemoryRequirements
        | cuMipmappedArrayGetSparseProperties | cuModuleGetSurfRef | cuModuleGetTexRef
        | cuMulticastAddDevice | cuMulticastBindAddr | cuMulticastBindAddr_v2 | cuMulticastBindMem
        | cuMulticastBindMem_v2 | cuMulticastCreate | cuMulticastGetGranularity | cuMulticastUnbind
        | cuOccupancyMaxActiveClusters | cuOccupancyMaxPotentialClusterSize | cuParamSetSize
        | cuParamSetTexRef | cuParamSetf | cuParamSeti | cuParamSetv | cuPointerSetAttribute
        | cuProfilerInitialize | cuStreamBatchMemOp | cuStreamBeginCaptureToCig
        | cuStreamBeginRecaptureToGraph | cuStreamEndCaptureToCig | cuStreamGetDevResource
        | cuStreamGetGreenCtx | cuSurfObjectCreate | cuSurfObjectDestroy
        | cuSurfObjectGetResourceDesc | cuSurfRefGetArray | cuSurfRefSetArray
        | cuTensorMapEncodeIm2col | cuTensorMapEncodeIm2colWide | cuTensorMapEncodeTiled
        | cuTensorMapReplaceAddress | cuTexObjectCreate | cuTexObjectDestroy
        | cuTexObjectGetResourceDesc | cuTexObjectGetResourceViewDesc | cuTexObjectGetTextureDesc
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

    fn cuGraphicsMapResources | cuGraphicsUnmapResources | cuMemBatchDecompressAsync
        | cuMemDiscardAndPrefetchBatchAsync | cuMemDiscardBatchAsync | cuMemMapArrayAsync
        | cuMemPrefetchBatchAsync | cuMemcpy3DBatchAsync_v2 | cuMemcpyAtoHAsync_v2
        | cuMemcpyBatchAsync_v2 | cuMemcpyHtoAAsync_v2 | cuSignalExternalSemaphoresAsync
        | cuStreamBatchMemOp_v2 | cuStreamCopyAttributes | cuStreamGetAttribute
        | cuStreamSetAttribute | cuWaitExternalSemaphoresAsync [_ptsz] ()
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
        | cuGraphicsVDPAURegisterVideoSurface | cuIpcOpenMemHandle | cuMemcpy3DBatchAsync_ptsz
        | cuMemcpyBatchAsync_ptsz | cuStreamBatchMemOp_ptsz | cuTexRefSetAddress2D_v2
        | cuVDPAUCtxCreate | cuVDPAUCtxCreate_v2 | cuVDPAUGetDevice()
    {
        refuse()
    }

    fn cuMemcpyAtoA_v2 | cuMemcpyAtoD_v2 | cuMemcpyAtoH_v2 | cuMemcpyDtoA_v2 | cuMemcpyHtoA_v2
        [_ptds] ()
    {
        refuse()
    }

    /// The forms from before CUDA 3.2, which hand-written bindings name by mistake.
    fn cuArray3DCreate | cuArray3DGetDescriptor | cuArrayCreate | cuArrayGetDescriptor | cuCtxCreate
        | cuDeviceTotalMem | cuGraphicsResourceGetMappedPointer | cuGraphicsResourceSetMapFlags
        | cuMemAlloc | cuMemAllocHost | cuMemAllocPitch | cuMemFree | cuMemGetAddressRange
        | cuMemGetInfo | cuMemHostGetDevicePointer | cuMemcpy2D | cuMemcpy2DAsync
        | cuMemcpy2DUnaligned | cuMemcpy3D | cuMemcpy3DAsync | cuMemcpyAtoA | cuMemcpyAtoD
        | cuMemcpyAtoH | cuMemcpyAtoHAsync | cuMemcpyDtoA | cuMemcpyDtoD | cuMemcpyDtoDAsync
        | cuMemcpyDtoH | cuMemcpyDtoHAsync | cuMemcpyHtoA | cuMemcpyHtoAAsync | cuMemcpyHtoD
        | cuMemcpyHtoDAsync | cuMemsetD16 | cuMemsetD2D16 | cuMemsetD2D32 | cuMemsetD2D8
        | cuMemsetD32 | cuMemsetD8 | cuModuleGetGlobal | cuTexRefGetAddress | cuTexRefSetAddress
        | cuTexRefSetAddress2D()
    {
        Err(Refusal::unsupported("this symbol is the form for 32-bit addresses; `cuda.h` adds `_v2` to its name"))
    }
}
