/* Starts a server, and gives its client a process.

   The process that cgfuzz started stays before `main` as the supervisor, and the server is its child. It can therefore
   daemonize, and change its user and its root folder. The supervisor is the client of each input. If the server cannot
   be forked where it first waits, as with threads, the supervisor starts it anew for each input by forking itself. */
#include "socket.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
  TICK_NS = 50000000,
  ELSEWHERE_TICKS = 40, /* how long a server that waits on other listeners has to wait on the wanted one too */
  ORPHAN_TICKS = 100,
};

enum cgfuzz_phase cgfuzz_phase;
volatile struct cgfuzz_meeting *cgfuzz_meeting;

static struct {
  cgfuzz_main_fn *main_function;
  int argc;
  char **argv;
  struct sigaction child_action;
} program;
static uint32_t served_turn;

static void *map_shared(size_t size, int fd) {
  const long memory = syscall(SYS_mmap, NULL, size, fd < 0 ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0L);
  if (memory == -1) cgfuzz_fail("cannot map memory for the client");
  return (void *)memory;
}

/* Returns whether it waited for all of a tick. */
static bool await_event(uint32_t seen) {
  return syscall(SYS_futex, &cgfuzz_meeting->events, FUTEX_WAIT, seen, &(struct timespec){.tv_nsec = TICK_NS}, NULL, 0) != 0 && errno == ETIMEDOUT;
}

static bool has_new_turn(void) { return __atomic_load_n(&cgfuzz_meeting->turn, __ATOMIC_ACQUIRE) != served_turn; }

static void become_client(void) {
  cgfuzz_meeting->client_process = cgfuzz_own_pid();
  cgfuzz_phase = CGFUZZ_PASSING;
}

static void talk_for_cgfuzz(void) {
  const uint32_t *record = CGFUZZ_AREA(uint32_t, CGFUZZ_LOG + cgfuzz_control->running_offset);
  served_turn = cgfuzz_meeting->turn;
  cgfuzz_talk((const uint8_t *)(record + 1), *record);
}

/* ---- A client beside the server ---- */

/* For one input of a server that must stay the process that was started: under gdb, or if it has threads before `main`.
   Neither `wait` nor a debugger sees this child. */
static void start_hidden_client(const uint8_t *data, size_t size) {
  const pid_t parent = cgfuzz_own_pid();
  cgfuzz_open_client();
  const long child = syscall(SYS_clone, (long)CLONE_UNTRACED, 0L, 0L, 0L, 0L);
  if (child < 0) cgfuzz_fail("cannot fork");
  if (child > 0) return cgfuzz_close_client();
  become_client();
  syscall(SYS_setpgid, 0, 0); /* the server's group is killed when that ends, and the log may not be complete by then */
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) syscall(SYS_close, fd);
  for (unsigned orphan_ticks = 0; orphan_ticks < ORPHAN_TICKS;) {
    const uint32_t seen = cgfuzz_meeting->events;
    if (has_new_turn()) {
      cgfuzz_talk(data, size);
      for (unsigned rounds = 0; !cgfuzz_is_gone(cgfuzz_meeting->server);) cgfuzz_pause(&rounds);
      break;
    }
    orphan_ticks += await_event(seen) && syscall(SYS_getppid) != parent;
  }
  cgfuzz_exit(0);
}

static void start_for_debugger(const char *path) {
  const int file = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) cgfuzz_fail("cannot read the client's messages");
  const size_t size = (size_t)syscall(SYS_lseek, file, 0L, SEEK_END);
  const uint8_t *data = size ? map_shared(size, file) : NULL;
  syscall(SYS_close, file);
  cgfuzz_confine();
  cgfuzz_prepare_turns();
  start_hidden_client(data, size);
}

__attribute__((constructor(101))) void cgfuzz_decide_on_sockets(void) {
  static bool is_decided;
  if (is_decided) return;
  is_decided = true;
  cgfuzz_find_next_functions();
  const char *wanted = getenv("CGFUZZ_SOCKET"), *messages = getenv("CGFUZZ_SOCKET_INPUT");
  if (!wanted || (!messages && cgfuzz_role() == CGFUZZ_NO_ROLE)) return;
  cgfuzz_wanted_listener = wanted;
  cgfuzz_meeting = map_shared(sizeof *cgfuzz_meeting, -1);
  cgfuzz_get_behind_sanitizer();
  cgfuzz_phase = CGFUZZ_STARTING;
  /* A program that the server executes has no client. */
  unsetenv("CGFUZZ_SOCKET");
  if (messages) start_for_debugger(messages);
}

/* ---- The supervisor ---- */

static void cgfuzz_on_child(int number) {
  (void)number;
  __atomic_fetch_add(&cgfuzz_meeting->events, 1, __ATOMIC_RELEASE);
}

static pid_t cgfuzz_start_program(void) {
  cgfuzz_meeting->first_to_wait = cgfuzz_meeting->is_connected = 0;
  const pid_t child = cgfuzz_fork_retrying(fork);
  if (child > 0) return child;
  cgfuzz_close_client();
  cgfuzz_system_sigaction(SIGCHLD, &program.child_action, NULL);
  syscall(SYS_setpgid, 0, 0);
  syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGKILL);
  cgfuzz_control->child = (uint32_t)cgfuzz_own_pid(); /* for the limit on memory */
  cgfuzz_phase = CGFUZZ_STARTING;
  cgfuzz_run_to_fork_point(program.main_function, program.argc, program.argv);
}

