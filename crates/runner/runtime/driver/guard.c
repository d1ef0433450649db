/* Runs inputs in this process. If one fails, it ends the process with libFuzzer's words and status. */
#include "driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  TICKS_PER_SECOND = 20,
  STACK_TICKS = 5 * TICKS_PER_SECOND, /* how long a stopped input may take to print its stack */
  MAX_LEAK_CHECKS = 1000,             /* each takes milliseconds, and a growing cache asks for one after every input */
};

struct cgfuzz_tally cgfuzz_tally;

/* The input that runs, or ran last. */
static struct {
  const uint8_t *data;
  size_t size;
  const char *origin;
} current;
static volatile bool is_running;
static bool writes_artifacts;
static pid_t own_process;
static pthread_t input_thread;
static size_t malloc_limit = SIZE_MAX;
static uintptr_t live_blocks; /* a sum over their addresses, which changes if an input leaves one behind */

/* The limit that the watchdog has seen passed. */
static volatile enum { NO_LIMIT, TIME_LIMIT, MEMORY_LIMIT } passed_limit;

static void check_with_msan(bool is_wanted) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  if (!program->__msan_scoped_enable_interceptor_checks) return;
  is_wanted ? program->__msan_scoped_enable_interceptor_checks() : program->__msan_scoped_disable_interceptor_checks();
}

unsigned long cgfuzz_seconds(void) { return (unsigned long)((cgfuzz_now_us() - cgfuzz_tally.started_us) / 1000000); }

unsigned long cgfuzz_peak_megabytes(void) {
  char text[128] = {0};
  const long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/statm", O_RDONLY | O_CLOEXEC);
  syscall(SYS_read, file, text, sizeof text - 1);
  syscall(SYS_close, file);
  const volatile char *at = text;
  while (*at && *at++ != ' ') continue;
  unsigned long pages = 0;
  for (; *at >= '0' && *at <= '9'; at++) pages = pages * 10 + (unsigned long)(*at - '0');
  const unsigned long megabytes = pages * (unsigned long)getpagesize() >> 20;
  if (megabytes > cgfuzz_tally.peak_megabytes) cgfuzz_tally.peak_megabytes = megabytes;
  return cgfuzz_tally.peak_megabytes;
}

void cgfuzz_print_final_stats(void) {
  if (!CGFUZZ_NUMBER(print_final_stats)) return;
  const unsigned long seconds = cgfuzz_seconds();
  cgfuzz_log("stat::number_of_executed_units: %lu\n"
             "stat::average_exec_per_sec:     %lu\n"
             "stat::new_units_added:          0\n"
             "stat::slowest_unit_time_sec:    %lu\n"
             "stat::peak_rss_mb:              %lu\n",
             cgfuzz_tally.runs, seconds ? cgfuzz_tally.runs / seconds : 0, cgfuzz_tally.slowest_seconds, cgfuzz_peak_megabytes());
}

/* ---- Failures ---- */

/* Returns true once, so that of several failures at one time only the first is told. */
static bool begin_failure(void) {
  static bool has_begun;
  if (__atomic_exchange_n(&has_begun, true, __ATOMIC_SEQ_CST)) return false;
  if (is_running && pthread_equal(pthread_self(), input_thread)) check_with_msan(false);
  cgfuzz_flush_stdout();
  return true;
}

static void name_input(const char *kind) {
  if (writes_artifacts && current.origin) cgfuzz_log("INFO: the input is %s\n", current.origin);
  if (writes_artifacts && current.data) cgfuzz_write_artifact(kind, current.data, current.size);
  cgfuzz_print_final_stats();
}

static _Noreturn void cgfuzz_end_with(const char *summary, const char *kind, long status) CGFUZZ_FRAME(15, cgfuzz_end_with);
static void cgfuzz_end_with(const char *summary, const char *kind, long status) {
  if (cgfuzz_program.__sanitizer_print_stack_trace) cgfuzz_program.__sanitizer_print_stack_trace();
  else cgfuzz_print_stack();
  cgfuzz_log("SUMMARY: libFuzzer: %s\n", summary);
  name_input(kind);
  cgfuzz_exit((int)status);
}

static bool is_own_process(void) { return own_process == (pid_t)syscall(SYS_getpid); }

static void on_sanitizer_death(void) {
  if (is_own_process() && begin_failure()) name_input("crash");
}

static void cgfuzz_on_crash(int number) CGFUZZ_FRAME(15, cgfuzz_on_crash);
static void cgfuzz_on_crash(int number) {
  /* After its own report, a sanitizer may abort. The handler has been reset, so the signal then ends the process. */
  if (!is_own_process() || !begin_failure()) return (void)raise(number);
  cgfuzz_log("==%d== ERROR: libFuzzer: deadly signal\n", own_process);
  cgfuzz_end_with("deadly signal", "crash", CGFUZZ_NUMBER(error_exitcode));
}

static void cgfuzz_on_target_exit(void) CGFUZZ_FRAME(21, cgfuzz_on_target_exit);
static void cgfuzz_on_target_exit(void) {
  if (!is_running || !is_own_process() || !begin_failure()) return;
  cgfuzz_log("==%d== ERROR: libFuzzer: fuzz target exited\n", own_process);
  cgfuzz_end_with("fuzz target exited", "crash", CGFUZZ_NUMBER(error_exitcode));
}

