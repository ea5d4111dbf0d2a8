/* A block's shared memory, with a race check, and the asynchronous copies into it.
 *
 * Each byte has two marks: who wrote it since the last barrier, and who read it. Two accesses race
 * if they come from different threads, one of them writes, and no barrier lies between them.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "device.h"

/* One more than the warp in the high byte, and one more than the lane in the low. A low byte of
 * zero is an access that a warp barrier has ordered for that warp alone. */
typedef uint16_t Mark;
enum { WARP = 0xFF00, SEVERAL_LANES = 0xFF };
enum { NOBODY = 0, SEVERAL_WARPS = 0xFFFF, IN_FLIGHT = 0xFEFF };

typedef struct {
  uint32_t offset, bytes, source_bytes, group;
  const void *source;
} Copy;

/* A thread's copies that it has not waited for, oldest first. */
typedef struct {
  Copy *copies;
  uint32_t count, capacity, open_group;
} CopyQueue;

static _Alignas(256) uint8_t storage[SHARED_WINDOW % 256 + MAX_SHARED_BYTES];
static uint8_t *const shared = storage + SHARED_WINDOW % 256;
static Mark writers[MAX_SHARED_BYTES], readers[MAX_SHARED_BYTES];
static Mark thread_marks[MAX_THREADS];
static CopyQueue queues[MAX_THREADS];

void reset_shared(uint8_t poison) {
  memset(shared, poison, launch->shared_bytes);
  memset(writers, 0, launch->shared_bytes * sizeof(Mark));
  memset(readers, 0, launch->shared_bytes * sizeof(Mark));
  if (!thread_marks[0])
    for (int thread = 0; thread < MAX_THREADS; thread++)
      thread_marks[thread] = (thread / device.warp_size + 1) << 8 | (thread % device.warp_size + 1);
  if (launch->shared_bytes)
    for (uint32_t thread = 0; thread < launch->threads; thread++) queues[thread].count = 0;
}

void order_block_accesses(void) {
  uint32_t bytes = launch->shared_bytes;
  for (uint32_t byte = 0; byte < bytes; byte++)
    writers[byte] = writers[byte] == IN_FLIGHT ? IN_FLIGHT : NOBODY;
  memset(readers, 0, bytes * sizeof(Mark));
}

void order_warp_accesses(void) {
  Mark warp = thread_marks[thread_index] & WARP;
  uint32_t bytes = launch->shared_bytes;
  for (uint32_t byte = 0; byte < bytes; byte++) {
    writers[byte] = (writers[byte] & WARP) == warp ? warp : writers[byte];
    readers[byte] = (readers[byte] & WARP) == warp ? warp : readers[byte];
  }
}

INLINE bool races(Mark earlier, Mark own) {
  return (earlier != NOBODY) & (earlier != own) & (earlier != (Mark)(own & WARP));
}

static const char *describe_mark(Mark mark) {
  static char text[40];
  int warp = (mark >> 8) - 1, lane = (mark & SEVERAL_LANES) - 1;
  if (mark == SEVERAL_WARPS) return "several warps";
  if (lane < 0 || lane >= device.warp_size)
    snprintf(text, sizeof text, "warp %d", warp);
  else
    snprintf(text, sizeof text, "thread %d", warp * device.warp_size + lane);
  return text;
}

static _Noreturn void report_race(uint32_t byte, Mark own, bool writes) {
  while (!races(writers[byte], own) && !(writes && races(readers[byte], own))) byte++;
  const char *access = writes ? "writes" : "reads";
  if (writers[byte] == IN_FLIGHT)
    fault(LAUNCH_FAILED, "missing wait: %s byte %u of shared memory while an asynchronous copy to "
          "it is in flight", access, byte);
  bool was_written = races(writers[byte], own);
  fault(LAUNCH_FAILED, "missing barrier: %s byte %u of shared memory, which %s %s since the last "
        "barrier", access, byte, describe_mark(was_written ? writers[byte] : readers[byte]),
        was_written ? "wrote" : "read");
}

INLINE uint32_t checked_offset(uint64_t address, int bytes, int alignment, const char *access) {
  uint64_t offset = address - SHARED_WINDOW;
  if (offset >= launch->shared_bytes || offset + bytes > launch->shared_bytes)
    fault(ILLEGAL_ADDRESS, "out-of-bounds %s of %d bytes at offset %" PRId64 " of %u bytes of "
          "shared memory", access, bytes, (int64_t)offset, launch->shared_bytes);
  if (address & (alignment - 1)) check_alignment(address, alignment, access);
  return offset;
}

/* Sixteen marks at once. A comparison gives all ones where it holds. */
typedef Mark Marks __attribute__((ext_vector_type(16)));

INLINE Marks marks_at(const Mark *first, int count) {
  Marks marks = NOBODY;
  memcpy(&marks, first, count * sizeof(Mark));
  return marks;
}

INLINE Marks racing(Marks earlier, Mark own) {
  return (Marks)((earlier != (Mark)NOBODY) & (earlier != own) & (earlier != (Mark)(own & WARP)));
}

