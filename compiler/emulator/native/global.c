/* Device memory, with exact bounds.
 *
 * An address is a tag, an allocation's number and an offset. The host cannot dereference it, and
 * no index that runs off one allocation lands in another. Inside a kernel, the top byte says which
 * `noalias` parameter it comes from, counting from 1.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

enum { NUMBER_BITS = 18, OFFSET_BITS = 37, PAGE = 1024, ALIGNMENT = 256, POISON = 0xFF };
enum { ORIGIN_SHIFT = 56, MAX_ORIGINS = 256 };
#define MAX_ALLOCATIONS (1 << NUMBER_BITS)
#define TAG (UINT64_C(1) << (NUMBER_BITS + OFFSET_BITS))
/* Data starts in the middle of its range, and with no more alignment than drivers promise. */
#define START ((UINT64_C(1) << (OFFSET_BITS - 1)) + ALIGNMENT)
#define CAPACITY (UINT64_C(8) << 30)

typedef struct {
  uint8_t *data;
  uint64_t bytes;
  uint64_t *saved_by; /* for each page, the last launch that saved it */
} Allocation;

typedef struct {
  uint64_t address;
  uint8_t *data;
  size_t bytes;
  uint8_t other[PAGE]; /* before the first run; during the second, after the first */
} SavedPage;

/* The addresses that a launch has reached through one parameter. */
typedef struct {
  uint64_t first, end;
} Span;

static Span loaded[MAX_ORIGINS], stored[MAX_ORIGINS];
static Allocation allocations[MAX_ALLOCATIONS];
static uint64_t next_number, bytes_in_use, launch_number;
static int64_t allocation_count;
static SavedPage *saved;
static size_t saved_count, saved_capacity;

static uint64_t without_origin(uint64_t address) {
  return address % (UINT64_C(1) << ORIGIN_SHIFT);
}

bool is_device_address(uint64_t address) { return address & TAG; }

static Allocation *allocation_at(uint64_t address) {
  return &allocations[(address >> OFFSET_BITS) % MAX_ALLOCATIONS];
}

static uint64_t offset_of(uint64_t address) {
  return address % (UINT64_C(1) << OFFSET_BITS) - START;
}

Status allocate_memory(uint64_t *address, uint64_t bytes) {
  if (bytes > CAPACITY - bytes_in_use || allocation_count == MAX_ALLOCATIONS)
    return refuse(OUT_OF_MEMORY, "out of memory: %" PRIu64 " bytes asked of 8 GiB", bytes);
  /* Numbers come round late, so that a use after a free is seen. */
  while (allocations[next_number % MAX_ALLOCATIONS].data) next_number++;
  uint64_t number = next_number++ % MAX_ALLOCATIONS;
  uint8_t *data = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
  uint64_t *saved_by = calloc(bytes / PAGE + 1, sizeof *saved_by);
  if (!data || !saved_by) {
    free(data);
    free(saved_by);
    return refuse(OUT_OF_MEMORY, "out of memory on the emulator's host");
  }
  memset(data, POISON, bytes);
  allocations[number] = (Allocation){data, bytes, saved_by};
  allocation_count++;
  bytes_in_use += bytes;
  *address = TAG + (number << OFFSET_BITS) + START;
  return SUCCESS;
}

Status free_memory(uint64_t address) {
  Allocation *allocation = allocation_at(address);
  if (!is_device_address(address) || !allocation->data || offset_of(address))
    return refuse(INVALID_VALUE, "cannot free %s", describe_address(address));
  allocation_count--;
  bytes_in_use -= allocation->bytes;
  free(allocation->data);
  free(allocation->saved_by);
  *allocation = (Allocation){0};
  return SUCCESS;
}

int64_t live_allocations(void) { return allocation_count; }

uint8_t *host_view(uint64_t address, uint64_t bytes) {
  const Allocation *allocation = allocation_at(address);
  uint64_t offset = offset_of(address);
  if (!is_device_address(address) || offset >= allocation->bytes) return NULL;
  return bytes <= allocation->bytes - offset ? allocation->data + offset : NULL;
}

