/* Opening the vendor's driver, and turning its statuses into messages. */
#define _GNU_SOURCE
#include "driver.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpu.h"

static _Thread_local struct {
  enum tc_status status;
  bool is_first, is_bound;
  char message[2048];
} thread;

static bool is_open, is_forked;

bool tc_fail(enum tc_status status, const char *format, ...) {
  thread.is_first = !thread.status;
  if (!thread.is_first) return false;
  thread.status = status;
  va_list values;
  va_start(values, format);
  vsnprintf(thread.message, sizeof thread.message, format, values);
  va_end(values);
  return false;
}

bool tc_explain(const char *format, ...) {
  if (!thread.is_first) return false;
  size_t length = strlen(thread.message);
  va_list values;
  va_start(values, format);
  vsnprintf(thread.message + length, sizeof thread.message - length, format, values);
  va_end(values);
  return false;
}

enum tc_status tc_failure(void) { return thread.status; }
void tc_forget_failure(void) { thread.status = TC_OK; }
const char *tc_message(void) { return thread.message; }

bool tc_check(int status, const char *call) {
  if (!status) return true;
  const char *name, *meaning;
  driver_take_error(status, &name, &meaning);
  bool is_memory = status == vendor.out_of_memory;
  const char *cause = is_memory                    ? "there is not enough GPU memory: "
                      : status == vendor.no_device ? "there is no GPU: "
                                                   : "";
  return tc_fail(is_memory ? TC_OUT_OF_MEMORY : TC_DEVICE_FAILED, "%s%s failed with %s (%s)", cause,
                 call, name ? name : "an unknown status", meaning ? meaning : "no description");
}

void *tc_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  if (!symbol)
    tc_fail(TC_DEVICE_FAILED, "the %s driver is too old, as it lacks %s; install %s or later",
            vendor.name, name, vendor.oldest_version);
  return symbol;
}

/* Before glibc 2.34 dlopen is in libdl, which whoever opened this library has therefore loaded. */
static void *open_library(const char *path) {
  const char *const only[] = {path, NULL};
  const char *const *names = path ? only : vendor.libraries;
  void *library = NULL;
  /* A copy that is in the process already, such as PyTorch's, is the one that knows its memory. */
  for (const char *const *name = names; *name && !library; name++)
    library = dlopen(*name, RTLD_NOW | RTLD_NOLOAD);
  for (const char *const *name = names; *name && !library; name++) {
    library = dlopen(*name, RTLD_NOW);
    if (!library && name == names)
      tc_fail(TC_DEVICE_FAILED, "there is no %s driver: %s", vendor.name, dlerror());
  }
  if (library) tc_forget_failure();
  return library;
}

int64_t tc_check_process(void) {
  tc_forget_failure();
  if (is_forked)
    tc_fail(TC_DEVICE_FAILED, "a forked process cannot use the GPU that its parent has used; "
                              "start processes with multiprocessing's \"spawn\" method");
  return thread.status;
}

int64_t tc_open_driver(const char *path, char *device_name, char *architecture) {
  void *library = tc_check_process() ? NULL : open_library(path);
  is_open |= library && driver_start(library, device_name, architecture);
  return thread.status;
}

bool tc_enter(void) { return thread.is_bound = !tc_check_process() && driver_bind(); }

int64_t tc_leave(void) {
  if (thread.is_bound) driver_unbind();
  thread.is_bound = false;
  return thread.status;
}

bool tc_is_forked(void) { return is_forked; }
static void note_fork(void) { is_forked = is_open; }

__attribute__((constructor)) static void watch_forks(void) {
  __register_atfork(NULL, NULL, note_fork, NULL);
}
