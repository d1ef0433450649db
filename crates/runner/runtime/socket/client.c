/* The client. It sends each message once the server is idle, reads the replies, and then tells the server that the
   input is over. It runs in a process of its own, so the server's heap, threads and descriptors are as without it. */
#include "socket.h"

#include <linux/filter.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum {
  MAX_DATAGRAM = 65507,
  MAX_REPLIES = 32 << 20, /* a server that sends more is left to block, since it may never stop */
  YIELDS = 64,            /* the server is first given the processor this often, and only then time */
  MORE_YIELDS = 3,
  MOST_SIGNAL_TRIES = YIELDS + 8,
  UNREAD_US = 20000,      /* how long an idle server may leave a message unread, as one that polls on a timer does */
};

static int datagrams = -1, sink = -1;

static struct conversation {
  uint32_t turn;
  pid_t server, pointed_at;
  int fd;
  bool is_stream, is_closed, has_hung_up, has_had_lull, is_over, keeps_log;
  uint32_t old_lull; /* the server's wait when the client last acted */
  size_t received;
  struct cgfuzz_name peer; /* of datagrams: the socket that answered last, since TFTP goes on from a new one */
  volatile struct cgfuzz_passage *last;
} talk;

static volatile struct cgfuzz_exchange *exchange(void) { return CGFUZZ_AREA(struct cgfuzz_exchange, CGFUZZ_EXCHANGE); }

static int open_named(volatile struct cgfuzz_name *shared) {
  struct cgfuzz_name name;
  const int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0 || cgfuzz_bind_to_new_name(fd, NULL, &name) != 0) cgfuzz_fail("cannot make the client's socket");
  cgfuzz_copy(shared, &name, sizeof name);
  return fd;
}

void cgfuzz_open_client(void) {
  static struct sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  char text[8];
  if (!cgfuzz_read_text("/proc/thread-self/children", text, sizeof text))
    cgfuzz_fail("--input socket needs /proc/thread-self/children, to tell when the server is idle");
  datagrams = open_named(&cgfuzz_meeting->client);
  sink = open_named(&cgfuzz_meeting->sink);
  syscall(SYS_setsockopt, sink, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop_all}, sizeof(struct sock_fprog));
}

void cgfuzz_close_client(void) {
  syscall(SYS_close, datagrams);
  syscall(SYS_close, sink);
}

/* ---- The log of the exchange ---- */

static void record(enum cgfuzz_passage_kind kind, const uint8_t *bytes, size_t size) {
  if (!talk.keeps_log) return;
  volatile struct cgfuzz_exchange *log = exchange();
  const bool goes_on = talk.is_stream && kind == CGFUZZ_FROM_SERVER && talk.last && talk.last->kind == kind;
  if (!goes_on) {
    const uint32_t place = log->passage_count++;
    talk.last = place < CGFUZZ_MAX_PASSAGES ? &log->passages[place] : NULL;
    if (!talk.last) return;
    talk.last->kind = kind;
    talk.last->size = 0;
  }
  const size_t held = talk.last->size, room = held < CGFUZZ_PASSAGE_BYTES ? CGFUZZ_PASSAGE_BYTES - held : 0;
  if (room) cgfuzz_copy(talk.last->bytes + held, bytes, size < room ? size : room);
  talk.last->size += (uint32_t)size;
}

static void publish_listeners(void) {
  volatile struct cgfuzz_exchange *log = exchange();
  const uint32_t count = cgfuzz_meeting->listener_count < CGFUZZ_MAX_LISTENERS ? cgfuzz_meeting->listener_count : CGFUZZ_MAX_LISTENERS;
  cgfuzz_copy(log->chosen, cgfuzz_meeting->chosen, sizeof log->chosen);
  cgfuzz_copy(log->listeners, cgfuzz_meeting->listeners, count * sizeof *log->listeners);
  log->listener_count = count;
}

/* ---- Waiting ---- */

/* Returns whether anything came. */
static bool take_replies(void) {
  static uint8_t reply[1 << 16];
  bool has_news = false;
  while (!talk.is_closed && talk.received < MAX_REPLIES) {
    struct cgfuzz_name from;
    socklen_t from_size = sizeof from;
    const long size = syscall(SYS_recvfrom, talk.fd, reply, sizeof reply, MSG_DONTWAIT, &from, &from_size);
    if (size < 0 && (errno == EAGAIN || errno == EINTR || talk.fd == datagrams)) break;
    has_news = true;
    talk.is_closed = size <= 0 && talk.fd != datagrams;
    if (talk.is_closed) break;
    if (talk.fd == datagrams && from_size == sizeof from) talk.peer = from;
    talk.received += (size_t)size + 1;
    record(CGFUZZ_FROM_SERVER, reply, (size_t)size);
  }
  return has_news;
}

void cgfuzz_pause(unsigned *rounds) {
  if (++*rounds <= YIELDS) return (void)syscall(SYS_sched_yield);
  const unsigned doublings = (*rounds - YIELDS) / 4;
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = doublings < 5 ? 50000L << doublings : 2000000L}, NULL);
}

