/* The calling convention between a program's native code and whatever runs it.
 *
 * Every field is one 64-bit word. lowering/abi.py holds the same layout for generated code, and
 * runtime/native.py for Python. A change here needs a new artifact format version.
 */
#ifndef TC_ABI_H
#define TC_ABI_H

#include <stdint.h>

typedef struct tc_context tc_context;

enum tc_status { TC_OK, TC_CHECK_FAILED, TC_OUT_OF_MEMORY, TC_CANCELLED };

/* A block of the arena. It grows to the largest size asked of it, and keeps no content then. */
typedef struct {
  void *data;
  int64_t capacity;
} tc_slot;

/* One task of a kernel. `scratch` belongs to the thread that runs it. */
typedef void (*tc_task)(const void *arguments, int64_t task, void *scratch);

typedef struct {
  /* Null when memory runs out. */
  void *(*reserve)(tc_context *, tc_slot *, int64_t bytes);
  /* Memory for a result, which the caller releases. */
  void *(*allocate)(tc_context *, int64_t bytes);
  void (*copy)(tc_context *, void *to, const void *from, int64_t bytes);
  /* Runs tasks 0 to count - 1, in any order, and returns a status. */
  int64_t (*launch)(tc_context *, tc_task, const void *arguments, int64_t count,
                    int64_t scratch_bytes);
} tc_device;

/* What one call works with. Calls that overlap in time need a context each. */
struct tc_context {
  const tc_device *device;
  const void *const *weights; /* in the manifest's order */
  tc_slot *slots;
  int64_t cancelled; /* set from any thread; loops poll it */
  int64_t failed_check; /* with TC_CHECK_FAILED: which of the manifest's messages */
  int64_t shown[4]; /* and the values for it */
  int64_t threads;
  int64_t slot_count;
  tc_slot scratch;
};

/* `tensors` holds, for each argument and then each result, a pointer to dense row-major data and
 * then its sizes. A result whose pointer is null is allocated by the call. */
typedef int64_t (*tc_entry)(tc_context *, int64_t *tensors);

/* The support library's own entry points. A context is null when memory runs out. */
tc_context *tc_create_context(const void *const *weights, int64_t slot_count, int64_t threads);
void tc_destroy_context(tc_context *);
void tc_release(void *result);

#endif
