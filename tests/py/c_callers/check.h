/* For the programs in this folder, which exit with 0 if all is well. */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
  ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #holds), exit(1)))

static inline int thread_count(void) {
  DIR *folder = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

/* A thread is still listed for a moment after it has been joined. */
static inline void check_alone(void) {
  for (int tries = 0; tries < 5000 && thread_count() > 1; tries++) usleep(1000);
  CHECK(thread_count() == 1);
}

/* The alarm turns a hang into a failure. */
static inline void in_child(void (*work)(void)) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    work();
    _exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}