INLINE void mark_read(uint32_t offset, int bytes, Mark own) {
  if (__builtin_reduce_or(racing(marks_at(writers + offset, bytes), own)))
    report_race(offset, own, false);
  Marks earlier = marks_at(readers + offset, bytes), shared_read = racing(earlier, own);
  Marks other_warp = (Marks)((earlier & (Mark)WARP) != (Mark)(own & WARP));
  Marks merged = own | (shared_read & (other_warp | (Mark)SEVERAL_LANES));
  memcpy(readers + offset, &merged, bytes * sizeof(Mark));
}

INLINE void set_writer(uint32_t offset, int bytes, Mark mark) {
  for (int byte = 0; byte < bytes; byte++) writers[offset + (size_t)byte] = mark;
}

INLINE void mark_write(uint32_t offset, int bytes, Mark own) {
  Marks written = marks_at(writers + offset, bytes), read = marks_at(readers + offset, bytes);
  if (__builtin_reduce_or(racing(written, own) | racing(read, own))) report_race(offset, own, true);
  set_writer(offset, bytes, own);
}

/* In pieces whose sizes are constants, which makes each a few vector instructions. */
#define IN_PIECES(mark, offset, bytes, own)                                   \
  for (uint32_t at = (offset), end = at + (bytes); at < end;) {               \
    if (end - at >= 16) mark(at, 16, own), at += 16;                          \
    else if (end - at >= 8) mark(at, 8, own), at += 8;                        \
    else if (end - at >= 4) mark(at, 4, own), at += 4;                        \
    else if (end - at >= 2) mark(at, 2, own), at += 2;                        \
    else mark(at, 1, own), at += 1;                                           \
  }

EXPORT void *tc_shared_load(uint64_t address, int bytes, int alignment) {
  uint32_t offset = checked_offset(address, bytes, alignment, "load");
  IN_PIECES(mark_read, offset, bytes, thread_marks[thread_index])
  return shared + offset;
}

EXPORT void *tc_shared_store(uint64_t address, int bytes, int alignment) {
  uint32_t offset = checked_offset(address, bytes, alignment, "store");
  IN_PIECES(mark_write, offset, bytes, thread_marks[thread_index])
  return shared + offset;
}

const void *warp_shared_load(uint64_t address, int bytes) {
  uint32_t offset = checked_offset(address, bytes, bytes, "load");
  IN_PIECES(mark_read, offset, bytes, thread_marks[thread_index] | SEVERAL_LANES)
  return shared + offset;
}

/* Atomics do not race with each other, but do with plain stores, so they count as reads. */
EXPORT void *tc_shared_atomic(uint64_t address, int bytes, int alignment) {
  return tc_shared_load(address, bytes, alignment);
}

/* cp.async. The variant is the size, or its negative if a third operand says how much to read. */
INSTRUCTION(tc_copy_async) {
  int bytes = variant < 0 ? -variant : variant;
  uint32_t source_bytes = variant < 0 ? registers->in.words[4] : (uint32_t)bytes;
  if (source_bytes > (uint32_t)bytes)
    fault(LAUNCH_FAILED, "an asynchronous copy of %d bytes reads %u", bytes, source_bytes);
  uint64_t from = registers->in.pointers[1];
  /* The manual makes no exception for a copy that reads nothing. */
  check_alignment(from, bytes, "asynchronous copy");
  const void *source = source_bytes ? tc_global_load(from, source_bytes, bytes) : NULL;
  uint32_t offset = (uint8_t *)tc_shared_store(registers->in.pointers[0], bytes, bytes) - shared;
  IN_PIECES(set_writer, offset, bytes, IN_FLIGHT)
  CopyQueue *queue = &queues[thread_index];
  if (queue->count == queue->capacity) {
    queue->capacity = 2 * queue->capacity + 16;
    queue->copies = resize(queue->copies, queue->capacity * sizeof(Copy));
  }
  queue->copies[queue->count++] = (Copy){offset, bytes, source_bytes, queue->open_group, source};
}

INSTRUCTION(tc_commit_copies) { queues[thread_index].open_group++; }

/* The variant is the number of committed groups that may stay in flight. */
INSTRUCTION(tc_wait_for_copies) {
  CopyQueue *queue = &queues[thread_index];
  uint32_t done = 0;
  if (!launch->shared_bytes) return;
  for (; done < queue->count; done++) {
    const Copy *copy = &queue->copies[done];
    if (queue->open_group - copy->group <= (uint32_t)variant) break;
    if (copy->source_bytes < copy->bytes) memset(shared + copy->offset, 0, copy->bytes);
    if (copy->source_bytes) memcpy(shared + copy->offset, copy->source, copy->source_bytes);
    IN_PIECES(set_writer, copy->offset, copy->bytes, thread_marks[thread_index])
  }
  queue->count -= done;
  if (done) memmove(queue->copies, queue->copies + done, queue->count * sizeof(Copy));
}
