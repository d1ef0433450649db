/* The `main` of a harness run by hand or under a debugger: it runs each file named, or stdin.
   It is linked from an archive, so it is used only if the program has no `main` of its own. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);
__attribute__((weak)) void __msan_unpoison_param(size_t count);

/* Tells deferred.c that this is the program's `main`. */
__attribute__((visibility("hidden"))) const _Bool cgfuzz_has_standalone_main = 1;

static int cgfuzz_run_stream(FILE *stream) {
  static char *text;
  static size_t size;
  static char chunk[1 << 16];
  FILE *buffer = open_memstream(&text, &size);
  if (!buffer) return -1;
  for (size_t got; (got = fread(chunk, 1, sizeof chunk, stream)) > 0;) fwrite(chunk, 1, got, buffer);
  if (fclose(buffer) != 0 || ferror(stream)) return -1;
  uint8_t *exact = malloc(size);
  if (!exact) return -1;
  memcpy(exact, text, size);
  if (__msan_unpoison_param) __msan_unpoison_param(2);
  LLVMFuzzerTestOneInput(exact, size);
  free(exact);
  free(text);
  return 0;
}

int main(int argc, char **argv) {
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  if (argc < 2) {
    fprintf(stderr, "Reading one input from stdin. To fuzz this harness: cgfuzz run --target %s\n", argv[0]);
    return cgfuzz_run_stream(stdin) == 0 ? 0 : 2;
  }
  for (int i = 1; i < argc; i++) {
    if (argv[i][0] == '-') continue; /* libFuzzer's options, from scripts written for it */
    FILE *file = fopen(argv[i], "rb");
    if (!file || cgfuzz_run_stream(file) != 0) {
      perror(argv[i]);
      return 2;
    }
    fclose(file);
  }
  return 0;
}