const char *describe_address(uint64_t address) {
  static char text[100];
  const Allocation *allocation = allocation_at(address);
  address = without_origin(address);
  if (!is_device_address(address))
    snprintf(text, sizeof text, "0x%" PRIx64 ", which is not device memory", address);
  else if (!allocation->data)
    snprintf(text, sizeof text, "0x%" PRIx64 ", which is freed or was never allocated", address);
  else
    snprintf(text, sizeof text, "offset %" PRId64 " of a buffer of %" PRIu64 " bytes",
             (int64_t)offset_of(address), allocation->bytes);
  return text;
}

void check_alignment(uint64_t address, int alignment, const char *access) {
  int excess = address & (alignment - 1);
  if (excess)
    fault(device.is_nvidia ? MISALIGNED_ADDRESS : ILLEGAL_ADDRESS,
          "misaligned %s: its address is %d past a multiple of %d", access, excess, alignment);
}

INLINE uint8_t *checked(uint64_t address, int bytes, int alignment, const char *access,
                        Span *spans) {
  uint8_t *data = host_view(address, bytes);
  if (!data)
    fault(ILLEGAL_ADDRESS, "out-of-bounds %s of %d bytes at %s", access, bytes,
          describe_address(address));
  if (address & (alignment - 1)) check_alignment(address, alignment, access);
  Span *span = &spans[address >> ORIGIN_SHIFT];
  address = without_origin(address);
  if (address < span->first) span->first = address;
  if (address + bytes > span->end) span->end = address + bytes;
  return data;
}

EXPORT void *tc_global_load(uint64_t address, int bytes, int alignment) {
  return checked(address, bytes, alignment, "load", loaded);
}

static void save_page(Allocation *allocation, uint64_t first_address, uint64_t page) {
  if (saved_count == saved_capacity) {
    saved_capacity = 2 * saved_capacity + 64;
    saved = resize(saved, saved_capacity * sizeof *saved);
  }
  SavedPage *copy = &saved[saved_count++];
  uint64_t offset = page * PAGE, rest = allocation->bytes - offset;
  copy->address = first_address + offset;
  copy->data = allocation->data + offset;
  copy->bytes = rest < PAGE ? rest : PAGE;
  memcpy(copy->other, copy->data, copy->bytes);
  allocation->saved_by[page] = launch_number;
}

EXPORT void *tc_global_store(uint64_t address, int bytes, int alignment) {
  uint8_t *data = checked(address, bytes, alignment, "store", stored);
  Allocation *allocation = allocation_at(address);
  uint64_t offset = offset_of(address);
  for (uint64_t page = offset / PAGE; page <= (offset + bytes - 1) / PAGE; page++)
    if (allocation->saved_by[page] != launch_number) save_page(allocation, address - offset, page);
  return data;
}

void begin_first_run(void) {
  launch_number++;
  saved_count = 0;
  for (int origin = 0; origin < MAX_ORIGINS; origin++)
    loaded[origin] = stored[origin] = (Span){UINT64_MAX, 0};
}

static bool overlap(Span one, Span other) { return one.first < other.end && other.first < one.end; }

/* Back ends trust `noalias`: they reorder accesses, and load through caches that miss stores. */
Status check_parameters(void) {
  for (int origin = 1; origin < MAX_ORIGINS; origin++) {
    if (!stored[origin].end) continue;
    for (int other = 1; other < MAX_ORIGINS; other++)
      if (other != origin &&
          (overlap(stored[origin], loaded[other]) || overlap(stored[origin], stored[other])))
        return refuse(ILLEGAL_ADDRESS, "kernel %s: its stores through parameter %d overlap its "
                      "accesses through parameter %d, though both are noalias", launch->name,
                      origin - 1, other - 1);
  }
  return SUCCESS;
}

void begin_second_run(void) {
  uint8_t result[PAGE];
  for (SavedPage *page = saved; page < saved + saved_count; page++) {
    memcpy(result, page->data, page->bytes);
    memcpy(page->data, page->other, page->bytes);
    memcpy(page->other, result, page->bytes);
  }
}

uint64_t compare_runs(void) {
  for (SavedPage *page = saved; page < saved + saved_count; page++) {
    if (!memcmp(page->data, page->other, page->bytes)) continue;
    size_t offset = 0;
    while (page->data[offset] == page->other[offset]) offset++;
    return page->address + offset;
  }
  return 0;
}
