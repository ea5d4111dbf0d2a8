/* Device memory for results, and a cache of it: a driver takes far longer to allocate and free than
 * most kernels take to run. */
#include <pthread.h>
#include <stdlib.h>

#include "gpu.h"

#define CACHED_BLOCKS 1024
#define CACHED_BYTES (2LL << 30)

static struct {
  pthread_mutex_t lock;
  tc_block *newest;
  int64_t count, bytes, modules;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static tc_block *unlink_block(tc_block **link) {
  tc_block *block = *link;
  *link = block->next;
  cache.count--;
  cache.bytes -= block->capacity;
  return block;
}

static bool is_overfull(void) {
  return cache.count > (cache.modules ? CACHED_BLOCKS : 0) || cache.bytes > CACHED_BYTES;
}

/* The oldest block, if the cache should not keep it. */
static tc_block *take_surplus(bool wants_all) {
  tc_block *block = NULL;
  pthread_mutex_lock(&cache.lock);
  if (cache.count && (wants_all || is_overfull())) {
    tc_block **link = &cache.newest;
    while ((*link)->next && (*link)->capacity <= CACHED_BYTES) link = &(*link)->next;
    block = unlink_block(link);
  }
  pthread_mutex_unlock(&cache.lock);
  return block;
}

static bool free_surplus(bool wants_all) {
  bool has_freed = false;
  for (tc_block *block; (block = take_surplus(wants_all)); has_freed = true) {
    if (block->is_exported) driver_wait_for_device();
    driver_free(block->data);
    free(block);
  }
  return has_freed;
}

void tc_trim_cache(void) { free_surplus(false); }

void tc_count_modules(int change) {
  pthread_mutex_lock(&cache.lock);
  cache.modules += change;
  pthread_mutex_unlock(&cache.lock);
}

bool tc_allocate_on_device(void **data, int64_t bytes) {
  *data = NULL;
  if (tc_failure()) return false;
  if (bytes < 0 || bytes > MAX_BYTES)
    return tc_fail(TC_OUT_OF_MEMORY, "there is not enough GPU memory for this call");
  /* CUDA refuses to allocate nothing, and HIP answers with a null pointer. */
  while (!driver_allocate(data, bytes ? bytes : 1)) {
    if (tc_failure() != TC_OUT_OF_MEMORY || !free_surplus(true))
      return tc_explain(", asked for %lld bytes", (long long)bytes);
    tc_forget_failure();
  }
  return true;
}

static tc_block *take_cached(int64_t bytes) {
  tc_block *block = NULL;
  pthread_mutex_lock(&cache.lock);
  for (tc_block **link = &cache.newest; *link; link = &(*link)->next) {
    if (bytes <= (*link)->capacity && (*link)->capacity - bytes <= bytes / 4) {
      block = unlink_block(link);
      break;
    }
  }
  pthread_mutex_unlock(&cache.lock);
  return block;
}

tc_block *tc_take_block(int64_t bytes) {
  tc_block *block = bytes >= 0 ? take_cached(bytes) : NULL;
  if (block) {
    block->references = 1;
    if (block->is_exported && !driver_wait_for_device()) {
      tc_give_block_back(block);
      return NULL;
    }
    block->is_exported = false;
    return block;
  }
  block = calloc(1, sizeof(tc_block));
  if (block ? tc_allocate_on_device(&block->data, bytes) : tc_no_host_memory()) {
    block->capacity = bytes;
    block->references = 1;
    return block;
  }
  free(block);
  return NULL;
}

void tc_give_block_back(tc_block *block) {
  if (atomic_fetch_sub(&block->references, 1) > 1) return;
  pthread_mutex_lock(&cache.lock);
  block->next = cache.newest;
  cache.newest = block;
  cache.count++;
  cache.bytes += block->capacity;
  pthread_mutex_unlock(&cache.lock);
}

int64_t tc_create_block(tc_block **block, int64_t bytes) {
  if (tc_enter()) *block = tc_take_block(bytes);
  return tc_leave();
}

void tc_release_block(tc_block *block) {
  if (tc_is_forked()) return;
  tc_give_block_back(block);
  pthread_mutex_lock(&cache.lock);
  bool has_surplus = is_overfull();
  pthread_mutex_unlock(&cache.lock);
  if (!has_surplus) return;
  if (tc_enter()) tc_trim_cache();
  tc_leave();
}
