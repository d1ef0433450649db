/* The functions in which a server waits for its client, or receives from it.

   At start-up, one of them becomes the fork point. During an input they put the client's address in the place of the
   real one, and count the times that a thread has found nothing, by which the client knows a polling loop to be idle. */
#include "socket.h"

#include <fcntl.h>
#include <limits.h>

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define NOINLINE __attribute__((noinline))

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

int cgfuzz_connection = -1;

static const uint64_t own_signals = 1ull << (CGFUZZ_FINISH_SIGNAL - 1) | 1ull << (CGFUZZ_INTERRUPT_SIGNAL - 1);

/* Many servers block every signal in their threads. */
void cgfuzz_unblock_own_signals(void) { syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &own_signals, NULL, sizeof own_signals); }

static const sigset_t *without_own_signals(const sigset_t *mask, sigset_t *copy) {
  if (!mask) return NULL;
  *copy = *mask;
  copy->__val[0] &= ~own_signals;
  return copy;
}

static inline bool is_plain(void) { return cgfuzz_passes() || (cgfuzz_phase == CGFUZZ_WATCHING && !cgfuzz_has_listeners); }

/* ---- A wait during an input ---- */

/* A signal's frame holds stale copies of registers, which would hide leaks. So a thread that is told to finish
   within one of these waits first jumps out of the handler. */
static THREAD_LOCAL void **way_out;

void cgfuzz_leave_wait(void) {
  /* A handler of the program's may have jumped out of the wait, and left `way_out` behind. */
  if (way_out && (void *)way_out > __builtin_frame_address(0) && way_out[5] == way_out) __builtin_longjmp(way_out, 1);
}

static long note_result(long result, bool is_empty) {
  if (cgfuzz_phase == CGFUZZ_WATCHING || (result < 0 && !is_empty)) return result;
  volatile uint32_t *looks = &cgfuzz_meeting->looks[syscall(SYS_gettid) % CGFUZZ_LOOK_SLOTS];
  *looks = is_empty ? *looks + 1 : 0;
  return result;
}

/* Returns where the thread has told the client that it waits for a socket, which spares that a look into /proc. */
static volatile pid_t *begin_wait(bool is_for_socket) {
  static volatile pid_t nowhere;
  if (cgfuzz_phase == CGFUZZ_WATCHING) return &nowhere;
  cgfuzz_unblock_own_signals();
  if (!is_for_socket) return &nowhere;
  const pid_t thread = (pid_t)syscall(SYS_gettid);
  cgfuzz_meeting->waiters[thread % CGFUZZ_LOOK_SLOTS] = thread;
  return &cgfuzz_meeting->waiters[thread % CGFUZZ_LOOK_SLOTS];
}

static void end_wait(volatile pid_t *waiter) {
  *waiter = 0;
  if (cgfuzz_phase == CGFUZZ_SERVING) cgfuzz_meeting->lull = 0;
}

#define WAIT_FOR(is_for_socket, call)                                                              \
  ({                                                                                               \
    void *place[6] = {[5] = place};                                                                \
    if (__builtin_setjmp(place)) cgfuzz_leave_program();                                           \
    volatile pid_t *const waiter = begin_wait(is_for_socket);                                      \
    way_out = place;                                                                               \
    const long waited = (call);                                                                    \
    way_out = NULL;                                                                                \
    end_wait(waiter);                                                                              \
    waited;                                                                                        \
  })
#define WAIT(call) WAIT_FOR(true, call)

static int note_ready(long ready) { return ready ? (int)ready : (int)note_result(0, true); }

static ssize_t note_received(int fd, long size) {
  if (size >= 0 && fd == cgfuzz_connection) cgfuzz_meeting->reader = size ? (pid_t)syscall(SYS_gettid) : -1;
  return size >= 0 && fd != cgfuzz_connection ? size : note_result(size, size < 0 && errno == EAGAIN);
}

/* ---- Waiting for one socket ---- */

NOINLINE static void cgfuzz_before_receive(int fd, int flags) {
  const int saved_errno = errno;
  const bool is_socket = cgfuzz_phase == CGFUZZ_WATCHING ? cgfuzz_is_real_listener(fd) : cgfuzz_stand_in_of(fd) != NULL;
  const bool blocks = is_socket && !(flags & MSG_DONTWAIT) && !(syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK);
  errno = saved_errno;
  if (is_socket) cgfuzz_before_wait(&(struct pollfd){fd, POLLIN, 0}, 1, blocks ? -1 : 0);
}

