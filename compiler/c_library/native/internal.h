/* What the files of this folder share. */
#ifndef INTERNAL_H
#define INTERNAL_H

#include "library.h"
#include "support.h"

/* instances.c */
void *instance_state(const instance *, int64_t state);
/* Runs an entry point's code on `words`, in a context that no other call is using. */
tc_status instance_call(instance *, int64_t entry, int64_t *words, tc_error *);

/* messages.c. `error` may be null. */
tc_status fail(tc_error *error, tc_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void add_to_message(tc_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* machine.c. `root` goes before /proc and /sys. */
bool has_cpu_feature(const char *name);
int default_threads(const char *root);

#endif
