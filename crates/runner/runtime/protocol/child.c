/* A server's side of one child: handing it an input, waiting for it, and judging how it ended. */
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
  /* A server's client reads the input in the log. */
  if (cgfuzz_control->delivery == CGFUZZ_SOCKET)
    cgfuzz_control->running_offset = (uint32_t)(data - sizeof(uint32_t) - CGFUZZ_AREA(uint8_t, CGFUZZ_LOG));
  if (cgfuzz_control->delivery == CGFUZZ_STDIN) {
    fill(STDIN_FILENO, data, size);
    lseek(STDIN_FILENO, 0, SEEK_SET);
  }
  /* A program may open a file of a fixed name, and take no argument. */
  if (cgfuzz_control->delivery == CGFUZZ_FILE || getenv("CGFUZZ_INPUT_IS_NAMED")) {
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

/* A start-up that runs before the first input may check that the input is there. */
void cgfuzz_deliver_placeholder(void) {
  if (cgfuzz_control->delivery != CGFUZZ_SOCKET) return cgfuzz_deliver((const uint8_t *)"\n", 1);
  fill(STDIN_FILENO, (const uint8_t *)"\n", 1); /* to see whether it is read */
}

/* The result lasts until the next call. */
char *cgfuzz_argument(const uint8_t *data, size_t size) {
  static char argument[128 * 1024]; /* the kernel's limit for one argument */
  if (size >= sizeof argument) size = sizeof argument - 1;
  memcpy(argument, data, size);
  argument[size] = 0;
  return argument;
}

/* Waits for a child that leads a process group, and ends what it left in that group. */
int cgfuzz_reap(pid_t child) {
  static int status;
  /* A program behind a script may have put its own id there already. */
  __sync_bool_compare_and_swap(&cgfuzz_control->child, 0, (uint32_t)child);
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

uint32_t cgfuzz_outcome_of_death(void) {
  const bool is_wanted = cgfuzz_control->flags & CGFUZZ_TRACE_FAILURES;
  return CGFUZZ_DIED | (is_wanted ? cgfuzz_control->outcome & CGFUZZ_TRACED : 0);
}

uint32_t cgfuzz_judge_main(int status) {
  if (cgfuzz_judge_status(status)) return cgfuzz_outcome_of_death();
  if (!cgfuzz_control->has_crashed) return cgfuzz_control->outcome;
  /* It was a process that the program forked, or the program behind a script that hides its status. */
  cgfuzz_control->status = W_EXITCODE(CGFUZZ_REPORT_STATUS, 0);
  return cgfuzz_outcome_of_death();
}

/* Returns the outcome of a child that has the runtime in it, and runs a `main` once. */
uint32_t cgfuzz_await_main(pid_t child) { return cgfuzz_judge_main(cgfuzz_reap(child)); }

/* A thread of a harness may crash between two requests. That is told in the answer to the next one that was meant
   for the same process, whose history has the inputs that led to it. */
static struct late_crash {
  bool is_untold;
  uint32_t key, is_known;
} late_crash;

/* Waits for a child that answers requests itself. If it ended during one, answers that one in its place. A harness
   must not end, but a `main` with a persistent loop may. */
void cgfuzz_await_harness(pid_t child) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  control->status = (uint32_t)cgfuzz_reap(child);
  if (control->is_starting) return;
  if (control->answered != control->accepted) {
    const bool is_harness = control->delivery == CGFUZZ_HARNESS;
    control->outcome = is_harness ? cgfuzz_outcome_of_death() : cgfuzz_judge_main((int)control->status) | CGFUZZ_RETIRED;
    cgfuzz_answer();
  } else if (control->delivery == CGFUZZ_HARNESS && control->has_crashed && control->status) {
    late_crash = (struct late_crash){true, control->crash_key, control->crash_known};
  }
  cgfuzz_wake_peer();
}

/* Takes the next request that needs a new child. Returns false once cgfuzz has gone. */
bool cgfuzz_accept_for_new_child(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  while (cgfuzz_await_request()) {
    cgfuzz_accept();
    const struct late_crash crash = late_crash;
    late_crash.is_untold = false;
    if (!crash.is_untold || control->flags & CGFUZZ_FRESH) return true;
    control->crash_key = crash.key;
    control->crash_known = crash.is_known;
    control->outcome = CGFUZZ_DIED;
    cgfuzz_answer();
    cgfuzz_wake_peer();
  }
  return false;
}
