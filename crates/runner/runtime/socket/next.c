/* Finds the functions that ours stand in front of. interpose.c explains the scheme. */
#include "socket.h"

#include <dlfcn.h>
#include <fcntl.h>

struct cgfuzz_next cgfuzz_next;

/* ---- A static program has no other definitions, so these make the system calls ---- */

enum { KERNEL_SIGSET_SIZE = 8 };

#define PLAIN(result, name, parameters, ...) \
  static result cgfuzz_plain_##name parameters { return (result)syscall(__VA_ARGS__); }
PLAIN(int, socket, (int family, int type, int protocol), SYS_socket, family, type, protocol)
PLAIN(int, bind, (int fd, const struct sockaddr *address, socklen_t size), SYS_bind, fd, address, size)
PLAIN(int, listen, (int fd, int backlog), SYS_listen, fd, backlog)
PLAIN(int, connect, (int fd, const struct sockaddr *address, socklen_t size), SYS_connect, fd, address, size)
PLAIN(int, accept, (int fd, struct sockaddr *address, socklen_t *size), SYS_accept4, fd, address, size, 0)
PLAIN(int, accept4, (int fd, struct sockaddr *address, socklen_t *size, int flags), SYS_accept4, fd, address, size, flags)
PLAIN(int, getsockname, (int fd, struct sockaddr *address, socklen_t *size), SYS_getsockname, fd, address, size)
PLAIN(int, getpeername, (int fd, struct sockaddr *address, socklen_t *size), SYS_getpeername, fd, address, size)
PLAIN(int, setsockopt, (int fd, int level, int name, const void *value, socklen_t size), SYS_setsockopt, fd, level, name, value, size)
PLAIN(int, getsockopt, (int fd, int level, int name, void *value, socklen_t *size), SYS_getsockopt, fd, level, name, value, size)
PLAIN(ssize_t, sendto, (int fd, const void *data, size_t size, int flags, const struct sockaddr *to, socklen_t to_size),
      SYS_sendto, fd, data, size, flags, to, to_size)
PLAIN(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), SYS_sendmsg, fd, message, flags)
PLAIN(int, sendmmsg, (int fd, struct mmsghdr *messages, unsigned count, int flags), SYS_sendmmsg, fd, messages, count, flags)
PLAIN(ssize_t, read, (int fd, void *data, size_t size), SYS_read, fd, data, size)
PLAIN(ssize_t, recv, (int fd, void *data, size_t size, int flags), SYS_recvfrom, fd, data, size, flags, NULL, NULL)
PLAIN(ssize_t, recvfrom, (int fd, void *data, size_t size, int flags, struct sockaddr *from, socklen_t *from_size),
      SYS_recvfrom, fd, data, size, flags, from, from_size)
PLAIN(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags), SYS_recvmsg, fd, message, flags)
PLAIN(int, recvmmsg, (int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout),
      SYS_recvmmsg, fd, messages, count, flags, timeout)
PLAIN(int, epoll_wait, (int epoll, struct epoll_event *events, int count, int timeout), SYS_epoll_pwait, epoll, events, count, timeout, NULL, 0L)
PLAIN(int, epoll_pwait, (int epoll, struct epoll_event *events, int count, int timeout, const sigset_t *mask),
      SYS_epoll_pwait, epoll, events, count, timeout, mask, (long)KERNEL_SIGSET_SIZE)
PLAIN(int, ioctl, (int fd, unsigned long request, void *argument), SYS_ioctl, fd, request, argument)
PLAIN(int, open, (const char *path, int flags, mode_t mode), SYS_openat, AT_FDCWD, path, flags, mode)
PLAIN(int, open64, (const char *path, int flags, mode_t mode), SYS_openat, AT_FDCWD, path, flags, mode)
PLAIN(int, unlink, (const char *path), SYS_unlinkat, AT_FDCWD, path, 0)
PLAIN(int, chmod, (const char *path, mode_t mode), SYS_fchmodat, AT_FDCWD, path, mode)
PLAIN(int, chown, (const char *path, uid_t user, gid_t group), SYS_fchownat, AT_FDCWD, path, user, group, 0)

