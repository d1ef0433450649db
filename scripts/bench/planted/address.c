/* What AddressSanitizer finds in C. */
#include "planted.h"

#include <alloca.h>

static char *hidden(void *block) {
  kept = block;
  return kept;
}

PLANT(heap_write, "heap-buffer-overflow", SEARCH) {
  char *row = hidden(malloc(8));
  row[8] = 1;
  free(row);
  return 0;
}

PLANT(heap_underflow, "heap-buffer-overflow", SEED) {
  char *row = hidden(calloc(1, size));
  sink = row[-1];
  free(row);
  return 0;
}

PLANT(read_past_input, "heap-buffer-overflow", SEARCH) { return sink = data[size]; }

PLANT(unterminated_string, "heap-buffer-overflow", SEED) { return sink = strlen((const char *)data); }

PLANT(stack_write, "stack-buffer-overflow", SEARCH) {
  char name[8];
  hidden(name)[size] = 1;
  return 0;
}

PLANT(alloca_write, "dynamic-stack-buffer-overflow", SEED) {
  hidden(alloca(size))[size] = 1;
  return 0;
}

PLANT(global_read, "global-buffer-overflow", SEED) {
  static char table[13];
  return sink = hidden(table)[size];
}

PLANT(use_after_free, "heap-use-after-free", SEARCH) {
  free(hidden(malloc(32)));
  return sink = *(char *)kept;
}

PLANT(use_after_realloc, "heap-use-after-free", SEED) {
  char *old = hidden(malloc(16));
  char *grown = realloc(hidden(old), 4096);
  sink = old[0];
  free(grown);
  return 0;
}

/* Writes to a freed block once so many MiB have been freed after it, and blocks of its size are in use again. */
static int write_late(int mebibytes) {
  static char *again[4096];
  volatile char *old = hidden(malloc(96));
  free(kept);
  for (int i = 0; i < mebibytes * 16; i++) free(hidden(malloc(60000)));
  for (int i = 0; i < 4096; i++) again[i] = hidden(malloc(96));
  old[0] = 1;
  for (int i = 0; i < 4096; i++) free(again[i]);
  return 0;
}

PLANT(late_use_after_free, "heap-use-after-free", SEED) { return write_late(100); }

PLANT(late_use_after_free_stored, "heap-use-after-free", STORED) { return write_late(30); }

PLANT(late_use_after_free_mutant, "heap-use-after-free", SEARCH) { return write_late(30); }

static char *volatile dangling;

APART static void leave_frame(void) {
  char frame[2000];
  dangling = hidden(frame);
}

APART static void descend(int depth) {
  char frame[2000];
  char *mine = hidden(frame);
  if (depth) descend(depth - 1);
  else dangling[0] = 1;
  mine[0] = 1;
}

PLANT(use_after_return, "stack-use-after-return", SEED) {
  leave_frame();
  return sink = dangling[0];
}

PLANT(deep_use_after_return, "stack-use-after-return", SEED) {
  leave_frame();
  descend(60);
  return 0;
}

PLANT(deep_use_after_return_mutant, "stack-use-after-return", SEARCH) {
  leave_frame();
  descend(60);
  return 0;
}

PLANT(use_after_scope, "stack-use-after-scope", SEED) {
  {
    char inner[16] = {0};
    kept = inner;
  }
  return sink = *(char *)kept;
}

PLANT(double_free, "double-free", SEARCH) {
  free(hidden(malloc(8)));
  free(kept);
  return 0;
}

PLANT(invalid_free, "bad-free|invalid-free", SEED) {
  free(hidden(malloc(32)) + 8);
  return 0;
}

PLANT(memcpy_overlap, "memcpy-param-overlap", SEED) {
  char *text = hidden(calloc(1, 64));
  memcpy(text, hidden(text + 4), size);
  free(text);
  return 0;
}

PLANT(strcpy_overlap, "strcpy-param-overlap", SEED) {
  char text[32] = "overlapping";
  strcpy(hidden(text), hidden(text + 2));
  return 0;
}

PLANT(negative_size, "negative-size-param", SEED) {
  char text[32];
  memset(hidden(text), 0, zero - 1);
  return 0;
}

PLANT(huge_allocation, "out-of-memory|allocation-size-too-big", SEED) {
  free(hidden(malloc((size_t)3 << 30)));
  return 0;
}

PLANT(impossible_allocation, "out-of-memory|allocation-size-too-big", SEED) {
  free(hidden(malloc(zero - size)));
  return 0;
}

PLANT(calloc_overflow, "calloc-overflow|out-of-memory", SEED) {
  free(hidden(calloc(SIZE_MAX / 4, size)));
  return 0;
}

static int recurse(const uint8_t *data) { return zero ? 0 : recurse(data) + data[0]; }

PLANT(endless_recursion, "stack-overflow", SEED) { return sink = recurse(data); }

PLANT(wild_write, "segv", SEED) {
  hidden((void *)0x123456789000)[0] = 1;
  return 0;
}

PLANT(changed_input, "overwrites-const-input|.*input.*", SEED) {
  hidden((void *)data)[3] ^= 1;
  return 0;
}

PLANT(exit_in_harness, "unexpected-exit", SEED) { exit(0); }
