/* The CPU's device table, and contexts for it. */
#include <stdlib.h>
#include <string.h>

#include "interrupts.h"
#include "support.h"

static void *allocate(tc_context *context, int64_t bytes) {
  (void)context;
  return tc_allocate_result(bytes);
}

static void *reserve(tc_context *context, tc_slot *slot, int64_t bytes) {
  (void)context;
  if (slot->data && (uint64_t)bytes <= (uint64_t)slot->capacity) return slot->data;
  free(slot->data);
  /* Sizes that creep up, as in a loop over x[:i], must not allocate at every step. */
  int64_t ample = slot->capacity + slot->capacity / 2;
  if (bytes >= 0 && bytes < ample) bytes = ample;
  slot->data = tc_allocate(bytes);
  slot->capacity = slot->data ? bytes : 0;
  return slot->data;
}

static void copy(tc_context *context, void *to, const void *from, int64_t bytes) {
  (void)context;
  if (to != from) memcpy(to, from, bytes);
}

static int64_t launch(tc_context *context, tc_task run, const void *arguments, int64_t count,
                      int64_t scratch_bytes) {
  if (count <= 0) return TC_OK;
  int64_t threads = count < context->threads ? count : context->threads;
  if (scratch_bytes < 0 || scratch_bytes > MAX_BYTES / threads) return TC_OUT_OF_MEMORY;
  int64_t stride = round_up(scratch_bytes, 2 * ALIGNMENT);
  char *scratch = reserve(context, &context->scratch, stride * threads);
  if (!scratch) return TC_OUT_OF_MEMORY;
  tc_recorder *recorder = context->recorder;
  const int64_t *cancelled = &context->cancelled;
  if (recorder)
    tc_record_tasks(recorder, run, arguments, count, threads, scratch, stride, cancelled);
  else tc_run_tasks(run, arguments, count, threads, scratch, stride, cancelled);
  return tc_is_set(cancelled) ? TC_CANCELLED : TC_OK;
}

static const tc_device cpu = {.reserve = reserve,
                              .allocate = allocate,
                              .copy = copy,
                              .launch = launch,
                              .begin_kernel = tc_begin_kernel,
                              .end_kernel = tc_end_kernel};

tc_context *tc_create_context(const void *const *weights, int64_t slot_count, int64_t threads) {
  tc_context *context = calloc(1, sizeof(tc_context) + slot_count * sizeof(tc_slot));
  if (!context) return NULL;
  context->device = &cpu;
  context->weights = weights;
  context->slots = (tc_slot *)(context + 1);
  context->slot_count = slot_count;
  context->threads = threads;
  return context;
}

void tc_destroy_context(tc_context *context) {
  for (int64_t slot = 0; slot < context->slot_count; slot++) free(context->slots[slot].data);
  free(context->scratch.data);
  free(context->workspace.data);
  free(context);
}

int64_t tc_call_interruptibly(tc_entry entry, tc_context *context, int64_t *tensors) {
  tc_watch_interrupts(context);
  int64_t status = entry(context, tensors);
  return tc_stop_watching(context) ? TC_CANCELLED : status;
}
