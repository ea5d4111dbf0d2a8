/* Streams and events. Work waits in its stream until something synchronises with it, so a host
 * that forgets to sees stale data. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

enum { NON_BLOCKING = 1, DISABLE_TIMING = 2 };
/* A full queue makes the host wait, as a real one does. */
enum { MAX_QUEUED = 4096 };

typedef struct Work {
  struct Work *next;
  enum { RUN, COPY, FILL, RECORD } kind;
  void *owned; /* the kernel call, or a copy's staged source */
  uint8_t *to;
  const uint8_t *from;
  size_t bytes, width;
  uint32_t value;
  Handle event;
} Work;

typedef struct Stream {
  struct Stream *next;
  Work *first, *last;
  int queued;
  bool blocks; /* whether it is ordered with the null stream */
} Stream;

typedef struct {
  bool is_timed, was_recorded;
  int pending;
  Handle stream;
  double milliseconds;
} Event;

/* Also the head of the list of streams. */
static Stream null_stream = {.blocks = true};

static void complete_event(Handle handle) {
  Event *event = find_object(EVENT, handle);
  if (!event) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
  event->pending--;
}

static Status perform(const Work *work) {
  if (work->kind == RUN) {
    const KernelCall *call = work->owned;
    if (!call->imitation) return run_kernel(&call->launch);
    call->imitation(call->geometry, call->arguments);
  }
  if (work->kind == RECORD) complete_event(work->event);
  if (work->kind == COPY) memmove(work->to, work->from, work->bytes);
  if (work->kind == FILL)
    for (size_t byte = 0; byte < work->bytes; byte++)
      work->to[byte] = work->value >> 8 * (byte & (work->width - 1));
  return SUCCESS;
}

/* A fault drops the rest of its own stream's work. */
static void drain(Stream *stream) {
  Status status = SUCCESS;
  for (Work *work; (work = stream->first);) {
    if (!status)
      status = perform(work);
    else if (work->kind == RECORD)
      complete_event(work->event);
    if (status) make_sticky();
    stream->first = work->next;
    free(work->owned);
    free(work);
  }
  stream->queued = 0;
}

static Stream *find_stream(Handle handle) {
  return handle ? find_object(STREAM, handle) : &null_stream;
}

static void order_with_null_stream(const Stream *stream) {
  if (stream != &null_stream) {
    if (stream->blocks) drain(&null_stream);
    return;
  }
  for (Stream *other = null_stream.next; other; other = other->next)
    if (other->blocks) drain(other);
}

static Status enqueue(Handle handle, Work work) {
  Stream *stream = find_stream(handle);
  if (!stream) {
    free(work.owned);
    return INVALID_HANDLE;
  }
  order_with_null_stream(stream);
  if (stream->queued == MAX_QUEUED) drain(stream);
  Work *added = memcpy(resize(NULL, sizeof work), &work, sizeof work);
  *(stream->first ? &stream->last->next : &stream->first) = added;
  stream->last = added;
  stream->queued++;
  return SUCCESS;
}

Status create_stream(Handle *handle, unsigned flags) {
  if (flags & ~NON_BLOCKING) return refuse(INVALID_VALUE, "unknown flags %u for a stream", flags);
  Stream *stream = new_object(STREAM, sizeof *stream, handle);
  stream->blocks = !flags;
  stream->next = null_stream.next;
  null_stream.next = stream;
  return SUCCESS;
}

Status destroy_stream(Handle handle) {
  Stream *stream = find_object(STREAM, handle), *before = &null_stream;
  if (!stream) return INVALID_HANDLE;
  drain(stream);
  while (before->next != stream) before = before->next;
  before->next = stream->next;
  delete_object(handle);
  return SUCCESS;
}

Status synchronize_stream(Handle handle) {
  Stream *stream = find_stream(handle);
  if (!stream) return INVALID_HANDLE;
  order_with_null_stream(stream);
  drain(stream);
  return SUCCESS;
}

Status synchronize_device(void) {
  for (Stream *stream = &null_stream; stream; stream = stream->next) drain(stream);
  return SUCCESS;
}

Status enqueue_call(Handle stream, KernelCall *call) {
  return enqueue(stream, (Work){.kind = RUN, .owned = call});
}

Status launch_kernel(Handle stream, const LaunchRequest *request) {
  KernelCall *call;
  Status status = prepare_call(&call, request);
  return status ? status : enqueue_call(stream, call);
}