/* cgfuzz asks `control->child` for its stack when the input hangs. That must be the thread which is at work. */
static void point_at(pid_t thread) {
  if (cgfuzz_control && thread != talk.pointed_at &&
      __sync_bool_compare_and_swap(&cgfuzz_control->child, (uint32_t)talk.pointed_at, (uint32_t)thread))
    talk.pointed_at = thread;
}

static bool has_ended(void) {
  return talk.is_over |= cgfuzz_meeting->turn != talk.turn || cgfuzz_meeting->is_finishing;
}

static bool has_crashed(void) { return cgfuzz_control && cgfuzz_control->has_crashed; }

/* Called just before the client does something that the server has yet to notice. */
static void begin_action(void) { talk.old_lull = cgfuzz_meeting->lull; }

static bool has_unread_bytes(void) {
  int queued = 0;
  return syscall(SYS_ioctl, talk.fd, SIOCOUTQ, &queued) == 0 && queued > 0;
}

/* A timer may have begun a new wait just before the client acted, so the action must also be seen to have arrived. */
static bool has_announced_lull(void) {
  const uint32_t lull = cgfuzz_meeting->lull;
  if (!lull || lull == talk.old_lull || talk.fd < 0) return false;
  take_replies();
  return (talk.is_closed || !(talk.has_hung_up || has_unread_bytes())) && cgfuzz_meeting->lull == lull;
}

/* Returns false if the server has ended instead. */
static bool await_idle(enum cgfuzz_scrutiny scrutiny) {
  for (unsigned rounds = 0; !has_ended();) {
    pid_t busy = talk.server;
    if (!has_announced_lull()) cgfuzz_pause(&rounds);
    /* One yield is often too few, and another costs less than a look into /proc. */
    for (int more = 0; talk.has_had_lull && more < MORE_YIELDS && !has_announced_lull(); more++) syscall(SYS_sched_yield);
    if (has_announced_lull()) {
      talk.has_had_lull = true;
      cgfuzz_assume_lone_server();
      break;
    }
    if (talk.fd >= 0 && take_replies() && rounds > YIELDS) rounds = YIELDS;
    if (scrutiny > CGFUZZ_AFTER_CLOSE && talk.is_closed) scrutiny = CGFUZZ_AFTER_CLOSE;
    const enum cgfuzz_activity activity = cgfuzz_examine_tasks(has_crashed() ? CGFUZZ_ONLY_OUTPUT : scrutiny, &busy);
    talk.is_over = activity == CGFUZZ_GONE;
    /* A server that was blocked on a full buffer goes on now. */
    if (activity == CGFUZZ_IDLE && !(talk.fd >= 0 && take_replies())) break;
    if (activity == CGFUZZ_BUSY && rounds >= YIELDS) point_at(busy);
  }
  point_at(talk.server);
  return !has_ended();
}

static bool may_go_on(void) { return !has_ended() && !has_crashed(); }

/* Returns false if the server reads no more. */
static bool await_reading(void) {
  cgfuzz_forget_looks();
  if (!await_idle(CGFUZZ_BETWEEN_MESSAGES)) return false;
  uint64_t deadline = 0;
  while (has_unread_bytes()) {
    if (!await_idle(CGFUZZ_WHILE_OPEN) || has_crashed()) return false;
    if (!deadline) deadline = cgfuzz_now_us() + UNREAD_US;
    if (has_unread_bytes() && (talk.is_closed || cgfuzz_now_us() > deadline)) return false;
    if (!has_unread_bytes()) return await_idle(CGFUZZ_BETWEEN_MESSAGES);
  }
  return true;
}

/* ---- Sending ---- */

static bool send_datagram(const uint8_t *bytes, size_t size) {
  if (syscall(SYS_sendto, datagrams, bytes, size, 0, &talk.peer, sizeof talk.peer) >= 0) return true;
  cgfuzz_copy(&talk.peer, &cgfuzz_meeting->listener, sizeof talk.peer);
  return syscall(SYS_sendto, datagrams, bytes, size, 0, &talk.peer, sizeof talk.peer) >= 0;
}

