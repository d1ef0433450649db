/* Tells which of a server's sockets a client can reach, and notices the first wait on the wanted one. */
#include "socket.h"

#include <fcntl.h>
#include <sys/prctl.h>

enum {
  SEARCHED_FDS = 1024,
  MAX_NESTING = 2,
  MAX_BUSY_WAITS = 1000, /* a loop that always has something ready is waiting for a client all the same */
};

/* Empty for any, or else a start of a listener's kind, a colon, and its port or the end of its path. */
const char *cgfuzz_wanted_listener = "";
bool cgfuzz_has_listeners;

static bool is_listener(const struct cgfuzz_stand_in *socket) {
  if (socket->type != SOCK_DGRAM) return socket->is_listening;
  return socket->is_bound && !socket->is_connected && !(socket->asked_for_any_port && socket->has_sent);
}

/* As in tcp4:21, udp6:53 or unix:/run/a.sock. */
void cgfuzz_describe_listener(const struct cgfuzz_stand_in *socket, char *text) {
  if (socket->family == AF_UNIX) {
    const char *path = socket->address.local.sun_path;
    cgfuzz_put_text(cgfuzz_put_text(text, *path ? "unix:" : "unix:@"), path + !*path);
    return;
  }
  text = cgfuzz_put_text(text, socket->type == SOCK_DGRAM ? "udp" : "tcp");
  text = cgfuzz_put_text(text, socket->family == AF_INET ? "4:" : "6:");
  cgfuzz_put_number(text, socket->asked_for_any_port ? 0 : ntohs(socket->address.v4.sin_port));
}

void cgfuzz_note_listener(const struct cgfuzz_stand_in *socket) {
  volatile struct cgfuzz_meeting *meeting = cgfuzz_meeting;
  char text[CGFUZZ_LISTENER_TEXT];
  if (!is_listener(socket) || meeting->is_connected) return;
  cgfuzz_has_listeners = true;
  cgfuzz_describe_listener(socket, text);
  for (uint32_t i = 0; i < meeting->listener_count && i < CGFUZZ_MAX_LISTENERS; i++)
    if (cgfuzz_is_same_text((const char *)meeting->listeners[i], text)) return;
  const uint32_t place = __atomic_fetch_add(&meeting->listener_count, 1, __ATOMIC_RELAXED);
  if (place < CGFUZZ_MAX_LISTENERS) cgfuzz_put_text((char *)meeting->listeners[place], text);
}

static bool is_wanted(const struct cgfuzz_stand_in *socket) {
  char text[CGFUZZ_LISTENER_TEXT];
  const char *wanted = cgfuzz_wanted_listener, *own = text;
  if (!*wanted) return true;
  cgfuzz_describe_listener(socket, text);
  for (; *wanted && *wanted != ':'; wanted++, own++)
    if (*wanted != *own) return false;
  if (!*wanted || !*++wanted) return true;
  for (own = cgfuzz_after_text(text, ":"); own; own = cgfuzz_after_text(own, "/"))
    if (cgfuzz_is_same_text(own, wanted)) return true;
  return false;
}

/* Returns false if the kernel's list cannot be read. Any other descriptor than an epoll set has no members. */
bool cgfuzz_for_each_in_epoll(int epoll, void (*visit)(int, struct epoll_event, void *), void *argument) {
  char path[48], text[1024];
  cgfuzz_put_number(cgfuzz_put_text(path, "/proc/self/fdinfo/"), (uint64_t)epoll);
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  size_t held = 0;
  for (long got; (got = syscall(SYS_read, file, text + held, sizeof text - 1 - held)) > 0;) {
    held += (size_t)got;
    text[held] = 0;
    const char *line = text;
    for (const char *next; (next = cgfuzz_after_text(line, "\n")); line = next) {
      const char *fd = cgfuzz_after_prefix(line, "tfd:");
      if (!fd) continue;
      const char *events = cgfuzz_after_text(fd, "events:"), *data = cgfuzz_after_text(fd, "data:");
      const struct epoll_event event = {(uint32_t)cgfuzz_take_number(&events, 16), {.u64 = cgfuzz_take_number(&data, 16)}};
      visit((int)cgfuzz_take_number(&fd, 10), event, argument);
    }
    held -= (size_t)(line - text);
    cgfuzz_copy(text, line, held);
  }
  syscall(SYS_close, file);
  return true;
}

