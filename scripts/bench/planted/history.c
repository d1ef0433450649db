/* Bugs that only a process which has run many inputs shows. */
#include "planted.h"

static int log_one(size_t capacity) {
  static volatile char *log;
  static size_t used;
  if (!log) log = malloc(capacity);
  log[used++] = 1;
  return 0;
}

PLANT(short_history, "heap-buffer-overflow", SEARCH) { return log_one(500); }

PLANT(long_history, "heap-buffer-overflow", SEARCH) { return log_one(300000); }

PLANT(history_of_large_inputs, "heap-buffer-overflow", LARGE) { return size < 2000 ? 0 : log_one(20000); }

/* A cache hands out an entry that was freed thousands of inputs ago. */
PLANT(freed_many_inputs_ago, "heap-use-after-free", SEARCH) {
  static volatile char *first;
  static void *live[4096];
  static unsigned count;
  if (!first) {
    first = kept = malloc(80);
    free(kept);
  }
  free(kept = malloc(8000));
  if (count < 4096) live[count] = kept = malloc(80);
  if (++count == 4096) first[0] = 1;
  return live[0] != NULL;
}
