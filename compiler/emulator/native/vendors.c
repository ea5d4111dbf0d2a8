/* The functions of libcuda and libamdhip64 that are modelled, under their exported names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define BOTH(cuda, hip, needs, parameters, work)   \
  DRIVER_FUNCTION(cuda, needs, parameters, work)   \
  DRIVER_FUNCTION(hip, needs, parameters, work)

static const char *error_name(Status status, bool is_cuda) {
  static const struct {
    Status status;
    const char *cuda, *hip;
  } names[] = {
      {SUCCESS, "CUDA_SUCCESS", "hipSuccess"},
      {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"},
      {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"},
      {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "hipErrorNotInitialized"},
      {INVALID_CONFIGURATION, NULL, "hipErrorInvalidConfiguration"},
      {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"},
      {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "hipErrorInvalidDevice"},
      {INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE", "hipErrorInvalidImage"},
      {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "hipErrorInvalidContext"},
      {NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU", "hipErrorNoBinaryForGpu"},
      {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "hipErrorInvalidHandle"},
      {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "hipErrorNotFound"},
      {NOT_READY, "CUDA_ERROR_NOT_READY", "hipErrorNotReady"},
      {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress"},
      {MISALIGNED_ADDRESS, "CUDA_ERROR_MISALIGNED_ADDRESS", NULL},
      {LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED", "hipErrorLaunchFailure"},
      {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "hipErrorNotSupported"},
      {999, "CUDA_ERROR_UNKNOWN", "hipErrorUnknown"},
  };
  for (size_t index = 0; index < sizeof names / sizeof *names; index++)
    if (names[index].status == status) return is_cuda ? names[index].cuda : names[index].hip;
  return NULL;
}

EXPORT Status cuGetErrorName(Status status, const char **name) {
  return (*name = error_name(status, true)) ? SUCCESS : INVALID_VALUE;
}

EXPORT Status cuGetErrorString(Status status, const char **text) {
  *text = error_name(status, true) ? error_text(status) : NULL;
  return *text ? SUCCESS : INVALID_VALUE;
}

EXPORT const char *hipGetErrorName(Status status) {
  const char *name = error_name(status, false);
  return name ? name : "hipErrorUnknown";
}

EXPORT const char *hipGetErrorString(Status status) { return error_text(status); }

EXPORT Status hipGetLastError(void) { return take_last_status(); }

/* Devices and contexts. There is one of each. */

#define PRIMARY_CONTEXT ((Handle)0xC0DE0)

static Status check_device(int ordinal) {
  return ordinal ? refuse(INVALID_DEVICE, "there is no device %d", ordinal) : SUCCESS;
}

static Status answer(int *result, int value, int ordinal) {
  *result = value;
  return check_device(ordinal);
}

static Status device_name(char *name, int bytes, int ordinal) {
  snprintf(name, bytes, "emulated %s", device.chip);
  return check_device(ordinal);
}

static Status device_attribute(int *value, int attribute, int ordinal) {
  int capability = atoi(device.chip + strlen("sm_"));
  switch (attribute) {
  case 16: return answer(value, device.processors, ordinal);
  case 75: return answer(value, capability / 10, ordinal);
  case 76: return answer(value, capability % 10, ordinal);
  case 97: return answer(value, device.shared_bytes, ordinal);
  default: return refuse(NOT_SUPPORTED, "device attribute %d is not modelled", attribute);
  }
}

/* hipDeviceProp_tR0600. */
static Status device_properties(char *properties, int ordinal) {
  enum { BYTES = 1472, ARCHITECTURE = 1160, TEXT_BYTES = 256 };
  memset(properties, 0, BYTES);
  const char *features = strncmp(device.chip, "gfx9", 4) ? "" : ":sramecc+:xnack-";
  snprintf(properties + ARCHITECTURE, TEXT_BYTES, "%s%s", device.chip, features);
  return device_name(properties, TEXT_BYTES, ordinal);
}

static Status retain_context(Handle *context, int ordinal) {
  *context = PRIMARY_CONTEXT;
  return check_device(ordinal);
}

static Status push_context(Handle context) {
  if (context != PRIMARY_CONTEXT) return refuse(INVALID_CONTEXT, "the handle is not a context");
  context_depth++;
  return SUCCESS;
}

