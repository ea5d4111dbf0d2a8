/* What this machine offers, as runtime/machine.py finds it for Python.
 *
 * Features come from the processor and not from /proc/cpuinfo, which a sandbox may lack, and which
 * valgrind and qemu leave as the host's.
 */
#define _GNU_SOURCE
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
/* The registers that the kernel must save, as bits of XCR0. */
enum { XMM = 0x02, YMM = 0x06, ZMM = 0xE6 };

typedef struct {
  const char *name;
  unsigned leaf, subleaf, word, bit, registers;
} feature;

static const feature features[] = {
    {"pni", 1, 0, ECX, 0, 0},
    {"ssse3", 1, 0, ECX, 9, 0},
    {"fma", 1, 0, ECX, 12, YMM},
    {"cx16", 1, 0, ECX, 13, 0},
    {"sse4_1", 1, 0, ECX, 19, 0},
    {"sse4_2", 1, 0, ECX, 20, 0},
    {"movbe", 1, 0, ECX, 22, 0},
    {"popcnt", 1, 0, ECX, 23, 0},
    {"xsave", 1, 0, ECX, 26, XMM},
    {"avx", 1, 0, ECX, 28, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"bmi1", 7, 0, EBX, 3, 0},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"bmi2", 7, 0, EBX, 8, 0},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512_vnni", 7, 0, ECX, 11, ZMM},
    {"avx_vnni", 7, 1, EAX, 4, YMM},
    {"avx512_bf16", 7, 1, EAX, 5, ZMM},
    {"lahf_lm", 0x80000001, 0, ECX, 0, 0},
    {"abm", 0x80000001, 0, ECX, 5, 0},
};

static unsigned saved_registers(void) {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return 0;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return a;
}

static bool is_present(const feature *wanted) {
  unsigned words[4];
  return __get_cpuid_count(wanted->leaf, wanted->subleaf, words, words + 1, words + 2, words + 3) &&
         words[wanted->word] >> wanted->bit & 1 &&
         (saved_registers() & wanted->registers) == wanted->registers;
}
#else
#include <sys/auxv.h>

typedef struct {
  const char *name;
  unsigned long word, mask;
} feature;

static const feature features[] = {
    {"fp", AT_HWCAP, HWCAP_FP},
    {"asimd", AT_HWCAP, HWCAP_ASIMD},
    {"asimddp", AT_HWCAP, HWCAP_ASIMDDP},
    {"i8mm", AT_HWCAP2, HWCAP2_I8MM},
};

static bool is_present(const feature *wanted) { return getauxval(wanted->word) & wanted->mask; }
#endif

bool has_cpu_feature(const char *name) {
  for (size_t n = 0; n < sizeof features / sizeof *features; n++) {
    if (!strcmp(features[n].name, name)) return is_present(&features[n]);
  }
  return false;
}

/* Returns how many numbers the file begins with, up to two. */
static int read_numbers(const char *folder, const char *name, long long *first, long long *second) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%lld %lld", first, second);
  fclose(file);
  return count;
}

/* No file, "max" and -1 each mean no limit at this level. */
static int within_quota(int threads, const char *folder, bool is_v2) {
  long long quota, period, unused;
  bool is_read = is_v2 ? read_numbers(folder, "cpu.max", &quota, &period) == 2
                       : read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
                             read_numbers(folder, "cpu.cfs_period_us", &period, &unused) == 1;
  if (!is_read || quota <= 0 || period <= 0) return threads;
  long long granted = (quota - 1) / period + 1;
  return granted < threads ? granted : threads;
}

/* `membership` is a line of /proc/self/cgroup. That group counts, and each one above it. */
static int within_quotas(int threads, const char *root, char *membership) {
  strsep(&membership, ":");
  const char *controllers = strsep(&membership, ":");
  char *group = strsep(&membership, "\n"), text[PATH_MAX];
  if (!group) return threads;
  snprintf(text, sizeof text, ",%s,", controllers);
  if (*controllers && !strstr(text, ",cpu,")) return threads;
  for (;;) {
    snprintf(text, sizeof text, "%s/sys/fs/cgroup/%s/%s", root, controllers, group);
    threads = within_quota(threads, text, !*controllers);
    char *slash = strrchr(group, '/');
    if (!slash) return threads;
    *slash = '\0';
  }
}

int default_threads(const char *root) {
  cpu_set_t allowed[8]; /* Linux has at most 8,192 CPUs, and refuses too small a set */
  if (sched_getaffinity(0, sizeof allowed, allowed)) return 1;
  int threads = CPU_COUNT_S(sizeof allowed, allowed);
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *file = fopen(line, "re");
  if (!file) return threads;
  while (fgets(line, sizeof line, file)) threads = within_quotas(threads, root, line);
  fclose(file);
  return threads;
}
