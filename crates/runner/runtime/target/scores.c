/* Scores an input on what its edges do not show. Each measure has a table of slots, and cgfuzz keeps the best
   score of each slot, its record. An input that breaks a record stops the batch.

   | Measure  | A slot is                                           | Its score is                 |
   |----------|-----------------------------------------------------|------------------------------|
   | nearness | a comparison                                        | how near its operands came   |
   | matches  | a comparison, and a row of a table that it found    | 1                            |
   | depth    | a comparison                                        | how deep the stack was there |
   | context  | a comparison, and the call that led to its function | 1                            |
   | cases    | a switch, and a small value                         | 1                            |

   All are taken in the callbacks of comparisons. So they need no flag of the compiler's, work with gcc and in
   binaries that were built for libFuzzer, and cost nothing while they are off. */
#include "runtime.h"

#include <string.h>

enum {
  EQUAL = 255,
  SHALLOW_LOG = 14, /* a stack of less than 16 KiB is no sign of recursion */
  LARGEST_STACK = 8 << 20,
  QUAD_BITS_LOG = 16,
};

static uint32_t measured;
static const uint8_t *records;
/* The running input's own best scores, in the slots where it has broken the record. */
static uint8_t broken[CGFUZZ_MEASURES * CGFUZZ_SCORE_SLOTS];
static uintptr_t stack_top, last_return_address;

/* A bit for the hash of each four bytes in a row that the running input has. A short input uses only the
   start, which is quicker to clear. */
static uint8_t quads[(1 << QUAD_BITS_LOG) / 8];
static uint32_t quad_bits_log;

#define IS_ON(measure) (measured == (measure))

static inline uint32_t bit_of(uint32_t quad) { return quad * 0x9e3779b1u >> (32 - quad_bits_log); }

static inline bool input_may_hold(uint32_t quad) { return quads[bit_of(quad) / 8] >> bit_of(quad) % 8 & 1; }

static void note_quads(const uint8_t *input, size_t size) {
  quad_bits_log = size < 64 ? 11 : QUAD_BITS_LOG;
  memset(quads, 0, ((size_t)1 << quad_bits_log) / 8);
  uint32_t quad = 0;
  for (size_t i = 0; i < size; i++) {
    quad = quad << 8 | input[i];
    quads[bit_of(quad) / 8] |= (uint8_t)(1 << bit_of(quad) % 8);
  }
}

void cgfuzz_start_scores(const uint8_t *input, size_t size) {
  const uint32_t *scores = CGFUZZ_AREA(uint32_t, CGFUZZ_SCORES);
  for (uint32_t i = 0; i < cgfuzz_control->scores && i < CGFUZZ_MAX_SCORES; i++)
    broken[(scores[i] >> 8) % sizeof broken] = 0;
  cgfuzz_control->scores = 0;
  measured = cgfuzz_control->measure;
  records = CGFUZZ_AREA(uint8_t, CGFUZZ_RECORDS);
  stack_top = (uintptr_t)__builtin_frame_address(0);
  last_return_address = 0;
  if (IS_ON(CGFUZZ_MATCHES)) note_quads(input, size);
}

static inline void offer(enum cgfuzz_measure measure, uint64_t hash, uint32_t score) {
  const uint32_t slot = measure * CGFUZZ_SCORE_SLOTS + (uint32_t)hash % CGFUZZ_SCORE_SLOTS;
  if (__builtin_expect(score <= records[slot], 1) || score <= broken[slot]) return;
  const uint32_t count = cgfuzz_control->scores;
  if (count >= CGFUZZ_MAX_SCORES) return;
  broken[slot] = (uint8_t)score;
  CGFUZZ_AREA(uint32_t, CGFUZZ_SCORES)[count] = slot << 8 | score;
  cgfuzz_control->scores = count + 1;
}

/* Relative to this module, so that it is the same wherever the program is loaded. */
static inline uint64_t hash_of(uintptr_t address) { return cgfuzz_mix(0, address - (uintptr_t)broken); }

/* A frame starts with the address of its caller's frame, followed by the address to return to. The target may
   keep no frame pointer, or run on another stack, so only addresses between here and the harness are read. */
