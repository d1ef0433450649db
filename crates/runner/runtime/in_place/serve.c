/* Serves a `main` from a child that is reset in place, and from forks wherever that will not do.

   The child answers requests itself. It never reports a failure, checks for leaks, or does what cannot be undone:
   it has the server run that input in an ordinary fork, and passes on the fork's outcome. If the child dies, the
   server does the same for the input that was running. So whatever cgfuzz hears of has happened in a fresh process. */
#include "in_place.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  LOOP_STACK_BYTES = 256 << 10,
  /* A child that runs fewer inputs than this has cost more than their forks would have. */
  SHORT_LIFE = 4,
  MOST_FORKS_OWED = 31,
};

/* Why the child asks for a fork. */
enum errand { PLAIN_FORK, FORK_AND_CHECK_LEAKS };
/* The child's exit statuses. Any other end is a crash. */
enum { RETIRED = 0, SAW_UNDEFINED = 80, MET_OBSTACLE, SAW_FAILURE };
/* How an input in the child ends. */
enum ending { EXITED, FAILED, HINDERED, MAY_HAVE_LEAKED };

bool cgfuzz_runs_in_place CGFUZZ_NOT_RESET;

static struct {
  void *at_snapshot[5], *in_loop[5];
  uint32_t sse_modes;
  uint16_t x87_modes;
  const uint8_t *data; /* the running input */
  size_t size;
  size_t delivered; /* the size of the input file */
  enum ending ending;
  bool is_between_inputs, must_retire;
} child CGFUZZ_NOT_RESET;

static struct {
  bool is_refused;
  unsigned forks_owed, last_owed;
} server;

static volatile struct cgfuzz_resets *resets(void) { return CGFUZZ_AREA(struct cgfuzz_resets, CGFUZZ_RESETS); }

/* ---- In the child: the ends of an input ---- */

static _Noreturn void exit_child(int status) {
  for (;;) CGFUZZ_CALL(SYS_exit_group, status);
}

static void note_obstacle(enum cgfuzz_obstacle obstacle, uint32_t detail) {
  resets()->obstacle = obstacle;
  resets()->obstacle_detail = detail;
}

void cgfuzz_cannot_reset(enum cgfuzz_obstacle obstacle) {
  if (!cgfuzz_control) cgfuzz_fail("cannot list the blocks of start-up; try --fork");
  note_obstacle(obstacle, 0);
  exit_child(MET_OBSTACLE);
}

/* The program's frames are simply left, and no sanitizer intercepts the compiler's own jump. */
__attribute__((noinline)) static _Noreturn void cgfuzz_jump(void **place) { __builtin_longjmp(place, 1); }

static _Noreturn void end_input(enum ending ending) {
  child.ending = ending;
  cgfuzz_jump(child.in_loop);
}

void cgfuzz_end_in_place(int status) {
  if (child.is_between_inputs) exit_child(status); /* the runtime itself is exiting */
  end_input(cgfuzz_judge_status(W_EXITCODE(status & 0xff, 0)) ? FAILED : EXITED);
}

void cgfuzz_abort_in_place(void) {
  if (child.is_between_inputs) exit_child(SAW_FAILURE);
  end_input(FAILED);
}

void cgfuzz_hand_to_fork(enum cgfuzz_obstacle obstacle, uint32_t detail) {
  note_obstacle(obstacle, detail);
  /* At most obstacles a sanitizer may be in the middle of something, and it holds its locks around a fork. */
  const bool is_plain = obstacle == CGFUZZ_SENDS_SIGNAL || obstacle == CGFUZZ_SETS_LIMIT || obstacle == CGFUZZ_LOADS_LIBRARY;
  if (child.is_between_inputs || obstacle == CGFUZZ_TOO_MUCH_MEMORY || (cgfuzz_has_sanitizer_heap() && !is_plain)) exit_child(MET_OBSTACLE);
  end_input(HINDERED);
}

