/* What the parts of `--input socket` share. docs/architecture.md has the design.

   The program gets a Unix socket, a stand-in, for each network socket that it asks for. A process of ours is its
   client. The C library's string functions are avoided here, since a sanitizer would check or log their operands. */
#ifndef CGFUZZ_SOCKET_H
#define CGFUZZ_SOCKET_H

#include "runtime.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

enum {
  CGFUZZ_FINISH_SIGNAL = 60, /* the client tells a process that the input is over */
  CGFUZZ_KEPT_OPTIONS = 12,
  CGFUZZ_LOOK_SLOTS = 256,
};

/* What the functions that the runtime stands in front of do in this process. */
extern enum cgfuzz_phase {
  CGFUZZ_PASSING,  /* nothing of their own */
  CGFUZZ_WATCHING, /* the input comes in another way, and the sockets are real; see unasked.c */
  CGFUZZ_STARTING, /* the server has not yet waited for a client */
  CGFUZZ_SERVING,  /* an input is running */
} cgfuzz_phase;

union cgfuzz_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  struct sockaddr_un local;
};

/* A stand-in's real address, which is abstract and so is no file. An accepted socket has that of its listener. */
struct cgfuzz_name {
  sa_family_t family;
  char mark[8], slot[4], unique[16];
};

/* What the program believes a socket to be. */
struct cgfuzz_stand_in {
  int family, type;
  bool is_bound, is_listening, is_connected, has_sent, asked_for_any_port;
  union cgfuzz_address address, peer;
  socklen_t address_size;
  struct cgfuzz_option {
    int level, name, value;
  } options[CGFUZZ_KEPT_OPTIONS];
};

/* Shared by the client and all of the server's processes. */
extern volatile struct cgfuzz_meeting {
  uint32_t events; /* a futex that wakes the client */
  pid_t client_process, first_to_wait;
  uint32_t has_waited_elsewhere; /* on a listener that is not the wanted one */
  struct cgfuzz_name client, sink; /* where datagrams go: to the client, or nowhere */
  uint32_t listener_count;
  char listeners[CGFUZZ_MAX_LISTENERS][CGFUZZ_LISTENER_TEXT];

  /* The running input, which `turn` counts. */
  uint32_t turn;
  pid_t server;
  struct cgfuzz_name listener;
  int type;
  char chosen[CGFUZZ_LISTENER_TEXT];
  uint32_t is_connected, is_finishing, has_pile;
  uint32_t lull; /* while a server of one thread waits and has nothing ready: a number for that wait. Otherwise 0 */
  pid_t reader;                      /* the thread that last got a message; -1 once it has met their end, 0 if unknown */
  uint32_t looks[CGFUZZ_LOOK_SLOTS]; /* by thread: how often in a row it has looked for the client in vain */
  pid_t waiters[CGFUZZ_LOOK_SLOTS];  /* by thread: its id, while it is known to wait for a socket */
} *cgfuzz_meeting;

static inline void cgfuzz_copy(volatile void *to, const volatile void *from, size_t size) {
  for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const volatile char *)from)[i];
}

static inline int cgfuzz_refuse(int error) {
  errno = error;
  return -1;
}

static inline pid_t cgfuzz_own_pid(void) { return (pid_t)syscall(SYS_getpid); }