/* Returns whether the C library can do the rest. */
static inline bool prepare_receive(int fd, int flags) {
  if (is_plain()) return true;
  if (cgfuzz_has_listeners) cgfuzz_before_receive(fd, flags & MSG_ERRQUEUE ? MSG_DONTWAIT : flags);
  return cgfuzz_phase == CGFUZZ_WATCHING;
}

/* Any local user can connect to an abstract address, and only the client may be served. */
static bool is_from_client(int fd) {
  struct ucred peer = {0};
  syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
  return peer.pid == cgfuzz_meeting->client_process;
}

NOINLINE static int cgfuzz_accept_client(int listener, struct sockaddr *address, socklen_t *room, int flags) {
  const struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(listener);
  if (!socket) return cgfuzz_next.accept4(listener, address, room, flags);
  int fd;
  while ((fd = (int)WAIT(cgfuzz_next.accept4(listener, NULL, NULL, flags))) >= 0 && !is_from_client(fd)) syscall(SYS_close, fd);
  if (fd < 0) return (int)note_result(fd, errno == EAGAIN);
  cgfuzz_connection = fd;
  cgfuzz_tell_address(cgfuzz_client_address(socket), socket->family == AF_UNIX ? sizeof(sa_family_t) : socket->address_size, address, room);
  return fd;
}

int cgfuzz_own_accept(int fd, struct sockaddr *address, socklen_t *room) {
  return prepare_receive(fd, 0) ? cgfuzz_next.accept(fd, address, room) : cgfuzz_accept_client(fd, address, room, 0);
}
CGFUZZ_EXPORT_AS(accept);

int cgfuzz_own_accept4(int fd, struct sockaddr *address, socklen_t *room, int flags) {
  return prepare_receive(fd, 0) ? cgfuzz_next.accept4(fd, address, room, flags) : cgfuzz_accept_client(fd, address, room, flags);
}
CGFUZZ_EXPORT_AS(accept4);

NOINLINE static ssize_t cgfuzz_read_client(int fd, void *data, size_t size) {
  return note_received(fd, WAIT_FOR(fd == cgfuzz_connection, cgfuzz_next.read(fd, data, size)));
}

ssize_t cgfuzz_own_read(int fd, void *data, size_t size) {
  return prepare_receive(fd, 0) ? cgfuzz_next.read(fd, data, size) : cgfuzz_read_client(fd, data, size);
}
CGFUZZ_EXPORT_AS(read);

/* A stream tells no sender. */
static void tell_sender(const struct cgfuzz_stand_in *socket, struct sockaddr *from, socklen_t *room) {
  const socklen_t size = socket->type == SOCK_DGRAM ? cgfuzz_address_size(socket->family) : 0;
  cgfuzz_tell_address(socket->is_connected ? socket->peer : cgfuzz_client_address(socket), size, from, room);
}

NOINLINE static ssize_t cgfuzz_receive(int fd, void *data, size_t size, int flags, struct sockaddr *from, socklen_t *room) {
  if (flags & MSG_ERRQUEUE && cgfuzz_stand_in_of(fd)) return cgfuzz_refuse(EAGAIN);
  const struct cgfuzz_stand_in *socket = from ? cgfuzz_stand_in_of(fd) : NULL;
  const long got = WAIT(from && !socket ? cgfuzz_next.recvfrom(fd, data, size, flags, from, room) : cgfuzz_next.recv(fd, data, size, flags));
  if (got >= 0 && socket) tell_sender(socket, from, room);
  return note_received(fd, got);
}

ssize_t cgfuzz_own_recv(int fd, void *data, size_t size, int flags) {
  return prepare_receive(fd, flags) ? cgfuzz_next.recv(fd, data, size, flags) : cgfuzz_receive(fd, data, size, flags, NULL, NULL);
}
CGFUZZ_EXPORT_AS(recv);

ssize_t cgfuzz_own_recvfrom(int fd, void *data, size_t size, int flags, struct sockaddr *from, socklen_t *room) {
  if (prepare_receive(fd, flags)) return cgfuzz_next.recvfrom(fd, data, size, flags, from, room);
  return cgfuzz_receive(fd, data, size, flags, from, room);
}
CGFUZZ_EXPORT_AS(recvfrom);

