/* The server's side of coverage by breakpoints. It says which sites a run is to arm, and makes a trace of those that
   were hit. The list is in shared memory, so it has the hits of every thread and forked process, however they ended. */
#include "runtime.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Looking for a smaller input costs a trap for each watched site, and about SETUP_COST more for the pages that
   it touches. Each run earns a few traps for that. */
enum { EARNED = 3, SETUP_COST = 16, MOST_CREDIT = 2 * CGFUZZ_MAX_WATCHED };

static uint8_t *counters;
static uint32_t site_count, credit;
static cgfuzz_input_fn *run_input;

static uint32_t choose_arming(size_t input_size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t asked = control->flags & (CGFUZZ_ARM_ALL | CGFUZZ_ARM_WATCHED), cost = SETUP_COST + control->watched;
  if (credit < MOST_CREDIT) credit += EARNED;
  if (asked || !control->watched || input_size >= control->watch_below || credit < cost) return asked;
  credit -= cost;
  return CGFUZZ_ARM_WATCHED;
}

static uint32_t cgfuzz_run_with_breakpoints(const uint8_t *data, size_t size) {
  volatile struct cgfuzz_hits *hits = CGFUZZ_AREA(struct cgfuzz_hits, CGFUZZ_HITS);
  const uint32_t flags = cgfuzz_control->flags;
  if (!(flags & CGFUZZ_KEEP_HITS)) hits->count = 0;
  hits->traps = 0;
  hits->arming = choose_arming(size);
  const uint32_t outcome = run_input(data, size);
  if (outcome & CGFUZZ_DIED && !(flags & CGFUZZ_TRACE_FAILURES)) return outcome;
  const uint32_t count = hits->count;
  if (!count && outcome & CGFUZZ_TRACED) return outcome;
  for (uint32_t i = 0; i < count && i < CGFUZZ_MAX_HITS; i++) {
    const uint32_t site = hits->sites[i];
    if (site < site_count) counters[site] = 1;
  }
  const uint32_t judged = cgfuzz_judge_coverage(size);
  return outcome | (outcome & CGFUZZ_DIED ? CGFUZZ_TRACED : judged);
}

cgfuzz_input_fn *cgfuzz_add_breakpoints(cgfuzz_input_fn *run) {
  const char *count = getenv("CGFUZZ_SITES");
  site_count = count ? (uint32_t)strtoul(count, NULL, 10) : 0;
  if (!site_count) return run;
  const long memory = syscall(SYS_mmap, NULL, (size_t)site_count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (memory == -1) cgfuzz_fail("cannot make the counters of the breakpoints");
  counters = (uint8_t *)memory;
  cgfuzz_add_counters(counters, counters + site_count);
  cgfuzz_start_coverage(); /* which a server that only starts the program has not done */
  run_input = run;
  return cgfuzz_run_with_breakpoints;
}