static void cgfuzz_on_limit(int number) CGFUZZ_FRAME(15, cgfuzz_on_limit);
static void cgfuzz_on_limit(int number) {
  (void)number;
  if (passed_limit == NO_LIMIT || !begin_failure()) return;
  if (passed_limit == TIME_LIMIT) {
    cgfuzz_log("==%d== ERROR: libFuzzer: timeout after %ld seconds\n", own_process, CGFUZZ_NUMBER(timeout));
    cgfuzz_end_with("timeout", "timeout", CGFUZZ_NUMBER(timeout_exitcode));
  }
  cgfuzz_log("==%d== ERROR: libFuzzer: out-of-memory (used: %luMb; limit: %ldMb)\n", own_process, cgfuzz_peak_megabytes(),
             CGFUZZ_NUMBER(rss_limit_mb));
  cgfuzz_end_with("out-of-memory", "oom", CGFUZZ_OUT_OF_MEMORY_STATUS);
}

static void on_stop_request(int number) {
  const bool is_interrupt = number == SIGINT || number == SIGTERM;
  if (!is_own_process()) return (void)raise(number);
  if (!begin_failure()) return;
  cgfuzz_log(is_interrupt ? "==%d== libFuzzer: run interrupted; exiting\n" : "==%d== INFO: libFuzzer: exiting as requested\n", own_process);
  cgfuzz_print_final_stats();
  cgfuzz_exit(is_interrupt ? CGFUZZ_INTERRUPTED_STATUS : 0);
}

static void cgfuzz_on_allocation(const volatile void *block, size_t size) CGFUZZ_FRAME(20, cgfuzz_on_allocation);
static void cgfuzz_on_allocation(const volatile void *block, size_t size) {
  __atomic_fetch_add(&live_blocks, cgfuzz_mix((uintptr_t)block, 0), __ATOMIC_RELAXED);
  if (size < malloc_limit || !is_running || !begin_failure()) return;
  cgfuzz_log("==%d== ERROR: libFuzzer: out-of-memory (malloc(%zu))\n", own_process, size);
  cgfuzz_end_with("out-of-memory", "oom", CGFUZZ_OUT_OF_MEMORY_STATUS);
}

static void on_release(const volatile void *block) {
  __atomic_fetch_sub(&live_blocks, cgfuzz_mix((uintptr_t)block, 0), __ATOMIC_RELAXED);
}

/* ---- Limits ---- */

static void sleep_a_tick(void) { syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000000 / TICKS_PER_SECOND}, NULL); }

/* It counts its own ticks and not the clock's, so a pause in a debugger is no timeout. */
static void *watch_limits(void *unused) {
  const long timeout = CGFUZZ_NUMBER(timeout), memory = CGFUZZ_NUMBER(rss_limit_mb);
  unsigned long watched_run = 0;
  check_with_msan(false);
  for (long ticks = 0; passed_limit == NO_LIMIT;) {
    sleep_a_tick();
    const unsigned long run = __atomic_load_n(&cgfuzz_tally.runs, __ATOMIC_RELAXED);
    ticks = is_running && run == watched_run ? ticks + 1 : 0;
    watched_run = run;
    if (timeout > 0 && ticks >= timeout * TICKS_PER_SECOND) passed_limit = TIME_LIMIT;
    if (memory > 0 && is_running && cgfuzz_peak_megabytes() > (unsigned long)memory) passed_limit = MEMORY_LIMIT;
  }
  pthread_kill(input_thread, CGFUZZ_INTERRUPT_SIGNAL);
  for (int ticks = 0; ticks < STACK_TICKS; ticks++) sleep_a_tick();
  cgfuzz_on_limit(0); /* the input blocks the signal */
  return unused;
}

static void start_watchdog(void) {
  if (CGFUZZ_NUMBER(timeout) <= 0 && CGFUZZ_NUMBER(rss_limit_mb) <= 0) return;
  sigset_t all, earlier;
  pthread_t watchdog;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  const int error = pthread_create(&watchdog, NULL, watch_limits, NULL);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  if (error) cgfuzz_refuse("cannot start the thread that keeps the limits: %s; give -timeout=0 -rss_limit_mb=0", strerror(error));
  pthread_detach(watchdog);
}

/* ---- Set-up ---- */

static void catch_signal(int number, void (*handler)(int)) {
  const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESETHAND};
  if (!cgfuzz_has_handler(number)) sigaction(number, &action, NULL);
}

