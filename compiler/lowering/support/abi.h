/* The calling convention between a program's native code and whatever runs it.
 *
 * Every field is one 64-bit word. lowering/abi.py holds the same layout for generated code, and
 * runtime/native.py for Python. A change here needs a new artifact format version.
 */
#ifndef TC_ABI_H
#define TC_ABI_H

#include <stdint.h>

typedef struct tc_context tc_context;
typedef struct tc_recorder tc_recorder;

enum tc_status { TC_OK, TC_CHECK_FAILED, TC_OUT_OF_MEMORY, TC_CANCELLED, TC_DEVICE_FAILED };

/* A block of the arena. It grows to the largest size asked of it, and keeps no content then. */
typedef struct {
  void *data;
  int64_t capacity;
} tc_slot;

/* One task of a kernel. `scratch` belongs to the thread that runs it. */
typedef void (*tc_task)(const void *arguments, int64_t task, void *scratch);

/* One launch of a GPU kernel, in one dimension. Each of its parameters is one word.
 *
 * Kernel -1 - k is the variant's k-th extern. Its launch has three dimensions: `arguments` begins
 * with the blocks along y and z, and then the threads along y and z. */
typedef struct {
  int64_t kernel; /* in the variant's `kernels` */
  int64_t blocks, threads, shared_bytes, argument_count;
  int64_t arguments[];
} tc_grid;

/* On a GPU, pointers are the device's unless said otherwise, and work happens in the order in which
 * it is asked for, but perhaps later. */
typedef struct {
  /* Null when memory runs out. */
  void *(*reserve)(tc_context *, tc_slot *, int64_t bytes);
  /* Memory for a result, which the caller releases. */
  void *(*allocate)(tc_context *, int64_t bytes);
  void (*copy)(tc_context *, void *to, const void *from, int64_t bytes);
  /* Runs tasks 0 to count - 1, in any order, and returns a status. */
  int64_t (*launch)(tc_context *, tc_task, const void *arguments, int64_t count,
                    int64_t scratch_bytes);
  /* The rest is for GPUs, which have no `launch`. No blocks is no work. */
  int64_t (*launch_grid)(tc_context *, const tc_grid *);
  /* One element, of 1, 2, 4 or 8 bytes, from host memory that may change after the call. */
  void (*upload)(tc_context *, void *to, const void *from, int64_t bytes);
  /* One element to host memory. Waits for all earlier work, and returns a status. */
  int64_t (*download)(tc_context *, void *to, const void *from, int64_t bytes);
  /* Around each kernel, if the context has a recorder. `site` is in the variant's `sites`. */
  void (*begin_kernel)(tc_context *, int64_t site, int64_t flops, int64_t bytes);
  void (*end_kernel)(tc_context *);
} tc_device;

/* What one call works with. Calls that overlap in time need a context each. */
struct tc_context {
  const tc_device *device;
  const void *const *weights; /* in the manifest's order */
  tc_slot *slots;
  int64_t cancelled; /* set from any thread; loops and the thread pool poll it */
  int64_t failed_check; /* with TC_CHECK_FAILED: which of the manifest's messages */
  int64_t shown[4]; /* and the values for it */
  int64_t threads;
  int64_t slot_count;
  tc_slot scratch;
  tc_slot workspace; /* on a CPU: through which the tasks of one launch reach the next */
  tc_recorder *recorder; /* null unless the call is profiled */
};

/* `tensors` holds, for each argument and then each result, a pointer to dense row-major data and
 * then its sizes. A result whose pointer is null is allocated by the call.
 *
 * On a GPU, arguments and results of rank 0 are in host memory, and the caller provides it. All
 * others, and all weights, are in device memory that is aligned to 16 bytes. */
typedef int64_t (*tc_entry)(tc_context *, int64_t *tensors);

/* The support library's own entry points. A context is null when memory runs out. */
tc_context *tc_create_context(const void *const *weights, int64_t slot_count, int64_t threads);
void tc_destroy_context(tc_context *);
/* Calls the entry point, which SIGINT cancels. For one thread of the process. */
int64_t tc_call_interruptibly(tc_entry, tc_context *, int64_t *tensors);
void tc_release(void *result);
/* Copies a result, and releases it. */
void tc_move_result(void *to, void *result, int64_t bytes);

#endif
