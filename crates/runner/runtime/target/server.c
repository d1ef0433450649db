/* The fork server. A harness runs many inputs in each child; a `main` gets a child for each input,
   unless in_place/ resets it. A program that cannot be forked is started anew as each child, and the keeper is its server. */
#include "runtime.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DECLARE_WEAK(result, name, parameters) CGFUZZ_EXPORT __attribute__((weak)) result name parameters;
CGFUZZ_PROGRAM_FUNCTIONS(DECLARE_WEAK)

struct cgfuzz_program cgfuzz_program;
bool cgfuzz_may_write_input;
void (*cgfuzz_after_startup)(void);

void cgfuzz_find_program(void) {
#define FIND(result, name, parameters) cgfuzz_program.name = name;
  CGFUZZ_PROGRAM_FUNCTIONS(FIND)
}

static cgfuzz_main_fn *program_main;
static int program_argc;
static char **program_argv;
static struct sigaction program_child_action;

static pid_t input_process;     /* in a process that runs inputs, its id */
static bool was_forked;  /* true in a process that the program itself has forked from that one */
static size_t main_input_size;
static bool is_reset_wanted;

static void cgfuzz_on_fork(void) {
  was_forked = true;
  cgfuzz_sanitizer_reported = false;
  cgfuzz_direct_reports();
}

static void become_input_process(void) {
  was_forked = false;
  input_process = getpid();
  cgfuzz_control->child = (uint32_t)input_process;
  cgfuzz_control->has_suspects = false;
  cgfuzz_direct_reports();
  if (cgfuzz_control->delivery == CGFUZZ_HARNESS) cgfuzz_show_output();
}

/* From glibc 2.34 on. */
CGFUZZ_EXPORT __attribute__((weak)) pid_t _Fork(void);
CGFUZZ_EXPORT __attribute__((weak)) extern char __libc_single_threaded;

/* pthread_atfork handlers only guard locks against other threads, and ASan's handlers triple the cost of a
   fork by walking megabytes of tables. So without threads, _Fork skips them. TSan has to see every fork. */
pid_t cgfuzz_fork(void) {
  const bool is_alone = _Fork && &__libc_single_threaded && __libc_single_threaded && !cgfuzz_program.__tsan_init;
  cgfuzz_silence_known_undefined();
  cgfuzz_update_breakpoints();
  cgfuzz_control->has_crashed = false;
  pid_t child = cgfuzz_fork_retrying(is_alone ? _Fork : fork);
  if (child > 0) return child;
  become_input_process();
  setpgid(0, 0); /* so that a signal to its own group does not reach the server */
  syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGKILL); /* in case that the keeper is killed too */
  if (program_child_action.sa_handler != SIG_DFL || program_child_action.sa_flags & SA_NOCLDWAIT)
    sigaction(SIGCHLD, &program_child_action, NULL);
  return 0;
}

static void note_threads(void) {
  if (!cgfuzz_is_single_threaded()) cgfuzz_control->abilities |= CGFUZZ_USED_THREADS;
}

static uint32_t take_sanitizer_report(void) {
  if (__builtin_expect(!cgfuzz_sanitizer_reported, 1)) return 0;
  cgfuzz_sanitizer_reported = false;
  return CGFUZZ_REPORTED;
}

static inline uint32_t judge_coverage(uint32_t flags, size_t input_size) {
  const bool traces_failures = __builtin_expect(flags & CGFUZZ_TRACE_FAILURES, 0);
  const bool is_skipped = __builtin_expect(cgfuzz_selects_coverage, 0) && cgfuzz_end_selection();
  const uint32_t outcome = traces_failures ? cgfuzz_end_failure_trace(input_size) : cgfuzz_judge_coverage(input_size);
  if (is_skipped) return CGFUZZ_TRACED | CGFUZZ_REJECTED;
  return __builtin_expect(flags & CGFUZZ_SCORE, 0) && cgfuzz_control->scores ? outcome | CGFUZZ_BROKE_RECORD : outcome;
}

