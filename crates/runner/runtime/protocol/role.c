/* What cgfuzz wants of this process, by the environment, and what the process is. */
#include "runtime.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Whether this is a wrapper script's shell, or a tool that it runs, and not the program behind the script. */
bool cgfuzz_is_wrapper(void) {
  static char own_path[4096];
  const char *wanted = getenv("CGFUZZ_PROGRAM");
  if (!wanted) return false;
  syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", own_path, sizeof own_path - 1);
  return strcmp(own_path, wanted) != 0;
}

/* 0 if it cannot be told. A folder has two links, and one more for each folder in it. */
size_t cgfuzz_count_threads(void) {
  static struct stat tasks;
  return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 ? tasks.st_nlink - 2 : 0;
}

enum cgfuzz_role cgfuzz_role(void) {
  if (cgfuzz_is_wrapper()) return CGFUZZ_NO_ROLE;
  if (getenv("CGFUZZ_SERVE")) return CGFUZZ_SERVER;
  if (getenv("CGFUZZ_CHILD")) return CGFUZZ_CHILD;
  return getenv("CGFUZZ_GUEST") ? CGFUZZ_GUEST : CGFUZZ_NO_ROLE;
}

enum cgfuzz_fork_point cgfuzz_wanted_fork_point(void) {
  const char *point = getenv("CGFUZZ_FORK_POINT");
  if (!point) return CGFUZZ_BEFORE_MAIN;
  return strcmp(point, "loop") == 0 ? CGFUZZ_AT_LOOP : CGFUZZ_AT_INIT;
}

/* Whether the server is to reset a `main` in place. This is asked before the C library has set up `getenv`. */
bool cgfuzz_is_reset_wanted(char **environment) {
  for (; environment && *environment; environment++) {
    const volatile char *own = *environment, *wanted = "CGFUZZ_IN_PLACE=";
    while (*wanted && *own == *wanted) own++, wanted++;
    if (!*wanted) return true;
  }
  return false;
}
