/* Switching between stacks, with no system call. */
#ifndef TC_EMULATOR_FIBERS_H
#define TC_EMULATOR_FIBERS_H

#include <stdint.h>

/* A suspended fiber: its stack pointer, with its registers saved there. */
typedef void *Fiber;

/* The lowest address of a free stack, or null. */
uint8_t *take_stack(void);
/* It stays valid until the next `take_stack`. */
void return_stack(uint8_t *stack);
/* `body` must not return. */
Fiber new_fiber(uint8_t *stack, void (*body)(void));
void switch_fiber(Fiber *suspended, Fiber resumed);
/* For when no fiber will be resumed. */
void return_all_stacks(void);

#endif
