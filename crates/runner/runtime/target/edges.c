/* The callbacks through which compilers announce or count edges. */
#include "runtime.h"

CGFUZZ_EXPORT void __sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end) {
  cgfuzz_interpose(); /* a constructor may unload the module before `main` */
  cgfuzz_add_module_counters(start, end);
  cgfuzz_add_late_extra_counters(start);
}

/* Objects that clang built with a plain -fsanitize=fuzzer-no-link refer to these too. */
CGFUZZ_EXPORT void __sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *end) { (void)start, (void)end; }
CGFUZZ_EXPORT void __sanitizer_cov_trace_pc_indir(uintptr_t callee) { (void)callee; }
CGFUZZ_EXPORT __attribute__((weak, tls_model("initial-exec"))) __thread uintptr_t __sancov_lowest_stack;

/* counters.s turns gcc's calls of this function into inline counters, so only objects that were assembled
   without that file get here. A counter is chosen by a hash of the caller's address, taken relative to this
   module so that ASLR does not change it. The counters are scanned only after the first call. */
CGFUZZ_EXPORT void __sanitizer_cov_trace_pc(void) {
  static uint8_t counters[1 << 16];
  static bool added;
  if (__builtin_expect(!added, 0)) {
    added = true;
    cgfuzz_add_counters(counters, counters + sizeof counters);
  }
  counters[(uint32_t)(CGFUZZ_CALLER - (uintptr_t)counters) * 0x9e3779b1u >> 16]++;
}
