/* What the GPU device needs of a vendor. cuda.c and hip.c each implement it; a library links one.
 *
 * A function that returns false has recorded a failure for this thread. The first one stands until
 * the next tc_enter.
 */
#ifndef TC_DRIVER_H
#define TC_DRIVER_H

#include <stdbool.h>

#include "support.h"

#pragma GCC visibility push(hidden)

#define MAX_ARGUMENTS 512 /* both vendors take 4 KiB of them */
#define NAME_BYTES 256

/* driver.c */

bool tc_fail(enum tc_status, const char *format, ...);
/* Adds to the message of the failure just recorded. Both return false. */
bool tc_explain(const char *format, ...);
enum tc_status tc_failure(void);
void tc_forget_failure(void);
/* Where every status of a driver goes. */
bool tc_check(int status, const char *call);
/* A library's function, or null. */
void *tc_symbol(void *library, const char *name);
/* Brackets every use of the driver. tc_leave returns the status, and is due in any case. */
bool tc_enter(void);
int64_t tc_leave(void);
/* Whether the driver belongs to a parent process. */
bool tc_is_forked(void);

/* The vendor's. */

typedef struct {
  void *function;
  unsigned blocks, threads, shared_bytes;
  void **arguments;
  unsigned blocks_y, blocks_z, threads_y, threads_z; /* 1 but for a foreign CUDA kernel */
} tc_launch;

typedef struct {
  const char *name, *oldest_version;
  const char *const *libraries; /* in order of preference, ending in null */
  int out_of_memory, no_device; /* statuses */
  int64_t max_grid_threads;
  /* Null if a kernel may have all the shared memory that there is without asking. */
  bool (*allow_shared)(void *function, int bytes);
  int64_t default_shared_bytes;
  /* Leaves the launches that are under way as they are. Null if graphs cannot be updated. */
  bool (*update_node)(void *executable, void *node, const tc_launch *);
} tc_vendor;

extern const tc_vendor vendor;

enum tc_direction { TC_TO_DEVICE, TC_TO_HOST, TC_WITHIN_DEVICE };

/* Called for each status but success. Either text may be null. */
void driver_take_error(int status, const char **name, const char **meaning);
bool driver_start(void *library, char *device_name, char *architecture);
/* Makes our device this thread's current one, and puts the earlier one back. */
bool driver_bind(void);
bool driver_unbind(void);
bool driver_wait_for_device(void);

bool driver_load(void **module, const void *image);
bool driver_find(void **function, void *module, const char *name);
bool driver_unload(void *module);
bool driver_launch(const tc_launch *, void *stream);

bool driver_allocate(void **data, int64_t bytes);
bool driver_free(void *data);
bool driver_copy(enum tc_direction, void *to, const void *from, int64_t bytes, void *stream);
bool driver_set_8(void *to, uint8_t value, void *stream);
bool driver_set_32(void *to, uint32_t value, void *stream);

bool driver_create_stream(void **stream);
bool driver_wait(void *stream);
bool driver_destroy_stream(void *stream);

bool driver_create_event(void **event);
bool driver_record(void *event, void *stream);
bool driver_elapsed(float *milliseconds, void *start, void *end);
bool driver_destroy_event(void *event);

bool driver_create_graph(void **graph);
/* `after` may be null. */
bool driver_add_node(void **node, void *graph, void *after, const tc_launch *);
bool driver_instantiate(void **executable, void *graph);
bool driver_replay(void *executable, void *stream);
bool driver_destroy_executable(void *executable);
bool driver_destroy_graph(void *graph);

#pragma GCC visibility pop

/* For a vendor's file, which keeps its functions in `api`. */
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define RESOLVE(result, name, ...) \
  if (!(api.name = tc_symbol(library, #name))) return false;
#define CALL(name, ...) tc_check(api.name(__VA_ARGS__), #name)

#endif