static Status pop_context(Handle *context) {
  if (!context_depth) return refuse(INVALID_CONTEXT, "this thread has no context to pop");
  context_depth--;
  if (context) *context = PRIMARY_CONTEXT;
  return SUCCESS;
}

static Status current_context(Handle *context) {
  *context = context_depth ? PRIMARY_CONTEXT : 0;
  return SUCCESS;
}

BOTH(cuInit, hipInit, NOTHING, (unsigned flags), initialize(flags))
BOTH(cuDeviceGet, hipDeviceGet, INITIALIZATION, (int *found, int ordinal),
     answer(found, 0, ordinal))
BOTH(cuDeviceGetCount, hipGetDeviceCount, INITIALIZATION, (int *count), answer(count, 1, 0))
BOTH(cuDeviceGetName, hipDeviceGetName, INITIALIZATION, (char *name, int bytes, int ordinal),
     device_name(name, bytes, ordinal))
BOTH(cuCtxSynchronize, hipDeviceSynchronize, CONTEXT, (void), synchronize_device())

DRIVER_FUNCTION(cuDeviceGetAttribute, INITIALIZATION, (int *value, int attribute, int ordinal),
                device_attribute(value, attribute, ordinal))
DRIVER_FUNCTION(cuDevicePrimaryCtxRetain, INITIALIZATION, (Handle *context, int ordinal),
                retain_context(context, ordinal))
DRIVER_FUNCTION(cuCtxPushCurrent_v2, INITIALIZATION, (Handle context), push_context(context))
DRIVER_FUNCTION(cuCtxPopCurrent_v2, INITIALIZATION, (Handle *context), pop_context(context))
DRIVER_FUNCTION(cuCtxGetCurrent, INITIALIZATION, (Handle *context), current_context(context))

DRIVER_FUNCTION(hipGetDevice, INITIALIZATION, (int *ordinal), answer(ordinal, 0, 0))
DRIVER_FUNCTION(hipSetDevice, INITIALIZATION, (int ordinal), check_device(ordinal))
DRIVER_FUNCTION(hipGetDevicePropertiesR0600, INITIALIZATION, (char *properties, int ordinal),
                device_properties(properties, ordinal))

/* Modules and launches. */

static Status set_function_attribute(Handle function, int attribute, int value) {
  enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
  if (attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES) return allow_shared_bytes(function, value);
  return refuse(NOT_SUPPORTED, "function attribute %d is not modelled", attribute);
}

BOTH(cuModuleLoadData, hipModuleLoadData, CONTEXT, (Handle *module, const void *image),
     load_module(module, image))
DRIVER_FUNCTION(cuModuleLoadDataEx, CONTEXT,
                (Handle *module, const void *image, unsigned count, int *options, void **values),
                load_module(module, image))
BOTH(cuModuleUnload, hipModuleUnload, RELEASE, (Handle module), unload_module(module))
BOTH(cuModuleGetFunction, hipModuleGetFunction, CONTEXT,
     (Handle *function, Handle module, const char *name), get_function(function, module, name))
DRIVER_FUNCTION(cuFuncSetAttribute, CONTEXT, (Handle function, int attribute, int value),
                set_function_attribute(function, attribute, value))
BOTH(cuLaunchKernel, hipModuleLaunchKernel, CONTEXT,
     (Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
      unsigned z, unsigned shared_bytes, Handle stream, void **arguments, void **extra),
     launch_kernel(stream, &(LaunchRequest){function, {grid_x, grid_y, grid_z}, {x, y, z},
                                            shared_bytes, arguments, extra}))

/* Memory. */

static Status allocate(uint64_t *address, size_t bytes) {
  if (bytes) return allocate_memory(address, bytes);
  *address = 0;
  return device.is_nvidia ? refuse(INVALID_VALUE, "cannot allocate 0 bytes") : SUCCESS;
}

BOTH(cuMemAlloc_v2, hipMalloc, CONTEXT, (uint64_t *address, size_t bytes), allocate(address, bytes))
BOTH(cuMemFree_v2, hipFree, RELEASE, (uint64_t address), release_memory(address))
BOTH(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, CONTEXT,
     (uint64_t to, const void *from, size_t bytes, Handle stream),
     copy_to_device(to, from, bytes, stream))