static void catch_signals(void) {
  const struct {
    int number;
    long is_wanted;
  } crashes[] = {{SIGSEGV, CGFUZZ_NUMBER(handle_segv)}, {SIGBUS, CGFUZZ_NUMBER(handle_bus)}, {SIGABRT, CGFUZZ_NUMBER(handle_abrt)},
                 {SIGILL, CGFUZZ_NUMBER(handle_ill)},   {SIGFPE, CGFUZZ_NUMBER(handle_fpe)}, {SIGTRAP, CGFUZZ_NUMBER(handle_trap)}};
  static const int stop_requests[] = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
  cgfuzz_use_alternate_stack();
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
    if (crashes[i].is_wanted) catch_signal(crashes[i].number, cgfuzz_on_crash);
  for (size_t i = 0; i < sizeof stop_requests / sizeof *stop_requests; i++) catch_signal(stop_requests[i], on_stop_request);
  catch_signal(CGFUZZ_INTERRUPT_SIGNAL, cgfuzz_on_limit);
}

/* Reports go to a copy of stderr, which stays open whatever becomes of the harness's own. */
static void direct_output(void) {
  const long mask = CGFUZZ_NUMBER(close_fd_mask);
  if (dup3(STDERR_FILENO, CGFUZZ_REPORT_FD, O_CLOEXEC) < 0) return;
  cgfuzz_log_to(CGFUZZ_REPORT_FD);
  cgfuzz_flush_stdout_at_failure();
  if (!(mask & 3)) return;
  fflush(NULL);
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (mask & 1) dup2(nowhere, STDOUT_FILENO);
  if (mask & 2) {
    cgfuzz_keep_descriptors();
    cgfuzz_direct_reports();
    dup2(nowhere, STDERR_FILENO);
  }
  close(nowhere);
}

void cgfuzz_start_guard(bool wants_artifacts) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  writes_artifacts = wants_artifacts;
  own_process = getpid();
  input_thread = pthread_self();
  const long megabytes = CGFUZZ_NUMBER(malloc_limit_mb) ? CGFUZZ_NUMBER(malloc_limit_mb) : CGFUZZ_NUMBER(rss_limit_mb);
  if (megabytes > 0) malloc_limit = (size_t)megabytes << 20;
  direct_output();
  catch_signals();
  start_watchdog();
  atexit(cgfuzz_on_target_exit);
  if (!CGFUZZ_NUMBER(detect_leaks) && program->__lsan_disable) program->__lsan_disable();
  if (program->__sanitizer_set_death_callback) program->__sanitizer_set_death_callback(on_sanitizer_death);
  if (program->__sanitizer_install_malloc_and_free_hooks) program->__sanitizer_install_malloc_and_free_hooks(cgfuzz_on_allocation, on_release);
}

/* ---- An input ---- */

static void end_if_leaked(void) {
  static int checks;
  if (!CGFUZZ_NUMBER(detect_leaks) || !cgfuzz_program.__lsan_do_recoverable_leak_check || ++checks > MAX_LEAK_CHECKS) return;
  cgfuzz_wipe_stack();
  if (!cgfuzz_program.__lsan_do_recoverable_leak_check() || !begin_failure()) return;
  cgfuzz_log("INFO: to ignore leaks on libFuzzer side use -detect_leaks=0.\n");
  name_input("leak");
  cgfuzz_exit((int)CGFUZZ_NUMBER(error_exitcode));
}

static void end_if_undefined(void) {
  if (!cgfuzz_sanitizer_reported || cgfuzz_survives_undefined() || !begin_failure()) return;
  cgfuzz_log("INFO: undefined behaviour fails the run; UBSAN_OPTIONS=halt_on_error=0 lets it go on\n");
  name_input("crash");
  const int status = cgfuzz_sanitizer_status();
  cgfuzz_exit(status ? status : 1);
}

bool cgfuzz_run_guarded(const uint8_t *data, size_t size, const char *origin) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  current.data = data, current.size = size, current.origin = origin;
  /* The copy has the input's exact size, so that a sanitizer sees a read past its end. */
  uint8_t *copy = malloc(size);
  if (!copy) cgfuzz_refuse("cannot copy the input: %m");
  memcpy(copy, data, size);
  if (program->__msan_unpoison) program->__msan_unpoison(copy, size);
  const uintptr_t blocks_before = live_blocks;
  const uint64_t started = cgfuzz_now_us();
  __atomic_fetch_add(&cgfuzz_tally.runs, 1, __ATOMIC_RELAXED);
  is_running = true;
  check_with_msan(true);
  if (program->__msan_unpoison_param) program->__msan_unpoison_param(2);
  const int result = program->LLVMFuzzerTestOneInput(copy, size);
  check_with_msan(false);
  is_running = false;
  if (!is_own_process()) cgfuzz_exit(0); /* the harness has forked, and returned in the child too */

  const unsigned long seconds = (unsigned long)((cgfuzz_now_us() - started) / 1000000);
  if (seconds > cgfuzz_tally.slowest_seconds) cgfuzz_tally.slowest_seconds = seconds;
  const bool is_suspect = live_blocks != blocks_before;
  if (memcmp(copy, data, size) != 0 && begin_failure()) {
    cgfuzz_log("==%d== ERROR: libFuzzer: fuzz target overwrites its const input\n", own_process);
    cgfuzz_end_with("overwrites-const-input", "crash", CGFUZZ_NUMBER(error_exitcode));
  }
  free(copy);
  end_if_undefined();
  if (is_suspect) end_if_leaked();
  current.data = NULL, current.origin = NULL;
  return result != -1;
}
