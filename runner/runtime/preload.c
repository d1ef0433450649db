/* The way in for programs that cgfuzz did not build: a preloaded library that takes over just before
   `main`, when the program's constructors and sanitizers have run. */
#include "runtime.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static cgfuzz_main_fn *program_main;

/* What the target starts must not inherit this library, nor the sanitizer that precedes it. */
static void restore_preload(void) {
  const char *original = getenv("CGFUZZ_USER_PRELOAD");
  if (original) setenv("LD_PRELOAD", original, 1);
  else unsetenv("LD_PRELOAD");
  unsetenv("CGFUZZ_USER_PRELOAD");
}

static int cgfuzz_main(int argc, char **argv, char **envp) {
  (void)envp;
  restore_preload();
  cgfuzz_find_program();
  if (cgfuzz_attach()) cgfuzz_start_server(program_main, argc, argv);
  /* Something else serves the protocol, and the program only needs a stack for its crashes. */
  if (fcntl(CGFUZZ_REPORT_FD, F_GETFD) >= 0) cgfuzz_catch_crashes();
  return program_main(argc, argv, environ);
}

typedef int start_fn(cgfuzz_main_fn *, int, char **, void (*)(void), void (*)(void), void (*)(void), void *);

CGFUZZ_EXPORT int __libc_start_main(cgfuzz_main_fn *main_function, int argc, char **argv, void (*init)(void),
                                    void (*fini)(void), void (*loader_fini)(void), void *stack_end) {
  start_fn *start = (start_fn *)dlsym(RTLD_NEXT, "__libc_start_main");
  program_main = main_function;
  return start(cgfuzz_main, argc, argv, init, fini, loader_fini, stack_end);
}
