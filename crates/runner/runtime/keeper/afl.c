/* Serves the protocol for a program built with AFL or AFL++, by driving its own fork server.

   Every wait here is on a pipe that closes when the fork server dies. One that stays silent is
   ended by cgfuzz's watchdog, like any input that hangs. */
#include "afl.h"
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  COMMAND_FD = 198,
  STATUS_FD = 199,
  CLASSIC_MAP = 1 << 16,
  MAX_DICTIONARY = 1 << 24,
};

/* The hello is the fork server's first word. Up to AFL++ 4.10c it holds options; in plain AFL, nothing. */
#define OLD_ENABLED 0x80000001u
#define OLD_MAP_SIZE 0x40000000u
#define OLD_DICTIONARY 0x10000000u
#define OLD_SHARED_INPUT 0x01000000u
#define OLD_ERROR 0xf800008fu
#define OLD_RESERVED 0x0f000000u /* all set by 2.x, where they meant nothing */
/* From AFL++ 4.20c on, the hello holds a version, and the options follow it. */
#define NEW_HELLO 0x41464c00u
#define NEW_MAP_SIZE 0x1u
#define NEW_SHARED_INPUT 0x2u
#define NEW_DICTIONARY 0x800u
#define NEW_ERROR 0xeffe0000u

static int commands, statuses;
static pid_t server, waiting_child; /* `waiting_child` is a persistent child that has stopped between two inputs */
static bool is_persistent;
static struct cgfuzz_afl_segment *segment;

/* ---- The pipes ---- */

static _Noreturn void exit_like_server(void) {
  int status = 0;
  waitpid(server, &status, 0);
  if (!cgfuzz_control->ready && status == 0) dprintf(STDERR_FILENO, "cgfuzz runtime: it never started its AFL fork server\n");
  cgfuzz_exit_like(status);
}

static void receive(void *buffer, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = read(statuses, (char *)buffer + done, size - done);
    if (got > 0) done += (size_t)got;
    else if (got == 0 || errno != EINTR) exit_like_server();
  }
}

static uint32_t receive_word(void) {
  uint32_t word;
  receive(&word, sizeof word);
  return word;
}

static void send_word(uint32_t word) {
  if (write(commands, &word, sizeof word) != sizeof word) exit_like_server();
}

/* ---- Start-up ---- */

static _Noreturn void refuse(const char *problem, uint32_t number) {
  char why[256];
  snprintf(why, sizeof why, "its AFL fork server %s %#x; build it with `cgfuzz build` or `cgfuzz cc`", problem, number);
  cgfuzz_give_up(why);
}

/* Linux lets the target attach a segment that is marked for removal, so none outlives us. */
static void *share(const char *variable, size_t size) {
  const int id = shmget(IPC_PRIVATE, size, IPC_CREAT | SHM_NORESERVE | 0600);
  void *memory = id < 0 ? (void *)-1 : shmat(id, NULL, 0);
  if (memory == (void *)-1) cgfuzz_fail("cannot make System V shared memory, which AFL++ programs need");
  shmctl(id, IPC_RMID, NULL);
  char text[16];
  snprintf(text, sizeof text, "%d", id);
  setenv(variable, text, 1);
  return memory;
}

static void start_server(const char *program, char **argv, int memory) {
  int to_server[2], from_server[2];
  if (pipe2(to_server, O_CLOEXEC) != 0 || pipe2(from_server, O_CLOEXEC) != 0) cgfuzz_fail("cannot make a pipe");
  server = cgfuzz_fork_retrying(fork);
  if (server == 0) {
    setpgid(0, 0); /* so that a signal to its own group does not reach us */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(to_server[0], COMMAND_FD);
    dup2(from_server[1], STATUS_FD);
    dup2(memory, CGFUZZ_MEMORY_FD); /* the preloaded library needs it to skip reports of known crashes */
    setenv("CGFUZZ_GUEST", "1", 1);
    cgfuzz_apply_preload();
    execv(program, argv);
    cgfuzz_fail("cannot execute the target");
  }
  close(to_server[0]);
  close(from_server[1]);
  commands = to_server[1];
  statuses = from_server[0];
  signal(SIGPIPE, SIG_IGN);
}

/* Saves AFL++'s automatic dictionary beside the working folder, where `Session::dictionary` reads it. */
static void receive_dictionary(void) {
  const uint32_t size = receive_word();
  if (size > MAX_DICTIONARY) refuse("offers a dictionary of size", size);
  char *tokens = malloc(size + 1);
  if (!tokens) cgfuzz_fail("cannot hold the dictionary");
  receive(tokens, size);
  FILE *file = fopen("../dictionary", "we");
  if (!file || fwrite(tokens, 1, size, file) != size || fclose(file) != 0) cgfuzz_fail("cannot save the dictionary");
  free(tokens);
}

