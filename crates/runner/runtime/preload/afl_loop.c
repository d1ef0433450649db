/* Batches for AFL++'s persistent mode. Its loop calls raise(SIGSTOP) after each input, which costs four
   context switches. This file intercepts that call, and hands the loop its next input at once. */
#include "afl.h"
#include "preload.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/shm.h>

static struct cgfuzz_afl_segment *segment;
static uint8_t *map;
static int (*real_raise)(int);

static void *attach(const char *variable) {
  const char *id = getenv(variable);
  void *memory = id ? shmat(atoi(id), NULL, 0) : NULL;
  return memory == (void *)-1 ? NULL : memory;
}

/* The real `raise` is looked up at load time, before any signal handler can need it. */
__attribute__((constructor)) static void find_raise(void) { real_raise = dlsym(RTLD_NEXT, "raise"); }

void cgfuzz_join_afl_loop(void) {
  if (!getenv("__AFL_PERSISTENT") || !(map = attach("__AFL_SHM_ID"))) return;
  segment = attach("__AFL_SHM_FUZZ_ID");
  cgfuzz_note_stdin();
  cgfuzz_start_coverage();
}

/* A persistent process is killed, and so never gets to the sanitizer's own check at its exit. */
static void check_leaks_if_asked(void) {
  const bool is_asked = cgfuzz_control->flags & CGFUZZ_CHECK_LEAKS && cgfuzz_control->index + 1 == cgfuzz_control->count;
  if (is_asked && cgfuzz_program.__lsan_do_recoverable_leak_check && cgfuzz_check_leaks()) cgfuzz_exit(CGFUZZ_REPORT_STATUS);
}

static int end_input(void) {
  static bool is_in_batch;
  const bool reads_stdin = !segment->is_used && cgfuzz_control->delivery == CGFUZZ_STDIN;
  check_leaks_if_asked();
  if (reads_stdin && cgfuzz_has_lost_stdin()) cgfuzz_exit(0); /* the next input needs a new process */
  if (!is_in_batch) {
    cgfuzz_add_counters(map, map + segment->map_size);
    cgfuzz_prepare_watch();
  }
  const uint32_t size = *cgfuzz_record_at(segment->offset), outcome = cgfuzz_judge_coverage(size);
  if (!(is_in_batch = cgfuzz_batch_continues(cgfuzz_control->index, outcome))) {
    segment->outcome = outcome;
    real_raise(SIGSTOP);
  } else {
    cgfuzz_control->index++;
    cgfuzz_afl_deliver(segment, segment->offset + (uint32_t)cgfuzz_record_size(size));
  }
  if (reads_stdin) cgfuzz_reset_stdin();
  return 0;
}

CGFUZZ_EXPORT int raise(int number) {
  if (!real_raise) find_raise();
  return number == SIGSTOP && segment && segment->map_size ? end_input() : real_raise(number);
}
