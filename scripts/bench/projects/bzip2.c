// Decompresses the input with libbz2.
#include <bzlib.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static char output[1 << 16];
  unsigned room = sizeof output;
  BZ2_bzBuffToBuffDecompress(output, &room, (char *)data, (unsigned)size, 1, 0);
  return 0;
}
