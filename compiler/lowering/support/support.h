/* What the support library's files share. */
#ifndef TC_SUPPORT_H
#define TC_SUPPORT_H

#include "abi.h"

#define ALIGNMENT 64
#define MAX_BYTES (1LL << 60)

static inline int64_t round_up(int64_t bytes, int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/* pthread_atfork is a static wrapper around this, in an archive that we do not link. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
/* Drops the handlers whose last argument that was. They must not outlive their library. */
extern void __cxa_finalize(void *);

/* Null when memory runs out. The first is for free(), and the second for tc_release(). */
void *tc_allocate(int64_t bytes);
void *tc_allocate_result(int64_t bytes);
/* Frees the released results that are kept for reuse. */
void tc_empty_cache(void);

static inline int tc_is_set(const int64_t *flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }

/* Tasks that have not begun when `cancelled` is set are left out. */
void tc_run_tasks(tc_task, const void *arguments, int64_t count, int64_t threads, char *scratch,
                  int64_t scratch_stride, const int64_t *cancelled);
int tc_can_start_workers(void);
/* Waits for the pool's threads to end, unless it is busy. They start again when they are needed. */
void tc_stop_workers(void);

/* profile.c */
void tc_begin_kernel(tc_context *, int64_t site, int64_t flops, int64_t bytes);
void tc_end_kernel(tc_context *);
void tc_record_tasks(tc_recorder *, tc_task, const void *arguments, int64_t count, int64_t threads,
                     char *scratch, int64_t scratch_stride, const int64_t *cancelled);

#endif