/* Reaps what has ended. Returns whether the server has, or can no longer come to wait for a client. */
static bool has_server_ended(pid_t started, int *status) {
  for (int own;;) {
    const long ended = syscall(SYS_wait4, -1, &own, WNOHANG | __WALL, NULL);
    const pid_t server = cgfuzz_meeting->first_to_wait;
    if (ended <= 0) return ended < 0;
    if (!server || ended == server) *status = own;
    if (server ? ended == server : ended == started && own != 0) return true;
  }
}

static _Noreturn void cgfuzz_refuse_port(void) {
  static char why[256 + CGFUZZ_MAX_LISTENERS * (CGFUZZ_LISTENER_TEXT + 2)];
  char *end = cgfuzz_put_text(why, "it does not wait for a client on that --port; choose from");
  for (uint32_t i = 0; i < cgfuzz_meeting->listener_count && i < CGFUZZ_MAX_LISTENERS; i++)
    end = cgfuzz_put_text(cgfuzz_put_text(end, i ? ", " : " "), cgfuzz_meeting->listeners[i]);
  cgfuzz_give_up(why);
}

/* Is the client of each input, until the server has ended. Returns its wait status. */
static int cgfuzz_attend(pid_t started) {
  int status = 0;
  bool has_talked = false;
  for (unsigned ticks_elsewhere = 0, rounds = 0;;) {
    const uint32_t seen = cgfuzz_meeting->events;
    const pid_t server = cgfuzz_meeting->first_to_wait;
    if (has_new_turn()) {
      talk_for_cgfuzz();
      has_talked = true;
      continue;
    }
    if (has_server_ended(started, &status)) return status;
    /* A worker's end is told to its master and not to us, so it is looked for. */
    const bool ends_soon = cgfuzz_is_child && has_talked && server != started;
    if (ends_soon) cgfuzz_pause(&rounds);
    else if (!await_event(seen)) continue;
    if (server && cgfuzz_is_gone(server)) return has_server_ended(started, &status), status;
    if (!server && cgfuzz_meeting->has_waited_elsewhere && ++ticks_elsewhere > ELSEWHERE_TICKS) cgfuzz_refuse_port();
  }
}

/* The children of each killed process become the supervisor's, so this repeats until none is left. */
static void cgfuzz_end_program(void) {
  static char children[4096];
  do {
    const char *text = cgfuzz_read_text("/proc/thread-self/children", children, sizeof children - 16) ? children : "";
    for (pid_t child; (child = (pid_t)cgfuzz_take_number(&text, 10)) && *text == ' ';) syscall(SYS_kill, child, SIGKILL);
  } while (syscall(SYS_wait4, -1, NULL, __WALL, NULL) > 0 || errno == EINTR);
  cgfuzz_control->child = 0;
}

static uint32_t cgfuzz_run_anew(const uint8_t *data, size_t size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t turn = served_turn;
  cgfuzz_remove_leftovers();
  cgfuzz_deliver(data, size);
  control->outcome = control->trace_blocks = control->crash_key = control->has_crashed = 0;
  control->is_starting = true;
  const int status = cgfuzz_attend(cgfuzz_start_program());
  cgfuzz_end_program();
  if (served_turn == turn)
    cgfuzz_give_up("its start-up failed in a new process, though it had worked in the first; a lock file must be at a relative path");
  return cgfuzz_judge_main(status);
}

static _Noreturn void cgfuzz_exit_as(int status) {
  if (WIFSIGNALED(status)) {
    cgfuzz_system_sigaction(WTERMSIG(status), &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    syscall(SYS_kill, cgfuzz_own_pid(), WTERMSIG(status));
  }
  cgfuzz_exit(WEXITSTATUS(status));
}

static _Noreturn void cgfuzz_supervise(void) {
  static struct sigaction on_child = {.sa_handler = cgfuzz_on_child};
  cgfuzz_open_client();
  become_client();
  syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L);
  cgfuzz_system_sigaction(SIGCHLD, &on_child, &program.child_action);
  cgfuzz_note_own_files();
  const int status = cgfuzz_attend(cgfuzz_start_program());
  if (!(cgfuzz_control->abilities & CGFUZZ_CANNOT_FORK)) cgfuzz_exit_as(status);
  cgfuzz_end_program();
  cgfuzz_control->abilities &= ~(uint32_t)CGFUZZ_CANNOT_FORK;
  CGFUZZ_AREA(volatile struct cgfuzz_exchange, CGFUZZ_EXCHANGE)->starts_anew = true;
  cgfuzz_is_child = true; /* each fork then runs one input, and is no fork server */
  cgfuzz_serve(cgfuzz_run_anew);
}

/* Called before any `main`. It returns only if the input does not come over a socket. */
void cgfuzz_start_with_sockets(cgfuzz_main_fn *main_function, int argc, char **argv) {
  if (cgfuzz_control->delivery != CGFUZZ_SOCKET) return cgfuzz_watch_for_sockets();
  program.main_function = main_function;
  program.argc = argc;
  program.argv = argv;
  cgfuzz_fork_point = CGFUZZ_AT_CLIENT;
  cgfuzz_prepare_turns();
  if (cgfuzz_is_child) {
    const uint32_t *record = CGFUZZ_AREA(uint32_t, CGFUZZ_LOG + cgfuzz_control->running_offset);
    /* The turns go on from those of earlier processes. */
    served_turn = cgfuzz_meeting->turn = CGFUZZ_AREA(volatile struct cgfuzz_exchange, CGFUZZ_EXCHANGE)->begun;
    cgfuzz_control->is_starting = true;
    start_hidden_client((const uint8_t *)(record + 1), *record);
    cgfuzz_run_to_fork_point(main_function, argc, argv);
  }
  if (cgfuzz_is_forkable()) cgfuzz_supervise();
  cgfuzz_control->abilities |= CGFUZZ_CANNOT_FORK;
  cgfuzz_exit(0);
}
