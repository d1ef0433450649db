// Runs libexif's own harness, which is a `main` for AFL++, once for each input.
#include <libexif/exif-loader.h>
#include <stddef.h>
#include <stdint.h>

static const uint8_t *input;
static size_t input_size;
static int rounds_left;

#define __AFL_FUZZ_INIT() extern int no_initialization
#define __AFL_FUZZ_TESTCASE_BUF ((unsigned char *)input)
#define __AFL_FUZZ_TESTCASE_LEN input_size
#define __AFL_LOOP(rounds) (rounds_left-- > 0)
// It makes a loader that it neither uses nor frees, which would be a leak on every input.
#define exif_loader_new() NULL
#define main afl_main
#include <test/test-fuzzer-persistent.c>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  input = data;
  input_size = size;
  rounds_left = 1;
  return afl_main(0, NULL);
}