void cgfuzz_leave_leak_check_to_fork(void) { end_input(MAY_HAVE_LEAKED); }

void cgfuzz_leave_failure_to_fork(void) { exit_child(SAW_FAILURE); }

void cgfuzz_leave_undefined_to_fork(void) { exit_child(SAW_UNDEFINED); }

/* ---- In the child: the loop ---- */

static uint32_t ask_for_fork(enum errand errand) {
  uint32_t message = errand;
  long size;
  if (CGFUZZ_CALL(SYS_write, CGFUZZ_LINK_FD, &message, sizeof message) != sizeof message) exit_child(RETIRED);
  while ((size = CGFUZZ_CALL(SYS_read, CGFUZZ_LINK_FD, &message, sizeof message)) == -EINTR) continue;
  if (size != sizeof message) exit_child(RETIRED);
  cgfuzz_has_changed_files = true;
  return message;
}

static bool overwrite(int fd, const uint8_t *data, size_t size) {
  return CGFUZZ_CALL(SYS_pwrite64, fd, data, size, 0) == (long)size && (size >= child.delivered || CGFUZZ_CALL(SYS_ftruncate, fd, size) == 0);
}

/* The input file stays open for as long as no input creates, changes or removes a file. */
static void deliver(const uint8_t *data, size_t size) {
  static bool has_file CGFUZZ_NOT_RESET;
  const bool has_stdin = cgfuzz_control->delivery == CGFUZZ_STDIN;
  if (cgfuzz_has_changed_files || (has_file && !overwrite(CGFUZZ_INPUT_FD, data, size)) || (has_stdin && !overwrite(STDIN_FILENO, data, size))) {
    const int saved_errno = errno;
    cgfuzz_remove_leftovers();
    cgfuzz_deliver(data, size);
    has_file = cgfuzz_control->delivery == CGFUZZ_FILE || getenv("CGFUZZ_INPUT_IS_NAMED");
    if (has_file) {
      const long file = CGFUZZ_CALL(SYS_openat, AT_FDCWD, getenv("CGFUZZ_INPUT_FILE"), O_WRONLY);
      if (CGFUZZ_CALL(SYS_dup3, file, CGFUZZ_INPUT_FD, O_CLOEXEC) < 0) CGFUZZ_CALL(SYS_close, CGFUZZ_INPUT_FD);
      CGFUZZ_CALL(SYS_close, file);
    }
    cgfuzz_has_changed_files = false;
    errno = saved_errno;
  }
  if (has_stdin) CGFUZZ_CALL(SYS_lseek, STDIN_FILENO, 0, SEEK_SET);
  child.delivered = size;
}

__attribute__((noinline)) static void cgfuzz_enter_program(void) {
  if (!__builtin_setjmp(child.in_loop)) cgfuzz_jump(child.at_snapshot);
}

static uint32_t cgfuzz_run_in_place(const uint8_t *data, size_t size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  if (control->flags & CGFUZZ_FORK) return ask_for_fork(PLAIN_FORK);
  deliver(data, size);
  control->outcome = control->trace_blocks = control->crash_key = 0;
  resets()->runs++;
  child.data = data;
  child.size = size;
  child.is_between_inputs = false;
  cgfuzz_enter_program();
  child.is_between_inputs = true;

  uint32_t outcome = control->outcome;
  /* The kernel's part comes first, so that no timer of the input's goes off during the rest. */
  child.must_retire |= !cgfuzz_undo_system_calls();
  cgfuzz_reset_heap();
  child.must_retire |= !cgfuzz_restore_snapshot();
  if (child.ending == EXITED) {
    outcome |= CGFUZZ_IN_PLACE;
  } else {
    outcome = ask_for_fork(child.ending == MAY_HAVE_LEAKED ? FORK_AND_CHECK_LEAKS : PLAIN_FORK);
    if (child.ending == MAY_HAVE_LEAKED && outcome & CGFUZZ_REPORTED) cgfuzz_know_suspects();
    resets()->hindered += child.ending == HINDERED && !(outcome & CGFUZZ_DIED);
    resets()->false_failures += child.ending == FAILED && !(outcome & CGFUZZ_DIED);
  }
  if (child.must_retire) control->stop = true;
  return outcome;
}

