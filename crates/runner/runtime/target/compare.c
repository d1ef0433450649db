/* The callbacks for comparisons. They log the operands, or pass them to scores.c, while cgfuzz asks for that.
   Otherwise each callback is one test. */
#include "runtime.h"

#include <string.h>

enum {
  SITES = 1 << 14,
  PER_SITE = 32, /* the usual number of entries for one comparison in the code, so that a loop cannot fill the log */
  CAPACITY = CGFUZZ_MAX_COMPARISONS,
  STRETCH = 16,      /* later hits are logged in stretches of this many, so that a word stays together */
  MOST_CASES = 256,  /* of a switch, for its first value */
  FEWER_CASES = 32,  /* for its later values, if the log has a seed */
  MODULE_BYTES = 16 << 20,
};

/* Exported because counters.s makes gcc's code test it before calling a comparison callback. */
CGFUZZ_EXPORT bool cgfuzz_logging;
static bool only_scores;

/* Each log begins by clearing these two, so to reset them would only cost time. */
static uint16_t site_hits[SITES] CGFUZZ_NOT_RESET;
static uint32_t recent[CAPACITY] CGFUZZ_NOT_RESET; /* hashes of earlier hits, to leave out repeats */
static uint32_t seed;

#define LOGGING __builtin_expect(cgfuzz_logging, 0)

void cgfuzz_start_comparisons(void) {
  memset(site_hits, 0, sizeof site_hits);
  memset(recent, 0, sizeof recent);
  seed = cgfuzz_control->comparison_seed;
  cgfuzz_control->comparisons = 0;
  only_scores = false;
  cgfuzz_logging = true;
}

void cgfuzz_score_comparisons(const uint8_t *input, size_t size) {
  cgfuzz_start_scores(input, size);
  only_scores = cgfuzz_logging = true;
}

void cgfuzz_stop_comparisons(void) { cgfuzz_logging = false; }

/* A site's quota falls as the log fills, which leaves room for the sites that come late in a run. */
static uint32_t quota(void) {
  static const uint8_t by_quarter[] = {4 * PER_SITE, PER_SITE, PER_SITE / 2, PER_SITE / 8, 0};
  const uint32_t count = cgfuzz_control->comparisons;
  if (count >= CAPACITY) return 0;
  return seed ? by_quarter[count / (CAPACITY / 4)] : PER_SITE;
}

/* Counts a hit that is no repeat, and says whether to log it. Past the `first` hits of a site, the seed picks
   stretches of them, ever more seldom. So each log shows other rows of a table, and other ends of a loop. */
static bool takes_hit(uint32_t site, uint64_t operands_hash, uint32_t first, uint32_t stretch) {
  const uint32_t identity = (uint32_t)cgfuzz_mix(operands_hash, site), hits = site_hits[site % SITES];
  if (recent[identity % CAPACITY] == identity || hits == UINT16_MAX || (!seed && hits >= first)) return false;
  site_hits[site % SITES]++;
  recent[identity % CAPACITY] = identity;
  return hits < first || (uint32_t)cgfuzz_mix(cgfuzz_mix(seed, site), hits / stretch) % (hits + 1) < first / 2;
}

static uint32_t site_of(uintptr_t caller) { return (uint32_t)cgfuzz_mix(0, caller - (uintptr_t)site_hits); }

static struct cgfuzz_comparison *cgfuzz_new_entry(uintptr_t caller, uint64_t operands_hash) {
  if (cgfuzz_logs_reads) cgfuzz_find_copies();
  const uint32_t site = site_of(caller), count = cgfuzz_control->comparisons;
  if (count >= CAPACITY || !takes_hit(site, operands_hash, quota(), STRETCH)) return NULL;
  cgfuzz_control->comparisons = count + 1;
  struct cgfuzz_comparison *entry = CGFUZZ_AREA(struct cgfuzz_comparison, CGFUZZ_COMPARISONS) + count;
  entry->site = site;
  return entry;
}

__attribute__((noinline)) static void cgfuzz_log_integers(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size,
                                                   bool left_is_constant) {
  if (only_scores) return cgfuzz_score_integers(caller, left, right, size, left_is_constant);
  struct cgfuzz_comparison *entry = cgfuzz_new_entry(caller, cgfuzz_mix(cgfuzz_mix(1, left), right));
  if (!entry) return;
  entry->is_bytes = false;
  entry->left_is_constant = left_is_constant;
  entry->left_size = entry->right_size = size;
  __builtin_memcpy(entry->left, &left, sizeof left);
  __builtin_memcpy(entry->right, &right, sizeof right);
}

/* Volatile, so that the compiler does not turn the loop into a call that a sanitizer intercepts. */
static uint8_t cgfuzz_copy_operand(uint8_t *to, const volatile uint8_t *from, size_t size, bool is_string, uint64_t *hash) {
  uint8_t length = 0;
  for (; length < size && length < CGFUZZ_OPERAND_BYTES && !(is_string && !from[length]); length++)
    *hash = cgfuzz_mix(*hash, to[length] = from[length]);
  return length;
}

/* A module's data follows its code, and the heap and the stack are mostly much further away. */
static bool is_in_module(const void *data, uintptr_t code) { return (uintptr_t)data - code < MODULE_BYTES; }

