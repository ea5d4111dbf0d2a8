/* What the CUDA and HIP stand-ins have in common. All of it runs under the driver's lock. */
#ifndef TC_EMULATOR_DRIVER_H
#define TC_EMULATOR_DRIVER_H

#include "device.h"

/* calls.c */

/* What a driver function needs before it does anything. A release needs a context, and works after
 * a fault too, though it reports the fault. */
typedef enum { NOTHING, INITIALIZATION, CONTEXT, RELEASE } Needs;

void lock_driver(void);
void unlock_driver(void);
Status enter(const char *function, Needs);
Status leave(Status, Needs);
Status initialize(unsigned flags);
const char *error_text(Status);
/* This thread's latest failure, once. */
Status take_last_status(void);

#define DRIVER_FUNCTION(name, needs, parameters, work) \
  EXPORT Status name parameters {                      \
    Status status = enter(#name, needs);               \
    return leave(status ? status : (work), needs);     \
  }

/* Has every later call report the latest error, unless an earlier one has stuck. */
void make_sticky(void);
/* How often this thread has pushed the one context. */
extern _Thread_local int context_depth;

/* Handles are never reused, so a stale one is refused. driver.py names the kinds in this order. */
typedef uint64_t Handle;
typedef enum { STREAM, EVENT, GRAPH, EXEC, MODULE, FUNCTION, NODE, KINDS } Kind;

/* A handle to `bytes` of zeros, which are freed with it. */
void *new_object(Kind, size_t bytes, Handle *);
/* Null, after `refuse`, unless the handle is live and of that kind. */
void *find_object(Kind, Handle);
void delete_object(Handle);

/* modules.c */

/* Both vendors' parameters for a kernel node. */
typedef struct {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
} LaunchRequest;

/* What a test runs in place of a foreign kernel. `geometry` is the grid, the block and the bytes of
 * shared memory. */
typedef void (*Imitation)(const unsigned *geometry, const uint64_t *arguments);

/* A checked request with its own copy of the arguments. Free it with `free`. */
typedef struct {
  Handle function;
  Launch launch;
  Imitation imitation;
  unsigned geometry[7];
  size_t bytes;
  uint64_t arguments[];
} KernelCall;

Status load_module(Handle *, const void *image);
Status unload_module(Handle);
Status get_function(Handle *, Handle module, const char *name);
Status allow_shared_bytes(Handle function, int bytes);
Status prepare_call(KernelCall **, const LaunchRequest *);
KernelCall *copy_call(const KernelCall *);

/* streams.c */

Status create_stream(Handle *, unsigned flags);
Status destroy_stream(Handle);
Status synchronize_stream(Handle);
Status synchronize_device(void);
/* Takes the call over. */
Status enqueue_call(Handle stream, KernelCall *);
Status launch_kernel(Handle stream, const LaunchRequest *);
Status copy_to_device(uint64_t to, const void *from, size_t bytes, Handle stream);
Status copy_to_host(void *to, uint64_t from, size_t bytes, Handle stream);
Status copy_on_device(uint64_t to, uint64_t from, size_t bytes, Handle stream);
Status fill(uint64_t to, uint32_t value, size_t width, size_t count, Handle stream);
Status release_memory(uint64_t address);
Status create_event(Handle *, unsigned flags);
Status destroy_event(Handle);
Status record_event(Handle event, Handle stream);
Status synchronize_event(Handle);
Status elapsed_time(float *milliseconds, Handle start, Handle end);

/* graphs.c */

Status create_graph(Handle *, unsigned flags);
Status destroy_graph(Kind, Handle);
Status add_kernel_node(Handle *node, Handle graph, const Handle *dependencies, size_t count,
                       const LaunchRequest *);
Status instantiate_graph(Handle *exec, Handle graph, unsigned long long flags);
Status update_kernel_node(Handle exec, Handle node, const LaunchRequest *);
Status launch_graph(Handle exec, Handle stream);

#endif
