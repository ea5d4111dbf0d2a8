/* Instances of the program: their variant, their state, and the contexts that calls run in. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

#define MOST_THREADS 1023

/* A stand-in. linking.py makes its segment grow to hold the weights, once the library is linked. */
__asm__(".pushsection .tc_weights, \"a\", %progbits\n"
        "library_weights: .byte 0\n"
        ".popsection");
extern const char library_weights[] __attribute__((visibility("hidden")));

typedef struct spare {
  tc_context *context;
  struct spare *next;
} spare;

struct instance {
  instance *next;
  const variant *variant;
  int threads;
  const void **weights;
  spare *spares;
  pthread_mutex_t state_lock;
  void *states[];
};

/* Guards this list and each instance's spares. Nothing that holds a state lock waits for it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static instance *instances;

/* A fork waits for calls that use state, so that the child's is whole and its locks are free. */
static void before_fork(void) {
  pthread_mutex_lock(&lock);
  for (instance *each = instances; each; each = each->next) pthread_mutex_lock(&each->state_lock);
}

static void after_fork(void) {
  for (instance *each = instances; each; each = each->next) pthread_mutex_unlock(&each->state_lock);
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
  __register_atfork(before_fork, after_fork, after_fork, &lock);
}

__attribute__((destructor)) static void stop_watching_forks(void) { __cxa_finalize(&lock); }

static bool can_run(const variant *candidate) {
  for (const char *const *feature = candidate->features; *feature; feature++) {
    if (!has_cpu_feature(*feature)) return false;
  }
  return true;
}

static tc_status list_missing_features(tc_error *error) {
  fail(error, TC_DEVICE_ERROR, "this machine cannot run the program");
  for (int64_t n = 0; n < library_program.variant_count; n++) {
    const variant *each = &library_program.variants[n];
    add_to_message(error, "%s %s needs the CPU features", n ? ";" : ":", each->target);
    int listed = 0;
    for (const char *const *feature = each->features; *feature; feature++) {
      if (!has_cpu_feature(*feature)) add_to_message(error, "%s %s", listed++ ? "," : "", *feature);
    }
  }
  return TC_DEVICE_ERROR;
}

static void free_instance(instance *self) {
  for (spare *each = self->spares, *next; each; each = next) {
    next = each->next;
    tc_destroy_context(each->context);
    free(each);
  }
  for (int64_t n = 0; n < library_program.state_count; n++) free(self->states[n]);
  free(self->weights);
  free(self);
}

static instance *new_instance(const variant *chosen, int threads) {
  instance *self = calloc(1, sizeof *self + library_program.state_count * sizeof *self->states);
  if (!self) return NULL;
  self->variant = chosen;
  self->threads = threads;
  pthread_mutex_init(&self->state_lock, NULL);
  bool is_whole = (self->weights = calloc(chosen->weight_count + 1, sizeof *self->weights));
  for (int64_t n = 0; n < library_program.state_count && is_whole; n++)
    is_whole = (self->states[n] = tc_allocate(library_program.states[n].bytes));
  if (!is_whole) {
    free_instance(self);
    return NULL;
  }
  for (int64_t n = 0; n < chosen->weight_count; n++)
    self->weights[n] = library_weights + chosen->weight_offsets[n];
  library_reset(self);
  return self;
}

tc_status library_create(instance **created, int threads, tc_error *error) {
  if (!created) return fail(error, TC_INPUT_ERROR, "the pointer to the instance is null");
  *created = NULL;
  if (threads < 0 || threads > MOST_THREADS)
    return fail(error, TC_INPUT_ERROR, "threads must be a whole number from 0 to %d, got %d",
                MOST_THREADS, threads);
  if (threads > 1 && !tc_can_start_workers())
    return fail(error, TC_DEVICE_ERROR, "before glibc 2.34, threads need a program with -pthread");
  const variant *chosen = library_program.variants, *end = chosen + library_program.variant_count;
  while (chosen < end && !can_run(chosen)) chosen++;
  if (chosen == end) return list_missing_features(error);
  instance *self = new_instance(chosen, threads ? threads : default_threads(""));
  if (!self) return fail(error, TC_MEMORY_ERROR, "there is not enough memory for an instance");
  madvise((void *)library_weights, library_program.weight_bytes, MADV_HUGEPAGE);
  pthread_mutex_lock(&lock);
  self->next = instances;
  instances = self;
  pthread_mutex_unlock(&lock);
  *created = self;
  return TC_SUCCESS;
}

/* Without instances, the library holds no thread and no memory, and may be unloaded. */
static void tidy_and_unlock(void) {
  if (!instances) {
    tc_stop_workers();
    tc_empty_cache();
  }
  pthread_mutex_unlock(&lock);
}

void library_destroy(instance *self) {
  if (!self) return;
  pthread_mutex_lock(&lock);
  instance **link = &instances;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  tidy_and_unlock();
  free_instance(self);
}

void library_release(void *data) {
  tc_release(data);
  pthread_mutex_lock(&lock);
  tidy_and_unlock();
}

void library_reset(instance *self) {
  if (!self) return;
  pthread_mutex_lock(&self->state_lock);
  for (int64_t n = 0; n < library_program.state_count; n++) {
    const state_tensor *state = &library_program.states[n];
    if (state->initial_offset == NONE) memset(self->states[n], 0, state->bytes);
    else memcpy(self->states[n], library_weights + state->initial_offset, state->bytes);
  }
  pthread_mutex_unlock(&self->state_lock);
}

const char *library_target(const instance *self) { return self ? self->variant->target : NULL; }

void *instance_state(const instance *self, int64_t state) { return self->states[state]; }

static spare *take_spare(instance *self) {
  pthread_mutex_lock(&lock);
  spare *taken = self->spares;
  if (taken) self->spares = taken->next;
  pthread_mutex_unlock(&lock);
  if (taken || !(taken = malloc(sizeof *taken))) return taken;
  taken->context = tc_create_context(self->weights, self->variant->slot_count, self->threads);
  if (taken->context) return taken;
  free(taken);
  return NULL;
}

static void return_spare(instance *self, spare *taken) {
  pthread_mutex_lock(&lock);
  taken->next = self->spares;
  self->spares = taken;
  pthread_mutex_unlock(&lock);
}

static tc_status out_of_memory(tc_error *error) {
  return fail(error, TC_MEMORY_ERROR, "there is not enough memory for this call");
}

/* Nothing cancels a call here, and a CPU has no driver to fail. */
static tc_status explain(const instance *self, const tc_context *context, int64_t status,
                         tc_error *error) {
  if (status == TC_OK) return TC_SUCCESS;
  if (status != TC_CHECK_FAILED) return out_of_memory(error);
  const int64_t *shown = context->shown;
  return fail(error, TC_INPUT_ERROR, self->variant->checks[context->failed_check],
              (long long)shown[0], (long long)shown[1], (long long)shown[2], (long long)shown[3]);
}

tc_status instance_call(instance *self, int64_t entry, int64_t *words, tc_error *error) {
  spare *taken = take_spare(self);
  if (!taken) return out_of_memory(error);
  bool is_stateful = library_program.entry_points[entry].is_stateful;
  if (is_stateful) pthread_mutex_lock(&self->state_lock);
  int64_t status = self->variant->code[entry](taken->context, words);
  if (is_stateful) pthread_mutex_unlock(&self->state_lock);
  tc_status explained = explain(self, taken->context, status, error);
  return_spare(self, taken);
  return explained;
}