/* Returns whether the server may take another. */
static bool send_message(const uint8_t *bytes, size_t size) {
  if (!talk.is_stream && size > MAX_DATAGRAM) size = MAX_DATAGRAM;
  if (talk.fd == datagrams) {
    begin_action();
    if (!send_datagram(bytes, size)) return false;
    record(CGFUZZ_FROM_CLIENT, bytes, size);
    return await_reading();
  }
  for (size_t done = 0; done < size;) {
    begin_action();
    const long sent = syscall(SYS_sendto, talk.fd, bytes + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
    if (sent < 0) return false;
    if (!done) record(CGFUZZ_FROM_CLIENT, bytes, size);
    done += (size_t)sent;
    if (!await_reading()) return false;
  }
  return true;
}

/* The size of the separator that `bytes` begin with, or 0. src/messages.rs has the same rule. */
static size_t separator_at(const uint8_t *bytes, size_t size) {
  const size_t mark = sizeof CGFUZZ_SEPARATOR - 1;
  if (size <= mark || !cgfuzz_after_prefix((const char *)bytes, CGFUZZ_SEPARATOR)) return 0;
  if (bytes[mark] == '\n') return mark + 1;
  return size > mark + 1 && bytes[mark] == '\r' && bytes[mark + 1] == '\n' ? mark + 2 : 0;
}

static void send_messages(const uint8_t *data, size_t size) {
  size_t start = 0;
  do {
    size_t end = start, separator = 0;
    while (end < size && !(data[end] == *CGFUZZ_SEPARATOR && (separator = separator_at(data + end, size - end)))) end++;
    const bool is_taken = may_go_on() && send_message(data + start, end - start);
    if (cgfuzz_control && end > start && (is_taken || !has_unread_bytes())) exchange()->has_read = true;
    if (!is_taken) return;
    start = end + separator;
  } while (start < size);
}

/* ---- One input ---- */

static bool open_connection(void) {
  cgfuzz_copy(&talk.peer, &cgfuzz_meeting->listener, sizeof talk.peer);
  cgfuzz_meeting->is_connected = true;
  if (cgfuzz_meeting->type == SOCK_DGRAM) {
    while (syscall(SYS_recvfrom, datagrams, NULL, 0L, 0, NULL, NULL) >= 0) continue; /* what start-up or the last input sent */
    talk.fd = datagrams;
    return true;
  }
  talk.fd = (int)syscall(SYS_socket, AF_UNIX, cgfuzz_meeting->type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (talk.fd < 0) cgfuzz_fail("cannot make the client's socket");
  begin_action();
  return syscall(SYS_connect, talk.fd, &talk.peer, sizeof talk.peer) == 0 && await_idle(CGFUZZ_BETWEEN_MESSAGES);
}

/* Only the sending side is closed, so a late reply never meets SIGPIPE. */
static void hang_up(void) {
  struct pollfd state = {talk.fd, 0, 0};
  if (talk.fd == datagrams || !may_go_on()) return;
  /* A server that has only shut its sending side is still waiting for this, and one that has closed is not. */
  if (talk.is_closed && syscall(SYS_ppoll, &state, 1L, &(struct timespec){0}, NULL, 0L) == 1) return;
  if (!talk.is_closed) record(CGFUZZ_CLIENT_ENDS, NULL, 0);
  begin_action();
  talk.has_hung_up = true;
  syscall(SYS_shutdown, talk.fd, SHUT_WR);
  cgfuzz_forget_looks();
}

static void end_input(void) {
  if (cgfuzz_signal_descendants() && !await_idle(CGFUZZ_ONLY_OUTPUT)) return;
  /* A thread blocks the signal while it runs a handler of its own. */
  for (unsigned rounds = 0; !cgfuzz_signal_server() && await_idle(CGFUZZ_ONLY_OUTPUT); cgfuzz_pause(&rounds))
    if (rounds > MOST_SIGNAL_TRIES) cgfuzz_give_up("the server blocks or handles signal 60 in every thread, and --input socket needs it to end an input");
}

void cgfuzz_talk(const uint8_t *data, size_t size) {
  const pid_t server = cgfuzz_meeting->server;
  talk = (struct conversation){.turn = cgfuzz_meeting->turn, .server = server, .pointed_at = server, .fd = -1,
                               .is_stream = cgfuzz_meeting->type == SOCK_STREAM};
  talk.keeps_log = cgfuzz_control && cgfuzz_control->flags & CGFUZZ_STOP_EACH;
  if (cgfuzz_control) exchange()->passage_count = exchange()->has_read = 0;
  cgfuzz_watch_tasks(server);
  /* A server that was just forked has one thread, which is about to wait. TSan adds one of its own. */
  const bool is_forked = cgfuzz_control && cgfuzz_meeting->first_to_wait != server && !cgfuzz_program.__tsan_init;
  if ((is_forked || await_idle(CGFUZZ_BEFORE_INPUT)) && open_connection()) {
    send_messages(data, size);
    hang_up();
  }
  const bool is_waiting = await_idle(CGFUZZ_WHILE_OPEN);
  if (is_waiting && talk.is_closed && !has_crashed()) record(CGFUZZ_SERVER_ENDS, NULL, 0);
  if (is_waiting) end_input();
  else if (talk.fd >= 0) take_replies();
  if (!cgfuzz_is_alone()) {
    for (unsigned rounds = 0; cgfuzz_meeting->turn == talk.turn && !cgfuzz_is_gone(server);) cgfuzz_pause(&rounds);
    cgfuzz_kill_descendants();
  }
  if (talk.keeps_log) publish_listeners();
  if (cgfuzz_control) __atomic_store_n(&exchange()->ended, talk.turn, __ATOMIC_RELEASE);
  /* The connection stays open until the next input, since its end would wake a server that is about to finish. */
  static int last_connection = -1;
  if (last_connection >= 0) syscall(SYS_close, last_connection);
  last_connection = talk.fd == datagrams ? -1 : talk.fd;
}