/* The GNU C library's own name for it. */
CGFUZZ_EXPORT FILE *_IO_fopen(const char *, const char *);
#define cgfuzz_plain_fopen _IO_fopen
#define cgfuzz_plain_fopen64 _IO_fopen

static int cgfuzz_plain_remove(const char *path) {
  if (cgfuzz_plain_unlink(path) == 0) return 0;
  return errno == EISDIR ? (int)syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR) : -1;
}

/* The kernel changes a timeout, and the C library hides that. */
static int cgfuzz_plain_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
  struct timespec left = timeout ? *timeout : (struct timespec){0};
  return (int)syscall(SYS_ppoll, fds, count, timeout ? &left : NULL, mask, (long)KERNEL_SIGSET_SIZE);
}

static int cgfuzz_plain_poll(struct pollfd *fds, nfds_t count, int timeout) {
  return cgfuzz_plain_ppoll(fds, count, timeout < 0 ? NULL : &(struct timespec){timeout / 1000, timeout % 1000 * 1000000L}, NULL);
}

static int cgfuzz_plain_pselect(int count, fd_set *in, fd_set *out, fd_set *errors, const struct timespec *timeout, const sigset_t *mask) {
  struct timespec left = timeout ? *timeout : (struct timespec){0};
  const uintptr_t sized_mask[] = {(uintptr_t)mask, KERNEL_SIGSET_SIZE};
  return (int)syscall(SYS_pselect6, count, in, out, errors, timeout ? &left : NULL, sized_mask);
}

static int cgfuzz_plain_select(int count, fd_set *in, fd_set *out, fd_set *errors, struct timeval *timeout) {
  struct timespec left = {0};
  if (timeout) left = (struct timespec){timeout->tv_sec + timeout->tv_usec / 1000000, timeout->tv_usec % 1000000 * 1000};
  const int ready = (int)syscall(SYS_pselect6, count, in, out, errors, timeout ? &left : NULL, NULL);
  if (timeout) *timeout = (struct timeval){left.tv_sec, left.tv_nsec / 1000};
  return ready;
}

/* A sanitizer or a library's constructor may call one of them first. */
void cgfuzz_find_next_functions(void) {
  if (cgfuzz_next.read) return;
#define TAKE_PLAIN(length, result, name, parameters) cgfuzz_next.name = cgfuzz_plain_##name;
  CGFUZZ_SOCKET_FUNCTIONS(TAKE_PLAIN)
  if (!dlsym(RTLD_NEXT, "read")) return (void)dlerror(); /* the program must not see the error */
#define FIND(length, result, name, parameters) cgfuzz_next.name = dlsym(RTLD_NEXT, #name) ?: cgfuzz_next.name;
  CGFUZZ_SOCKET_FUNCTIONS(FIND)
}

/* ---- Under a static sanitizer ---- */

/* The symbols hold the length of `real_NAME`, which the preprocessor cannot count. */
#define LENGTH_4 "9"
#define LENGTH_5 "10"
#define LENGTH_6 "11"
#define LENGTH_7 "12"
#define LENGTH_8 "13"
#define LENGTH_10 "15"
#define LENGTH_11 "16"
#define SANITIZERS_POINTER(length, result, name, parameters)                                       \
  _Static_assert(sizeof #name == length + 1, "the length of " #name);                              \
  extern void *real_##name __asm__("_ZN14__interception" LENGTH_##length "real_" #name "E") __attribute__((weak, visibility("hidden")));
CGFUZZ_SOCKET_FUNCTIONS(SANITIZERS_POINTER)

void cgfuzz_get_behind_sanitizer(void) {
#define REDIRECT(length, result, name, parameters) \
  if (&real_##name) real_##name = cgfuzz_own_##name;
  CGFUZZ_SOCKET_FUNCTIONS(REDIRECT)
}
