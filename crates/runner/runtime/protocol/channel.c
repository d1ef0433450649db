/* The target's end of the protocol in protocol.h: the shared memory, the socket and the loop over a batch. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

volatile struct cgfuzz_control *cgfuzz_control;
bool cgfuzz_is_child;

void cgfuzz_exit(int status) {
  for (;;) syscall(SYS_exit_group, status);
}

/* runtime_errors.rs turns the printed line into an error, so that the input is never blamed for it. */
void cgfuzz_give_up(const char *why) {
  dprintf(fcntl(CGFUZZ_REPORT_FD, F_GETFD) < 0 ? STDERR_FILENO : CGFUZZ_REPORT_FD, "\ncgfuzz runtime: %s\n", why);
  if (cgfuzz_control) cgfuzz_control->gave_up = CGFUZZ_VERSION;
  cgfuzz_exit(127);
}

void cgfuzz_fail(const char *what) {
  static char why[512];
  snprintf(why, sizeof why, "%s: %m", what);
  cgfuzz_give_up(why);
}

/* Waits a moment if errno tells of a shortage that may pass, for half a second in all. */
bool cgfuzz_may_retry(unsigned *tries) {
  if ((errno != EAGAIN && errno != ENOMEM) || ++*tries > 8) return false;
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000L << *tries}, NULL);
  return true;
}

pid_t cgfuzz_fork_retrying(pid_t (*fork_function)(void)) {
  for (unsigned tries = 0;;) {
    const pid_t child = fork_function();
    if (child >= 0) return child;
    if (!cgfuzz_may_retry(&tries)) cgfuzz_fail("cannot fork");
  }
}

uint64_t cgfuzz_now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void cgfuzz_attach(void) {
  cgfuzz_is_child = cgfuzz_role() == CGFUZZ_CHILD;
  /* Programs that the target starts run normally. */
  unsetenv("CGFUZZ_SERVE");
  unsetenv("CGFUZZ_CHILD");
  unsetenv("CGFUZZ_GUEST");

  /* The guards stop an overflow of a neighbouring allocation before it reaches the mapping. */
  const size_t guard = 1 << 20;
  long reserved = syscall(SYS_mmap, NULL, CGFUZZ_SIZE + 2 * guard, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
  if (reserved == -1) cgfuzz_fail("cannot reserve the shared memory");
  char *base = (char *)reserved + guard;
  if (syscall(SYS_mmap, base, (size_t)CGFUZZ_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
              CGFUZZ_MEMORY_FD, 0L) == -1)
    cgfuzz_fail("cannot map the shared memory");
  mprotect(base + CGFUZZ_SEEN, CGFUZZ_SIZE - CGFUZZ_SEEN, PROT_READ);
  close(CGFUZZ_MEMORY_FD);
  fcntl(CGFUZZ_CHANNEL_FD, F_SETFD, FD_CLOEXEC);

  cgfuzz_control = (struct cgfuzz_control *)base;
  if (cgfuzz_control->version != CGFUZZ_VERSION)
    cgfuzz_give_up("this program was built by another version of cgfuzz; build it again");
}

/* Wakes cgfuzz by writing one byte to the socket. */
bool cgfuzz_wake_peer(void) {
  long sent;
  do sent = syscall(SYS_sendto, CGFUZZ_CHANNEL_FD, "", (size_t)1, MSG_NOSIGNAL, NULL, 0);
  while (sent == -1 && errno == EINTR);
  return sent == 1;
}

void cgfuzz_announce(void) {
  __atomic_store_n(&cgfuzz_control->ready, CGFUZZ_VERSION, __ATOMIC_RELEASE);
  if (!cgfuzz_wake_peer()) cgfuzz_fail("the program closed the descriptor that leads to cgfuzz");
}

bool cgfuzz_await_request(void) {
  static char rings[64];
  while (__atomic_load_n(&cgfuzz_control->request, __ATOMIC_ACQUIRE) == cgfuzz_control->accepted) {
    long got = syscall(SYS_read, CGFUZZ_CHANNEL_FD, rings, sizeof rings);
    if (got == 0 || (got == -1 && errno != EINTR)) return false;
  }
  return true;
}

void cgfuzz_accept(void) { cgfuzz_control->accepted = cgfuzz_control->request; }

void cgfuzz_answer(void) {
  __atomic_store_n(&cgfuzz_control->answered, cgfuzz_control->accepted, __ATOMIC_RELEASE);
}

void cgfuzz_run_batch(cgfuzz_input_fn *run) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint8_t *record = CGFUZZ_AREA(uint8_t, CGFUZZ_LOG) + control->offset;
  const uint32_t count = control->count;
  const bool stop_each = control->flags & CGFUZZ_STOP_EACH;
  const uint32_t worth_an_answer = ~(uint32_t)(CGFUZZ_TRACED | CGFUZZ_REJECTED | CGFUZZ_IN_PLACE);
  uint32_t index = control->first, outcome;
  cgfuzz_prepare_watch();
  uint64_t started = cgfuzz_now_us();
  do {
    control->index = index;
    uint32_t size = *(const uint32_t *)record;
    outcome = run(record + sizeof size, size);
    record += cgfuzz_record_size(size);
  } while (!(outcome & worth_an_answer) && ++index < count && !stop_each && !control->stop);
  control->microseconds = (uint32_t)(cgfuzz_now_us() - started);
  control->outcome = outcome;
}

void cgfuzz_serve(cgfuzz_input_fn *run) {
  run = cgfuzz_add_breakpoints(run);
  cgfuzz_announce();
  while (cgfuzz_await_request()) {
    cgfuzz_accept();
    cgfuzz_run_batch(run);
    cgfuzz_answer();
    cgfuzz_wake_peer();
  }
  cgfuzz_exit(0);
}
