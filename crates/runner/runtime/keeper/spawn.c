/* Starts the program anew for each input. This is for programs that cannot take a preloaded library. */
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

static const char *program;
static char **arguments;
static posix_spawnattr_t attributes;

static uint32_t spawn_one(const uint8_t *data, size_t size) {
  cgfuzz_deliver(data, size);
  char *argument = NULL;
  if (cgfuzz_control->delivery == CGFUZZ_ARGUMENT)
    arguments[cgfuzz_control->input_argument] = argument = cgfuzz_argument(data, size);
  pid_t child;
  for (unsigned tries = 0; (errno = posix_spawn(&child, program, NULL, &attributes, arguments, environ));)
    if (!cgfuzz_may_retry(&tries)) cgfuzz_fail("cannot execute the target");
  const uint32_t death = cgfuzz_judge_status(cgfuzz_reap(child));
  free(argument);
  return death ? death : cgfuzz_judge_coverage(size);
}

void cgfuzz_serve_by_spawning(const char *path, char **argv) {
  program = path;
  arguments = argv;
  if (!cgfuzz_attach()) cgfuzz_fail("the keeper was not started by cgfuzz");
  cgfuzz_apply_preload();
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  cgfuzz_start_coverage();
  cgfuzz_serve(spawn_one);
}