static inline void watch_comparisons(uint32_t flags, const uint8_t *data, size_t size) {
  if (flags & CGFUZZ_LOG_COMPARISONS) cgfuzz_start_comparisons();
  else if (flags & CGFUZZ_SCORE) cgfuzz_score_comparisons(data, size);
}

static void cgfuzz_dump_lines(void) {
  if (!cgfuzz_program.__gcov_dump || !cgfuzz_program.__gcov_reset) return;
  cgfuzz_program.__gcov_dump();
  cgfuzz_program.__gcov_reset();
}

/* An input has returned, but perhaps from a fault, or in a process that it forked. */
inline void cgfuzz_check_return(void) {
  if (__builtin_expect(cgfuzz_has_unmended_fault, 0)) cgfuzz_report_handled_fault();
  if (__builtin_expect(was_forked, 0)) _exit(0);
  if (__builtin_expect(cgfuzz_control->has_crashed, 0)) {
    /* Another thread is still printing its report, and will end the process. */
    while (cgfuzz_crashing_thread && cgfuzz_crashing_thread != syscall(SYS_gettid)) syscall(SYS_ppoll, NULL, 0L, NULL, NULL, 0L);
    cgfuzz_trace_crash();
    cgfuzz_exit(CGFUZZ_REPORT_STATUS);
  }
}

/* ---- A harness ---- */

static bool must_retire; /* the child exits after this request */

/* This avoids memcmp, whose operands a sanitizer would log as a comparison of the target's. */
static bool differs(const volatile uint8_t *one, const uint8_t *other, size_t size) {
  typedef uint64_t word __attribute__((aligned(1), may_alias));
  size_t i = 0;
  while (i + sizeof(word) <= size && *(const volatile word *)(one + i) == *(const word *)(other + i)) i += sizeof(word);
  for (; i < size; i++)
    if (one[i] != other[i]) return true;
  return false;
}

static uint32_t cgfuzz_run_harness(const uint8_t *data, size_t size) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  const uint32_t flags = cgfuzz_control->flags;
  cgfuzz_begin_input();

  /* The copy has the input's exact size, so that a sanitizer sees a read past its end. */
  uint8_t *copy = __builtin_expect(flags & CGFUZZ_LOG_READS, 0) ? cgfuzz_allocate_for_reads(size) : malloc(size);
  if (!copy) cgfuzz_fail("cannot copy the input");
  memcpy(copy, data, size);
  if (program->__msan_unpoison) {
    program->__msan_unpoison(copy, size);
    program->__msan_unpoison_param(2);
  }
  if (__builtin_expect(flags & CGFUZZ_TRACE_FAILURES, 0)) cgfuzz_begin_failure_trace();
  watch_comparisons(flags, data, size);
  if (__builtin_expect(flags & CGFUZZ_LOG_READS, 0)) cgfuzz_start_reads(data, size, copy);
  const int result = program->LLVMFuzzerTestOneInput(copy, size);
  cgfuzz_check_return();
  if (flags & (CGFUZZ_LOG_COMPARISONS | CGFUZZ_SCORE)) cgfuzz_stop_comparisons();
  if (__builtin_expect(flags & CGFUZZ_LOG_READS, 0)) cgfuzz_stop_reads();
  const bool wrote_input = !cgfuzz_may_write_input && differs(copy, data, size);
  free(copy);

  uint32_t outcome = judge_coverage(flags, size);
  if (result == -1) outcome = CGFUZZ_TRACED | CGFUZZ_REJECTED;
  if (flags & CGFUZZ_DUMP_LINES) cgfuzz_dump_lines();
  outcome |= cgfuzz_judge_memory(outcome);
  must_retire = outcome & CGFUZZ_REPORTED; /* later leak checks would report the same leak again */
  if (__builtin_expect(wrote_input, 0) && !must_retire) {
    cgfuzz_report("fuzz target overwrites its const input (", size, " bytes)");
    cgfuzz_exit(CGFUZZ_REPORT_STATUS);
  }
  return outcome | take_sanitizer_report();
}

