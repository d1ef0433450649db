/* Gets what the program has printed out of stdio's buffer, where cgfuzz or the user reads stdout. */
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_read;

/* For a process that is about to die. It avoids fflush, which takes a lock that the program may hold. */
void cgfuzz_flush_stdout(void) {
#ifdef __GLIBC__
  FILE *const stream = stdout;
  if (!is_read || stream->_fileno != STDOUT_FILENO || stream->_IO_write_ptr <= stream->_IO_write_base) return;
  syscall(SYS_write, STDOUT_FILENO, stream->_IO_write_base, stream->_IO_write_ptr - stream->_IO_write_base);
  stream->_IO_write_ptr = stream->_IO_write_base;
#endif
}

void cgfuzz_watch_stdout(void) {
  is_read = getenv("CGFUZZ_READS_STDOUT");
  if (is_read) setvbuf(stdout, NULL, _IOLBF, 0); /* as on a terminal, which keeps its lines in order with those of stderr */
}

void cgfuzz_flush_stdout_at_failure(void) { is_read = true; }

/* Under libFuzzer's command line, what the search's inputs print goes to the user and not to cgfuzz. A stream
   that the user has closed has no descriptor here, and stays as it is. */
void cgfuzz_show_output(void) {
  if (!getenv("CGFUZZ_SHOWS_OUTPUT") || !getenv("CGFUZZ_SEARCHES")) return;
  is_read = dup2(CGFUZZ_USER_STDOUT_FD, STDOUT_FILENO) >= 0;
  dup2(CGFUZZ_USER_STDERR_FD, STDERR_FILENO);
}