struct search {
  int fd, nesting;
  const struct cgfuzz_stand_in *socket;
  bool has_other;
};

/* The socket that the program made first is most likely its main one. One that it may only ask others from comes last. */
static bool is_better(const struct cgfuzz_stand_in *one, const struct cgfuzz_stand_in *other) {
  if (!other) return true;
  return one->asked_for_any_port == other->asked_for_any_port ? one < other : other->asked_for_any_port;
}

static bool consider_socket(int fd, struct search *search) {
  if (cgfuzz_phase == CGFUZZ_WATCHING) {
    if (cgfuzz_is_real_listener(fd)) search->fd = fd;
    return search->fd == fd;
  }
  const struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket || !is_listener(socket)) return socket;
  if (!is_wanted(socket)) {
    search->has_other = true;
  } else if (is_better(socket, search->socket)) {
    search->socket = socket;
    search->fd = fd;
  }
  return true;
}

/* No epoll set holds a new socket, and any other descriptor gives another error. */
static bool is_epoll(int fd) {
  const long stranger = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool is_set = syscall(SYS_epoll_ctl, fd, EPOLL_CTL_DEL, stranger, NULL) != 0 && errno == ENOENT;
  syscall(SYS_close, stranger);
  return is_set;
}

static void consider(int fd, struct epoll_event event, void *argument) {
  struct search *search = argument;
  if (fd < 0 || !(event.events & (EPOLLIN | EPOLLRDNORM)) || consider_socket(fd, search) || search->nesting == MAX_NESTING) return;
  search->nesting++;
  /* After `chroot` there is no /proc, and an epoll set is taken to hold every listener. */
  if (!cgfuzz_for_each_in_epoll(fd, consider, search) && is_epoll(fd))
    for (int other = 0; other < SEARCHED_FDS; other++) consider_socket(other, search);
  search->nesting--;
}

/* Called before the program waits for these descriptors, or looks whether they are ready. A timeout below 0 is none. */
void cgfuzz_before_wait(struct pollfd *fds, nfds_t count, int timeout_ms) {
  static unsigned busy_waits;
  const int saved_errno = errno;
  struct search search = {.fd = -1};
  if (cgfuzz_phase == CGFUZZ_SERVING) {
    if (timeout_ms) cgfuzz_announce_lull(fds, count);
    errno = saved_errno;
    return;
  }
  /* A change of user has closed the process's own files in /proc, and the leak check needs them too. */
  if (cgfuzz_phase == CGFUZZ_STARTING) syscall(SYS_prctl, PR_SET_DUMPABLE, 1L, 0L, 0L, 0L);
  for (nfds_t i = 0; i < count; i++) consider(fds[i].fd, (struct epoll_event){.events = (uint16_t)fds[i].events}, &search);
  if (search.fd < 0) {
    if (search.has_other) cgfuzz_meeting->has_waited_elsewhere = true;
  } else if (cgfuzz_phase == CGFUZZ_WATCHING) {
    cgfuzz_end_if_idle(fds, count, timeout_ms);
  } else if (syscall(SYS_ppoll, fds, count, &(struct timespec){0}, NULL, 0L) <= 0 || ++busy_waits > MAX_BUSY_WAITS) {
    /* Whatever was ready has been start-up's own work, such as an event that it has sent itself. */
    cgfuzz_meet_client(search.fd);
  }
  errno = saved_errno;
}
