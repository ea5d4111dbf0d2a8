/* One call: checks the caller's structures, turns them into words, and hands the results over. */
#include <string.h>

#include "internal.h"

#define MOST_ELEMENTS (1LL << 56)

/* The memory that the caller or the instance has for a tensor. A result need have none. */
typedef struct {
  char *data;
  const int64_t *shape;
  int64_t bytes;
} view;

typedef struct {
  const entry_point *entry;
  char *inputs, *outputs;
  view *views;
  int64_t *words;
  tc_error *error;
} call;

/* For an empty input. Code that clamps an index may read its first element. */
static _Alignas(ALIGNMENT) const char no_elements[ALIGNMENT];

static bool is_argument(const call *c, int64_t n) { return n < c->entry->argument_count; }

static const char *role(const call *c, int64_t n) { return is_argument(c, n) ? "input" : "result"; }

static int64_t *record(const call *c, int64_t n) { return c->words + c->entry->tensors[n].word; }

static bool is_static(const tensor *spec) {
  for (int64_t axis = 0; axis < spec->rank; axis++) {
    if (spec->shape[axis] == DYNAMIC) return false;
  }
  return true;
}

/* NONE if no array could have that shape. */
static int64_t byte_count(const tensor *spec, const int64_t *shape) {
  int64_t elements = 1;
  bool is_empty = false;
  for (int64_t axis = 0; axis < spec->rank; axis++) {
    if (shape[axis] == 0) is_empty = true;
    else if (shape[axis] < 0 || __builtin_mul_overflow(elements, shape[axis], &elements))
      return NONE;
  }
  return elements > MOST_ELEMENTS ? NONE : is_empty ? 0 : elements * spec->item_bytes;
}

static void add_type(tc_error *error, const tensor *spec, const int64_t *shape) {
  add_to_message(error, "%s[", spec->dtype);
  for (int64_t axis = 0; axis < spec->rank; axis++)
    add_to_message(error, "%s%lld", axis ? ", " : "", (long long)shape[axis]);
  add_to_message(error, "]");
}

/* Whether the caller's memory for tensor `n` suits a content of that shape. */
static tc_status check_room(const call *c, int64_t n, const int64_t *shape) {
  const tensor *spec = &c->entry->tensors[n];
  if (!memcmp(c->views[n].shape, shape, spec->rank * sizeof *shape)) return TC_SUCCESS;
  fail(c->error, TC_INPUT_ERROR, "%s %s comes out as ", role(c, n), spec->name);
  add_type(c->error, spec, shape);
  add_to_message(c->error, ", but the memory for it is ");
  add_type(c->error, spec, c->views[n].shape);
  return TC_INPUT_ERROR;
}

static tc_status check_pointer(const call *c, int64_t n) {
  const tensor *spec = &c->entry->tensors[n];
  const view *given = &c->views[n];
  const char *fault = NULL;
  if (given->bytes == NONE) fault = "has a negative size, or over 2^56 elements";
  else if (given->bytes && !given->data) fault = "has elements, but its data is null";
  else if (given->bytes && (uintptr_t)given->data % spec->item_bytes) fault = "is not aligned";
  if (!fault) return TC_SUCCESS;
  fail(c->error, TC_INPUT_ERROR, "%s %s %s: ", role(c, n), spec->name, fault);
  add_type(c->error, spec, given->shape);
  return TC_INPUT_ERROR;
}

static tc_status find_memory(const call *c, const instance *self, int64_t n) {
  const tensor *spec = &c->entry->tensors[n];
  view *found = &c->views[n];
  *found = (view){.shape = spec->shape};
  if (spec->passing == STATE) found->data = instance_state(self, spec->state);
  if (spec->passing == STATE || spec->passing == HIDDEN) return TC_SUCCESS;
  char *members = is_argument(c, n) ? c->inputs : c->outputs;
  if (!members)
    return fail(c->error, TC_INPUT_ERROR, "the %s are null",
                is_argument(c, n) ? "inputs" : "outputs");
  if (spec->passing == BY_VALUE) {
    *found = (view){members + spec->data_offset, spec->shape, spec->item_bytes};
    return TC_SUCCESS;
  }
  memcpy(&found->data, members + spec->data_offset, sizeof found->data);
  if (!found->data && !is_argument(c, n)) return TC_SUCCESS;
  if (spec->rank) found->shape = (const int64_t *)(members + spec->shape_offset);
  found->bytes = byte_count(spec, found->shape);
  tc_status status = check_pointer(c, n);
  return status || is_argument(c, n) || !is_static(spec) ? status : check_room(c, n, spec->shape);
}

