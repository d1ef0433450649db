/* For programs with a `main`: handing one input to one process, and judging how it ended. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void fill(int fd, const uint8_t *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t written = pwrite(fd, data + done, size - done, (off_t)done);
    if (written <= 0) cgfuzz_fail("cannot write the input file");
    done += (size_t)written;
  }
  if (ftruncate(fd, (off_t)size) != 0) cgfuzz_fail("cannot write the input file");
}

/* Standard input is a memory file that the keeper opened for reading and writing. */
void cgfuzz_deliver(const uint8_t *data, size_t size) {
  if (cgfuzz_control->delivery == CGFUZZ_STDIN) {
    fill(STDIN_FILENO, data, size);
    lseek(STDIN_FILENO, 0, SEEK_SET);
  } else if (cgfuzz_control->delivery == CGFUZZ_FILE) {
    /* The last input may have removed the file, or left a link in its place. */
    const char *path = getenv("CGFUZZ_INPUT_FILE");
    const int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = path ? open(path, flags, 0600) : -1;
    if (fd < 0 && path && (unlink(path) == 0 || rmdir(path) == 0)) fd = open(path, flags, 0600);
    if (fd < 0) cgfuzz_fail("cannot create the input file");
    fill(fd, data, size);
    close(fd);
  }
}

/* Copies the input to the heap at its exact size, so that a sanitizer sees a read past its end. */
char *cgfuzz_argument(const uint8_t *data, size_t size) {
  const size_t longest = 128 * 1024 - 1; /* the kernel's limit for one argument */
  char *argument = strndup((const char *)data, size < longest ? size : longest);
  if (!argument) cgfuzz_fail("cannot copy the input");
  return argument;
}

/* Waits for a child that leads a process group, and ends what it left in that group. */
int cgfuzz_reap(pid_t child) {
  static int status;
  cgfuzz_control->child = (uint32_t)child;
  while (syscall(SYS_wait4, child, &status, 0, NULL) == -1)
    if (errno != EINTR) cgfuzz_fail("cannot wait for the target");
  cgfuzz_control->child = 0;
  kill(-child, SIGKILL);
  return status;
}

uint32_t cgfuzz_judge_status(int status) {
  cgfuzz_control->status = (uint32_t)status;
  if (cgfuzz_control->flags & CGFUZZ_STOP_EACH) cgfuzz_control->read_stdin = lseek(STDIN_FILENO, 0, SEEK_CUR) > 0;
  if (!WIFEXITED(status)) return CGFUZZ_DIED;
  unsigned code = (unsigned)WEXITSTATUS(status);
  bool counts = cgfuzz_control->crash_statuses[code / 32] >> code % 32 & 1;
  return counts || code == CGFUZZ_REPORT_STATUS ? CGFUZZ_DIED : 0;
}
