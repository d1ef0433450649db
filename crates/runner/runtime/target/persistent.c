/* AFL++'s persistent mode in a program that cgfuzz built. It is a harness turned inside out: each __AFL_LOOP ends
   one input and begins the next, so the loop over a batch is spread over those calls. */
#include "afl.h"

#include <unistd.h>

static const uint32_t *record; /* the running input */
static uint64_t batch_started;
static unsigned inputs_run;
static bool has_ended;        /* the loop is over, and the program is on its way out */
static uint32_t last_outcome; /* then, that of its last input */

bool cgfuzz_reads_buffer;

static void begin_input(void) {
  const uint8_t *data = (const uint8_t *)(record + 1);
  /* Three system calls cost more than many inputs do, so stdin is left alone once the program has passed it over. */
  if (!cgfuzz_reads_buffer || cgfuzz_control->delivery != CGFUZZ_STDIN) {
    cgfuzz_deliver(data, *record);
    if (cgfuzz_control->delivery == CGFUZZ_STDIN) cgfuzz_reset_stdin();
  }
  cgfuzz_fill_buffer(data, *record);
  cgfuzz_start_input(data, *record);
}

static void begin_batch(void) {
  cgfuzz_serve_until_batch();
  cgfuzz_prepare_watch();
  batch_started = cgfuzz_now_us();
  cgfuzz_control->index = cgfuzz_control->first;
  record = cgfuzz_record_at(cgfuzz_control->offset);
}

static void note_time(void) { cgfuzz_control->microseconds = (uint32_t)(cgfuzz_now_us() - batch_started); }

static void answer(uint32_t outcome) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  note_time();
  control->outcome = outcome;
  control->status = 0;
  if (control->flags & CGFUZZ_STOP_EACH) control->read_stdin = cgfuzz_reads_buffer || lseek(STDIN_FILENO, 0, SEEK_CUR) > 0;
  cgfuzz_next_request();
}

/* A stale pointer in the loop's own frame can hide a leak from the checks that follow the input that made it. */
static uint32_t doubt_blame(uint32_t outcome) {
  const bool is_in_doubt = cgfuzz_has_leaked && inputs_run > 1 && !(cgfuzz_control->flags & CGFUZZ_CHECK_LEAKS);
  return is_in_doubt ? outcome | CGFUZZ_LEAK_MAY_BE_OLDER : outcome;
}

static bool must_end(unsigned limit) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  return inputs_run == limit || cgfuzz_has_leaked || /* later checks would report the same leak again */
         (control->flags & CGFUZZ_END_LOOP && control->index + 1 == control->count) ||
         (!cgfuzz_reads_buffer && cgfuzz_has_lost_stdin());
}

/* Returns whether there is another input. */
static bool advance(unsigned limit) {
  if (has_ended) return false;
  cgfuzz_check_return();
  const uint32_t outcome = cgfuzz_finish_input();
  if (must_end(limit)) {
    last_outcome = outcome;
    has_ended = true;
    return false;
  }
  if (cgfuzz_batch_continues(cgfuzz_control->index, outcome & ~(uint32_t)CGFUZZ_REJECTED)) {
    cgfuzz_control->index++;
    record += cgfuzz_record_size(*record) / sizeof *record;
  } else {
    answer(outcome);
    begin_batch();
  }
  return true;
}

bool cgfuzz_loop(unsigned limit) {
  static bool has_run_once;
  if (record) {
    if (!advance(limit)) return false;
  } else if (cgfuzz_fork_at(CGFUZZ_AT_LOOP)) {
    cgfuzz_reads_buffer = false; /* what start-up did with the buffer says nothing of the loop */
    begin_batch();
  } else { /* a run by hand, or of a whole `main`, has one input */
    const bool is_first = !has_run_once;
    has_run_once = true;
    return is_first;
  }
  inputs_run++;
  begin_input();
  return true;
}

/* To exit is no failure here, as it is none under AFL++. The server answers once the process is gone. */
uint32_t cgfuzz_judge_loop_exit(void) {
  cgfuzz_excuse_startup_blocks();
  uint32_t outcome = has_ended ? last_outcome : cgfuzz_finish_input();
  note_time();
  outcome |= cgfuzz_check_leaks_at_end();
  if (cgfuzz_reads_buffer) lseek(STDIN_FILENO, 1, SEEK_SET); /* the server tells by this that the input was read */
  return doubt_blame(outcome);
}
