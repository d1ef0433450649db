/* The test-case buffer: the input as a program sees it through __AFL_FUZZ_TESTCASE_BUF and _LEN. */
#include "afl.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

uint32_t cgfuzz_buffer_size;
static bool is_filled;

/* Its address never changes, since programs ask for it once. They also write past the input's end, to end it with
   a NUL, so that part is not poisoned and has room after the longest input. */
uint8_t *cgfuzz_buffer(void) {
  static uint8_t *buffer;
  if (buffer) return buffer;
  const long memory =
      syscall(SYS_mmap, NULL, (size_t)CGFUZZ_AFL_MAX_INPUT + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (memory == -1) cgfuzz_fail("cannot make the test-case buffer");
  return buffer = (uint8_t *)memory;
}

/* The rest of the last input is wiped, so that a read past the end finds what it would in a fresh process. */
void cgfuzz_fill_buffer(const uint8_t *data, size_t size) {
  uint8_t *buffer = cgfuzz_buffer();
  if (size > CGFUZZ_AFL_MAX_INPUT) size = CGFUZZ_AFL_MAX_INPUT;
  if (size <= cgfuzz_buffer_size) memset(buffer + size, 0, cgfuzz_buffer_size + 1 - size);
  memcpy(buffer, data, size);
  if (cgfuzz_program.__msan_unpoison) cgfuzz_program.__msan_unpoison(buffer, size);
  cgfuzz_buffer_size = (uint32_t)size;
  is_filled = true;
}

static void read_input(void) {
  const char *path = cgfuzz_control && cgfuzz_control->delivery == CGFUZZ_FILE ? getenv("CGFUZZ_INPUT_FILE") : NULL;
  const int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
  for (ssize_t got; (got = read(fd, cgfuzz_buffer() + cgfuzz_buffer_size, CGFUZZ_AFL_MAX_INPUT - cgfuzz_buffer_size));) {
    if (got > 0) cgfuzz_buffer_size += (uint32_t)got;
    else if (errno != EINTR) break;
  }
  if (path) close(fd);
}

/* Outside a persistent loop, the first call reads the input. */
uint32_t cgfuzz_take_buffer(void) {
  cgfuzz_reads_buffer = true;
  if (!is_filled) read_input();
  is_filled = true;
  return cgfuzz_buffer_size;
}
