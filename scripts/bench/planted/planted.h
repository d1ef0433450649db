/* The frame of the bugs that bench_defaults.py plants. -DPLANTED=NAME chooses the one that a program has.

   PLANT(name, classes, start) declares a bug. The script reads these lines:
     classes  a regular expression for the class under which cgfuzz must report it
     start    SEED    the one seed shows it
              CROWD   one seed among hundreds shows it
              STORED  one input in a stored corpus of hundreds shows it
              SEARCH  no seed shows it
              LARGE   no seed shows it, and one has 3,000 bytes
   CLANG_ONLY after these marks a check that gcc 12 lacks.

   A bug's function gets the inputs that start with "BUG" and have 8 bytes or more. The input that shows it
   is "BUG!0123456789ab". */
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLANT(name, ...) static int name(const uint8_t *data, size_t size)
#define APART __attribute__((noinline))

/* What goes through these is hidden from the optimizer. */
static volatile long sink;
static void *volatile kept;
static volatile int zero;

static int PLANTED(const uint8_t *data, size_t size);

#ifdef __cplusplus
extern "C"
#endif
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 8 || data[0] != 'B') return 0;
  if (data[1] != 'U') return 0;
  if (data[2] != 'G') return 0;
  PLANTED(data, size);
  return 0;
}
