/* Puts the runtime in the place of the engine that a program was linked with. The library is linked
   with -Bsymbolic-functions, so each callback named here is ours, not the program's. */
#include "preload.h"

#include <stdlib.h>

#define COUNT(array) (sizeof array / sizeof *array)

/* These do nothing useful unless comparisons are being logged, so they are gated by `cgfuzz_logging`. */
#define COMPARISON_CALLBACKS(X)                                                                    \
  X(__sanitizer_cov_trace_cmp1) X(__sanitizer_cov_trace_const_cmp1)                                \
  X(__sanitizer_cov_trace_cmp2) X(__sanitizer_cov_trace_const_cmp2)                                \
  X(__sanitizer_cov_trace_cmp4) X(__sanitizer_cov_trace_const_cmp4)                                \
  X(__sanitizer_cov_trace_cmp8) X(__sanitizer_cov_trace_const_cmp8)                                \
  X(__sanitizer_cov_trace_switch) X(__sanitizer_cov_trace_pc_indir)                                \
  X(__sanitizer_weak_hook_memcmp) X(__sanitizer_weak_hook_memmem)                                  \
  X(__sanitizer_weak_hook_strcmp) X(__sanitizer_weak_hook_strcasecmp)                              \
  X(__sanitizer_weak_hook_strncmp) X(__sanitizer_weak_hook_strncasecmp)                            \
  X(__sanitizer_weak_hook_strstr) X(__sanitizer_weak_hook_strcasestr)
#define OTHER_CALLBACKS(X)                                                                         \
  X(__sanitizer_cov_8bit_counters_init) X(__sanitizer_cov_pcs_init) X(LLVMFuzzerMutate) X(__ubsan_on_report)

/* Only their addresses are needed. */
#define DECLARE(name) CGFUZZ_EXPORT void name(void);
COMPARISON_CALLBACKS(DECLARE) OTHER_CALLBACKS(DECLARE) DECLARE(cgfuzz_on_asan_error)
extern CGFUZZ_EXPORT bool cgfuzz_logging;

struct redirection {
  const char *name;
  void *ours;
  const bool *gate;
};

static const struct redirection asan_hook = {"__asan_on_error", cgfuzz_on_asan_error, NULL};

#define GATED(name) {#name, name, &cgfuzz_logging},
#define PLAIN(name) {#name, name, NULL},
static const struct redirection callbacks[] = {
    COMPARISON_CALLBACKS(GATED) OTHER_CALLBACKS(PLAIN)
    /* These feed only libFuzzer's value profile, so they are sent to a callback that does nothing. */
    {"__sanitizer_cov_trace_div4", __sanitizer_cov_trace_pc_indir, &cgfuzz_logging},
    {"__sanitizer_cov_trace_div8", __sanitizer_cov_trace_pc_indir, &cgfuzz_logging},
    {"__sanitizer_cov_trace_gep", __sanitizer_cov_trace_pc_indir, &cgfuzz_logging},
};

/* Returns how many of the listed functions the program defines and could be patched. */
static size_t redirect_all(const struct cgfuzz_elf *program, const struct redirection *list, size_t count) {
  struct cgfuzz_symbol theirs[COUNT(callbacks)];
  for (size_t i = 0; i < count; i++) theirs[i] = (struct cgfuzz_symbol){.name = list[i].name};
  cgfuzz_find_symbols(program, theirs, count);
  size_t done = 0;
  for (size_t i = 0; i < count; i++)
    done += theirs[i].address && cgfuzz_redirect(program, &theirs[i], list[i].ours, list[i].gate);
  return done;
}

/* Looks up CGFUZZ_PROGRAM_FUNCTIONS in the symbol table, since the loader finds only exported ones. */
static void find_unexported(const struct cgfuzz_elf *program) {
#define WANTED(result, function, parameters) {.name = #function},
  struct cgfuzz_symbol wanted[] = {CGFUZZ_PROGRAM_FUNCTIONS(WANTED)}, *next = wanted;
  cgfuzz_find_symbols(program, wanted, COUNT(wanted));
#define TAKE(result, function, parameters)                                                         \
  if (next++->address) cgfuzz_program.function = (void *)next[-1].address;
  CGFUZZ_PROGRAM_FUNCTIONS(TAKE)
}

/* Modules announced their counters to the program's own engine, before this library could listen. */
static int add_module_counters(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  cgfuzz_add_section_counters(module, "__sancov_cntrs");
  return 0;
}

static struct cgfuzz_symbol afl_map[] = {{.name = "__afl_area_ptr"}, {.name = "__afl_final_loc"}};

/* With no fuzzer attached, AFL++'s runtime counts in a map of its own. Each library that start-up loads makes
   that longer, and may move it. */
static void add_afl_counters(void) {
  uint8_t *map = *(uint8_t **)afl_map[0].address;
  cgfuzz_add_counters(map, map + *(uint32_t *)afl_map[1].address + 1);
}

static bool take_over_afl(const struct cgfuzz_elf *program) {
  cgfuzz_find_symbols(program, afl_map, COUNT(afl_map));
  if (!afl_map[0].address || !afl_map[1].address) return false;
  cgfuzz_after_startup = add_afl_counters;
  cgfuzz_may_write_input = true;
  return true;
}

/* The `main` of AFL++'s driver is weak, and may have the driver inlined. */
static bool has_own_main(const struct cgfuzz_elf *program) {
  struct cgfuzz_symbol main_function = {.name = "main"};
  cgfuzz_find_symbols(program, &main_function, 1);
  return main_function.address && !main_function.is_weak;
}

static int cgfuzz_fuzzer_driver(int *argc, char ***argv, int (*harness)(const uint8_t *, size_t)) {
  cgfuzz_program.LLVMFuzzerTestOneInput = harness;
  cgfuzz_start_server(NULL, *argc, *argv);
}

static int note_base(struct dl_phdr_info *module, size_t size, void *base) {
  (void)size;
  *(uintptr_t *)base = module->dlpi_addr;
  return 1; /* the executable comes first */
}

static bool open_program(struct cgfuzz_elf *program) {
  uintptr_t base = 0;
  dl_iterate_phdr(note_base, &base);
  if (!cgfuzz_open_elf(program, "/proc/self/exe", base)) return false;
  find_unexported(program);
  redirect_all(program, &asan_hook, 1);
  return true;
}

void cgfuzz_hook_sanitizers(void) {
  struct cgfuzz_elf program;
  if (open_program(&program)) cgfuzz_close_elf(&program);
}

bool cgfuzz_take_over(void) {
  static const struct redirection driver = {"_ZN6fuzzer12FuzzerDriverEPiPPPcPFiPKhmE", cgfuzz_fuzzer_driver, NULL};
  static const struct redirection afl_driver = {"LLVMFuzzerRunDriver", cgfuzz_fuzzer_driver, NULL};
  struct cgfuzz_elf program;
  if (!open_program(&program)) return false;
  redirect_all(&program, callbacks, COUNT(callbacks));
  dl_iterate_phdr(add_module_counters, NULL);
  const bool is_harness = cgfuzz_control->delivery == CGFUZZ_HARNESS;
  const bool is_afl = (is_harness || cgfuzz_control->delivery == CGFUZZ_SOCKET) && take_over_afl(&program);
  const bool calls_afl_driver = is_harness && is_afl && has_own_main(&program);
  const bool has_driver = is_harness && redirect_all(&program, calls_afl_driver ? &afl_driver : &driver, 1);
  cgfuzz_close_elf(&program);
  return has_driver;
}
