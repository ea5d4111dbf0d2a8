/* The text of errors. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

static void append(tc_error *error, const char *format, va_list values) {
  size_t size = sizeof error->message, used = strlen(error->message);
  if (used + vsnprintf(error->message + used, size - used, format, values) < size) return;
  /* Dots up to the end replace the last characters, so that none is cut in half. */
  size_t cut = size - sizeof "...";
  while ((error->message[cut] & 0xC0) == 0x80) cut--;
  memset(error->message + cut, '.', size - 1 - cut);
}

tc_status fail(tc_error *error, tc_status status, const char *format, ...) {
  if (!error) return status;
  error->message[0] = '\0';
  va_list values;
  va_start(values, format);
  append(error, format, values);
  va_end(values);
  return status;
}

void add_to_message(tc_error *error, const char *format, ...) {
  if (!error) return;
  va_list values;
  va_start(values, format);
  append(error, format, values);
  va_end(values);
}
