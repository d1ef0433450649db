/* The runtime's calls into the library of breakpoints, if cgfuzz has preloaded that for a search. */
#include "runtime.h"

CGFUZZ_EXPORT __attribute__((weak)) void cgfuzz_arm_unseen(const struct cgfuzz_search *);
CGFUZZ_EXPORT __attribute__((weak)) void cgfuzz_arm_for_input(const struct cgfuzz_search *);
CGFUZZ_EXPORT __attribute__((weak)) void cgfuzz_disarm_module_at(uintptr_t);
CGFUZZ_EXPORT __attribute__((weak)) bool cgfuzz_needs_traps(void);

static const struct cgfuzz_search *search(void) {
  static struct cgfuzz_search known;
  if (!known.control)
    known = (struct cgfuzz_search){cgfuzz_control,
                                   CGFUZZ_AREA(struct cgfuzz_hits, CGFUZZ_HITS),
                                   CGFUZZ_AREA(uint8_t, CGFUZZ_SEEN),
                                   cgfuzz_note_integers,
                                   cgfuzz_note_bytes,
                                   cgfuzz_score_streak};
  return &known;
}

void cgfuzz_update_breakpoints(void) {
  if (cgfuzz_arm_unseen) cgfuzz_arm_unseen(search());
}

void cgfuzz_arm_breakpoints(void) {
  if (cgfuzz_arm_for_input) cgfuzz_arm_for_input(search());
}

void cgfuzz_disarm_leak_checker(void) {
  if (cgfuzz_disarm_module_at) cgfuzz_disarm_module_at((uintptr_t)cgfuzz_program.__lsan_do_recoverable_leak_check);
}

bool cgfuzz_has_breakpoints(void) { return cgfuzz_needs_traps && cgfuzz_needs_traps(); }
