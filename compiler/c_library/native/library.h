/* The tables that describe one program, which tables.py writes, and the functions that read them.
 *
 * No name here begins with tc_, so none can meet a name that the library exports.
 */
#ifndef LIBRARY_H
#define LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common.h"

#define DYNAMIC -1
#define NONE -1

typedef struct instance instance;
struct tc_context;
typedef int64_t entry_code(struct tc_context *, int64_t *tensors);

typedef enum { HIDDEN, BY_VALUE, BY_POINTER, STATE } passing;

/* An argument or a result of an entry point. */
typedef struct {
  const char *name, *dtype;
  int64_t item_bytes, rank;
  const int64_t *shape;
  int64_t word; /* where its pointer stands among the call's words */
  passing passing;
  size_t data_offset, shape_offset; /* in the caller's structure */
  int64_t state;
  int64_t update; /* the tensor that holds this argument's content after the call */
} tensor;

typedef struct {
  const tensor *tensors; /* the arguments come first */
  int64_t argument_count, tensor_count, word_count;
  bool is_stateful;
} entry_point;

typedef struct {
  const char *target;
  const char *const *features; /* ends with null */
  entry_code *const *code;     /* for each entry point */
  const char *const *checks;   /* formats for up to four long longs */
  const int64_t *weight_offsets;
  int64_t weight_count, slot_count;
} variant;

typedef struct {
  int64_t bytes;
  int64_t initial_offset; /* among the weights, or NONE for zeros */
} state_tensor;

typedef struct {
  const variant *variants;
  const entry_point *entry_points;
  const state_tensor *states;
  int64_t variant_count, state_count, weight_bytes;
} program;

extern const program library_program;

/* instances.c */
tc_status library_create(instance **, int threads, tc_error *);
void library_destroy(instance *);
void library_reset(instance *);
const char *library_target(const instance *);
void library_release(void *data);

/* calls.c */
tc_status library_run(instance *, int64_t entry, const void *inputs, void *outputs, tc_error *);

#endif
