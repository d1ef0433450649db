/* The server's side of one input: it meets the client at its first wait, and takes the coverage when the client says
   that the input is over. The processes that it has started hand theirs over, by a pile of shared counters. */
#include "socket.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MAX_EPOLLS = 64, MAX_ROOTS = 4096 };

CGFUZZ_EXPORT __attribute__((weak)) extern char __libc_single_threaded;
CGFUZZ_EXPORT int __sigaction(int, const struct sigaction *, struct sigaction *);

static volatile uint8_t *pile;
static pid_t counting_process; /* a child of `vfork` shares the counters, and has another id */
static int epolls[MAX_EPOLLS];
static unsigned epoll_count;
/* The leak check sees this, and not the kernel, which may hold the only pointer to a live connection's state. */
static volatile uint64_t roots[MAX_ROOTS];

static _Noreturn void cgfuzz_park(void) {
  for (;;) syscall(SYS_ppoll, NULL, 0L, NULL, NULL, 0L);
}

static bool is_server(void) { return cgfuzz_phase == CGFUZZ_SERVING && cgfuzz_own_pid() == cgfuzz_meeting->server; }

/* ---- Coverage ---- */

/* A process that was forked at start-up has other numbers for its edges, so the pile goes by their order. */
struct move {
  enum { DROP, TO_PILE, FROM_PILE } way;
  size_t offset;
};

static void move_counters(uint8_t *own, uint32_t size, uint32_t first_edge, void *argument) {
  typedef uint64_t word __attribute__((aligned(1), may_alias));
  struct move *move = argument;
  (void)first_edge;
  volatile uint8_t *from = move->way == FROM_PILE ? pile + move->offset : own, *to = move->way == FROM_PILE ? own : pile + move->offset;
  move->offset += size;
  for (uint32_t at = 0; at < size; at++) {
    while (at + sizeof(word) < size && !*(volatile word *)(from + at)) at += sizeof(word);
    if (!from[at]) continue;
    if (move->way != DROP) to[at] = to[at] + from[at] > UINT8_MAX ? UINT8_MAX : to[at] + from[at];
    from[at] = 0;
  }
}

static void take_pile(void) {
  if (!cgfuzz_meeting->has_pile) return;
  cgfuzz_meeting->has_pile = false;
  cgfuzz_visit_counters(move_counters, &(struct move){FROM_PILE, 0});
}

void cgfuzz_hand_over_coverage(void) {
  if (!pile || !cgfuzz_meeting->is_connected || counting_process != cgfuzz_own_pid() || is_server()) return;
  cgfuzz_visit_counters(move_counters, &(struct move){TO_PILE, 0});
  cgfuzz_meeting->has_pile = true;
  if (cgfuzz_sanitizer_reported) cgfuzz_control->has_crashed = true;
}

static void cgfuzz_on_server_fork(void) {
  counting_process = cgfuzz_own_pid();
  cgfuzz_direct_reports();
  if (pile && cgfuzz_phase == CGFUZZ_SERVING) cgfuzz_visit_counters(move_counters, &(struct move){DROP, 0});
}

/* ---- The end of an input ---- */

/* Called before a wait. Most servers have one thread, and this spares their client most of its looks into /proc. */
void cgfuzz_announce_lull(struct pollfd *fds, nfds_t count) {
  static uint32_t lulls;
  static siginfo_t child;
  struct pollfd connection = {cgfuzz_connection, POLLOUT, 0};
  if (!&__libc_single_threaded || !__libc_single_threaded || !is_server()) return;
  if (syscall(SYS_ppoll, fds, count, &(struct timespec){0}, NULL, 0L) != 0) return;
  /* With a full buffer it may be waiting for room, which the client is about to make. */
  if (connection.fd >= 0 && syscall(SYS_ppoll, &connection, 1L, &(struct timespec){0}, NULL, 0L) != 1) return;
  if (syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT, NULL) != 0) cgfuzz_meeting->lull = ++lulls;
}

void cgfuzz_note_epoll(int epoll) {
  for (unsigned i = 0; i < epoll_count; i++)
    if (epolls[i] == epoll) return;
  if (epoll_count < MAX_EPOLLS) epolls[epoll_count++ % MAX_EPOLLS] = epoll;
}

static void add_root(int fd, struct epoll_event event, void *count) {
  (void)fd;
  roots[(*(size_t *)count)++ % MAX_ROOTS] = event.data.u64;
}

/* Called just before a leak check. */
void cgfuzz_show_epoll_data(void) {
  size_t count = 0;
  for (unsigned i = 0; i < epoll_count && i < MAX_EPOLLS; i++) cgfuzz_for_each_in_epoll(epolls[i], add_root, &count);
}

/* A server is not written to end here, so its exit handlers run only if gcov's counters cannot be had without them. */
void cgfuzz_leave_program(void) {
  const bool has_lines = cgfuzz_control && cgfuzz_control->first_edge;
  if (has_lines && !cgfuzz_program.__gcov_dump) exit(0);
  if (has_lines) cgfuzz_program.__gcov_dump();
  cgfuzz_flush_stdout();
  _exit(0);
}

