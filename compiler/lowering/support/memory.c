/* Aligned memory, and a small cache of released results.
 *
 * malloc hands large blocks back to the system, and the next call would then fault its result in
 * page by page.
 */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support.h"

#define HUGE_PAGE (2 << 20)
#define SMALLEST_CACHED (128 << 10)
#define CACHED_BLOCKS 64
#define CACHED_BYTES (256 << 20)

void *tc_allocate(int64_t bytes) {
  if (bytes < 0 || bytes > MAX_BYTES) return NULL;
  int64_t unit = bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT;
  bytes = round_up(bytes ? bytes : 1, unit);
  void *data = aligned_alloc(unit, bytes);
  if (data && unit == HUGE_PAGE) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

typedef struct {
  int64_t capacity;
  _Alignas(ALIGNMENT) char data[];
} block;

/* Oldest first. A thread that finds it busy does without, so a fork cannot leave anyone waiting. */
static struct {
  atomic_flag busy;
  int count;
  int64_t bytes;
  block *blocks[CACHED_BLOCKS];
} cache;

static block *take(int position) {
  block *taken = cache.blocks[position];
  cache.count--;
  cache.bytes -= taken->capacity;
  memmove(cache.blocks + position, cache.blocks + position + 1,
          (cache.count - position) * sizeof(block *));
  return taken;
}

void *tc_allocate_result(int64_t bytes) {
  if (bytes < 0 || bytes > MAX_BYTES) return NULL;
  block *found = NULL;
  if (bytes >= SMALLEST_CACHED && !atomic_flag_test_and_set(&cache.busy)) {
    for (int position = cache.count - 1; position >= 0 && !found; position--) {
      int64_t capacity = cache.blocks[position]->capacity;
      if (bytes <= capacity && capacity <= bytes + bytes / 4) found = take(position);
    }
    atomic_flag_clear(&cache.busy);
  }
  if (!found && (found = tc_allocate(sizeof(block) + bytes))) found->capacity = bytes;
  return found ? found->data : NULL;
}

void tc_empty_cache(void) {
  if (atomic_flag_test_and_set(&cache.busy)) return;
  while (cache.count) free(take(0));
  atomic_flag_clear(&cache.busy);
}

void tc_move_result(void *to, void *result, int64_t bytes) {
  if (bytes) memcpy(to, result, bytes);
  tc_release(result);
}

void tc_release(void *result) {
  if (!result) return;
  block *released = (block *)result - 1;
  int64_t bytes = released->capacity;
  if (bytes < SMALLEST_CACHED || bytes > CACHED_BYTES || atomic_flag_test_and_set(&cache.busy)) {
    free(released);
    return;
  }
  while (cache.count == CACHED_BLOCKS || cache.bytes + bytes > CACHED_BYTES) free(take(0));
  cache.blocks[cache.count++] = released;
  cache.bytes += bytes;
  atomic_flag_clear(&cache.busy);
}
