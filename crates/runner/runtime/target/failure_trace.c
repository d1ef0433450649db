/* Saves the trace of an input that crashes, for a request with CGFUZZ_TRACE_FAILURES.

   The counters are lost with the process, so each path to a fatal report copies them to the shared
   trace first, and marks the outcome CGFUZZ_TRACED for the server to pass on. Comparisons need no
   copy, because they are logged straight into shared memory. */
#include "runtime.h"

#include <sys/syscall.h>
#include <unistd.h>

/* The process whose running input is to be traced, or 0. A child that the input forks has another id. */
static long traced_process;
static uint32_t reports;
static bool has_ended_early; /* at the report that `last_traced_report` names */

static bool is_traced(void) { return traced_process && traced_process == syscall(SYS_getpid); }

void cgfuzz_begin_failure_trace(void) {
  traced_process = syscall(SYS_getpid);
  reports = 0;
  has_ended_early = false;
  cgfuzz_control->outcome = 0; /* the trace is still that of the input before */
  /* The program may have set a callback of its own since the start. */
  if (cgfuzz_program.__sanitizer_set_death_callback)
    cgfuzz_program.__sanitizer_set_death_callback(cgfuzz_on_sanitizer_death);
}

/* Stands in for cgfuzz_judge_coverage once the input has returned. A check that follows may still fail. */
uint32_t cgfuzz_end_failure_trace(size_t input_size) {
  cgfuzz_stop_reads();
  const uint32_t outcome = has_ended_early ? CGFUZZ_TRACED : cgfuzz_judge_coverage(input_size);
  traced_process = 0;
  cgfuzz_control->outcome = CGFUZZ_TRACED;
  return outcome;
}

static void cgfuzz_trace_so_far(void) {
  static bool is_busy; /* several threads can crash at once */
  if (!is_traced() || __atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
  cgfuzz_control->outcome = 0;
  cgfuzz_copy_trace();
  cgfuzz_control->outcome = CGFUZZ_TRACED;
  __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

void cgfuzz_trace_crash(void) {
  cgfuzz_hand_over_coverage();
  if (!is_traced()) return;
  cgfuzz_stop_comparisons(); /* the unwinder compares strings too */
  cgfuzz_stop_reads();
  cgfuzz_trace_so_far();
  traced_process = 0;
}

/* For a report that the input may survive, so that tracing goes on unless it is the last that is wanted. */
void cgfuzz_trace_report(void) {
  if (!is_traced()) return;
  has_ended_early = ++reports == cgfuzz_control->last_traced_report;
  if (has_ended_early) cgfuzz_trace_crash();
  else cgfuzz_trace_so_far();
}
