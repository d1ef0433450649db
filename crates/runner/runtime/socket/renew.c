/* A fork shares the kernel's objects. What one input does to the listener, an epoll set, an eventfd or a pipe to
   itself would be met by the next, so each child replaces or resets them. */
#include "socket.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { MAX_OBJECTS = 1024, MAX_MEMBERS = 4096, BACKLOG = 16 };

static struct object {
  enum { LISTENER, EPOLL, EVENT_COUNTER, EMPTY_QUEUE, READ_FILE } kind;
  int fd, fd_flags, status_flags;
  uint64_t value; /* a counter's, or a file's offset */
} objects[MAX_OBJECTS];
static struct member {
  int epoll, fd;
  struct epoll_event event;
} members[MAX_MEMBERS];
static size_t object_count, member_count;
static const struct cgfuzz_stand_in *listener;
static bool is_complete;

static void add_member(int fd, struct epoll_event event, void *epoll) {
  if (member_count == MAX_MEMBERS) is_complete = false;
  else members[member_count++] = (struct member){*(int *)epoll, fd, event};
}

static int queued_bytes(int fd) {
  int queued = 0;
  return syscall(SYS_ioctl, fd, FIONREAD, &queued) == 0 ? queued : -1;
}

static bool is_unnamed_socket(int fd) {
  union cgfuzz_address address;
  socklen_t size = sizeof address;
  return syscall(SYS_getpeername, fd, &address, &size) == 0 && size == sizeof(sa_family_t);
}

/* Fills in the kind and the value, and returns whether the object needs care. */
static bool classify(struct object *object) {
  char path[48], text[512];
  struct stat file;
  const int fd = object->fd, access = object->status_flags & O_ACCMODE;
  if (syscall(SYS_fstat, fd, &file) != 0) return false;
  if (cgfuzz_stand_in_of(fd) == listener) return object->kind = LISTENER, true;
  if (S_ISREG(file.st_mode) && access == O_RDONLY) {
    object->kind = READ_FILE;
    object->value = (uint64_t)syscall(SYS_lseek, fd, 0L, SEEK_CUR);
    return true;
  }
  if (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode)) {
    object->kind = EMPTY_QUEUE;
    return (S_ISFIFO(file.st_mode) ? access == O_RDONLY : is_unnamed_socket(fd)) && queued_bytes(fd) == 0;
  }
  cgfuzz_put_number(cgfuzz_put_text(path, "/proc/self/fd/"), (uint64_t)fd);
  const long size = syscall(SYS_readlinkat, AT_FDCWD, path, text, sizeof text - 1);
  text[size < 0 ? 0 : size] = 0;
  if (cgfuzz_is_same_text(text, "anon_inode:[eventpoll]")) {
    object->kind = EPOLL;
    is_complete &= cgfuzz_for_each_in_epoll(fd, add_member, &object->fd);
    return true;
  }
  if (!cgfuzz_is_same_text(text, "anon_inode:[eventfd]")) return false;
  cgfuzz_put_number(cgfuzz_put_text(path, "/proc/self/fdinfo/"), (uint64_t)fd);
  is_complete &= cgfuzz_read_text(path, text, sizeof text);
  object->kind = EVENT_COUNTER;
  object->value = cgfuzz_take_number(&(const char *){cgfuzz_after_text(text, "eventfd-count:")}, 16);
  return true;
}

static void add_object(int fd, void *unused) {
  (void)unused;
  struct object object = {.fd = fd, .fd_flags = (int)syscall(SYS_fcntl, fd, F_GETFD), .status_flags = (int)syscall(SYS_fcntl, fd, F_GETFL)};
  if ((fd >= CGFUZZ_CHANNEL_FD && fd <= CGFUZZ_USER_STDERR_FD) || !classify(&object)) return;
  if (object_count == MAX_OBJECTS) is_complete = false;
  else objects[object_count++] = object;
}

/* Returns false if a child could not be given all that it needs. */
bool cgfuzz_list_shared_objects(int listener_fd) {
  listener = cgfuzz_stand_in_of(listener_fd);
  is_complete = true;
  return cgfuzz_for_each_number_in("/proc/self/fd", add_object, NULL) && is_complete;
}

static void replace(const struct object *object, long fresh) {
  if (fresh < 0 || syscall(SYS_dup3, fresh, object->fd, object->fd_flags & FD_CLOEXEC ? O_CLOEXEC : 0) < 0)
    cgfuzz_fail("cannot renew one of the server's descriptors");
  if (object->status_flags & O_NONBLOCK) syscall(SYS_fcntl, object->fd, F_SETFL, O_NONBLOCK);
}

static bool is_readable(int fd) {
  struct pollfd wanted = {fd, POLLIN, 0};
  return syscall(SYS_ppoll, &wanted, 1L, &(struct timespec){0}, NULL, 0L) == 1 && wanted.revents & POLLIN;
}

static void drain(int fd) {
  static uint64_t spill[64];
  while (is_readable(fd) && syscall(SYS_read, fd, spill, sizeof spill) > 0) continue;
}

static long new_listener(struct cgfuzz_name *name) {
  const long fd = syscall(SYS_socket, AF_UNIX, listener->type | SOCK_CLOEXEC, 0);
  if (fd < 0 || cgfuzz_bind_to_new_name((int)fd, listener, name) != 0) return -1;
  if (listener->type != SOCK_DGRAM) return syscall(SYS_listen, fd, BACKLOG) == 0 ? fd : -1;
  cgfuzz_aim((int)fd, &cgfuzz_meeting->client);
  return fd;
}

void cgfuzz_renew_shared_objects(struct cgfuzz_name *name) {
  const long fresh_listener = new_listener(name);
  for (const struct object *object = objects; object < objects + object_count; object++) {
    if (object->kind == LISTENER) {
      replace(object, fresh_listener);
    } else if (object->kind == EPOLL) {
      const long fresh = syscall(SYS_epoll_create1, EPOLL_CLOEXEC);
      replace(object, fresh);
      syscall(SYS_close, fresh);
    } else if (object->kind == READ_FILE) {
      syscall(SYS_lseek, object->fd, object->value, SEEK_SET);
    } else {
      drain(object->fd);
      if (object->value) syscall(SYS_write, object->fd, &object->value, sizeof object->value);
    }
  }
  syscall(SYS_close, fresh_listener);
  for (const struct member *member = members; member < members + member_count; member++)
    syscall(SYS_epoll_ctl, member->epoll, EPOLL_CTL_ADD, member->fd, &member->event);
}