/* next.c: the definitions that the program would have got without ours. */
#define CGFUZZ_SOCKET_FUNCTIONS(X)                                                                 \
  X(6, int, socket, (int, int, int))                                                               \
  X(4, int, bind, (int, const struct sockaddr *, socklen_t))                                       \
  X(6, int, listen, (int, int))                                                                    \
  X(7, int, connect, (int, const struct sockaddr *, socklen_t))                                    \
  X(6, int, accept, (int, struct sockaddr *, socklen_t *))                                         \
  X(7, int, accept4, (int, struct sockaddr *, socklen_t *, int))                                   \
  X(11, int, getsockname, (int, struct sockaddr *, socklen_t *))                                   \
  X(11, int, getpeername, (int, struct sockaddr *, socklen_t *))                                   \
  X(10, int, setsockopt, (int, int, int, const void *, socklen_t))                                 \
  X(10, int, getsockopt, (int, int, int, void *, socklen_t *))                                     \
  X(5, int, ioctl, (int, unsigned long, void *))                                                   \
  X(6, ssize_t, sendto, (int, const void *, size_t, int, const struct sockaddr *, socklen_t))      \
  X(7, ssize_t, sendmsg, (int, const struct msghdr *, int))                                        \
  X(8, int, sendmmsg, (int, struct mmsghdr *, unsigned, int))                                      \
  X(4, ssize_t, read, (int, void *, size_t))                                                       \
  X(4, ssize_t, recv, (int, void *, size_t, int))                                                  \
  X(8, ssize_t, recvfrom, (int, void *, size_t, int, struct sockaddr *, socklen_t *))              \
  X(7, ssize_t, recvmsg, (int, struct msghdr *, int))                                              \
  X(8, int, recvmmsg, (int, struct mmsghdr *, unsigned, int, struct timespec *))                   \
  X(4, int, poll, (struct pollfd *, nfds_t, int))                                                  \
  X(5, int, ppoll, (struct pollfd *, nfds_t, const struct timespec *, const sigset_t *))           \
  X(6, int, select, (int, fd_set *, fd_set *, fd_set *, struct timeval *))                         \
  X(7, int, pselect, (int, fd_set *, fd_set *, fd_set *, const struct timespec *, const sigset_t *)) \
  X(10, int, epoll_wait, (int, struct epoll_event *, int, int))                                    \
  X(11, int, epoll_pwait, (int, struct epoll_event *, int, int, const sigset_t *))                 \
  X(4, int, open, (const char *, int, mode_t))                                                     \
  X(6, int, open64, (const char *, int, mode_t))                                                   \
  X(5, FILE *, fopen, (const char *, const char *))                                                \
  X(7, FILE *, fopen64, (const char *, const char *))                                              \
  X(6, int, unlink, (const char *))                                                                \
  X(6, int, remove, (const char *))                                                                \
  X(5, int, chmod, (const char *, mode_t))                                                         \
  X(5, int, chown, (const char *, uid_t, gid_t))
#define CGFUZZ_NEXT_FIELD(length, result, name, parameters) result(*name) parameters;
#define CGFUZZ_OWN_FUNCTION(length, result, name, parameters) result cgfuzz_own_##name parameters;
extern struct cgfuzz_next { CGFUZZ_SOCKET_FUNCTIONS(CGFUZZ_NEXT_FIELD) } cgfuzz_next;
CGFUZZ_SOCKET_FUNCTIONS(CGFUZZ_OWN_FUNCTION)
void cgfuzz_find_next_functions(void);
void cgfuzz_get_behind_sanitizer(void);

