#include "bugs.h"

static int is_initialized;

int LLVMFuzzerInitialize(int *argc, char ***argv) { return is_initialized = 1, 0; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!is_initialized) abort();
  return parse(data, size);
}

#ifdef CUSTOM_MUTATOR
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  size = LLVMFuzzerMutate(data, size, max_size);
  data[0] = '!';
  return size;
}
#endif
