/* Launches are recorded, and sent to the stream in runs.
 *
 * The second time that a run of the same kernels is seen, it becomes a graph. From then on it costs
 * one call of the driver, and one more for each launch whose arguments or grid have changed. Where
 * graphs cannot be updated, runs are the same only if those are too.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

#define SHORTEST_GRAPH 3
#define LONGEST_RUN 512 /* so that the device works while a long loop is still being recorded */
#define REMEMBERED_RUNS 64
#define WORD_BYTES 8
#define GRID_WORDS ((int64_t)sizeof(tc_grid) / WORD_BYTES)

/* tc_grids, end to end. */
typedef struct {
  int64_t *words;
  int64_t size, count;
  uint64_t hash; /* of what makes runs the same */
} run;

typedef struct {
  run launches; /* as the executable has them; no words until there is one */
  void *graph, *executable, **nodes;
  int64_t last_seen, last_sent; /* in flushes */
} replay;

struct tc_queue {
  tc_module *module;
  void *stream;
  run pending;
  int64_t capacity;
  int64_t flushes, finished_flushes;
  const tc_kernel *last_kernel; /* sent since the last wait */
  replay replays[REMEMBERED_RUNS];
};

#define FOR_EACH_GRID(grid, launches)                          \
  for (tc_grid *grid = (tc_grid *)(launches)->words;           \
       (int64_t *)grid < (launches)->words + (launches)->size; \
       grid = (tc_grid *)(grid->arguments + grid->argument_count))

static int64_t words_of(const tc_grid *grid) { return GRID_WORDS + grid->argument_count; }

static tc_grid *counterpart(const tc_grid *grid, const run *own, const run *other) {
  return (tc_grid *)(other->words + ((const int64_t *)grid - own->words));
}

static tc_kernel *kernel_of(const tc_queue *queue, const tc_grid *grid) {
  tc_module *module = queue->module;
  return grid->kernel < 0 ? &module->foreign[-1 - grid->kernel] : &module->kernels[grid->kernel];
}

static tc_launch launch_of(const tc_queue *queue, tc_grid *grid, void **arguments) {
  static const int64_t along_x_only[] = {1, 1, 1, 1};
  const int64_t *further = grid->kernel < 0 ? grid->arguments : along_x_only;
  int64_t first = grid->kernel < 0 ? 4 : 0;
  for (int64_t position = first; position < grid->argument_count; position++)
    arguments[position - first] = &grid->arguments[position];
  void *function = kernel_of(queue, grid)->function;
  return (tc_launch){function,   grid->blocks, grid->threads, grid->shared_bytes, arguments,
                     further[0], further[1],   further[2],    further[3]};
}

static bool blame(const tc_queue *queue, const tc_grid *grid) {
  return tc_explain(", for the kernel %s", kernel_of(queue, grid)->name);
}

/* Kernels run later than they are sent, and so do their faults. */
static bool blame_sent(const tc_queue *queue) {
  return queue->last_kernel && tc_explain(", in or before the kernel %s", queue->last_kernel->name);
}

static bool wait_for_stream(tc_queue *queue) {
  if (!driver_wait(queue->stream)) return blame_sent(queue);
  queue->finished_flushes = queue->flushes;
  queue->last_kernel = NULL;
  return true;
}

static void forget(replay *known) {
  if (known->executable) driver_destroy_executable(known->executable);
  if (known->graph) driver_destroy_graph(known->graph);
  free(known->nodes);
  free(known->launches.words);
  *known = (replay){0};
}

static bool is_same_run(const run *known, const run *pending) {
  if (known->hash != pending->hash || known->size != pending->size) return false;
  if (known->count != pending->count) return false;
  if (!known->words) return true;
  if (!vendor.update_node) return !memcmp(known->words, pending->words, known->size * WORD_BYTES);
  FOR_EACH_GRID(grid, known) {
    const tc_grid *other = counterpart(grid, known, pending);
    if (grid->kernel != other->kernel || grid->argument_count != other->argument_count)
      return false;
  }
  return true;
}

static bool build(tc_queue *queue, replay *known) {
  const run *pending = &queue->pending;
  known->launches.words = malloc(pending->size * WORD_BYTES);
  known->nodes = malloc(pending->count * sizeof(void *));
  if (!known->launches.words || !known->nodes) return tc_no_host_memory();
  memcpy(known->launches.words, pending->words, pending->size * WORD_BYTES);
  if (!driver_create_graph(&known->graph)) return false;
  void *arguments[MAX_ARGUMENTS], *after = NULL, **node = known->nodes;
  FOR_EACH_GRID(grid, pending) {
    tc_launch launch = launch_of(queue, grid, arguments);
    if (!driver_add_node(node, known->graph, after, &launch)) return blame(queue, grid);
    after = *node++;
  }
  return driver_instantiate(&known->executable, known->graph);
}