static bool overlap(const view *a, const view *b) {
  uintptr_t x = (uintptr_t)a->data, y = (uintptr_t)b->data;
  return a->bytes && b->bytes && x < y + b->bytes && y < x + a->bytes;
}

/* Kernels count on what they write being apart from what they read. */
static tc_status check_apart(const call *c, int64_t n) {
  const tensor *specs = c->entry->tensors;
  if (!c->views[n].bytes || (is_argument(c, n) && specs[n].update == NONE)) return TC_SUCCESS;
  for (int64_t other = 0; other < c->entry->tensor_count; other++) {
    if (other == n || !overlap(&c->views[n], &c->views[other])) continue;
    if (is_argument(c, n))
      return fail(c->error, TC_INPUT_ERROR,
                  "input %s is updated in place and shares memory with %s; pass a copy of one",
                  specs[n].name, specs[other].name);
    return fail(c->error, TC_INPUT_ERROR, "result %s shares memory with %s %s", specs[n].name,
                role(c, other), specs[other].name);
  }
  return TC_SUCCESS;
}

/* A result of dynamic size is computed in new memory, since the caller's may prove too small. */
static void write_record(const call *c, int64_t n) {
  const tensor *spec = &c->entry->tensors[n];
  const char *data = c->views[n].data;
  if (!is_argument(c, n) && !is_static(spec)) data = NULL;
  if (is_argument(c, n) && spec->passing == BY_POINTER && !c->views[n].bytes) data = no_elements;
  record(c, n)[0] = (intptr_t)data;
  memcpy(record(c, n) + 1, c->views[n].shape, spec->rank * sizeof(int64_t));
}

/* The record of what must be copied to the caller's memory for tensor `n`, or null. */
static const int64_t *new_content(const call *c, int64_t n) {
  const tensor *spec = &c->entry->tensors[n];
  if (is_argument(c, n)) return spec->update == NONE ? NULL : record(c, spec->update);
  return c->views[n].data && !is_static(spec) ? record(c, n) : NULL;
}

/* All or nothing. */
static tc_status copy_results(const call *c) {
  for (int64_t n = 0; n < c->entry->tensor_count; n++) {
    const int64_t *content = new_content(c, n);
    if (content && check_room(c, n, content + 1)) return TC_INPUT_ERROR;
  }
  for (int64_t n = 0; n < c->entry->tensor_count; n++) {
    const int64_t *content = new_content(c, n);
    if (content && c->views[n].bytes) memcpy(c->views[n].data, (void *)*content, c->views[n].bytes);
  }
  return TC_SUCCESS;
}

/* What the call allocated goes to a caller that has no memory of its own, or is released. */
static void settle(const call *c, int64_t n, bool is_wanted) {
  const tensor *spec = &c->entry->tensors[n];
  char *data = (char *)record(c, n)[0];
  if (data == c->views[n].data) return;
  if (is_wanted && spec->passing == BY_POINTER && !c->views[n].data) {
    memcpy(c->outputs + spec->data_offset, &data, sizeof data);
    memcpy(c->outputs + spec->shape_offset, record(c, n) + 1, spec->rank * sizeof(int64_t));
  } else {
    tc_release(data);
  }
}

tc_status library_run(instance *self, int64_t number, const void *inputs, void *outputs,
                      tc_error *error) {
  if (!self) return fail(error, TC_INPUT_ERROR, "the instance is null");
  const entry_point *entry = &library_program.entry_points[number];
  int64_t count = entry->tensor_count, words[entry->word_count + 1];
  view views[count + 1];
  call c = {entry, (char *)inputs, outputs, views, words, error};
  tc_status status = TC_SUCCESS;
  for (int64_t n = 0; n < count && !status; n++) status = find_memory(&c, self, n);
  for (int64_t n = 0; n < count && !status; n++) status = check_apart(&c, n);
  if (status) return status;
  for (int64_t n = 0; n < count; n++) write_record(&c, n);
  status = instance_call(self, number, words, error);
  if (!status) status = copy_results(&c);
  for (int64_t n = entry->argument_count; n < count; n++) settle(&c, n, !status);
  return status;
}
