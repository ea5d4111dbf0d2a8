/* Runs one compiled model from two threads, each with a batch of its own size.
 *
 *   tc-compile model.py:classify --input 'x=float32[batch,64]' temperature=1.0 \
 *       --emit c-library -o libmodel.so
 *   cc main.c -L. -lmodel -Wl,-rpath,'$ORIGIN' -pthread -o classify
 *   ./classify
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define FEATURES 64
#define JOBS 2

typedef struct {
  tc_model_instance *model;
  int rows;
  tc_model_outputs outputs; /* starts as zeros, so that the call allocates */
  tc_status status;
  tc_error error;
} job;

static void *run(void *argument) {
  job *self = argument;
  float *x = malloc(self->rows * FEATURES * sizeof *x);
  if (!x) abort();
  for (int n = 0; n < self->rows * FEATURES; n++) x[n] = (n * self->rows % 37 - 18) / 8.0f;

  tc_model_inputs inputs = {.x = {x, {self->rows, FEATURES}}, .temperature = 0.5};
  self->status = tc_model_run(self->model, &inputs, &self->outputs, &self->error);
  free(x);
  return NULL;
}

static void report(const job *self) {
  const tc_model_outputs *outputs = &self->outputs;
  if (self->status != TC_SUCCESS) {
    fprintf(stderr, "%s\n", self->error.message);
    return;
  }
  for (int row = 0; row < outputs->label.shape[0]; row++) {
    printf("batch of %d, row %d: class %d with %.9g\n", self->rows, row,
           (int)outputs->label.data[row], outputs->confidence.data[row]);
  }
}

int main(void) {
  tc_model_instance *model;
  tc_error error;
  if (tc_model_create(&model, 2, &error) != TC_SUCCESS) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }

  job jobs[JOBS] = {{.model = model, .rows = 3}, {.model = model, .rows = 200}};
  pthread_t threads[JOBS];
  for (int n = 0; n < JOBS; n++) {
    if (pthread_create(&threads[n], NULL, run, &jobs[n])) abort();
  }
  int failures = 0;
  for (int n = 0; n < JOBS; n++) {
    pthread_join(threads[n], NULL);
    report(&jobs[n]);
    failures += jobs[n].status != TC_SUCCESS;
    tc_model_release(jobs[n].outputs.label.data);
    tc_model_release(jobs[n].outputs.confidence.data);
  }
  tc_model_destroy(model);
  return failures != 0;
}
