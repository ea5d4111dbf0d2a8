/* The emulated device: its memory, and the threads of the block that is running.
 *
 * One kernel runs at a time, under the driver's lock, so this state is global.
 */
#ifndef TC_EMULATOR_DEVICE_H
#define TC_EMULATOR_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define FORMAT(position) __attribute__((format(printf, position, position + 1)))

/* CUDA and HIP agree on these numbers, but for the two that are marked. */
typedef enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  INVALID_CONFIGURATION = 9, /* HIP */
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ILLEGAL_ADDRESS = 700,
  MISALIGNED_ADDRESS = 716, /* CUDA */
  LAUNCH_FAILED = 719,
  NOT_SUPPORTED = 801,
} Status;

enum { MAX_THREADS = 1024, MAX_WARP_SIZE = 64, MAX_SHARED_BYTES = 256 << 10 };

/* Where kernels find their shared memory. translation.py has the same number. */
enum { SHARED_WINDOW = 0x1000080 };

typedef struct {
  bool is_nvidia, is_present;
  int warp_size, shared_bytes, processors;
  char chip[32];
} Device;

extern Device device;

/* Keeps the text for the driver's error string, and returns `status`. */
Status refuse(Status status, const char *format, ...) FORMAT(2);

/* Memory for the emulator's own records. */
void *resize(void *records, size_t bytes);

/* global.c */

Status allocate_memory(uint64_t *address, uint64_t bytes);
Status free_memory(uint64_t address);
int64_t live_allocations(void);
bool is_device_address(uint64_t address);
/* Null unless all the bytes lie in one live allocation. */
uint8_t *host_view(uint64_t address, uint64_t bytes);
const char *describe_address(uint64_t address);

/* A launch runs twice. These keep what it overwrites, undo the first run and compare the two. */
void begin_first_run(void);
Status check_parameters(void);
void begin_second_run(void);
/* The first address that differs, or 0. */
uint64_t compare_runs(void);

void check_alignment(uint64_t address, int alignment, const char *access);
void *tc_global_load(uint64_t address, int bytes, int alignment);
void *tc_global_store(uint64_t address, int bytes, int alignment);

/* threads.c */

typedef struct {
  const char *name;
  void (*code)(const uint64_t *arguments);
  const uint64_t *arguments;
  uint32_t blocks, threads, shared_bytes;
} Launch;

/* An instruction's operands, packed in order, and its result. translation.py fills them. */
typedef struct {
  union {
    uint8_t bytes[128];
    uint32_t words[32];
    uint64_t pointers[16];
  } in;
  uint32_t out[16];
} Registers;

typedef void WarpInstruction(Registers *const *lanes, int variant);

/* `site` tells one instruction of the kernel from the others. */
#define INSTRUCTION(name) EXPORT void name(Registers *registers, int variant, int site)

extern const Launch *launch;
extern int thread_index;

Status run_kernel(const Launch *);
/* Ends the launch, from one of its threads. */
_Noreturn void fault(Status status, const char *format, ...) FORMAT(2);
/* Waits for the rest of the warp, and has `instruction` run once for all of it. */
void join_warp(const char *name, WarpInstruction *instruction, Registers *, int variant, int site);
/* Inside a warp instruction: the lane that faults and accesses are put down to. */
void act_as_lane(int lane);

/* shared.c */

void reset_shared(uint8_t poison);
void order_block_accesses(void);
void order_warp_accesses(void);
/* A read that any lane of the warp may receive. */
const void *warp_shared_load(uint64_t address, int bytes);

#endif
