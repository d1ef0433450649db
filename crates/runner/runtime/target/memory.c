/* Watches what an input does to a sanitizer's heap and fake stack: it may allocate too much, leave a
   block alive, or outgrow ASan's quarantine or fake stack, which the search shrinks for speed.
   For triage, it also fills the memory that an input finds uninitialized. */
#include "runtime.h"

#include <malloc.h>
#include <stdlib.h>

/* ASan has a pool of frames for each power of two from 64 bytes to 64 KiB. */
enum { FRAME_CLASSES = 11, SMALLEST_FRAME_LOG = 6 };
/* A pattern counts as rare the first RARE_SIGHTINGS times that it is seen, and then each time its count has
   doubled. */
enum { RARE_SIGHTINGS = 16 };

static size_t malloc_limit = SIZE_MAX;
/* ASan hands a freed block out again once nearly a whole quarantine has been freed after it. */
static size_t reuse_after = SIZE_MAX;
/* Asking for a block's size is slow, so frees are only measured once an input has allocated this much. */
static size_t measure_after = SIZE_MAX;

/* The heap use of the running input. Threads may race here, which at worst costs a needless check. */
static struct heap_use {
  uintptr_t address_sum; /* zero if the same blocks are alive as before the input */
  size_t kept_blocks;
  size_t allocated, freed;
  bool may_have_reused;
} heap;

/* ASan's fake stack starts with the number of frames that each pool has handed out. */
static const volatile uintptr_t *frames_taken;
static uintptr_t frames_before[FRAME_CLASSES];

static void cgfuzz_on_malloc(const volatile void *block, size_t size) {
  heap.address_sum += cgfuzz_mix((uintptr_t)block, 0);
  heap.kept_blocks++;
  heap.allocated += size;
  heap.may_have_reused |= heap.freed > reuse_after;
  if (__builtin_expect(cgfuzz_logs_reads, 0)) cgfuzz_note_block(block, size);
  if (__builtin_expect(size >= malloc_limit, 0)) {
    cgfuzz_report("out-of-memory (malloc(", size, "))");
    cgfuzz_exit(CGFUZZ_REPORT_STATUS);
  }
}

static void cgfuzz_on_free(const volatile void *block) {
  if (!block) return;
  heap.address_sum -= cgfuzz_mix((uintptr_t)block, 0);
  heap.kept_blocks--;
  if (__builtin_expect(cgfuzz_logs_reads, 0)) cgfuzz_forget_block(block);
  /* This hook runs before ASan has judged the pointer, and a bad one has no size. */
  if (__builtin_expect(heap.allocated > measure_after, 0) && cgfuzz_program.__sanitizer_get_ownership(block))
    heap.freed += cgfuzz_program.__sanitizer_get_allocated_size(block);
}

/* ---- Filling (see memory_setup.rs) ---- */

enum { FILLED_STACK_BYTES = 256 << 10 };

static bool fills_stack_of_main;
static uint8_t stack_fill;
static int (*harness)(const uint8_t *, size_t);

/* glibc fills a block with the complement of the value's low byte, and takes 0 to mean that it is not to. */
__attribute__((constructor(101))) static void cgfuzz_fill_heap(void) {
#ifdef M_PERTURB
  const char *fill = getenv("CGFUZZ_HEAP_FILL");
  if (fill) mallopt(M_PERTURB, 0x100 | (uint8_t)~atoi(fill));
#endif
}

/* The next function that the caller calls gets this frame's memory for its own. */
__attribute__((noinline)) static void cgfuzz_fill_stack(void) {
  volatile uint64_t frame[FILLED_STACK_BYTES / 8];
  for (size_t i = 0; i < sizeof frame / sizeof *frame; i++) frame[i] = stack_fill * 0x0101010101010101u;
}

static int cgfuzz_run_on_filled_stack(const uint8_t *data, size_t size) {
  cgfuzz_fill_stack();
  return harness(data, size);
}

static void cgfuzz_prepare_stack_fill(void) {
  const char *fill = getenv("CGFUZZ_STACK_FILL");
  if (!fill) return;
  stack_fill = (uint8_t)atoi(fill);
  fills_stack_of_main = cgfuzz_control->delivery != CGFUZZ_HARNESS;
  if (fills_stack_of_main) return;
  harness = cgfuzz_program.LLVMFuzzerTestOneInput;
  cgfuzz_program.LLVMFuzzerTestOneInput = cgfuzz_run_on_filled_stack;
}

/* ---- Judging an input ---- */