BOTH(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, CONTEXT,
     (void *to, uint64_t from, size_t bytes, Handle stream), copy_to_host(to, from, bytes, stream))
BOTH(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, CONTEXT,
     (uint64_t to, uint64_t from, size_t bytes, Handle stream),
     copy_on_device(to, from, bytes, stream))
BOTH(cuMemsetD8Async, hipMemsetD8Async, CONTEXT,
     (uint64_t to, uint8_t value, size_t count, Handle stream), fill(to, value, 1, count, stream))
BOTH(cuMemsetD32Async, hipMemsetD32Async, CONTEXT,
     (uint64_t to, uint32_t value, size_t count, Handle stream), fill(to, value, 4, count, stream))

/* Streams and events. */

BOTH(cuStreamCreate, hipStreamCreateWithFlags, CONTEXT, (Handle *stream, unsigned flags),
     create_stream(stream, flags))
BOTH(cuStreamDestroy_v2, hipStreamDestroy, RELEASE, (Handle stream), destroy_stream(stream))
BOTH(cuStreamSynchronize, hipStreamSynchronize, CONTEXT, (Handle stream),
     synchronize_stream(stream))
BOTH(cuEventCreate, hipEventCreateWithFlags, CONTEXT, (Handle *event, unsigned flags),
     create_event(event, flags))
BOTH(cuEventDestroy_v2, hipEventDestroy, RELEASE, (Handle event), destroy_event(event))
BOTH(cuEventRecord, hipEventRecord, CONTEXT, (Handle event, Handle stream),
     record_event(event, stream))
BOTH(cuEventSynchronize, hipEventSynchronize, CONTEXT, (Handle event), synchronize_event(event))
BOTH(cuEventElapsedTime, hipEventElapsedTime, CONTEXT, (float *time, Handle start, Handle end),
     elapsed_time(time, start, end))

/* Graphs. CUDA_KERNEL_NODE_PARAMS_v2 begins like a LaunchRequest. */

typedef struct {
  unsigned block[3];
  void **extra;
  Handle function;
  unsigned grid[3];
  void **arguments;
  unsigned shared_bytes;
} HipKernelNode;

static const LaunchRequest *from_hip(const HipKernelNode *node) {
  static LaunchRequest request;
  request = (LaunchRequest){.function = node->function, .shared_bytes = node->shared_bytes,
                            .arguments = node->arguments, .extra = node->extra};
  memcpy(request.grid, node->grid, sizeof request.grid);
  memcpy(request.block, node->block, sizeof request.block);
  return &request;
}

BOTH(cuGraphCreate, hipGraphCreate, CONTEXT, (Handle *graph, unsigned flags),
     create_graph(graph, flags))
BOTH(cuGraphDestroy, hipGraphDestroy, RELEASE, (Handle graph), destroy_graph(GRAPH, graph))
BOTH(cuGraphExecDestroy, hipGraphExecDestroy, RELEASE, (Handle exec), destroy_graph(EXEC, exec))
BOTH(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, CONTEXT,
     (Handle *exec, Handle graph, unsigned long long flags), instantiate_graph(exec, graph, flags))
BOTH(cuGraphLaunch, hipGraphLaunch, CONTEXT, (Handle exec, Handle stream),
     launch_graph(exec, stream))

DRIVER_FUNCTION(cuGraphAddKernelNode_v2, CONTEXT,
                (Handle *node, Handle graph, const Handle *after, size_t count,
                 const LaunchRequest *request),
                add_kernel_node(node, graph, after, count, request))
DRIVER_FUNCTION(hipGraphAddKernelNode, CONTEXT,
                (Handle *node, Handle graph, const Handle *after, size_t count,
                 const HipKernelNode *request),
                add_kernel_node(node, graph, after, count, from_hip(request)))
DRIVER_FUNCTION(cuGraphExecKernelNodeSetParams_v2, CONTEXT,
                (Handle exec, Handle node, const LaunchRequest *request),
                update_kernel_node(exec, node, request))
DRIVER_FUNCTION(hipGraphExecKernelNodeSetParams, CONTEXT,
                (Handle exec, Handle node, const HipKernelNode *request),
                update_kernel_node(exec, node, from_hip(request)))
