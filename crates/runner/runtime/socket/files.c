/* The files by which a server claims to be the only one: its pid file, and that of a Unix socket. Several copies run
   at once, perhaps beside the real server, so neither is made, and those of the real one are left alone. */
#include "socket.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* The same holds while cgfuzz is still finding out whether the program is a server. */
static bool may_be_server(void) { return !cgfuzz_passes() && (cgfuzz_has_stand_ins() || cgfuzz_stops_at_bind); }

static bool has_pid_name(const char *path) {
  const char *name = path, *const start = path, *const input = getenv("CGFUZZ_INPUT_FILE");
  for (; *path; path++)
    if (*path == '/' || *path == '.') name = path + 1;
  return cgfuzz_is_same_text(name, "pid") && !(input && cgfuzz_is_same_text(start, input));
}

/* A file that a client asks for is real, whatever its name. */
static bool is_pid_file(const char *path) { return may_be_server() && cgfuzz_phase != CGFUZZ_SERVING && path && has_pid_name(path); }

/* Each opening gives a new file in memory, which needs no rights and whose lock no other copy holds. */
__attribute__((noinline)) static int cgfuzz_open_pid_file(int flags) {
  if (!(flags & O_CREAT)) return cgfuzz_refuse(ENOENT);
  return (int)syscall(SYS_memfd_create, "pid", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
}

/* The mode is in its register whether or not the caller gave one. A variadic function would leave a frame in stacks. */
int cgfuzz_own_open(const char *path, int flags, mode_t mode) {
  return is_pid_file(path) ? cgfuzz_open_pid_file(flags) : cgfuzz_next.open(path, flags, mode);
}
CGFUZZ_EXPORT_AS(open);

int cgfuzz_own_open64(const char *path, int flags, mode_t mode) {
  return is_pid_file(path) ? cgfuzz_open_pid_file(flags) : cgfuzz_next.open64(path, flags, mode);
}
CGFUZZ_EXPORT_AS(open64);

__attribute__((noinline)) static FILE *cgfuzz_open_pid_stream(const char *mode) {
  const int fd = cgfuzz_open_pid_file(*mode == 'r' ? 0 : O_CREAT);
  return fd < 0 ? NULL : fdopen(fd, mode);
}

FILE *cgfuzz_own_fopen(const char *path, const char *mode) {
  return is_pid_file(path) ? cgfuzz_open_pid_stream(mode) : cgfuzz_next.fopen(path, mode);
}
CGFUZZ_EXPORT_AS(fopen);

FILE *cgfuzz_own_fopen64(const char *path, const char *mode) {
  return is_pid_file(path) ? cgfuzz_open_pid_stream(mode) : cgfuzz_next.fopen64(path, mode);
}
CGFUZZ_EXPORT_AS(fopen64);

/* A server removes a stale file before it makes its own, and its own when it ends. */
__attribute__((noinline)) static bool cgfuzz_is_claim(const char *path) {
  struct stat file;
  if (has_pid_name(path)) return true;
  const int saved_errno = errno;
  const bool exists = syscall(SYS_newfstatat, AT_FDCWD, path, &file, AT_SYMLINK_NOFOLLOW) == 0;
  const bool is_missing = !exists && errno == ENOENT;
  errno = saved_errno;
  return exists ? S_ISSOCK(file.st_mode) : is_missing && cgfuzz_is_bound_path(path);
}

static bool is_spared(const char *path) { return may_be_server() && path && cgfuzz_is_claim(path); }

int cgfuzz_own_unlink(const char *path) { return is_spared(path) ? 0 : cgfuzz_next.unlink(path); }
CGFUZZ_EXPORT_AS(unlink);

int cgfuzz_own_remove(const char *path) { return is_spared(path) ? 0 : cgfuzz_next.remove(path); }
CGFUZZ_EXPORT_AS(remove);

int cgfuzz_own_chmod(const char *path, mode_t mode) { return is_spared(path) ? 0 : cgfuzz_next.chmod(path, mode); }
CGFUZZ_EXPORT_AS(chmod);

int cgfuzz_own_chown(const char *path, uid_t user, gid_t group) { return is_spared(path) ? 0 : cgfuzz_next.chown(path, user, group); }
CGFUZZ_EXPORT_AS(chown);
