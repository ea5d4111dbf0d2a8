/* The GPU support library: its entry points, which runtime/gpu.py calls, and what its files share.
 *
 * An entry point returns a status, which tc_message explains to the same thread, and has finished
 * its work on the device by then. What it creates must be destroyed even if it fails. A context
 * that has failed, other than by a check or an interrupt, is good only for destroying.
 */
#ifndef TC_GPU_H
#define TC_GPU_H

#include <stdatomic.h>

#include "driver.h"

/* Device memory that outlives a call. */
typedef struct tc_block {
  void *data; /* Python reads this */
  int64_t capacity;
  _Atomic int64_t references;
  /* Another library has had it, and its streams may go on using it after letting go. */
  _Atomic bool is_exported;
  struct tc_block *next;
} tc_block;

typedef struct {
  void *function;
  const char *name;
  _Atomic int64_t allowed_shared_bytes;
  void *module; /* of the first foreign kernel from each image */
} tc_kernel;

typedef struct {
  void *handle;
  int64_t kernel_count, foreign_count;
  tc_kernel *foreign;
  tc_kernel kernels[];
} tc_module;

typedef struct tc_queue tc_queue;
typedef struct tc_timers tc_timers;

typedef struct {
  tc_context context;
  void *stream;
  tc_queue *queue;
  tc_block *results; /* that the last call allocated, and nobody has taken */
  void *events[2];
  tc_timers *timers;
} tc_gpu_context;

const char *tc_message(void);
/* `path` is null for the system's driver. Both names get NAME_BYTES. One thread at a time. */
int64_t tc_open_driver(const char *path, char *device_name, char *architecture);
/* Fails in a child that was forked after the driver was opened, as everything here does. */
int64_t tc_check_process(void);
/* For the work of every library in the process. */
int64_t tc_wait_for_device(void);
/* A null stream is the default one. */
int64_t tc_copy(void *stream, int64_t direction, void *to, const void *from, int64_t bytes);

/* The image and the names must outlive the module, and the module its contexts. */
int64_t tc_load_module(tc_module **, const void *image, const char *const *names, int64_t count);
/* Once, before any context is made. Kernels whose images are at one address share one load. */
int64_t tc_load_foreign_kernels(tc_module *, const void *const *images, const char *const *names,
                                int64_t count);
void tc_unload_module(tc_module *);

int64_t tc_create_gpu_context(tc_gpu_context **, tc_module *, const void *const *weights,
                              int64_t slot_count);
void tc_destroy_gpu_context(tc_gpu_context *);
void *tc_stream(tc_gpu_context *);
/* `milliseconds`, unless null, gets the time between events around the call's work. */
int64_t tc_run(tc_gpu_context *, tc_entry, int64_t *tensors, float *milliseconds);
/* The same, but SIGINT ends its loops. For one thread of the process. */
int64_t tc_run_interruptibly(tc_gpu_context *, tc_entry, int64_t *tensors, float *milliseconds);
/* The block that the last call allocated at `data`, which is now the caller's. */
tc_block *tc_take_result(tc_gpu_context *, void *data);

int64_t tc_create_block(tc_block **, int64_t bytes);
void tc_release_block(tc_block *);

#pragma GCC visibility push(hidden)

/* blocks.c. All but tc_give_block_back want the driver entered. */
bool tc_allocate_on_device(void **data, int64_t bytes);
tc_block *tc_take_block(int64_t bytes);
void tc_give_block_back(tc_block *);
/* Released blocks are kept only while there are modules that could want them. */
void tc_count_modules(int change);
void tc_trim_cache(void);

/* queue.c. After a failure, these do nothing and return false. */
tc_queue *tc_create_queue(tc_module *, void *stream);
void tc_destroy_queue(tc_queue *);
bool tc_enqueue(tc_queue *, const tc_grid *);
/* Sends the launches so far to the stream. */
bool tc_flush(tc_queue *);
/* Flushes, and waits for the stream. */
bool tc_finish(tc_queue *);

/* gpu_profile.c. Flushes, and records an event, which it creates if it is null. */
bool tc_mark(tc_gpu_context *, void **event);
void tc_begin_device_kernel(tc_context *, int64_t site, int64_t flops, int64_t bytes);
void tc_end_device_kernel(tc_context *);
/* Into the recorder, if there is one. The stream must be idle. */
void tc_read_timers(tc_gpu_context *);
void tc_destroy_timers(tc_timers *);

static inline bool tc_no_host_memory(void) {
  return tc_fail(TC_OUT_OF_MEMORY, "there is not enough host memory for this call");
}

#pragma GCC visibility pop

#endif
