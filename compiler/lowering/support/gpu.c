/* The device table of a GPU, and modules and contexts for it. */
#include "gpu.h"
#include "interrupts.h"

#include <stdlib.h>
#include <string.h>

static tc_gpu_context *gpu_of(tc_context *context) { return (tc_gpu_context *)context; }

static void *reserve(tc_context *context, tc_slot *slot, int64_t bytes) {
  if (slot->data && (uint64_t)bytes <= (uint64_t)slot->capacity) return slot->data;
  /* Work that was asked for earlier may still use the old memory. */
  if (slot->data ? !tc_finish(gpu_of(context)->queue) : tc_failure()) return NULL;
  /* Sizes that creep up, as in a loop over x[:i], must not allocate at every step. */
  int64_t ample = slot->capacity + slot->capacity / 2;
  if (slot->data) driver_free(slot->data);
  *slot = (tc_slot){0};
  if (bytes >= 0 && bytes < ample) {
    if (tc_allocate_on_device(&slot->data, ample)) bytes = ample;
    if (tc_failure() == TC_OUT_OF_MEMORY) tc_forget_failure();
  }
  if (slot->data || tc_allocate_on_device(&slot->data, bytes)) slot->capacity = bytes;
  return slot->data;
}

static void *allocate(tc_context *context, int64_t bytes) {
  tc_gpu_context *gpu = gpu_of(context);
  tc_block *block = tc_take_block(bytes);
  if (!block) return NULL;
  block->next = gpu->results;
  gpu->results = block;
  return block->data;
}

static bool start_copy(tc_gpu_context *gpu, enum tc_direction direction, void *to, const void *from,
                       int64_t bytes) {
  if (!bytes || (direction == TC_WITHIN_DEVICE && to == from)) return true;
  return tc_flush(gpu->queue) && driver_copy(direction, to, from, bytes, gpu->stream);
}

static void copy(tc_context *context, void *to, const void *from, int64_t bytes) {
  start_copy(gpu_of(context), TC_WITHIN_DEVICE, to, from, bytes);
}

static int64_t launch_grid(tc_context *context, const tc_grid *grid) {
  tc_enqueue(gpu_of(context)->queue, grid);
  return tc_failure();
}

/* A fill carries its value with it. A copy might read host memory later, or wait for the stream. */
static void upload(tc_context *context, void *to, const void *from, int64_t bytes) {
  tc_gpu_context *gpu = gpu_of(context);
  int64_t step = bytes < 4 ? 1 : 4;
  for (int64_t offset = 0; offset < bytes && tc_flush(gpu->queue); offset += step) {
    uint32_t value = 0;
    memcpy(&value, (const char *)from + offset, step);
    if (step == 1) driver_set_8((char *)to + offset, value, gpu->stream);
    else driver_set_32((char *)to + offset, value, gpu->stream);
  }
}

/* A wait that failed may not have waited, and the host memory of a copy is about to go. */
static void abandon_copy(void *stream) { driver_wait(stream); }

static int64_t download(tc_context *context, void *to, const void *from, int64_t bytes) {
  tc_gpu_context *gpu = gpu_of(context);
  if (start_copy(gpu, TC_TO_HOST, to, from, bytes) && !tc_finish(gpu->queue))
    abandon_copy(gpu->stream);
  return tc_failure();
}

static const tc_device device = {.reserve = reserve,
                                 .allocate = allocate,
                                 .copy = copy,
                                 .launch_grid = launch_grid,
                                 .upload = upload,
                                 .download = download,
                                 .begin_kernel = tc_begin_device_kernel,
                                 .end_kernel = tc_end_device_kernel};

int64_t tc_wait_for_device(void) {
  if (tc_enter()) driver_wait_for_device();
  return tc_leave();
}

int64_t tc_copy(void *stream, int64_t direction, void *to, const void *from, int64_t bytes) {
  if (tc_enter() && bytes && driver_copy(direction, to, from, bytes, stream) &&
      !driver_wait(stream))
    abandon_copy(stream);
  return tc_leave();
}

static bool load_module(tc_module **made, const void *image, const char *const *names,
                        int64_t count) {
  tc_module *module = *made = calloc(1, sizeof(tc_module) + count * sizeof(tc_kernel));
  if (!module) return tc_no_host_memory();
  tc_count_modules(1);
  module->kernel_count = count;
  if (count && !driver_load(&module->handle, image)) {
    module->handle = NULL;
    return false;
  }
  for (int64_t position = 0; position < count; position++) {
    tc_kernel *kernel = &module->kernels[position];
    kernel->name = names[position];
    kernel->allowed_shared_bytes = vendor.default_shared_bytes;
    if (!driver_find(&kernel->function, module->handle, kernel->name))
      return tc_explain(", for the kernel %s", kernel->name);
  }
  return true;
}

int64_t tc_load_module(tc_module **made, const void *image, const char *const *names,
                       int64_t count) {
  if (tc_enter()) load_module(made, image, names, count);
  return tc_leave();
}

