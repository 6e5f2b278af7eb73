//! The driver's calls that are forwarded. Handles and all other pointers are `Pointer`, and enums `c_uint`.

use std::ffi::{c_char, c_int, c_uint, c_ushort, c_void};

type Pointer = *mut c_void;

// What mxcast calls, what captures a graph, and the most common of `cust`'s calls.
forward! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: Pointer);
    cuGetErrorName(code: u32, name: Pointer);
    cuGetProcAddress(name: *const c_char, function: Pointer, version: c_int, flags: u64);
    cuDeviceGet(device: Pointer, ordinal: c_int);
    cuDeviceGetCount(count: Pointer);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetAttribute(value: Pointer, attribute: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: Pointer, device: c_int);
    cuDevicePrimaryCtxRetain(context: Pointer, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxGetCurrent(context: Pointer);
    cuCtxSetCurrent(context: Pointer);
    cuCtxPushCurrent_v2(context: Pointer);
    cuCtxPopCurrent_v2(context: Pointer);
    cuCtxGetDevice(device: Pointer);
    cuCtxSynchronize();
    cuModuleLoadDataEx(module: Pointer, image: Pointer, count: c_uint, options: Pointer, values: Pointer);
    cuModuleGetFunction(function: Pointer, module: Pointer, name: *const c_char);
    cuFuncSetAttribute(function: Pointer, attribute: c_int, value: c_int);
    cuModuleUnload(module: Pointer);
    cuLaunchKernel(
        function: Pointer, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: Pointer, arguments: Pointer, extra: Pointer
    );
    cuMemAlloc_v2(address: Pointer, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemAllocAsync(address: Pointer, bytes: usize, stream: Pointer);
    cuMemFreeAsync(address: u64, stream: Pointer);
    cuMemGetInfo_v2(free: Pointer, total: Pointer);
    cuMemAllocHost_v2(pointer: Pointer, bytes: usize);
    cuMemFreeHost(pointer: Pointer);
    cuMemsetD8_v2(address: u64, byte: u8, count: usize);
    cuMemsetD8Async(address: u64, byte: u8, count: usize, stream: Pointer);
    cuMemcpyHtoD_v2(to: u64, from: Pointer, bytes: usize);
    cuMemcpyDtoH_v2(to: Pointer, from: u64, bytes: usize);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: Pointer, bytes: usize, stream: Pointer);
    cuMemcpyDtoHAsync_v2(to: Pointer, from: u64, bytes: usize, stream: Pointer);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Pointer);
    cuPointerGetAttributes(count: c_uint, attributes: Pointer, values: Pointer, address: u64);
    cuStreamCreate(stream: Pointer, flags: c_uint);
    cuStreamCreateWithPriority(stream: Pointer, flags: c_uint, priority: c_int);
    cuStreamGetCtx(stream: Pointer, context: Pointer);
    cuStreamIsCapturing(stream: Pointer, status: Pointer);
    cuStreamSynchronize(stream: Pointer);
    cuStreamWaitEvent(stream: Pointer, event: Pointer, flags: c_uint);
    cuStreamDestroy_v2(stream: Pointer);
    cuStreamBeginCapture_v2(stream: Pointer, mode: c_int);
    cuStreamEndCapture(stream: Pointer, graph: Pointer);
    cuGraphInstantiateWithFlags(executable: Pointer, graph: Pointer, flags: u64);
    cuGraphLaunch(executable: Pointer, stream: Pointer);
    cuGraphExecDestroy(executable: Pointer);
    cuGraphDestroy(graph: Pointer);
    cuEventCreate(event: Pointer, flags: c_uint);
    cuEventRecord(event: Pointer, stream: Pointer);
    cuEventQuery(event: Pointer);
    cuEventSynchronize(event: Pointer);
    cuEventElapsedTime(milliseconds: Pointer, start: Pointer, end: Pointer);
    cuEventDestroy_v2(event: Pointer);
}

