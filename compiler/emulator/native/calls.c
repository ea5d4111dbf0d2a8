/* What surrounds every driver call: the lock, errors, handles, and the hooks for tests. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MAX_FUNCTIONS = 128, MAX_OBJECTS = 1 << 20, TEXT_BYTES = 600 };

typedef struct {
  Status status;
  char text[TEXT_BYTES];
} Error;

typedef struct {
  Handle handle;
  Kind kind;
  void *data;
} Object;

Device device;
_Thread_local int context_depth;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
static _Thread_local Error last_error;
static _Thread_local Status untaken_status;
static Error sticky_error;
static bool sticky_error_was_seen;

static struct { const char *function; int64_t count; } calls[MAX_FUNCTIONS];
static struct { char function[64]; int64_t after; Status status; } injection;

static Object objects[MAX_OBJECTS];
static uint32_t free_slots[MAX_OBJECTS], free_count, slot_count;
static uint64_t objects_made;
static int64_t live[KINDS];

void lock_driver(void) { pthread_mutex_lock(&mutex); }
void unlock_driver(void) { pthread_mutex_unlock(&mutex); }

static _Noreturn void give_up(const char *reason) {
  fprintf(stderr, "the GPU emulator %s\n", reason);
  abort();
}

void *resize(void *records, size_t bytes) {
  records = realloc(records, bytes ? bytes : 1);
  if (!records) give_up("has no memory for its own records");
  return records;
}

Status refuse(Status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error.text, sizeof last_error.text, format, values);
  va_end(values);
  return last_error.status = status;
}

const char *error_text(Status status) {
  if (!status) return "no error";
  return status == last_error.status ? last_error.text : "an earlier error of the stand-in driver";
}

Status take_last_status(void) {
  Status status = untaken_status;
  untaken_status = SUCCESS;
  return status;
}

void make_sticky(void) {
  if (sticky_error.status) return;
  sticky_error = last_error;
  sticky_error_was_seen = false;
}

static Status report_sticky(Needs needs) {
  /* Finalisers have nobody to tell that a release failed. */
  sticky_error_was_seen |= needs != RELEASE;
  last_error = sticky_error;
  return sticky_error.status;
}

static void count_call(const char *function) {
  int index = 0;
  while (calls[index].function && calls[index].function != function) index++;
  calls[index].function = function;
  calls[index].count++;
}

static bool fails_on_request(const char *function) {
  if (!injection.status || (*injection.function && strcmp(injection.function, function)))
    return false;
  return injection.after-- == 0;
}

Status enter(const char *function, Needs needs) {
  lock_driver();
  count_call(function);
  if (fails_on_request(function))
    return refuse(injection.status, "%s failed because a test asked it to", function);
  bool is_cuda = !strncmp(function, "cu", 2);
  if (!device.is_present || is_cuda != device.is_nvidia)
    return refuse(NO_DEVICE, "no device is detected");
  /* HIP initialises itself, and has a current device where CUDA has a context. */
  if (is_cuda && needs != NOTHING && !initialized)
    return refuse(NOT_INITIALIZED, "%s comes before cuInit", function);
  if (is_cuda && needs >= CONTEXT && !context_depth)
    return refuse(INVALID_CONTEXT, "%s needs a current context on its thread", function);
  return needs == CONTEXT && sticky_error.status ? report_sticky(needs) : SUCCESS;
}

Status leave(Status status, Needs needs) {
  if (!status && needs >= CONTEXT && sticky_error.status) status = report_sticky(needs);
  if (status) untaken_status = status;
  unlock_driver();
  return status;
}

Status initialize(unsigned flags) {
  if (flags) return refuse(INVALID_VALUE, "the flags for initialisation must be 0");
  initialized = true;
  return SUCCESS;
}

void *new_object(Kind kind, size_t bytes, Handle *handle) {
  if (!free_count && slot_count == MAX_OBJECTS) give_up("has too many live handles");
  uint32_t slot = free_count ? free_slots[--free_count] : slot_count++;
  *handle = ++objects_made * MAX_OBJECTS + slot;
  objects[slot] = (Object){*handle, kind, memset(resize(NULL, bytes), 0, bytes)};
  live[kind]++;
  return objects[slot].data;
}

void *find_object(Kind kind, Handle handle) {
  static const char *const names[] = {"stream", "event",    "graph", "executable graph",
                                      "module", "function", "node"};
  const Object *object = &objects[handle % MAX_OBJECTS];
  if (handle && object->handle == handle && object->kind == kind) return object->data;
  refuse(INVALID_HANDLE, "the handle is not that of a live %s", names[kind]);
  return NULL;
}

void delete_object(Handle handle) {
  Object *object = &objects[handle % MAX_OBJECTS];
  live[object->kind]--;
  free(object->data);
  *object = (Object){0};
  free_slots[free_count++] = handle % MAX_OBJECTS;
}

/* For driver.py. */

EXPORT void tc_stand_in_describe(int is_nvidia, int warp_size, int shared_bytes, int processors) {
  device = (Device){is_nvidia, false, warp_size, shared_bytes, processors};
}

/* Null for no device. */
EXPORT void tc_stand_in_report(const char *chip) {
  lock_driver();
  device.is_present = chip;
  snprintf(device.chip, sizeof device.chip, "%s", chip ? chip : "");
  unlock_driver();
}

EXPORT void tc_stand_in_recover(int even_if_unseen) {
  lock_driver();
  if (even_if_unseen) synchronize_device();
  if (even_if_unseen || sticky_error_was_seen) sticky_error.status = SUCCESS;
  unlock_driver();
}

/* An empty name stands for every function, here and below. */
EXPORT int64_t tc_stand_in_calls(const char *function) {
  int64_t count = 0;
  lock_driver();
  for (int index = 0; calls[index].function; index++)
    if (!*function || !strcmp(function, calls[index].function)) count += calls[index].count;
  unlock_driver();
  return count;
}

/* Returns whether the failure that this one replaces has happened. */
EXPORT int tc_stand_in_inject(const char *function, int64_t after, Status status) {
  lock_driver();
  bool happened = injection.after < 0;
  snprintf(injection.function, sizeof injection.function, "%s", function);
  injection.after = after;
  injection.status = status;
  unlock_driver();
  return happened;
}

/* A kind of handle, or -1 for allocations. */
EXPORT int64_t tc_stand_in_live(int kind) {
  lock_driver();
  int64_t count = kind < 0 ? live_allocations() : live[kind];
  unlock_driver();
  return count;
}
