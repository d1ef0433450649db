/* LeakSanitizer's check. It covers every input that the process has run, and takes milliseconds. */
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Besides the checks that cgfuzz asks for, the search spends one part in SHARE of its time on checks right
   after an input that changed the set of live blocks. Up to SAVED_MS of unused waiting time is carried
   over, and an unusual input may be checked up to BORROWED_MS early. */
enum { SHARE = 40, SAVED_MS = 3000, BORROWED_MS = 5000 };
enum { LEAKED_STATUS = 23 };

static bool can_check;
bool cgfuzz_has_leaked, cgfuzz_must_check_leaks;

/* ---- The blocks of a persistent `main`'s start-up ----

   Such a program is not written to end, and seldom frees what it has set up. Those blocks are lost when `main`
   returns, whatever the input was, so the check at its exit passes over them. LSan does not see this list. */

enum { MAX_STARTUP_BLOCKS = 1 << 24 };

static const volatile void **startup_blocks;
static size_t startup_count;
static bool is_listing, excuses_startup;

static void cgfuzz_on_startup_malloc(const volatile void *block, size_t size) {
  (void)size;
  if (!is_listing) return;
  const size_t index = __atomic_fetch_add(&startup_count, 1, __ATOMIC_RELAXED);
  if (index < MAX_STARTUP_BLOCKS) startup_blocks[index] = block;
}

static void cgfuzz_on_startup_free(const volatile void *block) { (void)block; }

void cgfuzz_list_startup_blocks(void) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  if (!program->__lsan_ignore_object || !program->__sanitizer_get_ownership || !program->__sanitizer_install_malloc_and_free_hooks)
    return;
  const long memory = syscall(SYS_mmap, NULL, MAX_STARTUP_BLOCKS * sizeof *startup_blocks, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
  if (memory == -1) cgfuzz_fail("cannot list the blocks of start-up");
  startup_blocks = (const volatile void **)memory;
  is_listing = true;
  program->__sanitizer_install_malloc_and_free_hooks(cgfuzz_on_startup_malloc, cgfuzz_on_startup_free);
}

/* Keeps those that are alive, since an input's block may later get the address of one that is not. */
static void end_listing(void) {
  const size_t listed = startup_count < MAX_STARTUP_BLOCKS ? startup_count : MAX_STARTUP_BLOCKS;
  is_listing = false;
  startup_count = 0;
  for (size_t i = 0; i < listed; i++)
    if (cgfuzz_program.__sanitizer_get_ownership(startup_blocks[i])) startup_blocks[startup_count++] = startup_blocks[i];
}

void cgfuzz_excuse_startup_blocks(void) { excuses_startup = true; }

/* ---- Checks ---- */

/* A stale pointer below the stack's top would make a leaked block look reachable. */
__attribute__((noinline)) void cgfuzz_wipe_stack(void) {
  volatile uint64_t words[4096];
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) words[i] = 0;
}

uint32_t cgfuzz_check_leaks(void) {
  if (cgfuzz_runs_in_place) cgfuzz_leave_leak_check_to_fork();
  cgfuzz_show_epoll_data();
  cgfuzz_disarm_leak_checker();
  cgfuzz_wipe_stack();
  cgfuzz_control->in_leak_check = true;
  for (size_t i = 0; excuses_startup && i < startup_count; i++) cgfuzz_program.__lsan_ignore_object((const void *)startup_blocks[i]);
  const bool leaked = cgfuzz_program.__lsan_do_recoverable_leak_check();
  cgfuzz_control->in_leak_check = cgfuzz_control->has_suspects = false;
  cgfuzz_has_leaked |= leaked;
  return leaked ? CGFUZZ_REPORTED : 0;
}

/* Prints the report of a leak at start-up, and makes later checks ignore the blocks that it lists. LSan lists
   addresses only with report_objects=1, so cgfuzz restarts the program with that option after such a leak. */
static void ignore_listed_blocks(FILE *report) {
  static char line[8192];
  rewind(report);
  while (fgets(line, sizeof line, report)) {
    if (line[0] != '0' || line[1] != 'x') dprintf(CGFUZZ_REPORT_FD, "%s", line);
    else if (cgfuzz_program.__lsan_ignore_object) cgfuzz_program.__lsan_ignore_object((void *)strtoul(line, NULL, 16));
  }
}

/* Returns the wait status of a check that writes to `report`. It dies under a debugger or where ptrace is
   forbidden, so a throwaway child makes it. */