/* No failure is reported from here, so what the program prints is of no use. */
static void discard_errors(void) {
  const long nowhere = CGFUZZ_CALL(SYS_openat, AT_FDCWD, "/dev/null", O_WRONLY);
  if (cgfuzz_fork_point == CGFUZZ_BEFORE_MAIN) CGFUZZ_CALL(SYS_dup2, nowhere, STDERR_FILENO);
  CGFUZZ_CALL(SYS_close, nowhere);
}

static _Noreturn void cgfuzz_loop_in_place(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  discard_errors();
  const uintptr_t program_break = cgfuzz_note_kernel_state();
  cgfuzz_find_sanitizer();
  cgfuzz_keep_heap();
  cgfuzz_prepare_reach();
  cgfuzz_add_regions();
  cgfuzz_take_snapshot(program_break);
  cgfuzz_watch_system_calls();
  cgfuzz_runs_in_place = cgfuzz_has_changed_files = true;
  control->is_starting = false;
  for (;;) {
    cgfuzz_run_batch(cgfuzz_run_in_place);
    cgfuzz_answer();
    if (child.must_retire || !cgfuzz_wake_peer() || !cgfuzz_await_request() || control->flags & CGFUZZ_FRESH) exit_child(RETIRED);
    cgfuzz_accept();
  }
}

/* The program's stack is in the snapshot, so the loop runs on another. Each input starts with a jump back to here. */
__attribute__((noinline)) static _Noreturn void cgfuzz_serve_from_child(void) {
  child.is_between_inputs = true;
  __asm__ volatile("stmxcsr %0\n fnstcw %1" : "=m"(child.sse_modes), "=m"(child.x87_modes));
  if (!__builtin_setjmp(child.at_snapshot)) {
    char *top = (char *)cgfuzz_map_apart(LOOP_STACK_BYTES) + LOOP_STACK_BYTES;
    __asm__ volatile("mov %0, %%rsp\n call *%1" : : "r"(top), "r"(cgfuzz_loop_in_place) : "memory");
  }
  __asm__ volatile("fnclex\n ldmxcsr %0\n fldcw %1" : : "m"(child.sse_modes), "m"(child.x87_modes));
  cgfuzz_enter_main(child.data, child.size);
}

/* ---- In the server ---- */

static uint32_t cgfuzz_fork_running_input(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t *record = CGFUZZ_AREA(uint32_t, CGFUZZ_LOG + control->offset);
  for (uint32_t index = control->first; index < control->index && index + 1 < control->count; index++)
    record += cgfuzz_record_size(*record) / sizeof *record;
  cgfuzz_prepare_watch();
  control->child = 0;
  return cgfuzz_run_main((const uint8_t *)(record + 1), *record);
}

static void cgfuzz_run_errands(pid_t process) {
  for (;;) {
    uint32_t message;
    const long size = CGFUZZ_CALL(SYS_read, CGFUZZ_LINK_FD, &message, sizeof message);
    if (size == -EINTR) continue;
    if (size != sizeof message) return;
    cgfuzz_must_check_leaks = message == FORK_AND_CHECK_LEAKS;
    message = cgfuzz_fork_running_input();
    cgfuzz_must_check_leaks = false;
    cgfuzz_control->child = (uint32_t)process;
    CGFUZZ_CALL(SYS_sendto, CGFUZZ_LINK_FD, &message, sizeof message, MSG_NOSIGNAL);
  }
}

