/* A fork point inside `main`, at AFL++'s __AFL_INIT, at the first __AFL_LOOP, or at a server's first wait for a client.
   What comes before it is start-up.

   A program that ends without reaching it never announces itself. fork_point.rs then chooses an earlier one. */
#include "runtime.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <unistd.h>

enum cgfuzz_fork_point cgfuzz_fork_point;

static pid_t starting_process; /* 0 once the fork point is reached */
static int input_watcher = -1;
static void *way_back[5];

/* driver/main.c overrides it. That `main` only passes inputs to a harness, and has no fork point. */
__attribute__((weak, visibility("hidden"))) bool cgfuzz_has_driver_main;

static void watch_input_file(void) {
  const char *path = getenv("CGFUZZ_INPUT_FILE");
  input_watcher = (int)syscall(SYS_inotify_init1, IN_NONBLOCK | IN_CLOEXEC);
  if (input_watcher >= 0 && path) syscall(SYS_inotify_add_watch, input_watcher, path, IN_OPEN | IN_CLOSE);
}

/* The last thing that start-up has done to the input file, or 0. Events for a watched file have no name. */
static uint32_t last_use_of_file(void) {
  static struct inotify_event event;
  if (input_watcher < 0) return 0;
  while (syscall(SYS_read, input_watcher, &event, sizeof event) > 0) continue;
  syscall(SYS_close, input_watcher);
  return event.mask;
}

/* Whether each child would go on with what start-up has opened or read, and not see its own input. A `do` loop
   has made a whole pass by now, so there only a file that is still open counts. */
static bool has_taken_input(void) {
  const uint32_t last_use = last_use_of_file();
  if (cgfuzz_fork_point == CGFUZZ_AT_LOOP) return last_use & IN_OPEN;
  return last_use || (cgfuzz_control->delivery == CGFUZZ_STDIN && lseek(STDIN_FILENO, 0, SEEK_CUR) > 0);
}

void cgfuzz_run_to_fork_point(cgfuzz_main_fn *main_function, int argc, char **argv) {
  if (cgfuzz_has_driver_main) cgfuzz_exit(0);
  starting_process = getpid();
  cgfuzz_note_stdin();
  /* A child that is started anew for one input has been given that input already. */
  if (cgfuzz_fork_point == CGFUZZ_AT_LOOP || !cgfuzz_is_child) cgfuzz_deliver_placeholder();
  if (cgfuzz_fork_point != CGFUZZ_AT_INIT) cgfuzz_list_startup_blocks();
  if (!cgfuzz_is_child && cgfuzz_fork_point != CGFUZZ_AT_CLIENT) watch_input_file();
  if (cgfuzz_program.__msan_unpoison_param) cgfuzz_program.__msan_unpoison_param(3);
  exit(main_function(argc, argv, environ));
}

/* The server's frames hold nothing that a child needs, and no sanitizer knows of them. So the child leaves them by
   the compiler's own jump, which no sanitizer intercepts. */
__attribute__((noinline)) void cgfuzz_resume_program(void) { __builtin_longjmp(way_back, 1); }

bool cgfuzz_fork_at(enum cgfuzz_fork_point point) {
  /* A daemon gets to its point in another process than the one that has started. */
  if (point != cgfuzz_fork_point || !starting_process || (starting_process != getpid() && point != CGFUZZ_AT_CLIENT)) return false;
  starting_process = 0;
  if ((!cgfuzz_is_child && has_taken_input()) || cgfuzz_has_lost_stdin()) cgfuzz_exit(0);
  if (!__builtin_setjmp(way_back)) cgfuzz_serve_from_here();
  return true;
}
