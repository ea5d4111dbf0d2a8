/* Threads, forks and unloading. Linked with the example's library, and loads STORE's. */
#include "check.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "model.h"
#include "store.h"

#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))
#define COUNTS 2000

static void *library;
static tc_store_instance *store;
static atomic_bool has_forked;

static void use_the_pool(void) {
  tc_store_inputs_ones in = {1 << 20};
  tc_store_outputs_ones out = {0};
  int before = thread_count();
  CHECK(!CALL(tc_store_run_ones)(store, &in, &out, NULL) && thread_count() == before + 2);
  for (int n = 0; n < 1 << 20; n++) CHECK(out.output.data[n] == 1);
  CALL(tc_store_release)(out.output.data);
}

/* Each count adds one to every element, so a state that is half updated shows. */
static int counted(void) {
  static float log[4096];
  tc_store_outputs_read out = {.output_0 = {log, {4096}}};
  CHECK(!CALL(tc_store_run_read)(store, &out, NULL));
  for (int n = 0; n < 4096; n++) CHECK(log[n] == log[0] + n);
  return log[0];
}

static void *count(void *counts) {
  __typeof__(tc_store_run_count) *run = CALL(tc_store_run_count);
  for (; *(int *)counts < COUNTS || !has_forked; ++*(int *)counts) CHECK(!run(store, NULL));
  return NULL;
}

static void go_on_in_a_child(void) {
  counted();
  use_the_pool();
  CALL(tc_store_destroy)(store);
  check_alone();
}

static void nothing(void) {}

static float classify(void) {
  static float x[300 * 64] = {1, 2, 3};
  tc_model_instance *model;
  tc_model_inputs in = {{x, {300, 64}}, 1};
  tc_model_outputs out = {0};
  CHECK(!tc_model_create(&model, 2, NULL) && !tc_model_run(model, &in, &out, NULL));
  float confidence = out.confidence.data[0];
  tc_model_release(out.label.data);
  tc_model_release(out.confidence.data);
  tc_model_destroy(model);
  return confidence;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  float alone = classify();
  check_alone();
  for (int round = 0; round < 2; round++) {
    CHECK((library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)));
    CHECK(!CALL(tc_store_create)(&store, 3, NULL));
    use_the_pool();
    CHECK(classify() == alone);

    pthread_t threads[2];
    int counts[2] = {0};
    has_forked = false;
    for (int n = 0; n < 2; n++) CHECK(!pthread_create(&threads[n], NULL, count, &counts[n]));
    for (int n = 0; n < 10; n++) in_child(go_on_in_a_child);
    has_forked = true;
    for (int n = 0; n < 2; n++) pthread_join(threads[n], NULL);
    CHECK(counted() == counts[0] + counts[1]);

    CALL(tc_store_destroy)(store);
    CHECK(!dlclose(library) && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
    check_alone();
    in_child(nothing);
  }
  return 0;
}
