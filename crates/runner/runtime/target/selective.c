/* AFL++'s selective coverage, by which a program says what is to count.

   Inline counters cannot be switched off. So they are saved when coverage goes off, and put back when it comes on. */
#include "runtime.h"

bool cgfuzz_selects_coverage;

static bool has_started, is_off, is_skipped;
static bool starts_off; /* each input starts as start-up has left it, whatever the input before it did */
static bool has_saved;  /* false if coverage has been off since the input began */

static void put_back(void) { has_saved ? cgfuzz_restore_coverage() : cgfuzz_clear_coverage(); }

void cgfuzz_switch_coverage(bool is_wanted) {
  cgfuzz_selects_coverage = true;
  if (is_off != is_wanted) return;
  is_off = !is_wanted;
  if (!has_started) return;
  is_off ? cgfuzz_save_coverage() : put_back();
  has_saved = is_off;
}

void cgfuzz_discard_coverage(void) {
  if (has_started) cgfuzz_clear_coverage();
  has_saved = false;
}

void cgfuzz_skip_input(void) {
  cgfuzz_selects_coverage = true;
  is_skipped = has_started;
}

void cgfuzz_start_selection(void) {
  has_started = true;
  starts_off = is_off;
}

bool cgfuzz_end_selection(void) {
  const bool was_skipped = is_skipped;
  if (is_off) put_back();
  is_off = starts_off;
  has_saved = is_skipped = false;
  return was_skipped;
}
