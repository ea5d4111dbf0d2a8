/* driver.h over AMD's HIP runtime, on the first device. */
#include <stdio.h>
#include <string.h>

#include "driver.h"
#include "hip_api.h"

static struct {
  TC_DRIVER_FUNCTIONS(DECLARE)
} api;

static _Thread_local int earlier_device;

void driver_take_error(int status, const char **name, const char **meaning) {
  *name = api.hipGetErrorName(status);
  *meaning = api.hipGetErrorString(status);
  /* PyTorch would otherwise find our error there, and take it for its own. */
  api.hipGetLastError();
}

bool driver_start(void *library, char *device_name, char *architecture) {
  TC_DRIVER_FUNCTIONS(RESOLVE)
  hipDeviceProp_tR0600 device;
  if (!CALL(hipInit, 0) || !CALL(hipGetDevicePropertiesR0600, &device, 0)) return false;
  snprintf(device_name, NAME_BYTES, "%s", device.name);
  /* As in "gfx942:sramecc+:xnack-". Our code runs with either setting of each feature. */
  int length = strcspn(device.gcnArchName, ":");
  snprintf(architecture, NAME_BYTES, "%.*s", length, device.gcnArchName);
  return true;
}

bool driver_bind(void) {
  return CALL(hipGetDevice, &earlier_device) && (!earlier_device || CALL(hipSetDevice, 0));
}

bool driver_unbind(void) { return !earlier_device || CALL(hipSetDevice, earlier_device); }
bool driver_wait_for_device(void) { return CALL(hipDeviceSynchronize); }

bool driver_load(void **module, const void *image) {
  return CALL(hipModuleLoadData, (hipModule_t *)module, image);
}

bool driver_find(void **function, void *module, const char *name) {
  return CALL(hipModuleGetFunction, (hipFunction_t *)function, module, name);
}

bool driver_unload(void *module) { return CALL(hipModuleUnload, module); }

bool driver_launch(const tc_launch *launch, void *stream) {
  return CALL(hipModuleLaunchKernel, launch->function, launch->blocks, 1, 1, launch->threads, 1, 1,
              launch->shared_bytes, stream, launch->arguments, NULL);
}

bool driver_allocate(void **data, int64_t bytes) {
  bool is_done = CALL(hipMalloc, data, bytes);
  if (!is_done) *data = NULL;
  return is_done;
}

bool driver_free(void *data) { return CALL(hipFree, data); }

bool driver_copy(enum tc_direction direction, void *to, const void *from, int64_t bytes,
                 void *stream) {
  if (direction == TC_TO_DEVICE) return CALL(hipMemcpyHtoDAsync, to, from, bytes, stream);
  if (direction == TC_TO_HOST) return CALL(hipMemcpyDtoHAsync, to, (void *)from, bytes, stream);
  return CALL(hipMemcpyDtoDAsync, to, (void *)from, bytes, stream);
}

bool driver_set_8(void *to, uint8_t value, void *stream) {
  return CALL(hipMemsetD8Async, to, value, 1, stream);
}

bool driver_set_32(void *to, uint32_t value, void *stream) {
  return CALL(hipMemsetD32Async, to, value, 1, stream);
}

bool driver_create_stream(void **stream) {
  return CALL(hipStreamCreateWithFlags, (hipStream_t *)stream, hipStreamNonBlocking);
}

bool driver_wait(void *stream) { return CALL(hipStreamSynchronize, stream); }
bool driver_destroy_stream(void *stream) { return CALL(hipStreamDestroy, stream); }

bool driver_create_event(void **event) {
  return CALL(hipEventCreateWithFlags, (hipEvent_t *)event, hipEventDefault);
}

bool driver_record(void *event, void *stream) { return CALL(hipEventRecord, event, stream); }

bool driver_elapsed(float *milliseconds, void *start, void *end) {
  return CALL(hipEventElapsedTime, milliseconds, start, end);
}

bool driver_destroy_event(void *event) { return CALL(hipEventDestroy, event); }

bool driver_create_graph(void **graph) { return CALL(hipGraphCreate, (hipGraph_t *)graph, 0); }

bool driver_add_node(void **node, void *graph, void *after, const tc_launch *launch) {
  hipKernelNodeParams parameters = {
      .func = launch->function, /* HIP takes a module's function in place of a host stub */
      .gridDim = {launch->blocks, 1, 1},
      .blockDim = {launch->threads, 1, 1},
      .sharedMemBytes = launch->shared_bytes,
      .kernelParams = launch->arguments,
  };
  hipGraphNode_t earlier = after;
  return CALL(hipGraphAddKernelNode, (hipGraphNode_t *)node, graph, after ? &earlier : NULL,
              after ? 1 : 0, &parameters);
}

bool driver_instantiate(void **executable, void *graph) {
  return CALL(hipGraphInstantiateWithFlags, (hipGraphExec_t *)executable, graph, 0);
}

bool driver_replay(void *executable, void *stream) {
  return CALL(hipGraphLaunch, executable, stream);
}

bool driver_destroy_executable(void *executable) { return CALL(hipGraphExecDestroy, executable); }
bool driver_destroy_graph(void *graph) { return CALL(hipGraphDestroy, graph); }

const tc_vendor vendor = {
    .name = "ROCm",
    .oldest_version = "ROCm 6.0",
    .libraries = (const char *const[]){"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                       "/opt/rocm/lib/libamdhip64.so.7",
                                       "/opt/rocm/lib/libamdhip64.so.6", NULL},
    .out_of_memory = hipErrorOutOfMemory,
    .no_device = hipErrorNoDevice,
    .max_grid_threads = UINT32_MAX,
    /* Up to ROCm 7 at least, each update takes device memory until the graph is destroyed
     * (ROCm/rocm-systems#10713), and some releases ignored updates (ROCm/clr#42). */
    .update_node = NULL,
};
