/* A server whose input comes in another way, such as a configuration file. Its sockets are real. Once it has nothing
   to do but wait for a client, the input is over, and is no timeout.

   While cgfuzz tries out how a program takes its input, the program ends at its first `bind` instead. No port is
   then opened, and delivery.rs tries a socket next. */
#include "socket.h"

#include <stdlib.h>
#include <sys/wait.h>

/* How long a timer or another thread has to bring the program more work. */
enum { GRACE_MS = 200 };

bool cgfuzz_stops_at_bind;
static bool is_own_client; /* it has connected or sent somewhere, perhaps to itself */

void cgfuzz_watch_for_sockets(void) {
  cgfuzz_find_next_functions();
  cgfuzz_get_behind_sanitizer();
  cgfuzz_stops_at_bind = getenv("CGFUZZ_STOPS_AT_BIND");
  cgfuzz_phase = CGFUZZ_WATCHING;
}

static int option_of(int fd, int name) {
  int value = 0;
  const int saved_errno = errno;
  syscall(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
  errno = saved_errno;
  return value;
}

void cgfuzz_watch_listen(void) {
  cgfuzz_has_listeners = true;
  if (!cgfuzz_stops_at_bind) return;
  CGFUZZ_AREA(volatile struct cgfuzz_exchange, CGFUZZ_EXCHANGE)->has_bound = true;
  _exit(0);
}

void cgfuzz_watch_bind(const struct sockaddr *address) {
  if (address->sa_family == AF_INET || address->sa_family == AF_INET6 || address->sa_family == AF_UNIX) cgfuzz_watch_listen();
}

void cgfuzz_watch_outgoing(void) { is_own_client = true; }

bool cgfuzz_is_real_listener(int fd) {
  union cgfuzz_address address = {0};
  if (option_of(fd, SO_TYPE) != SOCK_DGRAM) return option_of(fd, SO_ACCEPTCONN);
  syscall(SYS_getsockname, fd, &address, &(socklen_t){sizeof address});
  if (address.any.sa_family == AF_UNIX) return address.local.sun_path[0];
  return (address.any.sa_family == AF_INET || address.any.sa_family == AF_INET6) && address.v4.sin_port;
}

void cgfuzz_end_if_idle(struct pollfd *fds, nfds_t count, int timeout_ms) {
  static const char advice[] = "the program waits for a client, which ends the input; to be that client, use --input socket\n";
  static siginfo_t child;
  static int waited_ms;
  /* A listener on a thread of its own, or in a process with children, may be a sideline of the real work. */
  const bool is_main_thread = (uint32_t)syscall(SYS_gettid) == cgfuzz_control->child;
  if (!timeout_ms || is_own_client || !is_main_thread || syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT, NULL) == 0) return;
  const bool is_short = timeout_ms > 0 && waited_ms + timeout_ms < GRACE_MS;
  const long grace_ms = is_short || (timeout_ms < 0 && cgfuzz_is_single_threaded()) ? 0 : GRACE_MS - waited_ms;
  if (syscall(SYS_ppoll, fds, count, &(struct timespec){.tv_nsec = grace_ms * 1000000}, NULL, 0L) != 0 || is_own_client) return;
  if (is_short) {
    waited_ms += timeout_ms;
    return;
  }
  syscall(SYS_write, CGFUZZ_REPORT_FD, advice, sizeof advice - 1);
  cgfuzz_leave_program();
}
