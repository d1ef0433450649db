/* What AFL++'s macros call, as build/afl_macros.rs defines them. Some sources use the names of AFL++'s runtime
   directly, so those are here too. They are weak, since other sources bring stand-ins for them. */
#include "runtime.h"

#include <stdlib.h>

#define AFL_NAME CGFUZZ_EXPORT __attribute__((weak))

AFL_NAME int __afl_sharedmem_fuzzing, __afl_selective_coverage;
AFL_NAME uint8_t *__afl_fuzz_ptr; /* NULL tells such a source to read stdin */
AFL_NAME uint32_t *__afl_fuzz_len = &cgfuzz_buffer_size;
AFL_NAME extern int __afl_selective_coverage_start_off;

static bool has_loop;

/* A `signature` only has to be in the program, where recognise.rs looks for it. */
CGFUZZ_EXPORT void cgfuzz_afl_init(const char *signature) {
  (void)signature;
  if (cgfuzz_fork_point == CGFUZZ_AT_LOOP) __afl_fuzz_ptr = cgfuzz_buffer();
  cgfuzz_fork_at(CGFUZZ_AT_INIT);
}

CGFUZZ_EXPORT int cgfuzz_afl_loop(unsigned limit, const char *signature) {
  (void)signature;
  if (!has_loop && cgfuzz_fork_point == CGFUZZ_AT_LOOP) __afl_fuzz_ptr = cgfuzz_buffer();
  has_loop = true;
  return cgfuzz_loop(limit);
}

CGFUZZ_EXPORT uint8_t *cgfuzz_afl_buffer(void) { return cgfuzz_buffer(); }
CGFUZZ_EXPORT unsigned cgfuzz_afl_length(void) { return cgfuzz_take_buffer(); }

CGFUZZ_EXPORT void cgfuzz_afl_watch_leaks(int is_wanted) {
  void (*const change)(void) = is_wanted ? cgfuzz_program.__lsan_enable : cgfuzz_program.__lsan_disable;
  if (change) change();
}

CGFUZZ_EXPORT void cgfuzz_afl_switch_coverage(int is_wanted) { cgfuzz_switch_coverage(is_wanted); }
CGFUZZ_EXPORT void cgfuzz_afl_discard(void) { cgfuzz_discard_coverage(); }

/* As under AFL++, this ends a process that has only one input. */
CGFUZZ_EXPORT void cgfuzz_afl_skip(void) {
  cgfuzz_skip_input();
  if (!has_loop && !cgfuzz_program.LLVMFuzzerTestOneInput) exit(0);
}

AFL_NAME void __afl_manual_init(void) { cgfuzz_afl_init(NULL); }
AFL_NAME int __afl_persistent_loop(unsigned limit) { return cgfuzz_afl_loop(limit, NULL); }
AFL_NAME void __afl_coverage_on(void) { cgfuzz_switch_coverage(true); }
AFL_NAME void __afl_coverage_off(void) { cgfuzz_switch_coverage(false); }
AFL_NAME void __afl_coverage_discard(void) { cgfuzz_discard_coverage(); }
AFL_NAME void __afl_coverage_skip(void) { cgfuzz_afl_skip(); }

__attribute__((constructor(101))) static void cgfuzz_start_off(void) {
  if (&__afl_selective_coverage_start_off && __afl_selective_coverage_start_off) cgfuzz_switch_coverage(false);
}