static void cgfuzz_only_check(void) {
  must_retire = cgfuzz_check_leaks();
  cgfuzz_control->outcome = must_retire ? CGFUZZ_REPORTED | CGFUZZ_LEAK_MAY_BE_OLDER : 0;
}

/* When the child exits, the server wakes cgfuzz in its place, and forks again if a request is waiting. */
void cgfuzz_next_request(void) {
  if (must_retire) cgfuzz_control->outcome |= CGFUZZ_RETIRED;
  note_threads();
  cgfuzz_flush_stdout();
  cgfuzz_answer();
  if (must_retire || !cgfuzz_wake_peer() || !cgfuzz_await_request() || cgfuzz_control->flags & CGFUZZ_FRESH) cgfuzz_exit(0);
  cgfuzz_accept();
}

/* Serves the requests that run no input. */
void cgfuzz_serve_until_batch(void) {
  for (; cgfuzz_control->flags & (CGFUZZ_MUTATE | CGFUZZ_ONLY_CHECK); cgfuzz_next_request())
    cgfuzz_control->flags & CGFUZZ_MUTATE ? cgfuzz_mutate_batch() : cgfuzz_only_check();
}

static _Noreturn void cgfuzz_serve_in_child(void) {
  if (cgfuzz_fork_point == CGFUZZ_AT_LOOP) cgfuzz_resume_program();
  for (;; cgfuzz_next_request()) {
    cgfuzz_serve_until_batch();
    cgfuzz_run_batch(cgfuzz_run_harness);
  }
}

static _Noreturn void cgfuzz_serve_harness(void) {
  cgfuzz_announce();
  while (cgfuzz_accept_for_new_child()) {
    cgfuzz_remove_leftovers();
    const pid_t child = cgfuzz_fork();
    if (child == 0) cgfuzz_serve_in_child();
    cgfuzz_await_harness(child);
  }
  cgfuzz_exit(0);
}

/* The keeper starts the first child before there is a request, so that a failed start-up is no input's fault. */
static _Noreturn void cgfuzz_serve_as_child(void) {
  cgfuzz_control->is_starting = cgfuzz_control->has_crashed = false;
  if (cgfuzz_control->ready != CGFUZZ_VERSION) {
    note_threads();
    cgfuzz_announce();
    if (!cgfuzz_await_request()) cgfuzz_exit(0);
    cgfuzz_accept();
  }
  cgfuzz_serve_in_child();
}

/* ---- A main ---- */

/* A sanitizer sees a read past the end of a block on its heap. Any other heap must stay as it is without cgfuzz. */
static char *as_argument(const uint8_t *data, size_t size) {
  char *argument = cgfuzz_argument(data, size);
  if (cgfuzz_program.__sanitizer_install_malloc_and_free_hooks) argument = strdup(argument);
  if (!argument) cgfuzz_fail("cannot copy the input");
  return argument;
}

void cgfuzz_start_input(const uint8_t *data, size_t size) {
  const uint32_t flags = cgfuzz_control->flags;
  main_input_size = size;
  if (flags & CGFUZZ_TRACE_FAILURES) cgfuzz_begin_failure_trace();
  watch_comparisons(flags, data, size);
  if (flags & CGFUZZ_LOG_READS) cgfuzz_start_reads(data, size, NULL);
  cgfuzz_arm_breakpoints();
  cgfuzz_begin_input();
}

uint32_t cgfuzz_finish_input(void) {
  const uint32_t flags = cgfuzz_control->flags;
  cgfuzz_stop_comparisons();
  uint32_t outcome = judge_coverage(flags, main_input_size);
  if (flags & CGFUZZ_DUMP_LINES && cgfuzz_fork_point == CGFUZZ_AT_LOOP) cgfuzz_dump_lines();
  outcome |= cgfuzz_judge_memory(outcome);
  return outcome | take_sanitizer_report();
}

