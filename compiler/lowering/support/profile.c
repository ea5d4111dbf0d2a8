/* The profiler on a CPU: the times of kernels and tasks, and the limits to hold them against. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "recorder.h"
#include "support.h"

void tc_begin_kernel(tc_context *context, int64_t site, int64_t flops, int64_t bytes) {
  tc_count_work(context->recorder, site, flops, bytes);
  context->recorder->extra_thread_time = 0;
  context->recorder->start = tc_now();
}

static int64_t add_event(tc_recorder *recorder, int64_t task, int64_t start) {
  int64_t duration = tc_now() - start;
  tc_add_event(recorder, (tc_event){recorder->site, task, pthread_self(), start, duration});
  return duration;
}

void tc_end_kernel(tc_context *context) {
  tc_recorder *recorder = context->recorder;
  int64_t duration = add_event(recorder, WHOLE_KERNEL, recorder->start);
  recorder->totals[recorder->site].time += duration;
  recorder->totals[recorder->site].thread_time += duration + recorder->extra_thread_time;
  recorder->start = 0;
}

typedef struct {
  tc_recorder *recorder;
  tc_task run;
  const void *arguments;
} recorded_job;

static void run_recorded(const void *arguments, int64_t task, void *scratch) {
  const recorded_job *job = arguments;
  int64_t start = tc_now();
  job->run(job->arguments, task, scratch);
  job->recorder->extra_thread_time += add_event(job->recorder, task, start);
}

void tc_record_tasks(tc_recorder *recorder, tc_task run, const void *arguments, int64_t count,
                     int64_t threads, char *scratch, int64_t scratch_stride,
                     const int64_t *cancelled) {
  int64_t start = tc_now();
  if (!recorder->start) { /* a kernel too small to be recorded */
    tc_run_tasks(run, arguments, count, threads, scratch, scratch_stride, cancelled);
    return;
  }
  recorded_job job = {recorder, run, arguments};
  tc_run_tasks(run_recorded, &job, count, threads, scratch, scratch_stride, cancelled);
  recorder->extra_thread_time -= tc_now() - start;
}

/* The roofline */

#define TRIALS 12
#define TASKS_PER_THREAD 4
#define STEPS 50000
#define STREAMS 4

/* `sums` independent multiply-adds a step, which must hide their latency and fit the registers.
 * Reading goes through several streams at once, as a kernel's does. */
#define DEFINE_LOOPS(name, attributes, vector_bytes, sums)                         \
  typedef float name##_vector __attribute__((vector_size(vector_bytes)));          \
  attributes static void name##_multiply(const void *_, int64_t task, void *out) { \
    name##_vector factor = *(name##_vector *)out, totals[sums];                    \
    _Pragma("unroll") for (int n = 0; n < sums; n++) totals[n] = factor + (float)n; \
    for (int step = 0; step < STEPS; step++) {                                     \
      _Pragma("unroll") for (int n = 0; n < sums; n++)                             \
          totals[n] = totals[n] * factor + factor;                                 \
    }                                                                              \
    _Pragma("unroll") for (int n = 0; n < sums; n++) factor += totals[n];          \
    *(name##_vector *)out = factor;                                                \
  }                                                                                \
  attributes static void name##_read(const void *job, int64_t task, void *out) {   \
    const pieces *memory = job;                                                    \
    const name##_vector *data = (void *)(memory->data + task * memory->bytes);     \
    int64_t length = memory->bytes / vector_bytes / STREAMS;                       \
    name##_vector totals[STREAMS] = {0};                                           \
    for (int64_t step = 0; step < length; step++) {                                \
      for (int n = 0; n < STREAMS; n++) totals[n] += data[n * length + step];      \
    }                                                                              \
    for (int n = 0; n < STREAMS; n++) *(name##_vector *)out += totals[n];          \
  }                                                                                \
  static const loops name = {name##_multiply, name##_read, vector_bytes / 4 * sums * 2};

typedef struct {
  char *data;
  int64_t bytes;
} pieces;

typedef struct {
  tc_task multiply, read;
  int64_t flops_per_step;
} loops;

#if defined(__x86_64__)
DEFINE_LOOPS(baseline, , 16, 14)
DEFINE_LOOPS(avx2, __attribute__((target("avx2,fma"))), 32, 14)
DEFINE_LOOPS(avx512, __attribute__((target("avx512f"), min_vector_width(512))), 64, 24)
#else
DEFINE_LOOPS(baseline, , 16, 24)
#endif

static const loops *loops_for(int64_t vector_bytes) {
#if defined(__x86_64__)
  if (vector_bytes > 16) return vector_bytes == 32 ? &avx2 : &avx512;
#endif
  return &baseline;
}

static double best_time(tc_task run, const void *job, int64_t threads, char *scratch) {
  int64_t best = INT64_MAX, never = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    int64_t start = tc_now();
    tc_run_tasks(run, job, threads * TASKS_PER_THREAD, threads, scratch, 2 * ALIGNMENT, &never);
    int64_t time = tc_now() - start;
    if (time < best) best = time;
  }
  return best / 1e9;
}

/* float32 operations a second, and bytes a second read from `bytes` of memory. */
int64_t tc_measure_roofline(int64_t vector_bytes, int64_t threads, int64_t bytes, double *rates) {
  const loops *chosen = loops_for(vector_bytes);
  int64_t tasks = threads * TASKS_PER_THREAD, scratch_bytes = threads * 2 * ALIGNMENT;
  pieces memory = {.bytes = round_up(bytes / tasks, STREAMS * ALIGNMENT)};
  memory.data = tc_allocate(memory.bytes * tasks + scratch_bytes);
  if (!memory.data) return TC_OUT_OF_MEMORY;
  char *scratch = memory.data + memory.bytes * tasks;
  /* Written, because untouched pages are all one page. Zero is no slow case of any processor. */
  memset(memory.data, 0, memory.bytes * tasks + scratch_bytes);
  rates[1] = memory.bytes * tasks / best_time(chosen->read, &memory, threads, scratch);
  double flops = (double)chosen->flops_per_step * STEPS * tasks;
  rates[0] = flops / best_time(chosen->multiply, NULL, threads, scratch);
  free(memory.data);
  return TC_OK;
}
