/* Huge allocations and leaks, through a sanitizer's allocator. */
#include "runtime.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A leak check takes milliseconds, so the search spends a fixed share of its time on them. It may
   save up for a burst, and borrow for an input with new coverage. */
enum { SHARE = 40, SAVED_MS = 3000, BORROWED_MS = 5000 };

size_t cgfuzz_live_blocks;
static size_t malloc_limit = SIZE_MAX;
static bool can_check_leaks;

static void cgfuzz_on_malloc(const volatile void *block, size_t size) {
  (void)block;
  cgfuzz_live_blocks++;
  if (__builtin_expect(size > malloc_limit, 0)) {
    cgfuzz_report("out-of-memory (malloc(", size, "))");
    cgfuzz_exit(CGFUZZ_REPORT_STATUS);
  }
}

static void cgfuzz_on_free(const volatile void *block) { cgfuzz_live_blocks -= block != NULL; }

/* A stale pointer below the stack's top would make a leaked block look reachable. */
__attribute__((noinline)) static void wipe_stack(void) {
  volatile uint64_t words[4096];
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) words[i] = 0;
}

static bool check_leaks(void) {
  wipe_stack();
  cgfuzz_control->in_leak_check = true;
  const bool leaked = cgfuzz_program.__lsan_do_recoverable_leak_check();
  cgfuzz_control->in_leak_check = false;
  return leaked;
}

/* The check dies under a debugger or where ptrace is forbidden, and a leak during start-up would be
   blamed on every input. A child tries it once. */
static bool leak_check_is_clean(void) {
  static int status;
  pid_t child = cgfuzz_fork_patiently(fork);
  if (child == 0) cgfuzz_exit(check_leaks());
  return waitpid(child, &status, 0) == child && status == 0;
}

void cgfuzz_watch_memory(void) {
  if (!cgfuzz_program.__sanitizer_install_malloc_and_free_hooks) return;
  if (cgfuzz_control->malloc_limit_mb) malloc_limit = (size_t)cgfuzz_control->malloc_limit_mb << 20;
  cgfuzz_program.__sanitizer_install_malloc_and_free_hooks(cgfuzz_on_malloc, cgfuzz_on_free);
  if (!cgfuzz_program.__lsan_do_recoverable_leak_check) return;
  can_check_leaks = leak_check_is_clean();
  if (!can_check_leaks) cgfuzz_control->abilities |= CGFUZZ_LEAK_CHECK_BROKEN;
  cgfuzz_control->leak_check_due_ms = (uint32_t)(cgfuzz_now_us() / 1000) - SAVED_MS;
}

static bool check_leaks_within_budget(bool is_novel) {
  const uint64_t started = cgfuzz_now_us();
  const uint32_t now = (uint32_t)(started / 1000);
  int32_t wait = (int32_t)(cgfuzz_control->leak_check_due_ms - now);
  if (wait > (is_novel ? BORROWED_MS : 0)) return false;
  bool leaked = check_leaks();
  if (wait < -SAVED_MS) wait = -SAVED_MS;
  cgfuzz_control->leak_check_due_ms = now + (uint32_t)wait + (uint32_t)((cgfuzz_now_us() - started) * SHARE / 1000);
  return leaked;
}

/* `suspicious` says that the input allocated more blocks than it freed. */
bool cgfuzz_found_leak(bool suspicious, uint32_t outcome) {
  static bool any_suspicious;
  const uint32_t flags = cgfuzz_control->flags;
  any_suspicious |= suspicious;
  if (!can_check_leaks || flags & CGFUZZ_NO_LEAKS) return false;
  if (flags & CGFUZZ_CHECK_LEAKS)
    return any_suspicious && cgfuzz_control->index + 1 == cgfuzz_control->count && check_leaks();
  return suspicious && check_leaks_within_budget(outcome & CGFUZZ_NOVEL);
}
