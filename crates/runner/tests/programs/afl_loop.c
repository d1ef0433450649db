/* AFL++'s deferred and persistent modes, with input in shared memory. */
#include <unistd.h>

#include "bugs.h"

__AFL_FUZZ_INIT();

int main(void) {
  __AFL_INIT();
  const uint8_t *data = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(5)) parse(data, __AFL_FUZZ_TESTCASE_LEN);
  return 0;
}
