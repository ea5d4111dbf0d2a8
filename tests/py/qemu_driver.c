/* Loads an artifact's two libraries as the runtime does, and runs the calls that qemu.py sends.
 *
 * usage: driver SUPPORT CODE THREADS SLOTS WEIGHTS. Numbers on both streams are 64-bit words.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"

enum { UNALLOCATED = -1 };

static void *checked(void *found) {
  if (found) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

static int64_t read_word(void) {
  int64_t word;
  if (fread(&word, sizeof word, 1, stdin) != 1) exit(0);
  return word;
}

static void *read_bytes(void) {
  size_t size = read_word();
  char *data = aligned_alloc(64, size / 64 * 64 + 64);
  if (!data || fread(data, 1, size, stdin) != size) exit(1);
  return data;
}

static void serve_call(void *code, tc_context *context, void (*release)(void *)) {
  char *symbol = read_bytes();
  int64_t *words = read_bytes();
  int64_t count = read_word();
  /* `owner` is the tensor whose memory this one uses. Only results have an `item_size`. */
  struct {
    int64_t position, rank, item_size, owner;
  } *tensors = read_bytes();
  for (int64_t n = 0; n < count; n++) {
    int64_t owner = tensors[n].owner, *pointer = words + tensors[n].position;
    if (owner == n) *pointer = (int64_t)read_bytes();
    else if (owner != UNALLOCATED) *pointer = words[tensors[owner].position];
  }

  int64_t status = ((tc_entry)checked(dlsym(code, symbol)))(context, words);
  fwrite(&status, sizeof status, 1, stdout);
  fwrite(&context->failed_check, sizeof context->failed_check, 1, stdout);
  fwrite(context->shown, sizeof context->shown, 1, stdout);
  for (int64_t n = 0; n < count && status == TC_OK; n++) {
    int64_t *record = words + tensors[n].position, size = tensors[n].item_size;
    if (!size) continue;
    for (int64_t axis = 0; axis < tensors[n].rank; axis++) size *= record[1 + axis];
    fwrite(record + 1, sizeof *record, tensors[n].rank, stdout);
    fwrite((void *)*record, 1, size, stdout);
  }
  fflush(stdout);

  for (int64_t n = 0; n < count; n++) {
    void *data = (void *)words[tensors[n].position];
    if (tensors[n].owner == n) free(data);
    if (tensors[n].owner == UNALLOCATED) release(data);
  }
  free(symbol), free(words), free(tensors);
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  /* As in any Python process. */
  checked(dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL));
  void *support = checked(dlopen(argv[1], RTLD_NOW)), *code = checked(dlopen(argv[2], RTLD_NOW));
  int threads = atoi(argv[3]), slots = atoi(argv[4]), weight_count = atoi(argv[5]);
  const void **weights = calloc(weight_count + 1, sizeof *weights);
  for (int n = 0; n < weight_count; n++) weights[n] = read_bytes();
  __typeof__(tc_create_context) *create = checked(dlsym(support, "tc_create_context"));
  tc_context *context = create(weights, slots, threads);
  for (;;) serve_call(code, context, checked(dlsym(support, "tc_release")));
}