void cgfuzz_watch_memory(void) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  cgfuzz_prepare_stack_fill();
  if (!program->__sanitizer_install_malloc_and_free_hooks) return;
  if (cgfuzz_control->malloc_limit_mb) malloc_limit = (size_t)cgfuzz_control->malloc_limit_mb << 20;
  if (cgfuzz_control->quarantine_mb && program->__sanitizer_get_ownership && program->__sanitizer_get_allocated_size) {
    const size_t quarantine = (size_t)cgfuzz_control->quarantine_mb << 20;
    measure_after = quarantine / 8;
    reuse_after = quarantine * 3 / 4;
  }
  if (cgfuzz_control->fake_stack_log && program->__asan_get_current_fake_stack)
    frames_taken = program->__asan_get_current_fake_stack();
  for (int pool = 0; frames_taken && pool < FRAME_CLASSES; pool++) frames_before[pool] = frames_taken[pool];
  program->__sanitizer_install_malloc_and_free_hooks(cgfuzz_on_malloc, cgfuzz_on_free);
  cgfuzz_prepare_leak_checks();
}

void cgfuzz_begin_input(void) {
  heap = (struct heap_use){0};
  if (__builtin_expect(fills_stack_of_main, 0)) cgfuzz_fill_stack();
}

static bool is_rare(uint64_t hash) {
  const uint32_t sightings = ++cgfuzz_control->sightings[hash % CGFUZZ_RARITY_SLOTS];
  return sightings <= RARE_SIGHTINGS || !(sightings & (sightings - 1));
}

/* ASan reuses a fake frame, which can hide a use after return, only once its pool has wrapped around. Many
   programs cause that with every input, so only a rare pattern of wrap-arounds is reported. */
static bool outgrew_fake_stack(void) {
  const uint32_t largest_pool_log = cgfuzz_control->fake_stack_log - SMALLEST_FRAME_LOG;
  uint64_t pattern = 0;
#pragma GCC unroll 11
  for (uint32_t pool = 0; pool < FRAME_CLASSES; pool++) {
    const uintptr_t taken = frames_taken[pool];
    const uintptr_t rounds = (taken - frames_before[pool]) << pool >> largest_pool_log;
    frames_before[pool] = taken;
    if (__builtin_expect(rounds, 0)) pattern = cgfuzz_mix(pattern, pool << 8 | (uint32_t)__builtin_clzl(rounds));
  }
  return pattern && is_rare(pattern);
}

/* In place, a search for lost blocks is cheap, and LeakSanitizer is needed only for what that finds. It follows every
   unusual input, and other suspects for one part in REACH_SHARE of the time. */
enum { REACH_SHARE = 32 };

static bool may_have_leaked_in_place(bool is_suspect, bool is_urgent) {
  static uint64_t due_us CGFUZZ_NOT_RESET;
  if (!cgfuzz_program.__lsan_do_recoverable_leak_check || cgfuzz_control->flags & CGFUZZ_NO_LEAKS) return false;
  if (is_urgent || cgfuzz_control->flags & CGFUZZ_CHECK_LEAKS) return cgfuzz_may_have_new_leak();
  const uint64_t started = is_suspect ? cgfuzz_now_us() : 0;
  if (started <= due_us) return false;
  const bool may_have_leaked = cgfuzz_may_have_new_leak();
  const uint64_t ended = cgfuzz_now_us();
  due_us = ended + (ended - started + 1) * REACH_SHARE;
  return may_have_leaked;
}

/* Returns what is to be added to the input's `outcome`. */
uint32_t cgfuzz_judge_memory(uint32_t outcome) {
  const struct heap_use use = heap;
  const bool is_suspect = use.address_sum != 0;
  const bool is_urgent = is_suspect && (outcome & CGFUZZ_NOVEL || is_rare(cgfuzz_mix(use.kept_blocks, UINT64_MAX)));
  uint32_t added = use.may_have_reused ? CGFUZZ_OUTGREW_QUARANTINE : 0;
  if (frames_taken && outgrew_fake_stack()) added |= CGFUZZ_OUTGREW_FAKE_STACK;
  if (cgfuzz_runs_in_place) return added | (may_have_leaked_in_place(is_suspect, is_urgent) ? cgfuzz_check_leaks_if_due(true, is_urgent) : 0);
  if (is_suspect || cgfuzz_must_check_leaks || cgfuzz_control->flags & CGFUZZ_CHECK_LEAKS) added |= cgfuzz_check_leaks_if_due(is_suspect, is_urgent);
  return added;
}
