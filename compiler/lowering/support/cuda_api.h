/* The part of the CUDA 12 driver API that we use. A test holds it against NVIDIA's cuda.h. */
#ifndef TC_CUDA_API_H
#define TC_CUDA_API_H

#include <stddef.h>

/* X(result, exported symbol, parameters...) */
#define TC_DRIVER_FUNCTIONS(X)                                                                     \
  X(CUresult, cuInit, unsigned)                                                                    \
  X(CUresult, cuGetErrorName, CUresult, const char **)                                             \
  X(CUresult, cuGetErrorString, CUresult, const char **)                                           \
  X(CUresult, cuDeviceGet, CUdevice *, int)                                                        \
  X(CUresult, cuDeviceGetName, char *, int, CUdevice)                                              \
  X(CUresult, cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                           \
  X(CUresult, cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                     \
  X(CUresult, cuCtxPushCurrent_v2, CUcontext)                                                      \
  X(CUresult, cuCtxPopCurrent_v2, CUcontext *)                                                     \
  X(CUresult, cuCtxSynchronize, void)                                                              \
  X(CUresult, cuModuleLoadDataEx, CUmodule *, const void *, unsigned, CUjit_option *, void **)     \
  X(CUresult, cuModuleGetFunction, CUfunction *, CUmodule, const char *)                           \
  X(CUresult, cuModuleUnload, CUmodule)                                                            \
  X(CUresult, cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                           \
  X(CUresult, cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, unsigned, CUstream, void **, void **)                                                \
  X(CUresult, cuMemAlloc_v2, CUdeviceptr *, size_t)                                                \
  X(CUresult, cuMemFree_v2, CUdeviceptr)                                                           \
  X(CUresult, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                   \
  X(CUresult, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                         \
  X(CUresult, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                    \
  X(CUresult, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                       \
  X(CUresult, cuMemsetD32Async, CUdeviceptr, unsigned, size_t, CUstream)                           \
  X(CUresult, cuStreamCreate, CUstream *, unsigned)                                                \
  X(CUresult, cuStreamSynchronize, CUstream)                                                       \
  X(CUresult, cuStreamDestroy_v2, CUstream)                                                        \
  X(CUresult, cuEventCreate, CUevent *, unsigned)                                                  \
  X(CUresult, cuEventRecord, CUevent, CUstream)                                                    \
  X(CUresult, cuEventElapsedTime, float *, CUevent, CUevent)                                       \
  X(CUresult, cuEventDestroy_v2, CUevent)                                                          \
  X(CUresult, cuGraphCreate, CUgraph *, unsigned)                                                  \
  X(CUresult, cuGraphAddKernelNode_v2, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,        \
    const CUDA_KERNEL_NODE_PARAMS_v2 *)                                                            \
  X(CUresult, cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)             \
  X(CUresult, cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode,                         \
    const CUDA_KERNEL_NODE_PARAMS_v2 *)                                                            \
  X(CUresult, cuGraphLaunch, CUgraphExec, CUstream)                                                \
  X(CUresult, cuGraphExecDestroy, CUgraphExec)                                                     \
  X(CUresult, cuGraphDestroy, CUgraph)

#ifndef TC_VENDOR_TYPES

typedef enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NO_DEVICE = 100,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
} CUresult;

typedef enum {
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
} CUdevice_attribute;

typedef enum { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 } CUfunction_attribute;
typedef enum { CU_JIT_ERROR_LOG_BUFFER = 5, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6 } CUjit_option;
enum { CU_STREAM_NON_BLOCKING = 1, CU_EVENT_DEFAULT = 0 };

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUkern_st *CUkernel;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

typedef struct {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void **kernelParams;
  void **extra;
  CUkernel kern;
  CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS_v2;

#endif
#endif