/* Gives one of ours the C library's name too. It is weak, so a program that defines the name still links. */
#define CGFUZZ_EXPORT_AS(name) \
  CGFUZZ_EXPORT extern __typeof__(cgfuzz_own_##name) cgfuzz_as_##name __asm__(#name) __attribute__((weak, alias("cgfuzz_own_" #name)))

/* stand_ins.c. A lookup gives NULL for any other descriptor. */
int cgfuzz_bind_to_new_name(int fd, const struct cgfuzz_stand_in *socket, struct cgfuzz_name *name);
struct cgfuzz_stand_in *cgfuzz_make_stand_in(int fd, int family, int type);
struct cgfuzz_stand_in *cgfuzz_stand_in_of(int fd);
struct cgfuzz_stand_in *cgfuzz_network_stand_in_of(int fd);
void cgfuzz_keep_stand_ins(void);
bool cgfuzz_is_bound_path(const char *path);
void cgfuzz_aim(int fd, const volatile struct cgfuzz_name *name);
void cgfuzz_give_any_port(struct cgfuzz_stand_in *socket);
socklen_t cgfuzz_address_size(int family);
union cgfuzz_address cgfuzz_local_address(const struct cgfuzz_stand_in *socket);
union cgfuzz_address cgfuzz_client_address(const struct cgfuzz_stand_in *socket);
bool cgfuzz_is_client_address(const struct cgfuzz_stand_in *socket, const struct sockaddr *address, socklen_t size);
void cgfuzz_tell_address(union cgfuzz_address address, socklen_t size, struct sockaddr *to, socklen_t *room);

/* socket_options.c */
void cgfuzz_add_packet_details(const struct cgfuzz_stand_in *socket, struct msghdr *message, size_t room);

/* listeners.c */
extern const char *cgfuzz_wanted_listener;
extern bool cgfuzz_has_listeners;
void cgfuzz_describe_listener(const struct cgfuzz_stand_in *socket, char *text);
void cgfuzz_note_listener(const struct cgfuzz_stand_in *socket);
bool cgfuzz_for_each_in_epoll(int epoll, void (*visit)(int fd, struct epoll_event, void *argument), void *argument);
void cgfuzz_before_wait(struct pollfd *fds, nfds_t count, int timeout_ms);

/* unasked.c */
extern bool cgfuzz_stops_at_bind;
void cgfuzz_watch_for_sockets(void);
void cgfuzz_watch_bind(const struct sockaddr *address);
void cgfuzz_watch_listen(void);
void cgfuzz_watch_outgoing(void);
bool cgfuzz_is_real_listener(int fd);
void cgfuzz_end_if_idle(struct pollfd *fds, nfds_t count, int timeout_ms);

/* waits.c */
extern int cgfuzz_connection; /* the descriptor that gets the messages, or -1 */
void cgfuzz_unblock_own_signals(void);
void cgfuzz_leave_wait(void);

/* renew.c */
bool cgfuzz_list_shared_objects(int listener);
void cgfuzz_renew_shared_objects(struct cgfuzz_name *listener);

/* turn.c: the server's side of one input. */
void cgfuzz_prepare_turns(void);
void cgfuzz_meet_client(int listener);
void cgfuzz_note_epoll(int epoll);
void cgfuzz_announce_lull(struct pollfd *fds, nfds_t count);
_Noreturn void cgfuzz_leave_program(void);

/* tasks.c: whether the server has anything left to do. */
enum cgfuzz_activity { CGFUZZ_IDLE, CGFUZZ_BUSY, CGFUZZ_GONE };
/* Which of the threads that are asleep still count as busy. One that waits to print always does. */
enum cgfuzz_scrutiny {
  CGFUZZ_ONLY_OUTPUT,
  CGFUZZ_BEFORE_INPUT,     /* the same, and those that sleep now are noted as background threads */
  CGFUZZ_AFTER_CLOSE,      /* also one that waits for a mutex, or for a short time */
  CGFUZZ_BETWEEN_MESSAGES, /* also the one that has read the last message, if it waits for time to pass */
  CGFUZZ_WHILE_OPEN,       /* any that may yet deal with the client */
};
void cgfuzz_watch_tasks(pid_t server);
void cgfuzz_forget_looks(void);
void cgfuzz_assume_lone_server(void);
enum cgfuzz_activity cgfuzz_examine_tasks(enum cgfuzz_scrutiny scrutiny, pid_t *busy);
bool cgfuzz_is_alone(void);
bool cgfuzz_is_gone(pid_t process);
bool cgfuzz_signal_descendants(void);
bool cgfuzz_signal_server(void);
void cgfuzz_kill_descendants(void);

/* client.c */
void cgfuzz_open_client(void);
void cgfuzz_close_client(void);
void cgfuzz_pause(unsigned *rounds);
void cgfuzz_talk(const uint8_t *data, size_t size);

/* supervisor.c */
void cgfuzz_decide_on_sockets(void);

static inline bool cgfuzz_passes(void) {
  if (__builtin_expect(!cgfuzz_next.read, 0)) cgfuzz_find_next_functions();
  return __builtin_expect(cgfuzz_phase == CGFUZZ_PASSING, 1);
}

static inline bool cgfuzz_has_stand_ins(void) { return !cgfuzz_passes() && cgfuzz_phase != CGFUZZ_WATCHING; }

#pragma GCC visibility pop

#endif
