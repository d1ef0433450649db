/* Tells whether a fork of the program, as its start-up has left it, would still be the same program. */
#include "runtime.h"

#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A thread that has been joined is listed for a moment longer, so the threads are counted a few times. */
enum { COUNTS = 10, COUNT_GAP_NS = 1000000 };

/* From glibc 2.32 on. */
CGFUZZ_EXPORT __attribute__((weak)) extern char __libc_single_threaded;

/* Whether the program has never started a thread. An older C library cannot tell, and then this is assumed. */
bool cgfuzz_is_single_threaded(void) { return !&__libc_single_threaded || __libc_single_threaded; }

bool cgfuzz_has_other_threads(void) {
  /* TSan has a thread of its own. */
  return cgfuzz_count_threads() > 1u + (cgfuzz_program.__tsan_init != NULL);
}

/* Some pools, such as that of OpenBLAS, end their threads before a fork, and start them again when needed. */
static bool has_lasting_threads(void) {
  if (!cgfuzz_has_other_threads()) return false;
  /* A thread in `sigwait` would hear of this child's end, unless the signal is ignored. */
  static struct sigaction ignored = {.sa_handler = SIG_IGN}, earlier;
  cgfuzz_system_sigaction(SIGCHLD, &ignored, &earlier);
  const pid_t child = cgfuzz_fork_retrying(fork);
  if (child == 0) cgfuzz_exit(0);
  syscall(SYS_wait4, child, NULL, 0, NULL);
  cgfuzz_system_sigaction(SIGCHLD, &earlier, NULL);
  for (int count = 0; count < COUNTS && cgfuzz_has_other_threads(); count++)
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = COUNT_GAP_NS}, NULL);
  return cgfuzz_has_other_threads();
}

/* A helper process would be shared by all children, and none of them could wait for it. */
static bool has_children(void) {
  static siginfo_t child;
  return syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT, NULL) == 0;
}

static bool has_timer(void) {
  static struct itimerval timer;
  return syscall(SYS_getitimer, ITIMER_REAL, &timer) == 0 && timerisset(&timer.it_value);
}

bool cgfuzz_is_forkable(void) { return !has_children() && !has_timer() && !has_lasting_threads(); }