// The rest of `cust`'s.
forward! {
    cuArray3DCreate_v2(array: Pointer, allocate_array: Pointer);
    cuArray3DGetDescriptor_v2(array_descriptor: Pointer, array: Pointer);
    cuArrayDestroy(array: Pointer);
    cuCtxCreate_v2(context: Pointer, flags: c_uint, device: c_int);
    cuCtxDestroy_v2(context: Pointer);
    cuCtxGetApiVersion(context: Pointer, version: Pointer);
    cuCtxGetCacheConfig(pconfig: Pointer);
    cuCtxGetFlags(flags: Pointer);
    cuCtxGetLimit(pvalue: Pointer, limit: c_uint);
    cuCtxGetSharedMemConfig(config: Pointer);
    cuCtxGetStreamPriorityRange(least_priority: Pointer, greatest_priority: Pointer);
    cuCtxSetCacheConfig(config: c_uint);
    cuCtxSetLimit(limit: c_uint, value: usize);
    cuCtxSetSharedMemConfig(config: c_uint);
    cuDestroyExternalMemory(ext_mem: Pointer);
    cuDevicePrimaryCtxReset_v2(device: c_int);
    cuDevicePrimaryCtxSetFlags_v2(device: c_int, flags: c_uint);
    cuExternalMemoryGetMappedBuffer(address: Pointer, ext_mem: Pointer, buffer_desc: Pointer);
    cuFuncGetAttribute(value: Pointer, attrib: c_uint, function: Pointer);
    cuFuncSetCacheConfig(function: Pointer, config: c_uint);
    cuFuncSetSharedMemConfig(function: Pointer, config: c_uint);
    cuGraphAddKernelNode(
        node: Pointer, graph: Pointer, dependencies: Pointer, num_dependencies: usize, node_params: Pointer
    );
    cuGraphCreate(graph: Pointer, flags: c_uint);
    cuGraphDebugDotPrint(graph: Pointer, path: Pointer, flags: c_uint);
    cuGraphGetEdges(graph: Pointer, from: Pointer, to: Pointer, num_edges: Pointer);
    cuGraphGetNodes(graph: Pointer, nodes: Pointer, num_nodes: Pointer);
    cuGraphKernelNodeGetParams(node: Pointer, node_params: Pointer);
    cuGraphNodeGetType(node: Pointer, kind: Pointer);
    cuImportExternalMemory(ext_mem_out: Pointer, mem_handle_desc: Pointer);
    cuLaunchHostFunc(stream: Pointer, function: Pointer, user_data: Pointer);
    cuLinkAddData_v2(
        state: Pointer, kind: c_uint, data: Pointer, size: usize, name: Pointer, num_options: c_uint,
        options: Pointer, option_values: Pointer
    );
    cuLinkComplete(state: Pointer, cubin_out: Pointer, size_out: Pointer);
    cuLinkCreate_v2(num_options: c_uint, options: Pointer, option_values: Pointer, state_out: Pointer);
    cuLinkDestroy(state: Pointer);
    cuMemAdvise(address: u64, count: usize, advice: c_uint, device: c_int);
    cuMemAllocManaged(address: Pointer, bytesize: usize, flags: c_uint);
    cuMemPrefetchAsync(address: u64, count: usize, device: c_int, stream: Pointer);
    cuMemcpy2D_v2(copy: Pointer);
    cuMemcpyAtoH_v2(dst_host: Pointer, src_array: Pointer, src_offset: usize, byte_count: usize);
    cuMemcpyHtoA_v2(dst_array: Pointer, dst_offset: usize, src_host: Pointer, byte_count: usize);
    cuMemsetD16Async(to: u64, value: c_ushort, count: usize, stream: Pointer);
    cuMemsetD16_v2(to: u64, value: c_ushort, count: usize);
    cuMemsetD32Async(to: u64, value: c_uint, count: usize, stream: Pointer);
    cuMemsetD32_v2(to: u64, value: c_uint, count: usize);
    cuModuleGetGlobal_v2(address: Pointer, bytes: Pointer, module: Pointer, name: Pointer);
    cuModuleLoad(module: Pointer, path: Pointer);
    cuModuleLoadData(module: Pointer, image: Pointer);
    cuOccupancyAvailableDynamicSMemPerBlock(
        dynamic_smem_size: Pointer, function: Pointer, num_blocks: c_int, block_size: c_int
    );
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        num_blocks: Pointer, function: Pointer, block_size: c_int, dynamic_smem_size: usize
    );
    cuOccupancyMaxPotentialBlockSize(
        min_grid_size: Pointer, block_size: Pointer, function: Pointer,
        block_size_to_dynamic_smem_size: Pointer, dynamic_smem_size: usize, block_size_limit: c_int
    );
    cuStreamGetFlags(stream: Pointer, flags: Pointer);
    cuStreamGetPriority(stream: Pointer, priority: Pointer);
    cuSurfObjectCreate(surf_object: Pointer, res_desc: Pointer);
    cuSurfObjectDestroy(surf_object: u64);
    cuSurfObjectGetResourceDesc(res_desc: Pointer, surf_object: u64);
    cuTexObjectCreate(tex_object: Pointer, res_desc: Pointer, tex_desc: Pointer, res_view_desc: Pointer);
    cuTexObjectDestroy(tex_object: u64);
    cuTexObjectGetResourceDesc(res_desc: Pointer, tex_object: u64);
    cuTexObjectGetResourceViewDesc(res_view_desc: Pointer, tex_object: u64);
}