NOINLINE static ssize_t cgfuzz_receive_message(int fd, struct msghdr *given, int flags) {
  const struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket || !given) return WAIT(cgfuzz_next.recvmsg(fd, given, flags));
  if (flags & MSG_ERRQUEUE) return cgfuzz_refuse(EAGAIN);
  struct msghdr message = *given;
  message.msg_name = NULL;
  const long got = WAIT(cgfuzz_next.recvmsg(fd, &message, flags));
  if (got < 0) return note_received(fd, got);
  if (socket->type == SOCK_DGRAM) cgfuzz_add_packet_details(socket, &message, given->msg_controllen);
  given->msg_controllen = message.msg_controllen;
  given->msg_flags = message.msg_flags;
  tell_sender(socket, given->msg_name, &given->msg_namelen);
  return note_received(fd, got);
}

ssize_t cgfuzz_own_recvmsg(int fd, struct msghdr *message, int flags) {
  return prepare_receive(fd, flags) ? cgfuzz_next.recvmsg(fd, message, flags) : cgfuzz_receive_message(fd, message, flags);
}
CGFUZZ_EXPORT_AS(recvmsg);

/* It returns as soon as it has one datagram, since the client sends no more until that has been dealt with. */
int cgfuzz_own_recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout) {
  if (prepare_receive(fd, flags)) return cgfuzz_next.recvmmsg(fd, messages, count, flags, timeout);
  for (unsigned i = 0; i < count; i++) {
    const ssize_t got = cgfuzz_receive_message(fd, &messages[i].msg_hdr, (flags & ~MSG_WAITFORONE) | (i ? MSG_DONTWAIT : 0));
    if (got < 0) return i ? (int)i : -1;
    messages[i].msg_len = (unsigned)got;
  }
  return (int)count;
}
CGFUZZ_EXPORT_AS(recvmmsg);

/* ---- Waiting for several ---- */

static int in_ms(const struct timespec *timeout) {
  if (!timeout) return -1;
  return timeout->tv_sec >= INT_MAX / 1000 - 1 ? INT_MAX / 2 : (int)(timeout->tv_sec * 1000 + (timeout->tv_nsec + 999999) / 1000000);
}

NOINLINE static int cgfuzz_poll_client(struct pollfd *fds, nfds_t count, int timeout) {
  if (cgfuzz_has_listeners) cgfuzz_before_wait(fds, count, timeout);
  return note_ready(WAIT(cgfuzz_next.poll(fds, count, timeout)));
}

int cgfuzz_own_poll(struct pollfd *fds, nfds_t count, int timeout) {
  return is_plain() || !count ? cgfuzz_next.poll(fds, count, timeout) : cgfuzz_poll_client(fds, count, timeout);
}
CGFUZZ_EXPORT_AS(poll);

NOINLINE static int cgfuzz_ppoll_client(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
  sigset_t copy = {0};
  if (cgfuzz_has_listeners) cgfuzz_before_wait(fds, count, in_ms(timeout));
  return note_ready(WAIT(cgfuzz_next.ppoll(fds, count, timeout, without_own_signals(mask, &copy))));
}

int cgfuzz_own_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
  return is_plain() || !count ? cgfuzz_next.ppoll(fds, count, timeout, mask) : cgfuzz_ppoll_client(fds, count, timeout, mask);
}
CGFUZZ_EXPORT_AS(ppoll);

NOINLINE static void cgfuzz_before_select(int limit, const fd_set *in, const fd_set *out, int timeout_ms) {
  struct pollfd fds[FD_SETSIZE];
  nfds_t count = 0;
  for (int fd = 0; fd < limit && fd < FD_SETSIZE; fd++) {
    const short events = (short)((in && FD_ISSET(fd, in) ? POLLIN : 0) | (out && FD_ISSET(fd, out) ? POLLOUT : 0));
    if (events) fds[count++] = (struct pollfd){fd, events, 0};
  }
  cgfuzz_before_wait(fds, count, timeout_ms);
}

NOINLINE static int cgfuzz_select_client(int limit, fd_set *in, fd_set *out, fd_set *errors, struct timeval *timeout) {
  if (cgfuzz_has_listeners)
    cgfuzz_before_select(limit, in, out, timeout ? in_ms(&(struct timespec){timeout->tv_sec, timeout->tv_usec * 1000}) : -1);
  return note_ready(WAIT(cgfuzz_next.select(limit, in, out, errors, timeout)));
}

