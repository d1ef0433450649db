/* Starts the program anew in the place of each fork. This is for programs that cannot take the runtime, for
   those that a fork would break, and for scripts. */
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *program;
static char **arguments;
static posix_spawnattr_t attributes;

static pid_t spawn(void) {
  pid_t child;
  cgfuzz_control->has_crashed = false;
  for (unsigned tries = 0; (errno = posix_spawn(&child, program, NULL, &attributes, arguments, environ));)
    if (!cgfuzz_may_retry(&tries)) cgfuzz_fail("cannot execute the target");
  return child;
}

static pid_t spawn_on(const uint8_t *data, size_t size) {
  cgfuzz_remove_leftovers();
  cgfuzz_deliver(data, size);
  if (cgfuzz_control->delivery == CGFUZZ_ARGUMENT) arguments[cgfuzz_control->input_argument] = cgfuzz_argument(data, size);
  return spawn();
}

static uint32_t run_without_runtime(const uint8_t *data, size_t size) {
  const uint32_t death = cgfuzz_judge_status(cgfuzz_reap(spawn_on(data, size)));
  return death ? death : cgfuzz_judge_coverage(size);
}

static uint32_t run_main(const uint8_t *data, size_t size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  control->running_offset = (uint32_t)(data - sizeof(uint32_t) - CGFUZZ_AREA(uint8_t, CGFUZZ_LOG));
  control->outcome = control->trace_blocks = control->crash_key = 0;
  const uint32_t outcome = cgfuzz_await_main(spawn_on(data, size));
  /* A script may refuse an input without starting its program. */
  return outcome ? outcome : cgfuzz_judge_coverage(size);
}

static _Noreturn void serve_harness(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  fcntl(CGFUZZ_CHANNEL_FD, F_SETFD, 0);
  for (;;) {
    cgfuzz_remove_leftovers();
    control->is_starting = true;
    cgfuzz_await_harness(spawn());
    if (control->is_starting && control->ready != CGFUZZ_VERSION) cgfuzz_exit_like((int)control->status);
    if (control->is_starting) cgfuzz_give_up("its start-up failed in a new process, though it had worked in the first");
    if (!cgfuzz_accept_for_new_child()) cgfuzz_exit(0);
  }
}

static void prepare(const char *path, char **argv) {
  program = path;
  arguments = argv;
  cgfuzz_attach();
  cgfuzz_apply_preload();
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  cgfuzz_start_coverage();
  cgfuzz_note_own_files();
}

void cgfuzz_serve_by_spawning(const char *path, char **argv) {
  prepare(path, argv);
  cgfuzz_serve(run_without_runtime);
}

/* Each child has the runtime, which maps the shared memory and reports the coverage. */
void cgfuzz_serve_children(const char *path, char **argv) {
  const int memory = fcntl(CGFUZZ_MEMORY_FD, F_DUPFD_CLOEXEC, 0);
  prepare(path, argv);
  if (dup2(memory, CGFUZZ_MEMORY_FD) < 0) cgfuzz_fail("cannot pass on the shared memory");
  setenv("CGFUZZ_CHILD", "1", 1);
  if (cgfuzz_control->delivery == CGFUZZ_HARNESS || cgfuzz_wanted_fork_point() == CGFUZZ_AT_LOOP) serve_harness();
  cgfuzz_control->abilities |= CGFUZZ_CAN_SCORE;
  cgfuzz_serve(run_main);
}
