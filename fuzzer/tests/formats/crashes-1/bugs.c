#include <stdint.h>
#include <stdlib.h>

static volatile int sink, calls;

static void overflow(size_t at) {
  char *block = calloc(4, 1);
  sink = block[at + 4];
  free(block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 0) return 0;
  if (data[0] == 'O') overflow(0);
  if (data[0] == 'A') abort();
  if (data[0] == 'S' && ++calls == 2) __builtin_trap();
  return 0;
}
