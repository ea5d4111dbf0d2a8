/* The part of HIP 6 and 7 that we use. A test holds it against AMD's hip_runtime_api.h. */
#ifndef TC_HIP_API_H
#define TC_HIP_API_H

#include <stddef.h>
#include <stdint.h>

/* X(result, exported symbol, parameters...) */
#define TC_DRIVER_FUNCTIONS(X)                                                                     \
  X(hipError_t, hipInit, unsigned)                                                                 \
  X(const char *, hipGetErrorName, hipError_t)                                                     \
  X(const char *, hipGetErrorString, hipError_t)                                                   \
  X(hipError_t, hipGetLastError, void)                                                             \
  X(hipError_t, hipGetDevice, int *)                                                               \
  X(hipError_t, hipSetDevice, int)                                                                 \
  X(hipError_t, hipGetDevicePropertiesR0600, hipDeviceProp_tR0600 *, int)                          \
  X(hipError_t, hipDeviceSynchronize, void)                                                        \
  X(hipError_t, hipModuleLoadData, hipModule_t *, const void *)                                    \
  X(hipError_t, hipModuleGetFunction, hipFunction_t *, hipModule_t, const char *)                  \
  X(hipError_t, hipModuleUnload, hipModule_t)                                                      \
  X(hipError_t, hipModuleLaunchKernel, hipFunction_t, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, unsigned, unsigned, hipStream_t, void **, void **)                                   \
  X(hipError_t, hipMalloc, void **, size_t)                                                        \
  X(hipError_t, hipFree, void *)                                                                   \
  X(hipError_t, hipMemcpyHtoDAsync, hipDeviceptr_t, const void *, size_t, hipStream_t)             \
  X(hipError_t, hipMemcpyDtoHAsync, void *, hipDeviceptr_t, size_t, hipStream_t)                   \
  X(hipError_t, hipMemcpyDtoDAsync, hipDeviceptr_t, hipDeviceptr_t, size_t, hipStream_t)           \
  X(hipError_t, hipMemsetD8Async, hipDeviceptr_t, unsigned char, size_t, hipStream_t)              \
  X(hipError_t, hipMemsetD32Async, hipDeviceptr_t, int, size_t, hipStream_t)                       \
  X(hipError_t, hipStreamCreateWithFlags, hipStream_t *, unsigned)                                 \
  X(hipError_t, hipStreamSynchronize, hipStream_t)                                                 \
  X(hipError_t, hipStreamDestroy, hipStream_t)                                                     \
  X(hipError_t, hipEventCreateWithFlags, hipEvent_t *, unsigned)                                   \
  X(hipError_t, hipEventRecord, hipEvent_t, hipStream_t)                                           \
  X(hipError_t, hipEventElapsedTime, float *, hipEvent_t, hipEvent_t)                              \
  X(hipError_t, hipEventDestroy, hipEvent_t)                                                       \
  X(hipError_t, hipGraphCreate, hipGraph_t *, unsigned)                                            \
  X(hipError_t, hipGraphAddKernelNode, hipGraphNode_t *, hipGraph_t, const hipGraphNode_t *,       \
    size_t, const hipKernelNodeParams *)                                                           \
  X(hipError_t, hipGraphInstantiateWithFlags, hipGraphExec_t *, hipGraph_t, unsigned long long)    \
  X(hipError_t, hipGraphLaunch, hipGraphExec_t, hipStream_t)                                       \
  X(hipError_t, hipGraphExecDestroy, hipGraphExec_t)                                               \
  X(hipError_t, hipGraphDestroy, hipGraph_t)

#ifndef TC_VENDOR_TYPES

typedef enum {
  hipSuccess = 0,
  hipErrorOutOfMemory = 2,
  hipErrorNoDevice = 100,
} hipError_t;

enum { hipStreamNonBlocking = 1, hipEventDefault = 0 };

typedef void *hipDeviceptr_t;
typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct ihipGraph *hipGraph_t;
typedef struct hipGraphNode *hipGraphNode_t;
typedef struct hipGraphExec *hipGraphExec_t;

typedef struct {
  uint32_t x, y, z;
} dim3;

typedef struct {
  dim3 blockDim;
  void **extra;
  void *func;
  dim3 gridDim;
  void **kernelParams;
  unsigned sharedMemBytes;
} hipKernelNodeParams;

typedef struct {
  char name[256];
  uint64_t unused_before[113];
  char gcnArchName[256];
  uint64_t unused_after[7];
} hipDeviceProp_tR0600;

#endif
#endif
