/* The way in for programs that cgfuzz did not build: a preloaded library that takes over just before
   `main`, when the program's constructors and sanitizers have run. */
#include "preload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The variant of this library for AFL programs is linked without the start files, which define this. */
__attribute__((weak, visibility("hidden"))) void *__dso_handle = &__dso_handle;

static cgfuzz_main_fn *program_main;

/* What the target starts must not inherit this library, nor the sanitizer that precedes it. This avoids
   setenv, which would change the program's heap. */
static void restore_preload(void) {
  static char entry[16 << 10];
  const char *original = getenv("CGFUZZ_USER_PRELOAD");
  if (original && snprintf(entry, sizeof entry, "LD_PRELOAD=%s", original) < (int)sizeof entry) putenv(entry);
  else unsetenv("LD_PRELOAD");
  unsetenv("CGFUZZ_USER_PRELOAD");
}

static int cgfuzz_main(int argc, char **argv, char **envp) {
  (void)envp;
  restore_preload();
  cgfuzz_find_program();
  cgfuzz_attach();
  if (cgfuzz_take_over()) return program_main(argc, argv, environ);
  /* Outside cgfuzz, gcov counts the constructors in every run, so the counters are never reset here. */
  if (cgfuzz_control->delivery != CGFUZZ_HARNESS) cgfuzz_program.__gcov_reset = NULL;
  cgfuzz_start_server(program_main, argc, argv);
}

/* For a program whose protocol is served by the keeper or by Python, and that only needs stacks for its
   crashes. This runs before the program's constructors, one of which may be AFL's fork server. */
static void only_catch_crashes(void) {
  restore_preload();
  cgfuzz_find_program();
  if (cgfuzz_role() == CGFUZZ_GUEST) {
    cgfuzz_attach();
    cgfuzz_hook_sanitizers();
    cgfuzz_join_afl_loop();
  }
  if (fcntl(CGFUZZ_REPORT_FD, F_GETFD) >= 0) cgfuzz_catch_crashes();
}

typedef int start_fn(cgfuzz_main_fn *, int, char **, void (*)(void), void (*)(void), void (*)(void), void *);

CGFUZZ_EXPORT int __libc_start_main(cgfuzz_main_fn *main_function, int argc, char **argv, void (*init)(void),
                                    void (*fini)(void), void (*loader_fini)(void), void *stack_end) {
  start_fn *start = (start_fn *)dlsym(RTLD_NEXT, "__libc_start_main");
  program_main = main_function;
  const enum cgfuzz_role role = cgfuzz_role();
  const bool serves = role == CGFUZZ_SERVER || role == CGFUZZ_CHILD;
  if (serves && cgfuzz_is_reset_wanted(environ)) cgfuzz_list_blocks();
  if (!serves && !cgfuzz_is_wrapper()) only_catch_crashes();
  return start(serves ? cgfuzz_main : main_function, argc, argv, init, fini, loader_fini, stack_end);
}
