/* The profiler on a GPU: a pair of events around each kernel, read a batch at a time. */
#include <stdlib.h>

#include "gpu.h"
#include "recorder.h"

#define BATCH 256

struct tc_timers {
  void *origin; /* recorded at the recorder's `start` */
  int64_t count;
  struct {
    int64_t site;
    void *begin, *end;
  } kernels[BATCH];
};

bool tc_mark(tc_gpu_context *gpu, void **event) {
  return tc_flush(gpu->queue) && (*event || driver_create_event(event)) &&
         driver_record(*event, gpu->stream);
}

static bool start_recording(tc_gpu_context *gpu) {
  if (!gpu->timers && !(gpu->timers = calloc(1, sizeof(tc_timers)))) return tc_no_host_memory();
  gpu->timers->count = 0;
  if (!tc_finish(gpu->queue)) return false;
  gpu->context.recorder->start = tc_now();
  return tc_mark(gpu, &gpu->timers->origin);
}

void tc_begin_device_kernel(tc_context *context, int64_t site, int64_t flops, int64_t bytes) {
  tc_gpu_context *gpu = (tc_gpu_context *)context;
  if (tc_failure() || (!context->recorder->start && !start_recording(gpu))) return;
  tc_count_work(context->recorder, site, flops, bytes);
  gpu->timers->kernels[gpu->timers->count].site = site;
  tc_mark(gpu, &gpu->timers->kernels[gpu->timers->count].begin);
}

void tc_end_device_kernel(tc_context *context) {
  tc_gpu_context *gpu = (tc_gpu_context *)context;
  if (tc_failure() || !tc_mark(gpu, &gpu->timers->kernels[gpu->timers->count].end)) return;
  if (++gpu->timers->count == BATCH && tc_finish(gpu->queue)) tc_read_timers(gpu);
}

void tc_read_timers(tc_gpu_context *gpu) {
  tc_recorder *recorder = gpu->context.recorder;
  tc_timers *timers = gpu->timers;
  if (!recorder || !recorder->start) return;
  for (int64_t position = 0; position < timers->count; position++) {
    int64_t site = timers->kernels[position].site;
    void *begin = timers->kernels[position].begin, *end = timers->kernels[position].end;
    float offset, duration;
    if (!driver_elapsed(&offset, timers->origin, begin) || !driver_elapsed(&duration, begin, end))
      break;
    int64_t start = recorder->start + (int64_t)(offset * 1e6);
    recorder->totals[site].time += duration * 1e6;
    tc_add_event(recorder, (tc_event){site, WHOLE_KERNEL, DEVICE_TRACK, start, duration * 1e6});
  }
  timers->count = 0;
}

void tc_destroy_timers(tc_timers *timers) {
  if (timers->origin) driver_destroy_event(timers->origin);
  for (int64_t position = 0; position < BATCH; position++) {
    if (timers->kernels[position].begin) driver_destroy_event(timers->kernels[position].begin);
    if (timers->kernels[position].end) driver_destroy_event(timers->kernels[position].end);
  }
  free(timers);
}