static inline uintptr_t return_address_of_function_at(uintptr_t caller, const uintptr_t *frame) {
  for (bool is_its_frame = false;;) {
    if (is_its_frame) return frame[1];
    const uintptr_t next = frame[0];
    if (next <= (uintptr_t)frame || next >= stack_top || next % sizeof next) return 0;
    is_its_frame = frame[1] == caller;
    frame = (const uintptr_t *)next;
  }
}

static inline void score_stack(uintptr_t caller, const uintptr_t *frame) {
  const uintptr_t depth = stack_top - (uintptr_t)frame;
  if (depth > LARGEST_STACK) return; /* another thread's, or a coroutine's */
  if (IS_ON(CGFUZZ_DEPTH) && depth >> SHALLOW_LOG) {
    /* Sixteen steps for each doubling. */
    const uint32_t log = 63 - (uint32_t)__builtin_clzl(depth);
    offer(CGFUZZ_DEPTH, hash_of(caller), 1 + (log - SHALLOW_LOG) * 16 + (depth >> (log - 4) & 15));
  }
  if (IS_ON(CGFUZZ_CONTEXT)) {
    /* Only the first comparison after a call or a return counts. After a call it stands for the function,
       so the slot is also that of the pair of an indirect call and its goal. */
    const uintptr_t address = return_address_of_function_at(caller, frame);
    if (address != last_return_address) offer(CGFUZZ_CONTEXT, cgfuzz_mix(hash_of(caller), hash_of(address)), 1);
    last_return_address = address;
  }
}

#define SCORE_STACK(caller)                                                                        \
  if (IS_ON(CGFUZZ_DEPTH) || IS_ON(CGFUZZ_CONTEXT)) score_stack(caller, __builtin_frame_address(0))

void cgfuzz_score_integers(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size, bool left_is_constant) {
  SCORE_STACK(caller);
  const uint64_t site = hash_of(caller);
  /* A single byte is found by chance, so it needs no slope. */
  if (IS_ON(CGFUZZ_NEARNESS) && size > 1) {
    const uint64_t distance = left > right ? left - right : right - left;
    offer(CGFUZZ_NEARNESS, site, distance ? 1 + (uint32_t)__builtin_clzll(distance) : EQUAL);
    offer(CGFUZZ_NEARNESS, site + 1, distance ? 65 - (uint32_t)__builtin_popcountll(left ^ right) : EQUAL);
  }
  /* A match is a value of the input that is found in a table. A constant has an edge of its own, and a value with
     few bits set is most often a size or a counter. */
  const uint32_t quad = (uint32_t)left;
  if (IS_ON(CGFUZZ_MATCHES) && left == right && !left_is_constant && quad >> 16 && quad & 0xffff &&
      (input_may_hold(quad) || input_may_hold(__builtin_bswap32(quad))))
    offer(CGFUZZ_MATCHES, cgfuzz_mix(site, left), 1);
}

void cgfuzz_score_bytes(uintptr_t caller, const struct cgfuzz_comparison *operands, uint64_t operands_hash,
                        bool has_constant) {
  SCORE_STACK(caller);
  uint32_t common = 0;
  while (common < operands->left_size && common < operands->right_size && operands->left[common] == operands->right[common])
    common++;
  const bool are_equal = common == operands->left_size && common == operands->right_size;
  if (IS_ON(CGFUZZ_NEARNESS)) offer(CGFUZZ_NEARNESS, hash_of(caller), are_equal ? EQUAL : 1 + common);
  if (IS_ON(CGFUZZ_MATCHES) && are_equal && has_constant)
    offer(CGFUZZ_MATCHES, cgfuzz_mix(hash_of(caller), operands_hash), 1);
}

/* Breakpoints give no hit counts. So a loop that compares bytes is scored on how many in a row were equal. */
void cgfuzz_score_streak(uintptr_t caller, uint8_t streak) {
  if (IS_ON(CGFUZZ_NEARNESS)) offer(CGFUZZ_NEARNESS, hash_of(caller), streak);
}

/* gcc gives `case` labels that share their code one counter, and lists only the ends of a run of them. So every
   small value from the first label to the last has a slot. */
void cgfuzz_score_switch(uintptr_t caller, uint64_t value, const uint64_t *cases) {
  SCORE_STACK(caller);
  if (IS_ON(CGFUZZ_CASES) && cases[0] && value >= cases[2] && value <= cases[1 + cases[0]] && value <= UINT8_MAX)
    offer(CGFUZZ_CASES, cgfuzz_mix(hash_of(caller), value), 1);
}