static int check_in_child(int report) {
  static int status;
  const pid_t child = cgfuzz_fork_retrying(fork);
  if (child == 0) {
    dup2(report, STDERR_FILENO);
    cgfuzz_exit(cgfuzz_check_leaks() ? LEAKED_STATUS : 0);
  }
  if (waitpid(child, &status, 0) != child) cgfuzz_fail("cannot wait for the leak check");
  return status;
}

/* The same for a program with threads. A child would not see the blocks that they hold, and would wait for
   ever for a lock of theirs. */
static int check_in_place(int report) {
  const int errors = dup(STDERR_FILENO);
  dup2(report, STDERR_FILENO);
  const bool has_leaked = cgfuzz_check_leaks();
  dup2(errors, STDERR_FILENO);
  close(errors);
  return W_EXITCODE(has_leaked ? LEAKED_STATUS : 0, 0);
}

/* One check before any input tells whether checks work, and finds a leak that would be blamed on every input. */
void cgfuzz_prepare_leak_checks(void) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  end_listing();
  if (!cgfuzz_program.__lsan_do_recoverable_leak_check) return;
  /* A program that is started anew for each child starts in the same way each time. */
  if ((control->abilities & (CGFUZZ_CHECKED_START | CGFUZZ_LEAKS_AT_START)) == CGFUZZ_CHECKED_START) {
    can_check = !(control->abilities & CGFUZZ_LEAK_CHECK_BROKEN);
    return;
  }
  const uint32_t had_crashed = control->has_crashed;
  const int report = (int)syscall(SYS_memfd_create, "leaks", 0);
  if (report < 0) cgfuzz_fail("cannot make a file for the leak check");
  const int status = cgfuzz_has_other_threads() ? check_in_place(report) : check_in_child(report);
  control->has_crashed = had_crashed; /* a check that cannot run dies as a report does */
  control->in_leak_check = cgfuzz_has_leaked = false;
  const bool has_leaked = WIFEXITED(status) && WEXITSTATUS(status) == LEAKED_STATUS;
  can_check = status == 0 || has_leaked;
  if (!can_check) control->abilities |= CGFUZZ_LEAK_CHECK_BROKEN;
  const bool runs_many = control->delivery == CGFUZZ_HARNESS || cgfuzz_fork_point == CGFUZZ_AT_LOOP;
  if (can_check && runs_many) control->abilities |= CGFUZZ_CAN_CHECK_LEAKS;
  if (has_leaked) control->abilities |= CGFUZZ_LEAKS_AT_START;

  FILE *text = status ? fdopen(report, "r") : NULL;
  if (text) ignore_listed_blocks(text);
  text ? fclose(text) : close(report);
  if (!(control->abilities & CGFUZZ_CHECKED_START)) control->leak_check_due_ms = (uint32_t)(cgfuzz_now_us() / 1000) - SAVED_MS;
  control->abilities |= CGFUZZ_CHECKED_START;
}

static uint32_t check_within_budget(bool is_urgent, uint32_t mark) {
  const uint64_t started = cgfuzz_now_us();
  const uint32_t now = (uint32_t)(started / 1000);
  int32_t wait = (int32_t)(cgfuzz_control->leak_check_due_ms - now);
  if (wait > (is_urgent ? BORROWED_MS : 0) && !cgfuzz_must_check_leaks) return 0;
  const uint32_t found = cgfuzz_check_leaks();
  if (wait < -SAVED_MS) wait = -SAVED_MS;
  cgfuzz_control->leak_check_due_ms = now + (uint32_t)wait + (uint32_t)((cgfuzz_now_us() - started) * SHARE / 1000);
  return found ? found | mark : 0;
}

/* `is_suspect` says that the input has changed which blocks are alive. */
uint32_t cgfuzz_check_leaks_if_due(bool is_suspect, bool is_urgent) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t flags = control->flags;
  const uint32_t mark = control->has_suspects ? CGFUZZ_LEAK_MAY_BE_OLDER : 0;
  if (!can_check) return 0;
  control->has_suspects |= is_suspect;
  if (flags & CGFUZZ_NO_LEAKS) return 0;
  if (flags & CGFUZZ_CHECK_LEAKS) return control->index + 1 == control->count ? cgfuzz_check_leaks() : 0;
  return check_within_budget(is_urgent, mark);
}

/* For a process that has run many inputs and is about to exit, after which no check could cover them. */
uint32_t cgfuzz_check_leaks_at_end(void) {
  const uint32_t flags = cgfuzz_control->flags;
  if (!can_check || cgfuzz_has_leaked || flags & CGFUZZ_NO_LEAKS) return 0;
  if (flags & CGFUZZ_CHECK_LEAKS) return cgfuzz_check_leaks();
  return cgfuzz_control->has_suspects ? check_within_budget(false, 0) : 0;
}
