/* The driver's own output and memory. Neither uses the heap, which a failing input may have ruined. */
#include "driver.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int log_descriptor = STDERR_FILENO;

void cgfuzz_log_to(int descriptor) { log_descriptor = descriptor; }

static void log_list(const char *format, va_list arguments) {
  char text[8192];
  const int length = vsnprintf(text, sizeof text, format, arguments);
  if (length > 0) syscall(SYS_write, log_descriptor, text, (size_t)length < sizeof text ? (size_t)length : sizeof text - 1);
}

void cgfuzz_log(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  log_list(format, arguments);
  va_end(arguments);
}

void cgfuzz_refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fflush(NULL);
  cgfuzz_log("ERROR: ");
  log_list(format, arguments);
  cgfuzz_log("\n");
  va_end(arguments);
  cgfuzz_exit(CGFUZZ_OWN_ERROR);
}

void *cgfuzz_reserve(size_t size) {
  void *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) cgfuzz_refuse("cannot get %zu bytes of memory: %m", size);
  return memory;
}
