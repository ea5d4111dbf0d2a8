/* Runs a launch: block after block, with each thread as a fiber.
 *
 * The lanes of a warp run in turn until each has stopped at the same warp instruction, barrier or
 * exit. A warp goes as far as it can before the next one starts, which is the order most likely to
 * show a missing barrier. The launch then runs again with blocks, warps and lanes reversed.
 */
#include <stdarg.h>
#include <stdio.h>

#include "device.h"
#include "fibers.h"

enum { EXIT_SITE = -1, NO_THREAD = -1 };

typedef struct {
  const char *name;
  int site;
  WarpInstruction *instruction; /* null where the whole block must meet */
  int variant;
} Stop;

typedef struct {
  Fiber fiber;
  uint8_t *stack; /* null unless it has started and not finished */
} Thread;

const Launch *launch;
int thread_index;

static Thread threads[MAX_THREADS];
static Registers *registers_of[MAX_THREADS];
static Fiber scheduler;
static Status outcome;
static uint32_t block_index;
static bool reversed, allows_any_order;
/* Where the first lane of this warp stopped, and the first warp of this block. */
static Stop warp_stop, block_stop;

static int lane_of(int thread) { return thread & (device.warp_size - 1); }

static int first_in_block(void) { return reversed ? (int)launch->threads - 1 : 0; }

static int first_in_warp(int thread) {
  int lowest = thread - lane_of(thread), highest = lowest + device.warp_size - 1;
  if (!reversed) return lowest;
  return highest < (int)launch->threads ? highest : (int)launch->threads - 1;
}

static _Noreturn void leave_for_good(Fiber next) {
  Fiber unused;
  switch_fiber(&unused, next);
  __builtin_unreachable();
}

void fault(Status status, const char *format, ...) {
  char what[300];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  outcome = refuse(status, "kernel %s, block %u, thread %d: %s", launch->name, block_index,
                   thread_index, what);
  leave_for_good(scheduler);
}

void act_as_lane(int lane) { thread_index += lane - lane_of(thread_index); }

static void check_same_stop(const Stop *own, const Stop *other, int other_thread) {
  if (own->site != other->site)
    fault(LAUNCH_FAILED, "divergence: it is at %s while thread %d is at %s%s", own->name,
          other_thread, other->name, own->name == other->name ? " elsewhere" : "");
}

static int run_warp_instruction(void) {
  int lowest = thread_index - lane_of(thread_index);
  if (lowest + device.warp_size > (int)launch->threads)
    fault(LAUNCH_FAILED, "%s needs a whole warp of %d, but the block has %u threads",
          warp_stop.name, device.warp_size, launch->threads);
  warp_stop.instruction(registers_of + lowest, warp_stop.variant);
  return first_in_warp(lowest);
}

/* The thread that runs now that the current one has come to `stop`. */
INLINE int next_thread(Stop stop) {
  int warp_start = first_in_warp(thread_index), next = thread_index + (reversed ? -1 : 1);
  if (thread_index == warp_start) warp_stop = stop;
  check_same_stop(&stop, &warp_stop, warp_start);
  bool in_block = (uint32_t)next < launch->threads;
  if (in_block && (next ^ thread_index) < device.warp_size) return next;

  if (stop.instruction) return run_warp_instruction();
  if (warp_start == first_in_block()) block_stop = stop;
  check_same_stop(&stop, &block_stop, first_in_block());
  if (in_block) return next;

  if (stop.site == EXIT_SITE) return NO_THREAD;
  order_block_accesses();
  return first_in_block();
}

/* A thread that ends hands its stack to one that has yet to start, which saves a switch. */
static void run_threads(void) {
  for (;;) {
    launch->code(launch->arguments);
    uint8_t *stack = threads[thread_index].stack;
    threads[thread_index].stack = NULL;
    thread_index = next_thread((Stop){"the kernel's end", EXIT_SITE});
    if (thread_index == NO_THREAD || threads[thread_index].stack) {
      return_stack(stack);
      leave_for_good(thread_index == NO_THREAD ? scheduler : threads[thread_index].fiber);
    }
    threads[thread_index].stack = stack;
  }
}

static bool start(Thread *thread) {
  thread->stack = take_stack();
  if (thread->stack) thread->fiber = new_fiber(thread->stack, run_threads);
  return thread->stack;
}

INLINE void wait_at(Stop stop) {
  Thread *own = &threads[thread_index];
  thread_index = next_thread(stop);
  Thread *next = &threads[thread_index];
  if (!next->stack && !start(next)) fault(OUT_OF_MEMORY, "no memory for the thread's stack");
  if (next != own) switch_fiber(&own->fiber, next->fiber);
}

void join_warp(const char *name, WarpInstruction *instruction, Registers *registers, int variant,
               int site) {
  registers_of[thread_index] = registers;
  wait_at((Stop){name, site, instruction, variant});
}

INSTRUCTION(tc_barrier) { wait_at((Stop){"a barrier", site}); }

/* The variants are `Special` in instructions.py. */
INSTRUCTION(tc_special_register) {
  uint32_t values[] = {thread_index,          block_index,      launch->threads, launch->blocks,
                       lane_of(thread_index), device.warp_size, 0,               1};
  registers->out[0] = values[variant];
}

/* A user's kernel has added floats atomically, or read what an atomic found. */
EXPORT void tc_allow_any_order(void) { allows_any_order = true; }

static Status run_blocks(bool in_reverse) {
  reversed = in_reverse;
  outcome = SUCCESS;
  for (uint32_t count = 0; count < launch->blocks && !outcome; count++) {
    block_index = reversed ? launch->blocks - 1 - count : count;
    thread_index = first_in_block();
    /* NaN in every float format, and then a large number, so that using it changes the result. */
    reset_shared(reversed ? 0x7B : 0xFF);
    if (!start(&threads[thread_index]))
      return refuse(OUT_OF_MEMORY, "no memory for a thread's stack");
    switch_fiber(&scheduler, threads[thread_index].fiber);
  }
  if (outcome) {
    for (int thread = 0; thread < MAX_THREADS; thread++) threads[thread].stack = NULL;
    return_all_stacks();
  }
  return outcome;
}

Status run_kernel(const Launch *to_run) {
  launch = to_run;
  allows_any_order = false;
  begin_first_run();
  Status status = run_blocks(false);
  if (!status) status = check_parameters();
  if (status || allows_any_order) return status;
  begin_second_run();
  status = run_blocks(true);
  if (status) return status;
  uint64_t difference = compare_runs();
  if (!difference) return SUCCESS;
  return refuse(LAUNCH_FAILED, "kernel %s: the result at %s depends on the order of threads or on "
                "uninitialised shared memory", launch->name, describe_address(difference));
}