static void cgfuzz_on_finish(int number) {
  (void)number;
  if (cgfuzz_crashing_thread) return;
  if (!is_server()) {
    cgfuzz_gather_coverage();
    cgfuzz_park(); /* an exit would wake its parent */
  }
  if (__atomic_exchange_n(&cgfuzz_meeting->is_finishing, true, __ATOMIC_ACQ_REL)) return;
  cgfuzz_leave_wait();
  cgfuzz_leave_program();
}

/* Called when any process of the program exits. */
void cgfuzz_gather_coverage(void) {
  static siginfo_t child;
  if (!pile) return;
  if (!is_server()) {
    const bool has_lines = cgfuzz_control->first_edge && cgfuzz_program.__gcov_dump;
    if (has_lines && cgfuzz_meeting->is_connected && counting_process == cgfuzz_own_pid()) cgfuzz_program.__gcov_dump();
    return cgfuzz_hand_over_coverage();
  }
  /* A server may leave its only client to a child. The client's signal then ends this wait. */
  if (!cgfuzz_meeting->is_finishing && syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT, NULL) == 0) {
    cgfuzz_unblock_own_signals();
    for (struct pollfd none = {-1, 0, 0};;) syscall(SYS_ppoll, &none, 1L, NULL, NULL, 0L);
  }
  cgfuzz_meeting->is_finishing = true;
  take_pile();
}

static void cgfuzz_on_server_exit(int status, void *unused) {
  (void)status, (void)unused;
  cgfuzz_hand_over_coverage();
}

/* Called before `main`. */
void cgfuzz_prepare_turns(void) {
  static struct sigaction finish = {.sa_handler = cgfuzz_on_finish, .sa_flags = SA_RESTART};
  /* The program's handlers must not run meanwhile. A crash, a breakpoint and a timeout are still seen. */
  finish.sa_mask.__val[0] = ~(1ull << (SIGSEGV - 1) | 1ull << (SIGBUS - 1) | 1ull << (SIGTRAP - 1) | 1ull << (CGFUZZ_INTERRUPT_SIGNAL - 1));
  __sigaction(CGFUZZ_FINISH_SIGNAL, &finish, NULL); /* past TSan, which would hold the signal back */
  if (!cgfuzz_control) return;
  const long memory = syscall(SYS_mmap, NULL, (size_t)CGFUZZ_MAX_EDGES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
  if (memory == -1) cgfuzz_fail("cannot share counters with the server's children");
  pile = (uint8_t *)memory;
  pthread_atfork(NULL, NULL, cgfuzz_on_server_fork);
  on_exit(cgfuzz_on_server_exit, NULL);
}

/* ---- The beginning of an input ---- */

static void cgfuzz_call_client(const struct cgfuzz_stand_in *listener, const struct cgfuzz_name *name) {
  volatile struct cgfuzz_meeting *meeting = cgfuzz_meeting;
  /* An input that crashed may have left a pile. */
  if (meeting->has_pile) syscall(SYS_madvise, pile, (size_t)CGFUZZ_MAX_EDGES, MADV_REMOVE);
  meeting->is_finishing = meeting->lull = meeting->has_pile = meeting->reader = 0;
  meeting->server = cgfuzz_own_pid();
  meeting->type = listener->type;
  cgfuzz_copy(&meeting->listener, name, sizeof *name);
  cgfuzz_describe_listener(listener, (char *)meeting->chosen);
  syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L); /* the client then finds every process under this one */
  if (cgfuzz_control) {
    cgfuzz_control->is_starting = false;
    CGFUZZ_AREA(volatile struct cgfuzz_exchange, CGFUZZ_EXCHANGE)->begun = meeting->turn + 1;
  }
  cgfuzz_phase = CGFUZZ_SERVING;
  __atomic_fetch_add(&meeting->turn, 1, __ATOMIC_RELEASE);
  __atomic_fetch_add(&meeting->events, 1, __ATOMIC_RELEASE);
  syscall(SYS_futex, &meeting->events, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* The first process to wait becomes the fork server, be it a daemon's last fork or one worker of several. Returns
   in the process that runs an input. */
void cgfuzz_meet_client(int fd) {
  const struct cgfuzz_stand_in *listener = cgfuzz_stand_in_of(fd);
  const pid_t self = cgfuzz_own_pid(), first = __sync_val_compare_and_swap(&cgfuzz_meeting->first_to_wait, 0, self);
  if (first == self) return; /* another thread was quicker */
  if (first) cgfuzz_park();
  const bool is_forked = cgfuzz_control && !cgfuzz_is_child;
  struct cgfuzz_name name;
  cgfuzz_keep_stand_ins();
  cgfuzz_excuse_startup_blocks();
  if (is_forked) cgfuzz_control->child = 0;
  if (is_forked && !cgfuzz_list_shared_objects(fd)) {
    cgfuzz_control->abilities |= CGFUZZ_CANNOT_FORK;
    cgfuzz_exit(0);
  }
  if (cgfuzz_control) cgfuzz_fork_at(CGFUZZ_AT_CLIENT);
  if (is_forked) {
    cgfuzz_renew_shared_objects(&name);
  } else {
    syscall(SYS_getsockname, fd, &name, &(socklen_t){sizeof name});
    if (listener->type == SOCK_DGRAM) cgfuzz_aim(fd, &cgfuzz_meeting->client);
  }
  if (listener->type == SOCK_DGRAM) cgfuzz_connection = fd;
  cgfuzz_call_client(listener, &name);
}
