#include <stdint.h>
#include <stdlib.h>

static volatile int sink;

static void overflow(size_t at) {
  volatile char *block = calloc(4, 1);
  sink = block[at + 4];
  free((void *)block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 0) return 0;
  if (data[0] == 'O') overflow(0);
  if (data[0] == 'A') abort();
  return 0;
}