__attribute__((always_inline)) static inline _Noreturn void cgfuzz_call_main(const uint8_t *data, size_t size) {
  cgfuzz_start_input(data, size);
  if (cgfuzz_fork_point != CGFUZZ_BEFORE_MAIN) cgfuzz_resume_program();
  if (cgfuzz_program.__msan_unpoison_param) cgfuzz_program.__msan_unpoison_param(3);
  exit(program_main(program_argc, program_argv, environ));
}

/* A program may order its data by their addresses, which differ between the inputs of one process. With the blocks
   shifted, a fork shows which edges depend on that. */
static void shift_heap(void) {
  if (!cgfuzz_program.__sanitizer_get_ownership) return;
  for (size_t size = 16; size <= 64 << 10; size += size < 256 ? 16 : size / 4)
    for (uint64_t count = cgfuzz_mix(cgfuzz_control->inputs_run, size) % (size < 1024 ? 64 : 4); count; count--) {
      void *volatile block = malloc(size);
      free(block);
    }
}

void cgfuzz_enter_main(const uint8_t *data, size_t size) {
  if (cgfuzz_control->delivery == CGFUZZ_ARGUMENT) program_argv[cgfuzz_control->input_argument] = as_argument(data, size);
  cgfuzz_call_main(data, size);
}

uint32_t cgfuzz_run_main(const uint8_t *data, size_t size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  cgfuzz_remove_leftovers();
  cgfuzz_deliver(data, size);
  control->outcome = control->trace_blocks = control->crash_key = 0;
  const pid_t child = cgfuzz_fork();
  if (child > 0) return cgfuzz_await_main(child);
  if (control->flags & CGFUZZ_SHIFT_HEAP) shift_heap();
  cgfuzz_enter_main(data, size);
}

/* The keeper has delivered the input already. */
__attribute__((noinline)) static _Noreturn void cgfuzz_run_main_as_child(void) {
  const uint32_t *record = CGFUZZ_AREA(uint32_t, CGFUZZ_LOG + cgfuzz_control->running_offset);
  cgfuzz_prepare_watch();
  cgfuzz_call_main((const uint8_t *)(record + 1), *record);
}

/* ---- Exits ---- */

static void cgfuzz_on_exit(int status, void *unused) {
  static bool done;
  (void)unused;
  cgfuzz_report_handled_fault();
  cgfuzz_gather_coverage();
  if (cgfuzz_sanitizer_reported && was_forked) cgfuzz_control->has_crashed = true;
  if (done || input_process != (pid_t)syscall(SYS_getpid)) return;
  done = true;
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const unsigned code = (unsigned)status & 0xff;
  if (control->delivery == CGFUZZ_HARNESS || control->crash_statuses[code / 32] >> code % 32 & 1) {
    if (!cgfuzz_report_panic()) cgfuzz_report("unexpected-exit (status ", code, ")");
    cgfuzz_exit(status);
  }
  note_threads();
  const uint32_t outcome = cgfuzz_fork_point == CGFUZZ_AT_LOOP ? cgfuzz_judge_loop_exit() : cgfuzz_finish_input();
  control->outcome = outcome | take_sanitizer_report();
  if (cgfuzz_is_child) control->child = (uint32_t)getpgrp(); /* a script may go on after its program */
}

/* The C library's _exit and _Exit skip exit handlers and would lose the coverage, so these replace them. */
CGFUZZ_EXPORT void _exit(int status) {
  cgfuzz_on_exit(status, NULL);
  cgfuzz_exit(status);
}
CGFUZZ_EXPORT __attribute__((alias("_exit"), leaf, nothrow)) void _Exit(int status);

/* ---- Start-up ---- */