/* `allowed_shared_bytes` starts at 0, since static shared memory takes from the default. */
static bool load_foreign(tc_module *module, const void *const *images, const char *const *names,
                         int64_t count) {
  if (!(module->foreign = calloc(count, sizeof(tc_kernel)))) return tc_no_host_memory();
  module->foreign_count = count;
  for (int64_t position = 0; position < count; position++) {
    tc_kernel *kernel = &module->foreign[position];
    kernel->name = names[position];
    int64_t first = 0;
    while (images[first] != images[position]) first++;
    void *loaded = module->foreign[first].module;
    if (!loaded && driver_load(&loaded, images[position])) kernel->module = loaded;
    if (tc_failure() || !driver_find(&kernel->function, loaded, kernel->name))
      return tc_explain(", for the foreign kernel %s", kernel->name);
  }
  return true;
}

int64_t tc_load_foreign_kernels(tc_module *module, const void *const *images,
                                const char *const *names, int64_t count) {
  if (tc_enter()) load_foreign(module, images, names, count);
  return tc_leave();
}

void tc_unload_module(tc_module *module) {
  if (tc_is_forked()) return;
  tc_count_modules(-1);
  if (tc_enter()) {
    if (module->handle) driver_unload(module->handle);
    for (int64_t position = 0; position < module->foreign_count; position++)
      if (module->foreign[position].module) driver_unload(module->foreign[position].module);
    tc_trim_cache();
  }
  tc_leave();
  free(module->foreign);
  free(module);
}

static bool create_context(tc_gpu_context **made, tc_module *module, const void *const *weights,
                           int64_t slot_count) {
  tc_gpu_context *gpu = *made = calloc(1, sizeof(tc_gpu_context) + slot_count * sizeof(tc_slot));
  if (!gpu) return tc_no_host_memory();
  gpu->context = (tc_context){.device = &device,
                              .weights = weights,
                              .slots = (tc_slot *)(gpu + 1),
                              .threads = 1,
                              .slot_count = slot_count};
  if (!driver_create_stream(&gpu->stream)) return false;
  gpu->queue = tc_create_queue(module, gpu->stream);
  return gpu->queue || tc_no_host_memory();
}

int64_t tc_create_gpu_context(tc_gpu_context **made, tc_module *module, const void *const *weights,
                              int64_t slot_count) {
  if (tc_enter()) create_context(made, module, weights, slot_count);
  return tc_leave();
}

static void drop_results(tc_gpu_context *gpu) {
  if (!gpu->results) return;
  while (gpu->results) tc_give_block_back(tc_take_result(gpu, gpu->results->data));
  tc_trim_cache();
}

void tc_destroy_gpu_context(tc_gpu_context *gpu) {
  if (tc_enter()) {
    /* A failure may have left work under way. */
    if (gpu->stream) driver_wait(gpu->stream);
    if (gpu->queue) tc_destroy_queue(gpu->queue);
    drop_results(gpu);
    tc_context *context = &gpu->context;
    for (tc_slot *slot = context->slots; slot < context->slots + context->slot_count; slot++)
      if (slot->data) driver_free(slot->data);
    if (context->scratch.data) driver_free(context->scratch.data);
    for (int position = 0; position < 2; position++)
      if (gpu->events[position]) driver_destroy_event(gpu->events[position]);
    if (gpu->timers) tc_destroy_timers(gpu->timers);
    if (gpu->stream) driver_destroy_stream(gpu->stream);
  }
  tc_leave();
  free(gpu);
}

void *tc_stream(tc_gpu_context *gpu) { return gpu->stream; }

static int64_t run_entry(tc_gpu_context *gpu, tc_entry entry, int64_t *tensors,
                         float *milliseconds) {
  drop_results(gpu);
  if (milliseconds && !tc_mark(gpu, &gpu->events[0])) return tc_failure();
  int64_t status = entry(&gpu->context, tensors);
  if (milliseconds) tc_mark(gpu, &gpu->events[1]);
  if (!tc_finish(gpu->queue)) return tc_failure();
  if (milliseconds) driver_elapsed(milliseconds, gpu->events[0], gpu->events[1]);
  tc_read_timers(gpu);
  if (status) drop_results(gpu);
  if (status == TC_OUT_OF_MEMORY) tc_fail(status, "there is not enough GPU memory for this call");
  if (status == TC_CANCELLED) tc_fail(status, "the call was cancelled");
  return status;
}

int64_t tc_run(tc_gpu_context *gpu, tc_entry entry, int64_t *tensors, float *milliseconds) {
  int64_t status = tc_enter() ? run_entry(gpu, entry, tensors, milliseconds) : TC_OK;
  int64_t failure = tc_leave();
  return failure ? failure : status;
}

int64_t tc_run_interruptibly(tc_gpu_context *gpu, tc_entry entry, int64_t *tensors,
                             float *milliseconds) {
  tc_watch_interrupts(&gpu->context);
  int64_t status = tc_run(gpu, entry, tensors, milliseconds);
  tc_stop_watching(&gpu->context);
  return status;
}

tc_block *tc_take_result(tc_gpu_context *gpu, void *data) {
  tc_block **link = &gpu->results;
  while (*link && (*link)->data != data) link = &(*link)->next;
  tc_block *block = *link;
  if (block) *link = block->next;
  return block;
}