__attribute__((noinline)) static void cgfuzz_log_bytes(uintptr_t caller, const void *left, size_t left_size,
                                                const void *right, size_t right_size, bool is_string) {
  struct cgfuzz_comparison copy = {.is_bytes = true};
  uint64_t hash = 2;
  copy.left_size = cgfuzz_copy_operand(copy.left, left, left_size, is_string, &hash);
  copy.right_size = cgfuzz_copy_operand(copy.right, right, right_size, is_string, &hash);
  if (only_scores)
    return cgfuzz_score_bytes(caller, &copy, hash, is_in_module(left, caller) || is_in_module(right, caller));
  struct cgfuzz_comparison *entry = copy.left_size || copy.right_size ? cgfuzz_new_entry(caller, hash) : NULL;
  if (!entry) return;
  copy.site = entry->site;
  *entry = copy;
}

/* These two are for breakpoints, which know where the comparison is. */
void cgfuzz_note_integers(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size, bool left_is_constant) {
  if (LOGGING) cgfuzz_log_integers(caller, left, right, size, left_is_constant);
}

void cgfuzz_note_bytes(uintptr_t caller, const void *left, size_t left_size, const void *right, size_t right_size, bool is_string) {
  if (LOGGING) cgfuzz_log_bytes(caller, left, left_size, right, right_size, is_string);
}

#define INTEGER_CALLBACKS(size, type)                                                              \
  CGFUZZ_EXPORT void __sanitizer_cov_trace_cmp##size(type left, type right) {                      \
    if (LOGGING) cgfuzz_log_integers(CGFUZZ_CALLER, left, right, size, false);                            \
  }                                                                                                \
  CGFUZZ_EXPORT void __sanitizer_cov_trace_const_cmp##size(type left, type right) {                \
    if (LOGGING) cgfuzz_log_integers(CGFUZZ_CALLER, left, right, size, true);                             \
  }
INTEGER_CALLBACKS(1, uint8_t)
INTEGER_CALLBACKS(2, uint16_t)
INTEGER_CALLBACKS(4, uint32_t)
INTEGER_CALLBACKS(8, uint64_t)

#define FLOAT_CALLBACK(name, type, bits_type)                                                      \
  CGFUZZ_EXPORT void name(type left, type right) {                                                 \
    union { type value; bits_type bits; } a = {left}, b = {right};                                 \
    if (LOGGING) cgfuzz_log_integers(CGFUZZ_CALLER, a.bits, b.bits, sizeof(type), false);                 \
  }
FLOAT_CALLBACK(__sanitizer_cov_trace_cmpf, float, uint32_t)
FLOAT_CALLBACK(__sanitizer_cov_trace_cmpd, double, uint64_t)

/* `cases` holds their count, their width in bits, then the values. Each case is a site of its own. */
__attribute__((noinline)) static void cgfuzz_log_switch(uintptr_t caller, uint64_t value, const uint64_t *cases) {
  if (only_scores) return cgfuzz_score_switch(caller, value, cases);
  const uint32_t site = site_of(caller);
  if (!takes_hit(site, value, PER_SITE / 4, 1)) return;
  const uint8_t size = cases[1] <= 8 ? 1 : cases[1] <= 16 ? 2 : cases[1] <= 32 ? 4 : 8;
  const uint64_t wanted = seed && site_hits[site % SITES] > 1 ? FEWER_CASES : MOST_CASES;
  const uint64_t step = cases[0] / (wanted + 1) + 1;
  for (uint64_t i = cgfuzz_mix(seed, value) % step; i < cases[0]; i += step)
    cgfuzz_log_integers(caller + ((i + 1) << 32), cases[2 + i], value, size, true);
}

CGFUZZ_EXPORT void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases) {
  if (LOGGING) cgfuzz_log_switch(CGFUZZ_CALLER, value, cases);
}

/* Sanitizers call these from their interceptors; without one, wrappers.c does. */
#define HOOK(name, parameters, left_size, right_size, is_string)                                   \
  CGFUZZ_EXPORT void __sanitizer_weak_hook_##name parameters {                                     \
    (void)result;                                                                                  \
    if (LOGGING) cgfuzz_log_bytes((uintptr_t)caller, left, left_size, right, right_size, is_string);      \
  }
#define OPERANDS void *caller, const void *left, const void *right
HOOK(memcmp, (OPERANDS, size_t size, int result), size, size, false)
HOOK(strncmp, (OPERANDS, size_t size, int result), size, size, true)
HOOK(strncasecmp, (OPERANDS, size_t size, int result), size, size, true)
HOOK(strcmp, (OPERANDS, int result), SIZE_MAX, SIZE_MAX, true)
HOOK(strcasecmp, (OPERANDS, int result), SIZE_MAX, SIZE_MAX, true)
HOOK(strstr, (OPERANDS, char *result), SIZE_MAX, SIZE_MAX, true)
HOOK(strcasestr, (OPERANDS, char *result), SIZE_MAX, SIZE_MAX, true)
HOOK(memmem, (void *caller, const void *left, size_t left_size, const void *right, size_t right_size, void *result),
     left_size, right_size, false)
