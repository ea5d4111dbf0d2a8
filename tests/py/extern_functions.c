/* Foreign functions for test_extern.py. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static int64_t ticks;

int64_t tick(void) { return ++ticks; }
void reset(void) { ticks = 0; }
void note(int64_t digit) { ticks = ticks * 10 + digit; }

void axpy(float *out, size_t n, const float *x, float a, const float *y) {
  for (size_t i = 0; i < n; i++) out[i] = a * x[i] + y[i];
}

/* Several results, of several types. */
double extremes(const double *x, int rows, int columns, int32_t *where, double *least, bool *any) {
  double total = 0;
  *any = false;
  for (int row = 0; row < rows; row++) {
    const double *line = x + row * columns;
    where[row] = 0;
    for (int column = 0; column < columns; column++) {
      if (line[column] < line[where[row]]) where[row] = column;
      *any |= line[column] < 0;
      total += line[column];
    }
    least[row] = line[where[row]];
  }
  return total;
}

/* y += x reversed, which goes wrong if the two share memory. */
void add_reversed(int n, const int32_t *x, int32_t *y) {
  for (int i = 0; i < n; i++) y[i] += x[n - 1 - i];
}

int roots(const float *x, float *y, long n) {
  for (long i = 0; i < n; i++) {
    if (x[i] < 0) return -1 - i;
    y[i] = __builtin_sqrtf(x[i]);
  }
  return 0;
}

/* As Fortran passes arguments. It writes `info` only when it fails. */
void sums_(const char *order, const int *n, const double *x, const int *step, const double *start,
           double *y, double *work, const int *room, void *unused, int *info) {
  if (*order != 'R' || *room != 2 * *n + 1 || unused || *start < 0) *info = 7;
  work[0] = *start;
  for (int i = 0; i < *n; i++) work[i + 1] = work[i] + x[i * *step];
  for (int i = 0; i < *n; i++) y[i] = work[*n - i];
}

void count(int64_t *out, int64_t n, int64_t step) {
  for (int64_t i = 0; i < (n + step - 1) / step; i++) out[i] = i * step;
}

int64_t positives(const float *x, float *kept, int64_t n) {
  int64_t found = 0;
  for (int64_t i = 0; i < n; i++) kept[i] = 0;
  for (int64_t i = 0; i < n; i++)
    if (x[i] > 0) kept[found++] = x[i];
  return found;
}

/* More numbers than there are registers for, of every width. */
int8_t echo(int8_t a, float b, uint8_t c, double d, int16_t e, bool f, uint16_t g, int32_t h,
            uint32_t i, int64_t j, uint64_t k, int8_t l, float m, double *out, uint64_t *wide) {
  double all[] = {a, b, c, d, e, f, g, h, i, l, m};
  for (int position = 0; position < 11; position++) out[position] = all[position];
  wide[0] = j;
  wide[1] = k;
  return a;
}
