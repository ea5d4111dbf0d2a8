/* Lending blocks to other libraries, in DLPack's capsules.
 *
 * This is C because a consumer may let go on any thread, without the GIL, or after Python ends.
 */
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

typedef struct {
  void *data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} dl_tensor;

typedef struct {
  dl_tensor tensor;
  void *manager;
  void (*deleter)(void *);
} dl_managed;

typedef struct {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(void *);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

typedef struct {
  union {
    dl_managed managed;
    dl_versioned versioned;
  };
  tc_block *block;
  int64_t sizes_and_strides[];
} loan;

/* Weak, so that the library also loads into a process without Python. */
__attribute__((weak)) void *PyCapsule_New(void *, const char *name, void (*destructor)(void *));
__attribute__((weak)) int PyCapsule_IsValid(void *, const char *name);
__attribute__((weak)) void *PyCapsule_GetPointer(void *, const char *name);
__attribute__((weak)) void *PyErr_NoMemory(void);

static const char *const names[] = {"dltensor", "dltensor_versioned"};

static void end_loan(void *ended) {
  tc_release_block(((loan *)ended)->block);
  free(ended);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void drop_capsule(void *capsule) {
  for (int kind = 0; kind < 2; kind++)
    if (PyCapsule_IsValid(capsule, names[kind]))
      end_loan(PyCapsule_GetPointer(capsule, names[kind]));
}

/* A capsule for the dense `tensor`, which is in `block`. The caller holds the GIL. */
void *tc_export(tc_block *block, const dl_tensor *tensor, int64_t is_versioned, uint64_t flags) {
  loan *made = calloc(1, sizeof(loan) + 2 * tensor->ndim * sizeof(int64_t));
  if (!made) return PyErr_NoMemory();
  dl_tensor lent = *tensor;
  lent.shape = made->sizes_and_strides;
  lent.strides = lent.shape + lent.ndim;
  for (int64_t axis = lent.ndim - 1, stride = 1; axis >= 0; axis--) {
    lent.shape[axis] = tensor->shape[axis];
    lent.strides[axis] = stride;
    if (lent.shape[axis]) stride *= lent.shape[axis];
  }
  if (is_versioned) made->versioned = (dl_versioned){1, 0, made, end_loan, flags, lent};
  else made->managed = (dl_managed){lent, made, end_loan};
  made->block = block;
  block->references++;
  block->is_exported = true;
  void *capsule = PyCapsule_New(made, names[is_versioned != 0], drop_capsule);
  if (!capsule) end_loan(made);
  return capsule;
}
