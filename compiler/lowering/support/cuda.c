/* driver.h over NVIDIA's driver API, in the first device's primary context. */
#include <stdio.h>

#include "cuda_api.h"
#include "driver.h"

static struct {
  TC_DRIVER_FUNCTIONS(DECLARE)
} api;

static CUcontext primary;

void driver_take_error(int status, const char **name, const char **meaning) {
  if (api.cuGetErrorName(status, name) != CUDA_SUCCESS) *name = NULL;
  if (api.cuGetErrorString(status, meaning) != CUDA_SUCCESS) *meaning = NULL;
}

bool driver_start(void *library, char *device_name, char *architecture) {
  TC_DRIVER_FUNCTIONS(RESOLVE)
  CUdevice device;
  int major, minor;
  return CALL(cuInit, 0) && CALL(cuDeviceGet, &device, 0) &&
         CALL(cuDeviceGetName, device_name, NAME_BYTES, device) &&
         CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
         CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) &&
         snprintf(architecture, NAME_BYTES, "sm_%d%d", major, minor) &&
         (primary || CALL(cuDevicePrimaryCtxRetain, &primary, device));
}

bool driver_bind(void) { return CALL(cuCtxPushCurrent_v2, primary); }

bool driver_unbind(void) {
  CUcontext popped;
  return CALL(cuCtxPopCurrent_v2, &popped);
}

bool driver_wait_for_device(void) { return CALL(cuCtxSynchronize); }

bool driver_load(void **module, const void *image) {
  char log[1024] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  CUresult status = api.cuModuleLoadDataEx((CUmodule *)module, image, 2, options, values);
  if (tc_check(status, "cuModuleLoadDataEx")) return true;
  if (status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    tc_explain("; the CUDA driver is too old for this program's PTX, so update it");
  return *log && tc_explain("\n%s", log);
}

bool driver_find(void **function, void *module, const char *name) {
  return CALL(cuModuleGetFunction, (CUfunction *)function, module, name);
}

bool driver_unload(void *module) { return CALL(cuModuleUnload, module); }

static bool allow_shared(void *function, int bytes) {
  return CALL(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
}

bool driver_launch(const tc_launch *launch, void *stream) {
  return CALL(cuLaunchKernel, launch->function, launch->blocks, launch->blocks_y, launch->blocks_z,
              launch->threads, launch->threads_y, launch->threads_z, launch->shared_bytes, stream,
              launch->arguments, NULL);
}

bool driver_allocate(void **data, int64_t bytes) {
  CUdeviceptr address;
  bool is_done = CALL(cuMemAlloc_v2, &address, bytes);
  *data = is_done ? (void *)address : NULL;
  return is_done;
}

bool driver_free(void *data) { return CALL(cuMemFree_v2, (CUdeviceptr)data); }

bool driver_copy(enum tc_direction direction, void *to, const void *from, int64_t bytes,
                 void *stream) {
  if (direction == TC_TO_DEVICE)
    return CALL(cuMemcpyHtoDAsync_v2, (CUdeviceptr)to, from, bytes, stream);
  if (direction == TC_TO_HOST)
    return CALL(cuMemcpyDtoHAsync_v2, to, (CUdeviceptr)from, bytes, stream);
  return CALL(cuMemcpyDtoDAsync_v2, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

bool driver_set_8(void *to, uint8_t value, void *stream) {
  return CALL(cuMemsetD8Async, (CUdeviceptr)to, value, 1, stream);
}

bool driver_set_32(void *to, uint32_t value, void *stream) {
  return CALL(cuMemsetD32Async, (CUdeviceptr)to, value, 1, stream);
}

bool driver_create_stream(void **stream) {
  return CALL(cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING);
}

bool driver_wait(void *stream) { return CALL(cuStreamSynchronize, stream); }
bool driver_destroy_stream(void *stream) { return CALL(cuStreamDestroy_v2, stream); }

bool driver_create_event(void **event) {
  return CALL(cuEventCreate, (CUevent *)event, CU_EVENT_DEFAULT);
}

bool driver_record(void *event, void *stream) { return CALL(cuEventRecord, event, stream); }

bool driver_elapsed(float *milliseconds, void *start, void *end) {
  return CALL(cuEventElapsedTime, milliseconds, start, end);
}

bool driver_destroy_event(void *event) { return CALL(cuEventDestroy_v2, event); }

static CUDA_KERNEL_NODE_PARAMS_v2 node_of(const tc_launch *launch) {
  return (CUDA_KERNEL_NODE_PARAMS_v2){
      .func = launch->function,
      .gridDimX = launch->blocks, .gridDimY = launch->blocks_y, .gridDimZ = launch->blocks_z,
      .blockDimX = launch->threads, .blockDimY = launch->threads_y, .blockDimZ = launch->threads_z,
      .sharedMemBytes = launch->shared_bytes,
      .kernelParams = launch->arguments,
  };
}

bool driver_create_graph(void **graph) { return CALL(cuGraphCreate, (CUgraph *)graph, 0); }

bool driver_add_node(void **node, void *graph, void *after, const tc_launch *launch) {
  CUDA_KERNEL_NODE_PARAMS_v2 parameters = node_of(launch);
  CUgraphNode earlier = after;
  return CALL(cuGraphAddKernelNode_v2, (CUgraphNode *)node, graph, after ? &earlier : NULL,
              after ? 1 : 0, &parameters);
}

bool driver_instantiate(void **executable, void *graph) {
  return CALL(cuGraphInstantiateWithFlags, (CUgraphExec *)executable, graph, 0);
}

static bool update_node(void *executable, void *node, const tc_launch *launch) {
  CUDA_KERNEL_NODE_PARAMS_v2 parameters = node_of(launch);
  return CALL(cuGraphExecKernelNodeSetParams_v2, executable, node, &parameters);
}

bool driver_replay(void *executable, void *stream) {
  return CALL(cuGraphLaunch, executable, stream);
}

bool driver_destroy_executable(void *executable) { return CALL(cuGraphExecDestroy, executable); }
bool driver_destroy_graph(void *graph) { return CALL(cuGraphDestroy, graph); }

const tc_vendor vendor = {
    .name = "CUDA",
    .oldest_version = "one for CUDA 12.0",
    .libraries = (const char *const[]){"libcuda.so.1", NULL},
    .out_of_memory = CUDA_ERROR_OUT_OF_MEMORY,
    .no_device = CUDA_ERROR_NO_DEVICE,
    .max_grid_threads = INT64_MAX,
    .allow_shared = allow_shared,
    .default_shared_bytes = 48 << 10,
    .update_node = update_node,
};