static bool update(tc_queue *queue, replay *known) {
  void *arguments[MAX_ARGUMENTS], **node = known->nodes;
  FOR_EACH_GRID(grid, &queue->pending) {
    tc_grid *earlier = counterpart(grid, &queue->pending, &known->launches);
    size_t bytes = words_of(grid) * WORD_BYTES;
    if (memcmp(earlier, grid, bytes)) {
      tc_launch launch = launch_of(queue, grid, arguments);
      if (!vendor.update_node(known->executable, *node, &launch)) return blame(queue, grid);
      memcpy(earlier, grid, bytes);
    }
    node++;
  }
  return true;
}

/* What is known of the pending run. A new one gives null, and replaces the one seen longest ago. */
static replay *recall(tc_queue *queue) {
  replay *oldest = queue->replays;
  for (replay *known = queue->replays; known < queue->replays + REMEMBERED_RUNS; known++) {
    if (is_same_run(&known->launches, &queue->pending)) {
      known->last_seen = queue->flushes + 1;
      return known;
    }
    if (known->last_seen < oldest->last_seen) oldest = known;
  }
  if (oldest->last_sent > queue->finished_flushes && !wait_for_stream(queue)) return NULL;
  forget(oldest);
  oldest->launches = queue->pending;
  oldest->launches.words = NULL;
  oldest->last_seen = queue->flushes + 1;
  return NULL;
}

static bool send_pending(tc_queue *queue) {
  replay *known = queue->pending.count >= SHORTEST_GRAPH ? recall(queue) : NULL;
  if (tc_failure()) return false;
  if (known && !(known->executable ? update(queue, known) : build(queue, known))) return false;
  queue->flushes++;
  void *arguments[MAX_ARGUMENTS];
  FOR_EACH_GRID(grid, &queue->pending) {
    queue->last_kernel = kernel_of(queue, grid);
    if (known) continue;
    tc_launch launch = launch_of(queue, grid, arguments);
    if (!driver_launch(&launch, queue->stream)) return blame_sent(queue);
  }
  if (!known) return true;
  known->last_sent = queue->flushes;
  return driver_replay(known->executable, queue->stream) || blame_sent(queue);
}

bool tc_flush(tc_queue *queue) {
  bool is_sent = !tc_failure() && (!queue->pending.count || send_pending(queue));
  queue->pending = (run){.words = queue->pending.words};
  return is_sent;
}

bool tc_finish(tc_queue *queue) { return tc_flush(queue) && wait_for_stream(queue); }

static bool check_limits(const tc_queue *queue, const tc_grid *grid) {
  if (grid->argument_count > MAX_ARGUMENTS) {
    tc_fail(TC_DEVICE_FAILED, "a GPU takes at most %d arguments, not %lld", MAX_ARGUMENTS,
            (long long)grid->argument_count);
    return blame(queue, grid);
  }
  int64_t most = vendor.max_grid_threads / grid->threads;
  if (most > INT32_MAX) most = INT32_MAX;
  if (grid->blocks <= most) return true;
  tc_fail(TC_DEVICE_FAILED, "the input is too large: %s launches at most %lld blocks, not %lld",
          vendor.name, (long long)most, (long long)grid->blocks);
  return blame(queue, grid);
}

/* The limit belongs to the kernel, which threads share, so it only ever rises. */
static bool allow_shared(const tc_queue *queue, const tc_grid *grid) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  tc_kernel *kernel = kernel_of(queue, grid);
  if (!vendor.allow_shared || grid->shared_bytes <= kernel->allowed_shared_bytes) return true;
  pthread_mutex_lock(&lock);
  if (grid->shared_bytes > kernel->allowed_shared_bytes &&
      vendor.allow_shared(kernel->function, grid->shared_bytes))
    kernel->allowed_shared_bytes = grid->shared_bytes;
  pthread_mutex_unlock(&lock);
  return !tc_failure() || blame(queue, grid);
}

bool tc_enqueue(tc_queue *queue, const tc_grid *grid) {
  if (tc_failure()) return false;
  if (grid->blocks <= 0) return true;
  if (!check_limits(queue, grid) || !allow_shared(queue, grid)) return false;
  run *pending = &queue->pending;
  int64_t size = pending->size + words_of(grid);
  if (size > queue->capacity) {
    int64_t *words = realloc(pending->words, 2 * size * WORD_BYTES);
    if (!words) return tc_no_host_memory();
    pending->words = words;
    queue->capacity = 2 * size;
  }
  memcpy(pending->words + pending->size, grid, words_of(grid) * WORD_BYTES);
  int64_t hashed_words = vendor.update_node ? 1 : words_of(grid); /* the kernel is the first */
  for (int64_t word = pending->size; word < pending->size + hashed_words; word++)
    pending->hash = (pending->hash + pending->words[word] + 1) * 0x9e3779b97f4a7c15;
  pending->size = size;
  return ++pending->count < LONGEST_RUN || tc_flush(queue);
}

tc_queue *tc_create_queue(tc_module *module, void *stream) {
  tc_queue *queue = calloc(1, sizeof(tc_queue));
  if (!queue) return NULL;
  queue->module = module;
  queue->stream = stream;
  return queue;
}

void tc_destroy_queue(tc_queue *queue) {
  for (int position = 0; position < REMEMBERED_RUNS; position++) forget(&queue->replays[position]);
  free(queue->pending.words);
  free(queue);
}