static uint8_t *device_side(uint64_t address, size_t bytes) {
  uint8_t *data = host_view(address, bytes);
  if (!data)
    refuse(INVALID_VALUE, "cannot reach %zu bytes at %s", bytes, describe_address(address));
  return data;
}

/* For an imitation, which runs under the lock. Null outside every allocation. */
EXPORT void *tc_stand_in_view(uint64_t address, size_t bytes) { return host_view(address, bytes); }

static bool is_host_side(const void *pointer) {
  if (pointer && !is_device_address((uintptr_t)pointer)) return true;
  refuse(INVALID_VALUE, "%p is not host memory", pointer);
  return false;
}

/* Drivers stage pageable memory before they return. */
Status copy_to_device(uint64_t to, const void *from, size_t bytes, Handle stream) {
  if (!bytes) return SUCCESS;
  uint8_t *target = device_side(to, bytes);
  if (!target || !is_host_side(from)) return INVALID_VALUE;
  uint8_t *staged = malloc(bytes);
  if (!staged) return refuse(OUT_OF_MEMORY, "out of memory on the emulator's host");
  memcpy(staged, from, bytes);
  Work work = {.kind = COPY, .owned = staged, .to = target, .from = staged, .bytes = bytes};
  return enqueue(stream, work);
}

Status copy_to_host(void *to, uint64_t from, size_t bytes, Handle stream) {
  if (!bytes) return SUCCESS;
  const uint8_t *source = device_side(from, bytes);
  if (!source || !is_host_side(to)) return INVALID_VALUE;
  return enqueue(stream, (Work){.kind = COPY, .to = to, .from = source, .bytes = bytes});
}

Status copy_on_device(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  if (!bytes) return SUCCESS;
  uint8_t *target = device_side(to, bytes), *source = device_side(from, bytes);
  if (!target || !source) return INVALID_VALUE;
  if (to != from && to < from + bytes && from < to + bytes)
    return refuse(INVALID_VALUE, "the two sides of a copy of %zu bytes overlap", bytes);
  return enqueue(stream, (Work){.kind = COPY, .to = target, .from = source, .bytes = bytes});
}

Status fill(uint64_t to, uint32_t value, size_t width, size_t count, Handle stream) {
  if (!count) return SUCCESS;
  if (to % width) return refuse(INVALID_VALUE, "a fill of %zu-byte values is misaligned", width);
  size_t bytes = count > SIZE_MAX / width ? SIZE_MAX : count * width;
  Work work = {.kind = FILL, .to = device_side(to, bytes), .bytes = bytes, .width = width};
  work.value = value;
  return work.to ? enqueue(stream, work) : INVALID_VALUE;
}

/* Freeing waits for the device, so queued work never sees freed memory. */
Status release_memory(uint64_t address) {
  synchronize_device();
  return address ? free_memory(address) : SUCCESS;
}

Status create_event(Handle *handle, unsigned flags) {
  Event *event = new_object(EVENT, sizeof *event, handle);
  event->is_timed = !(flags & DISABLE_TIMING);
  return SUCCESS;
}

Status destroy_event(Handle handle) {
  if (!find_object(EVENT, handle)) return INVALID_HANDLE;
  delete_object(handle);
  return SUCCESS;
}

Status record_event(Handle handle, Handle stream) {
  Event *event = find_object(EVENT, handle);
  if (!event || !find_stream(stream)) return INVALID_HANDLE;
  event->was_recorded = true;
  event->stream = stream;
  event->pending++;
  return enqueue(stream, (Work){.kind = RECORD, .event = handle});
}

Status synchronize_event(Handle handle) {
  const Event *event = find_object(EVENT, handle);
  if (!event) return INVALID_HANDLE;
  return event->pending ? synchronize_stream(event->stream) : SUCCESS;
}

Status elapsed_time(float *milliseconds, Handle start, Handle end) {
  const Event *events[] = {find_object(EVENT, start), find_object(EVENT, end)};
  for (int index = 0; index < 2; index++) {
    if (!events[index]) return INVALID_HANDLE;
    if (!events[index]->is_timed || !events[index]->was_recorded)
      return refuse(INVALID_HANDLE, "an event was not recorded, or keeps no time");
    if (events[index]->pending) return refuse(NOT_READY, "an event has not completed yet");
  }
  *milliseconds = events[1]->milliseconds - events[0]->milliseconds;
  return SUCCESS;
}
