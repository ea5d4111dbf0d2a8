/* Our handler stands in front of the process's for one call only, so nothing outlasts the call. */
#define _GNU_SOURCE
#include "interrupts.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static struct sigaction previous;
static tc_context *_Atomic watched;
static _Atomic int handlers_running;

static int is_function(const struct sigaction *action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void on_interrupt(int number, siginfo_t *info, void *machine) {
  if (!is_function(&previous)) return;
  atomic_fetch_add(&handlers_running, 1);
  tc_context *context = atomic_load(&watched);
  if (previous.sa_flags & SA_SIGINFO) previous.sa_sigaction(number, info, machine);
  else previous.sa_handler(number);
  if (context) __atomic_store_n(&context->cancelled, 1, __ATOMIC_SEQ_CST);
  atomic_fetch_sub(&handlers_running, 1);
}

void tc_watch_interrupts(tc_context *context) {
  /* A child that another thread forked during a call has our handler already. */
  if (atomic_exchange(&watched, context)) {
    atomic_store(&handlers_running, 0);
    return;
  }
  /* The first signal may come before the call below has written `previous`. */
  if (!is_function(&previous)) sigaction(SIGINT, NULL, &previous);
  struct sigaction ours = {.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGINT, &ours, &previous);
  if (!is_function(&previous)) sigaction(SIGINT, &previous, NULL);
}

int tc_stop_watching(tc_context *context) {
  sigaction(SIGINT, &previous, NULL);
  atomic_store(&watched, NULL);
  /* The signal may have gone to another thread, whose handler must not cancel a later call. */
  while (atomic_load(&handlers_running)) continue;
  return __atomic_exchange_n(&context->cancelled, 0, __ATOMIC_SEQ_CST) != 0;
}
