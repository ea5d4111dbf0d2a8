/* Ctrl-C during a call. Python's own handler only makes a note, which it reads when the call ends. */
#ifndef TC_INTERRUPTS_H
#define TC_INTERRUPTS_H

#include "abi.h"

#pragma GCC visibility push(hidden)

/* Between these, SIGINT reaches the process's handler and then cancels `context`. They are for one
 * thread of the process. The second returns whether that happened. */
void tc_watch_interrupts(tc_context *context);
int tc_stop_watching(tc_context *context);

#pragma GCC visibility pop

#endif
