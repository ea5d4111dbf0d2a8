/* One persistent thread pool for the process.
 *
 * Each thread starts on its own contiguous share of a kernel's tasks, and then takes tasks from the
 * far end of the others' shares. A caller that finds the pool busy runs its tasks alone.
 */
#define _GNU_SOURCE
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

/* Before glibc 2.34 these are in libpthread, which a C program need not have. */
#pragma weak pthread_create
#pragma weak pthread_join
#pragma weak pthread_sigmask

#define MAX_THREADS 1023
#define TASK_BITS 27
#define MAX_ROUND ((1 << TASK_BITS) - 1)
#define SPIN_NANOSECONDS 2000000
#define CACHE_LINE 128

/* A share is one word: thread count, first task, end. The thread count is in it so that a worker
 * cannot claim from a later job that it has no scratch in. */
typedef struct {
  _Alignas(CACHE_LINE) _Atomic uint64_t word;
} share;

static struct {
  _Alignas(CACHE_LINE) atomic_flag busy;
  int workers;
  /* Read only after claiming a task, which keeps the job from ending. */
  _Alignas(CACHE_LINE) tc_task run;
  const void *arguments;
  int64_t first_task, scratch_stride;
  char *scratch;
  const int64_t *cancelled;
  _Atomic int threads;
  _Atomic uint32_t generation;
  _Atomic bool stopping;
  _Alignas(CACHE_LINE) _Atomic int sleepers;
  _Alignas(CACHE_LINE) _Atomic int64_t unfinished;
  share shares[MAX_THREADS];
  pthread_t handles[MAX_THREADS];
} pool;

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");
#endif
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* A task from `owner`'s share for the thread `self`, or -1. */
static int64_t claim(int owner, int self) {
  _Atomic uint64_t *word = &pool.shares[owner].word;
  uint64_t seen = atomic_load(word);
  for (;;) {
    int64_t end = seen & MAX_ROUND, first = (seen >> TASK_BITS) & MAX_ROUND;
    if (first == end || self >= (int)(seen >> 2 * TASK_BITS)) return -1;
    uint64_t rest = owner == self ? seen + (1ULL << TASK_BITS) : seen - 1;
    if (atomic_compare_exchange_weak(word, &seen, rest)) return owner == self ? first : end - 1;
  }
}

static void work(int self) {
  int threads = atomic_load(&pool.threads);
  int64_t finished = 0, task;
  for (int step = 0; step < threads; step++) {
    while ((task = claim((self + step) % threads, self)) >= 0) {
      char *scratch = pool.scratch + self * pool.scratch_stride;
      if (!tc_is_set(pool.cancelled)) pool.run(pool.arguments, pool.first_task + task, scratch);
      finished++;
    }
  }
  if (finished) atomic_fetch_sub(&pool.unfinished, finished);
}

static void await_job(uint32_t seen, bool spin) {
  int64_t deadline = now() + SPIN_NANOSECONDS;
  for (int turn = 1; atomic_load(&pool.generation) == seen; turn++) {
    relax();
    if (!spin || (turn % 256 == 0 && now() > deadline)) {
      atomic_fetch_add(&pool.sleepers, 1);
      syscall(SYS_futex, &pool.generation, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
      atomic_fetch_sub(&pool.sleepers, 1);
      spin = false;
    }
  }
}

static void *worker(void *argument) {
  int self = (int)(intptr_t)argument;
  for (;;) {
    uint32_t seen = atomic_load(&pool.generation);
    if (atomic_load(&pool.stopping)) return NULL;
    bool wanted = self < atomic_load(&pool.threads);
    if (wanted) work(self);
    await_job(seen, wanted);
  }
}

static void wake_workers(void) {
  atomic_fetch_add(&pool.generation, 1);
  if (atomic_load(&pool.sleepers))
    syscall(SYS_futex, &pool.generation, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

int tc_can_start_workers(void) { return pthread_create != NULL; }

/* Returns how many threads there are to use, which is fewer when the system refuses more. */
static int start_workers(int threads) {
  if (pool.workers + 1 >= threads) return threads;
  if (!tc_can_start_workers()) return 1;
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  for (intptr_t self = pool.workers + 1; self < threads; self++) {
    if (pthread_create(&pool.handles[self], NULL, worker, (void *)self)) break;
    pool.workers++;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return pool.workers + 1;
}

void tc_stop_workers(void) {
  if (atomic_flag_test_and_set(&pool.busy)) return;
  atomic_store(&pool.stopping, true);
  wake_workers();
  for (; pool.workers; pool.workers--) pthread_join(pool.handles[pool.workers], NULL);
  atomic_store(&pool.stopping, false);
  atomic_flag_clear(&pool.busy);
}

static void run_round(int64_t count, int threads) {
  atomic_store(&pool.unfinished, count);
  atomic_store(&pool.threads, threads);
  for (uint64_t owner = 0; owner < (uint64_t)threads; owner++) {
    uint64_t first = count * owner / threads, end = count * (owner + 1) / threads;
    atomic_store(&pool.shares[owner].word,
                 (uint64_t)threads << 2 * TASK_BITS | first << TASK_BITS | end);
  }
  wake_workers();
  work(0);
  for (unsigned turn = 1; atomic_load(&pool.unfinished); turn++) {
    relax();
    if (turn % 1024 == 0) sched_yield();
  }
}

void tc_run_tasks(tc_task run, const void *arguments, int64_t count, int64_t threads,
                  char *scratch, int64_t scratch_stride, const int64_t *cancelled) {
  if (threads < 2 || atomic_flag_test_and_set(&pool.busy)) {
    for (int64_t task = 0; task < count && !tc_is_set(cancelled); task++)
      run(arguments, task, scratch);
    return;
  }
  threads = start_workers(threads < MAX_THREADS ? threads : MAX_THREADS);
  pool.run = run;
  pool.arguments = arguments;
  pool.scratch = scratch;
  pool.cancelled = cancelled;
  pool.scratch_stride = scratch_stride;
  for (int64_t first = 0; first < count && !tc_is_set(cancelled); first += MAX_ROUND) {
    pool.first_task = first;
    run_round(count - first < MAX_ROUND ? count - first : MAX_ROUND, threads);
  }
  atomic_flag_clear(&pool.busy);
}

/* A forked child has none of the workers, and starts its own when it needs them. */
static void forget_workers(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_forks(void) {
  __register_atfork(NULL, NULL, forget_workers, &pool);
}

__attribute__((destructor)) static void stop_watching_forks(void) { __cxa_finalize(&pool); }
