/* Runs a fuzz harness on each file that is named, in order. It compiles as C and as C++. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);
#ifdef __cplusplus
}
#endif

/* Weak, so that a harness with a main of its own keeps that. */
__attribute__((weak)) int main(int argc, char **argv) {
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  for (int i = 1; i < argc; i++) {
    if (argv[i][0] == '-') continue;
    FILE *file = fopen(argv[i], "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    /* The block has the input's exact size, so that a sanitizer sees a read past its end. */
    uint8_t *data = size < 0 ? NULL : (uint8_t *)malloc((size_t)size);
    if (!data || fseek(file, 0, SEEK_SET) != 0 || fread(data, 1, (size_t)size, file) != (size_t)size) {
      perror(argv[i]);
      return 2;
    }
    fclose(file);
    LLVMFuzzerTestOneInput(data, (size_t)size);
    free(data);
  }
  return 0;
}
