/* Who owns a call's memory, and what a call refuses. For STORE in test_c_library.py. */
#include "check.h"

#include "store.h"

#define REFUSED(call, text) CHECK((call) == TC_INPUT_ERROR && says(text))

static tc_store_instance *store;
static tc_error error;

static bool says(const char *text) {
  if (strcmp(error.message, text)) fprintf(stderr, "%s\n", error.message);
  return !strcmp(error.message, text);
}

static void results_of_dynamic_size(void) {
  float x[] = {1, 2, 3}, room[] = {9, 9, 9, 9};
  tc_store_inputs in = {{x, {3}}};
  tc_store_outputs out = {0};
  CHECK(!tc_store_run(store, &in, &out, NULL));
  CHECK(out.output.shape[0] == 3 && out.output.data[2] == -3);
  CHECK((uintptr_t)out.output.data % 64 == 0);

  float *first = out.output.data;
  x[2] = 5;
  CHECK(!tc_store_run(store, &in, &out, NULL) && out.output.data == first && first[2] == -5);
  in.x.data = first;
  REFUSED(tc_store_run(store, &in, &out, &error), "result output shares memory with input x");
  tc_store_release(first);

  in.x.data = x;
  out = (tc_store_outputs){{room, {2}}};
  REFUSED(tc_store_run(store, &in, &out, &error),
          "result output comes out as float32[3], but the memory for it is float32[2]");
  CHECK(room[0] == 9 && out.output.data == room && out.output.shape[0] == 2);
  out.output.shape[0] = 3;
  CHECK(!tc_store_run(store, &in, &out, NULL) && room[2] == -5 && room[3] == 9);

  in = (tc_store_inputs){{NULL, {0}}};
  out = (tc_store_outputs){{NULL, {7}}};
  CHECK(!tc_store_run(store, &in, &out, NULL) && out.output.shape[0] == 0);
  tc_store_release(out.output.data);
}

static void bad_pointers_and_sizes(void) {
  float x[4] = {0};
  tc_store_outputs out = {0};
  tc_store_inputs in = {{NULL, {3}}};
  REFUSED(tc_store_run(store, &in, &out, &error),
          "input x has elements, but its data is null: float32[3]");
  in.x.data = (float *)((char *)x + 1);
  REFUSED(tc_store_run(store, &in, &out, &error), "input x is not aligned: float32[3]");
  in = (tc_store_inputs){{x, {-1}}};
  REFUSED(tc_store_run(store, &in, &out, &error),
          "input x has a negative size, or over 2^56 elements: float32[-1]");
  in.x.shape[0] = INT64_MAX;
  CHECK(tc_store_run(store, &in, &out, NULL) == TC_INPUT_ERROR);
  in.x.shape[0] = 4;
  REFUSED(tc_store_run(NULL, &in, &out, &error), "the instance is null");
  REFUSED(tc_store_run(store, NULL, &out, &error), "the inputs are null");
  REFUSED(tc_store_run(store, &in, NULL, &error), "the outputs are null");
  CHECK(!out.output.data);

  tc_store_instance *other = store;
  REFUSED(tc_store_create(&other, -1, &error),
          "threads must be a whole number from 0 to 1023, got -1");
  CHECK(!other && tc_store_create(NULL, 1, NULL) == TC_INPUT_ERROR);
  tc_store_destroy(NULL);
  tc_store_release(NULL);
}

static void running_out_of_memory(void) {
  tc_store_inputs_ones in = {1LL << 55};
  tc_store_outputs_ones out = {0};
  CHECK(tc_store_run_ones(store, &in, &out, &error) == TC_MEMORY_ERROR && !out.output.data);
  CHECK(says("there is not enough memory for this call"));
}

static void inputs_updated_in_place(void) {
  float x[] = {1, 2, 3}, step[] = {10, 20, 30};
  tc_store_inputs_advance in = {{x, {3}}, {step, {3}}};
  CHECK(!tc_store_run_advance(store, &in, NULL) && x[0] == 11 && x[2] == 33);
  in.step.shape[0] = 2;
  CHECK(tc_store_run_advance(store, &in, NULL) == TC_INPUT_ERROR && x[0] == 11);
  in = (tc_store_inputs_advance){{x, {2}}, {x + 1, {2}}};
  REFUSED(tc_store_run_advance(store, &in, &error),
          "input x is updated in place and shares memory with step; pass a copy of one");
}

static void state_and_results_of_static_size(void) {
  tc_store_instance *other;
  CHECK(!tc_store_create(&other, 0, NULL));
  static float room[4096];
  tc_store_outputs_read out = {.output_0 = {room, {4096}}};
  CHECK(!tc_store_run_count(store, NULL) && !tc_store_run_count(store, NULL));
  CHECK(!tc_store_run_read(store, &out, NULL) && room[0] == 2 && room[4095] == 4097);
  CHECK(out.output_1 == 4097);
  CHECK(!tc_store_run_read(other, &out, NULL) && room[5] == 5);
  tc_store_reset(store);
  CHECK(!tc_store_run_read(store, &out, NULL) && out.output_1 == 4095);
  out.output_0.shape[0] = 8;
  REFUSED(tc_store_run_read(store, &out, &error),
          "result output.0 comes out as float32[4096], but the memory for it is float32[8]");
  tc_store_destroy(other);
}

int main(void) {
  CHECK(!tc_store_create(&store, 2, NULL));
  results_of_dynamic_size();
  bad_pointers_and_sizes();
  running_out_of_memory();
  inputs_updated_in_place();
  state_and_results_of_static_size();

  /* Large enough to be kept for reuse, were there still an instance. */
  tc_store_inputs_ones in = {1 << 18};
  tc_store_outputs_ones out = {0};
  CHECK(!tc_store_run_ones(store, &in, &out, NULL));
  tc_store_destroy(store);
  CHECK(out.output.data[(1 << 18) - 1] == 1);
  tc_store_release(out.output.data);
  return 0;
}
