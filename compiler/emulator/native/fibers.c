#include "fibers.h"

#include <string.h>
#include <sys/mman.h>

#include "device.h"

#if defined(__x86_64__)
/* Six registers, the address to resume at, and a return address for the body. */
enum { FRAME_WORDS = 8, RESUME_WORD = 6 };
__asm__(".text\n.globl switch_fiber\n.hidden switch_fiber\n.type switch_fiber, @function\n"
        "switch_fiber:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n");
#elif defined(__aarch64__)
/* x19 to x30, of which the last is the address to resume at, and d8 to d15. */
enum { FRAME_WORDS = 20, RESUME_WORD = 11 };
__asm__(".text\n.p2align 2\n.globl switch_fiber\n.hidden switch_fiber\n"
        ".type switch_fiber, %function\n"
        "switch_fiber:\n"
        "  sub sp, sp, #160\n"
        "  stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]\n"
        "  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]\n"
        "  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]\n"
        "  stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]\n"
        "  mov x9, sp\n"
        "  str x9, [x0]\n"
        "  mov sp, x1\n"
        "  ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]\n"
        "  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]\n"
        "  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]\n"
        "  ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]\n"
        "  add sp, sp, #160\n"
        "  ret\n");
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

/* A thread on a GPU has no more local memory than this either. */
enum { STACK_BYTES = 512 << 10, GUARD_BYTES = 64 << 10 };
enum { STAGGER = 11 * 64, MAX_STAGGER = 64 * STAGGER };

static uint8_t *all_stacks[MAX_THREADS], *free_stacks[MAX_THREADS];
static int stack_count, free_count;

uint8_t *take_stack(void) {
  if (free_count) return free_stacks[--free_count];
  size_t bytes = GUARD_BYTES + STACK_BYTES + MAX_STAGGER;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return NULL;
  mprotect(memory, GUARD_BYTES, PROT_NONE);
  /* Stacks at equal offsets in their pages would compete for the same cache sets. */
  uint8_t *stack = memory + GUARD_BYTES + stack_count * STAGGER % MAX_STAGGER;
  return all_stacks[stack_count++] = stack;
}

void return_stack(uint8_t *stack) { free_stacks[free_count++] = stack; }

void return_all_stacks(void) {
  free_count = stack_count;
  memcpy(free_stacks, all_stacks, stack_count * sizeof *all_stacks);
}

Fiber new_fiber(uint8_t *stack, void (*body)(void)) {
  uintptr_t *frame = (uintptr_t *)(stack + STACK_BYTES) - FRAME_WORDS;
  memset(frame, 0, FRAME_WORDS * sizeof *frame);
  frame[RESUME_WORD] = (uintptr_t)body;
  return frame;
}