/* Each handshake returns the size of the map. */
static uint32_t shake_hands_new(uint32_t hello) {
  if (hello != NEW_HELLO + 1) refuse("speaks the unknown version", hello - NEW_HELLO);
  send_word(~hello);
  const uint32_t options = receive_word();
  const uint32_t size = options & NEW_MAP_SIZE ? receive_word() : CLASSIC_MAP;
  segment->is_used = options & NEW_SHARED_INPUT;
  if (options & NEW_DICTIONARY) receive_dictionary();
  if (receive_word() != hello) refuse("uses unknown options among", options);
  return size;
}

static uint32_t shake_hands_old(uint32_t options) {
  if ((options & OLD_ERROR) == OLD_ERROR) refuse("failed with error", options >> 8 & 0xffff);
  if ((options & OLD_ENABLED) != OLD_ENABLED) return CLASSIC_MAP;
  if ((options & OLD_RESERVED) == OLD_RESERVED) options &= ~OLD_RESERVED;
  const uint32_t accepted = options & (OLD_SHARED_INPUT | OLD_DICTIONARY);
  segment->is_used = accepted & OLD_SHARED_INPUT;
  if (accepted) send_word(OLD_ENABLED | accepted);
  if (accepted & OLD_DICTIONARY) receive_dictionary();
  return options & OLD_MAP_SIZE ? ((options & 0xfffffe) >> 1) + 1 : CLASSIC_MAP;
}

static uint32_t shake_hands(void) {
  const uint32_t hello = receive_word();
  if ((hello & 0xffff0000u) == NEW_ERROR) refuse("failed with error", hello & 0xffff);
  const uint32_t size = (hello & ~0xffu) == NEW_HELLO ? shake_hands_new(hello) : shake_hands_old(hello);
  if (size > CGFUZZ_MAX_EDGES) refuse("needs a map of size", size);
  return size;
}

/* ---- Inputs ---- */

/* Runs the input at `offset` in the input log, and returns when the program stops or ends. By then a
   persistent program may have run later inputs of the batch too (see afl_loop.c). */
static uint32_t run_from(uint32_t offset) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const bool replaces_child = waiting_child && control->flags & CGFUZZ_FRESH && control->index == control->first;
  if (replaces_child) {
    kill(waiting_child, SIGKILL);
    control->child = 0;
  }
  if (!waiting_child || replaces_child) cgfuzz_remove_leftovers();
  cgfuzz_afl_deliver(segment, offset);
  control->crash_key = segment->outcome = 0;
  send_word(replaces_child);
  const pid_t child = (pid_t)receive_word();
  if (child <= 1) refuse("named the process", (uint32_t)child);
  control->child = (uint32_t)child;
  const int status = (int)receive_word();

  waiting_child = WIFSTOPPED(status) ? child : 0;
  control->child = (uint32_t)waiting_child;
  uint32_t death = cgfuzz_judge_status(waiting_child ? 0 : status);
  if (segment->is_used) control->read_stdin = true; /* it needs no file and no argument */
  if (death && control->flags & CGFUZZ_TRACE_FAILURES) {
    cgfuzz_copy_trace();
    death |= CGFUZZ_TRACED;
  }
  if (death) {
    cgfuzz_clear_coverage();
    return death;
  }
  const uint32_t outcome = segment->outcome ? segment->outcome : cgfuzz_judge_coverage(*cgfuzz_record_at(segment->offset));
  return outcome | (is_persistent && !waiting_child ? CGFUZZ_RETIRED : 0);
}

static void run_batch(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint64_t started = cgfuzz_now_us();
  cgfuzz_prepare_watch();
  control->index = control->first;
  uint32_t outcome = run_from(control->offset);
  while (cgfuzz_batch_continues(control->index, outcome)) {
    control->index++;
    outcome = run_from(segment->offset + (uint32_t)cgfuzz_record_size(*cgfuzz_record_at(segment->offset)));
  }
  control->microseconds = (uint32_t)(cgfuzz_now_us() - started);
  control->outcome = outcome;
}

/* The fork server writes twice for each input. Under SCHED_BATCH, waking the keeper for the first write
   does not preempt the server. */
static void use_batch_scheduling(void) {
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static _Noreturn void serve(void) {
  use_batch_scheduling();
  cgfuzz_announce();
  while (cgfuzz_await_request()) {
    cgfuzz_accept();
    run_batch();
    cgfuzz_answer();
    cgfuzz_wake_peer();
  }
  cgfuzz_exit(0);
}

void cgfuzz_serve_afl(const char *program, char **argv) {
  const int memory = fcntl(CGFUZZ_MEMORY_FD, F_DUPFD_CLOEXEC, 0);
  cgfuzz_attach();
  uint8_t *map = share("__AFL_SHM_ID", CGFUZZ_MAX_EDGES);
  segment = share("__AFL_SHM_FUZZ_ID", sizeof *segment);
  is_persistent = getenv("__AFL_PERSISTENT");
  cgfuzz_deliver_placeholder();
  start_server(program, argv, memory);
  segment->map_size = shake_hands();
  cgfuzz_add_counters(map, map + segment->map_size);
  cgfuzz_start_coverage();
  cgfuzz_note_own_files();
  serve();
}