int cgfuzz_own_select(int limit, fd_set *in, fd_set *out, fd_set *errors, struct timeval *timeout) {
  if (is_plain() || !limit) return cgfuzz_next.select(limit, in, out, errors, timeout);
  return cgfuzz_select_client(limit, in, out, errors, timeout);
}
CGFUZZ_EXPORT_AS(select);

NOINLINE static int cgfuzz_pselect_client(int limit, fd_set *in, fd_set *out, fd_set *errors, const struct timespec *timeout,
                                          const sigset_t *mask) {
  sigset_t copy = {0};
  if (cgfuzz_has_listeners) cgfuzz_before_select(limit, in, out, in_ms(timeout));
  return note_ready(WAIT(cgfuzz_next.pselect(limit, in, out, errors, timeout, without_own_signals(mask, &copy))));
}

int cgfuzz_own_pselect(int limit, fd_set *in, fd_set *out, fd_set *errors, const struct timespec *timeout, const sigset_t *mask) {
  if (is_plain() || !limit) return cgfuzz_next.pselect(limit, in, out, errors, timeout, mask);
  return cgfuzz_pselect_client(limit, in, out, errors, timeout, mask);
}
CGFUZZ_EXPORT_AS(pselect);

NOINLINE static int cgfuzz_epoll_client(int epoll, struct epoll_event *events, int count, int timeout, const sigset_t *mask) {
  sigset_t copy = {0};
  if (cgfuzz_has_listeners) cgfuzz_before_wait(&(struct pollfd){epoll, POLLIN, 0}, 1, timeout);
  cgfuzz_note_epoll(epoll);
  return note_ready(WAIT(cgfuzz_next.epoll_pwait(epoll, events, count, timeout, without_own_signals(mask, &copy))));
}

int cgfuzz_own_epoll_wait(int epoll, struct epoll_event *events, int count, int timeout) {
  return is_plain() ? cgfuzz_next.epoll_wait(epoll, events, count, timeout) : cgfuzz_epoll_client(epoll, events, count, timeout, NULL);
}
CGFUZZ_EXPORT_AS(epoll_wait);

int cgfuzz_own_epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout, const sigset_t *mask) {
  if (is_plain()) return cgfuzz_next.epoll_pwait(epoll, events, count, timeout, mask);
  return cgfuzz_epoll_client(epoll, events, count, timeout, mask);
}
CGFUZZ_EXPORT_AS(epoll_pwait);

/* The C library has it only from 2.35 on. */
static int cgfuzz_own_epoll_pwait2(int epoll, struct epoll_event *events, int count, const struct timespec *timeout, const sigset_t *mask) {
  if (is_plain()) return (int)syscall(SYS_epoll_pwait2, epoll, events, count, timeout, mask, sizeof own_signals);
  return cgfuzz_epoll_client(epoll, events, count, in_ms(timeout), mask);
}
CGFUZZ_EXPORT_AS(epoll_pwait2);

/* ---- What _FORTIFY_SOURCE calls. The C library's would go past the functions above. ---- */

CGFUZZ_EXPORT _Noreturn void __chk_fail(void);

static ssize_t cgfuzz_own___read_chk(int fd, void *data, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return cgfuzz_own_read(fd, data, size);
}
CGFUZZ_EXPORT_AS(__read_chk);

static ssize_t cgfuzz_own___recv_chk(int fd, void *data, size_t size, size_t room, int flags) {
  if (size > room) __chk_fail();
  return cgfuzz_own_recv(fd, data, size, flags);
}
CGFUZZ_EXPORT_AS(__recv_chk);

static ssize_t cgfuzz_own___recvfrom_chk(int fd, void *data, size_t size, size_t room, int flags, struct sockaddr *from, socklen_t *from_room) {
  if (size > room) __chk_fail();
  return cgfuzz_own_recvfrom(fd, data, size, flags, from, from_room);
}
CGFUZZ_EXPORT_AS(__recvfrom_chk);

static int cgfuzz_own___poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room) {
  if (count > room / sizeof *fds) __chk_fail();
  return cgfuzz_own_poll(fds, count, timeout);
}
CGFUZZ_EXPORT_AS(__poll_chk);

static int cgfuzz_own___ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask, size_t room) {
  if (count > room / sizeof *fds) __chk_fail();
  return cgfuzz_own_ppoll(fds, count, timeout, mask);
}
CGFUZZ_EXPORT_AS(__ppoll_chk);