/* Returns the outcome of the input during which the child has ended. */
static uint32_t cgfuzz_judge_death(int status) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  /* cgfuzz has ended it for its time or memory, and decides itself whether a fork is to try. */
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
    control->status = (uint32_t)status;
    return CGFUZZ_DIED | CGFUZZ_IN_PLACE;
  }
  if (status == W_EXITCODE(SAW_UNDEFINED, 0)) cgfuzz_report_all_undefined_once();
  const uint32_t outcome = cgfuzz_fork_running_input();
  if (outcome & (CGFUZZ_DIED | CGFUZZ_REPORTED)) return outcome;
  if (status == W_EXITCODE(MET_OBSTACLE, 0)) resets()->hindered++;
  else resets()->false_failures++;
  return outcome;
}

static pid_t cgfuzz_start_child(void) {
  int ends[2];
  if (CGFUZZ_CALL(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0) return -1;
  const bool has_room = CGFUZZ_CALL(SYS_dup3, ends[0], CGFUZZ_LINK_FD, O_CLOEXEC) >= 0;
  cgfuzz_control->is_starting = has_room;
  const pid_t process = has_room ? cgfuzz_fork() : -1;
  if (process == 0) CGFUZZ_CALL(SYS_dup3, ends[1], CGFUZZ_LINK_FD, O_CLOEXEC);
  CGFUZZ_CALL(SYS_close, ends[0]);
  CGFUZZ_CALL(SYS_close, ends[1]);
  if (process == 0) cgfuzz_serve_from_child();
  return process;
}

static void refuse(enum cgfuzz_obstacle obstacle) {
  note_obstacle(obstacle, 0);
  server.is_refused = true;
  resets()->is_refused = true;
}

/* Returns false if no child could start, and the request is still to be served. */
static bool cgfuzz_serve_by_child(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t runs_before = resets()->runs;
  const pid_t process = cgfuzz_start_child();
  if (process < 0) return refuse(CGFUZZ_TOO_MANY_DESCRIPTORS), false;
  cgfuzz_run_errands(process);
  const int status = cgfuzz_reap(process);
  if (control->is_starting) {
    control->is_starting = false;
    return refuse(status == W_EXITCODE(MET_OBSTACLE, 0) ? resets()->obstacle : CGFUZZ_NO_SNAPSHOT), false;
  }
  if (control->answered != control->accepted) {
    const uint64_t started = cgfuzz_now_us();
    control->outcome = cgfuzz_judge_death(status);
    control->microseconds = (uint32_t)(cgfuzz_now_us() - started);
    cgfuzz_answer();
    /* While most inputs fail, forks take more and more of them. */
    const bool was_short = resets()->runs - runs_before < SHORT_LIFE;
    server.last_owed = !was_short ? 0 : server.last_owed < MOST_FORKS_OWED ? 2 * server.last_owed + 1 : server.last_owed;
    server.forks_owed = server.last_owed;
  }
  return true;
}

static uint32_t cgfuzz_run_owed_fork(const uint8_t *data, size_t size) {
  if (server.forks_owed && !--server.forks_owed) cgfuzz_control->stop = true;
  return cgfuzz_run_main(data, size);
}

void cgfuzz_serve_in_place(void) {
  cgfuzz_stop_listing_blocks();
  /* MSan and TSan keep records that would have to be put back too, and LSan alone has no hook in `realloc`. */
  if (cgfuzz_has_sanitizer_heap() && !__asan_poison_memory_region) refuse(CGFUZZ_UNKNOWN_SANITIZER);
  cgfuzz_announce();
  while (cgfuzz_await_request()) {
    cgfuzz_accept();
    if (server.is_refused || server.forks_owed || cgfuzz_control->flags & CGFUZZ_FORK || !cgfuzz_serve_by_child()) {
      cgfuzz_run_batch(cgfuzz_run_owed_fork);
      cgfuzz_answer();
    }
    cgfuzz_wake_peer();
  }
  cgfuzz_exit(0);
}
