/* What the profiler collects during one call. runtime/recorder.py has the same layout, and provides
 * the memory. Times are in nanoseconds. */
#ifndef TC_RECORDER_H
#define TC_RECORDER_H

#include <stdatomic.h>
#include <time.h>

#include "abi.h"

#define WHOLE_KERNEL -1
#define DEVICE_TRACK 0

typedef struct {
  double calls, time, thread_time, flops, bytes;
} tc_totals;

typedef struct {
  int64_t site, task, track, start, duration;
} tc_event;

struct tc_recorder {
  tc_totals *totals; /* for each site */
  tc_event *events;
  int64_t capacity;
  _Atomic int64_t count; /* of events, with those that found no room */
  int64_t site, start;   /* of the kernel that is running */
  _Atomic int64_t extra_thread_time;
};

static inline int64_t tc_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline void tc_count_work(tc_recorder *recorder, int64_t site, int64_t flops,
                                 int64_t bytes) {
  recorder->site = site;
  recorder->totals[site].calls++;
  recorder->totals[site].flops += flops;
  recorder->totals[site].bytes += bytes;
}

static inline void tc_add_event(tc_recorder *recorder, tc_event event) {
  int64_t position = atomic_fetch_add(&recorder->count, 1);
  if (position < recorder->capacity) recorder->events[position] = event;
}

#endif