/* counters.s defines it, and only gcc uses that file. */
__attribute__((weak, visibility("hidden"))) void cgfuzz_announce_counters(void);

static void cgfuzz_initialize_harness(void) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  if (!program->LLVMFuzzerInitialize) return;
  if (program->__msan_unpoison_param) program->__msan_unpoison_param(2);
  program->LLVMFuzzerInitialize(&program_argc, &program_argv);
}

void cgfuzz_start_server(cgfuzz_main_fn *main_function, int argc, char **argv) {
  const bool is_harness = cgfuzz_control->delivery == CGFUZZ_HARNESS;
  program_main = main_function;
  program_argc = argc;
  program_argv = argv;
  is_reset_wanted = cgfuzz_is_reset_wanted(environ);
  unsetenv("CGFUZZ_IN_PLACE");
  cgfuzz_keep_descriptors();
  /* The search does not report writes to the input, so that a parser that works in place can still be
     fuzzed. Strict and triage sessions do. */
  cgfuzz_may_write_input |= getenv("CGFUZZ_SEARCHES") != NULL;
  cgfuzz_control->abilities |= CGFUZZ_CAN_SCORE | (cgfuzz_announce_counters ? CGFUZZ_MERGES_CASES : 0);
  cgfuzz_catch_crashes();
  if (!is_harness) cgfuzz_start_with_sockets(main_function, argc, argv);
  if (is_harness) {
    if (!cgfuzz_program.LLVMFuzzerTestOneInput) cgfuzz_give_up("cannot find LLVMFuzzerTestOneInput");
    cgfuzz_initialize_harness();
  } else if ((cgfuzz_fork_point = cgfuzz_wanted_fork_point())) {
    cgfuzz_run_to_fork_point(main_function, argc, argv);
  }
  cgfuzz_serve_from_here();
}

void cgfuzz_serve_from_here(void) {
  const bool runs_many = cgfuzz_control->delivery == CGFUZZ_HARNESS || cgfuzz_fork_point == CGFUZZ_AT_LOOP;
  if (runs_many && cgfuzz_program.LLVMFuzzerCustomMutator) cgfuzz_control->abilities |= CGFUZZ_CAN_MUTATE;
  if (runs_many && cgfuzz_program.LLVMFuzzerCustomCrossOver) cgfuzz_control->abilities |= CGFUZZ_CAN_CROSS_OVER;
  if (cgfuzz_after_startup) cgfuzz_after_startup();
  cgfuzz_add_extra_counters();

  /* A program that ignores SIGCHLD, or reaps in a handler, would take the server's children. */
  static struct sigaction default_action = {.sa_handler = SIG_DFL};
  sigaction(SIGCHLD, &default_action, &program_child_action);
  fflush(NULL);
  if (cgfuzz_control->first_edge) cgfuzz_dump_lines(); /* what start-up ran must not count for the first input */
  const bool is_forkable = cgfuzz_is_child || cgfuzz_is_forkable();
  cgfuzz_watch_memory();
  cgfuzz_watch_undefined();
  pthread_atfork(NULL, NULL, cgfuzz_on_fork);
  on_exit(cgfuzz_on_exit, NULL);
  cgfuzz_sanitizer_reported = cgfuzz_has_unmended_fault = false;
  cgfuzz_start_coverage();
  cgfuzz_start_selection();
  if (!is_forkable) {
    cgfuzz_control->abilities |= CGFUZZ_CANNOT_FORK;
    cgfuzz_exit(0);
  } else if (cgfuzz_is_child) {
    sigaction(SIGCHLD, &program_child_action, NULL);
    become_input_process();
    if (runs_many) cgfuzz_serve_as_child();
    cgfuzz_run_main_as_child();
  }
  cgfuzz_note_own_files();
  if (runs_many) cgfuzz_serve_harness();
  if (is_reset_wanted) cgfuzz_serve_in_place();
  cgfuzz_serve(cgfuzz_run_main);
}
