//! The other calls that `cust` makes, and those that capture a graph. They are only exported, so handles
//! and all other pointers are `Pointer`, and enums `c_uint`.

use std::ffi::{c_char, c_int, c_uint, c_ushort, c_void};
use std::sync::OnceLock;

use crate::{Found, find};

type Pointer = *mut c_void;

/// `cust` panics when it prints an error that it can get no text for, so this answers with no driver too.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(code: u32, text: *mut *const c_char) -> u32 {
    type Function = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    static CACHE: OnceLock<Found> = OnceLock::new();
    // SAFETY: this is the driver's signature for the name, and the caller's pointer is writable.
    unsafe {
        let Ok(address) = find("cuGetErrorString", &CACHE) else {
            text.write(c"no NVIDIA driver was found".as_ptr());
            return 0;
        };
        std::mem::transmute::<*const (), Function>(std::ptr::with_exposed_provenance(address))(
            code, text,
        )
    }
}

forward! {
    cuArray3DCreate_v2(array: Pointer, allocate_array: Pointer);
    cuArray3DGetDescriptor_v2(array_descriptor: Pointer, array: Pointer);
    cuArrayDestroy(array: Pointer);
    cuCtxCreate_v2(context: Pointer, flags: c_uint, device: c_int);
    cuCtxDestroy_v2(context: Pointer);
    cuCtxGetApiVersion(context: Pointer, version: Pointer);
    cuCtxGetCacheConfig(pconfig: Pointer);
    cuCtxGetCurrent(context: Pointer);
    cuCtxGetFlags(flags: Pointer);
    cuCtxGetLimit(pvalue: Pointer, limit: c_uint);
    cuCtxGetSharedMemConfig(config: Pointer);
    cuCtxGetStreamPriorityRange(least_priority: Pointer, greatest_priority: Pointer);
    cuCtxSetCacheConfig(config: c_uint);
    cuCtxSetCurrent(context: Pointer);
    cuCtxSetLimit(limit: c_uint, value: usize);
    cuCtxSetSharedMemConfig(config: c_uint);
    cuDestroyExternalMemory(ext_mem: Pointer);
    cuDevicePrimaryCtxReset_v2(device: c_int);
    cuDevicePrimaryCtxSetFlags_v2(device: c_int, flags: c_uint);
    cuDeviceTotalMem_v2(bytes: Pointer, device: c_int);
    cuEventQuery(event: Pointer);
    cuExternalMemoryGetMappedBuffer(address: Pointer, ext_mem: Pointer, buffer_desc: Pointer);
    cuFuncGetAttribute(value: Pointer, attrib: c_uint, function: Pointer);
    cuFuncSetCacheConfig(function: Pointer, config: c_uint);
    cuFuncSetSharedMemConfig(function: Pointer, config: c_uint);
    cuGraphAddKernelNode(
        node: Pointer, graph: Pointer, dependencies: Pointer, num_dependencies: usize, node_params: Pointer
    );
    cuGraphCreate(graph: Pointer, flags: c_uint);
    cuGraphDebugDotPrint(graph: Pointer, path: Pointer, flags: c_uint);
    cuGraphDestroy(graph: Pointer);
    cuGraphExecDestroy(executable: Pointer);
    cuGraphGetEdges(graph: Pointer, from: Pointer, to: Pointer, num_edges: Pointer);
    cuGraphGetNodes(graph: Pointer, nodes: Pointer, num_nodes: Pointer);
    cuGraphInstantiateWithFlags(executable: Pointer, graph: Pointer, flags: u64);
    cuGraphKernelNodeGetParams(node: Pointer, node_params: Pointer);
    cuGraphLaunch(executable: Pointer, stream: Pointer);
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
    cuMemAllocHost_v2(pointer: Pointer, bytes: usize);
    cuMemAllocManaged(address: Pointer, bytesize: usize, flags: c_uint);
    cuMemFreeHost(pointer: Pointer);
    cuMemGetInfo_v2(free: Pointer, total: Pointer);
    cuMemPrefetchAsync(address: u64, count: usize, device: c_int, stream: Pointer);
    cuMemcpy2D_v2(copy: Pointer);
    cuMemcpyAtoH_v2(dst_host: Pointer, src_array: Pointer, src_offset: usize, byte_count: usize);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
    cuMemcpyDtoH_v2(to: Pointer, from: u64, bytes: usize);
    cuMemcpyHtoA_v2(dst_array: Pointer, dst_offset: usize, src_host: Pointer, byte_count: usize);
    cuMemcpyHtoD_v2(to: u64, from: Pointer, bytes: usize);
    cuMemsetD16Async(to: u64, value: c_ushort, count: usize, stream: Pointer);
    cuMemsetD16_v2(to: u64, value: c_ushort, count: usize);
    cuMemsetD32_v2(to: u64, value: c_uint, count: usize);
    cuMemsetD8_v2(address: u64, byte: u8, count: usize);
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
    cuStreamBeginCapture_v2(stream: Pointer, mode: c_int);
    cuStreamCreate(stream: Pointer, flags: c_uint);
    cuStreamEndCapture(stream: Pointer, graph: Pointer);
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
