/* Gives the search the operands of comparing instructions, in a run that asks for them. x86-64 only.

   The breakpoint on a comparison stays for several hits, so that a loop shows more than its first round. To step
   over it would take a second trap, so the handler does the instruction's work itself. */
#include "breakpoints.h"

#if defined(__x86_64__)

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  USUAL_HITS = 12,
  MANY_HITS = 128,      /* for one comparison in ONE_IN_FOR_MANY, which the seed chooses */
  ONE_IN_FOR_MANY = 8,
  ONE_IN_IF_SETTLED = 4, /* of the comparisons whose outcomes have both been seen, the seed chooses so few */
  MOST_TRAPS = 1 << 14,
  MOST_CASES = 32,
  POINTER_BITS = 40,
};

enum { CARRY = 1, PARITY = 4, ADJUST = 0x10, ZERO = 0x40, SIGN = 0x80, OVERFLOW = 0x800 };

/* For each comparison, while this process watches any. */
static struct progress {
  uint8_t hits_left;
  uint8_t streak; /* how many of its hits in a row have had equal sides */
} *progress;
static uint32_t seed, traps;
static bool only_scores;

static const struct comparison *comparison_at(size_t number) { return (const struct comparison *)after_sites() + number; }

static bool is_constant(const struct read *operand) { return !operand->size && operand->base >= REGISTERS; }

/* Of an outcome without a site, as that of a conditional move, this is not known. */
static bool may_have_unseen_way(const struct comparison *comparison) {
  for (size_t way = 0; way < 2; way++)
    if (comparison->ways[way] == NO_SITE || !search->seen[comparison->ways[way]]) return true;
  return false;
}

/* A loop that compares two strings has such an instruction. */
static bool compares_bytes(const struct comparison *comparison) {
  return comparison->size == 1 && !is_constant(&comparison->operands[1]);
}

/* A trap costs as much as thousands of instructions, so most go to the comparisons that can lead somewhere new. */
static uint8_t hits_for(size_t number) {
  const struct comparison *comparison = comparison_at(number);
  const bool is_open = may_have_unseen_way(comparison);
  if (only_scores) return compares_bytes(comparison) ? MANY_HITS : is_open && comparison->size > 1 ? USUAL_HITS : 0;
  if (!seed) return USUAL_HITS;
  const uint32_t luck = (uint32_t)cgfuzz_mix(cgfuzz_mix(seed, number), 1);
  const bool is_wanted = is_open || comparison->operation == CHECK_CASES || compares_bytes(comparison);
  if (!is_wanted && luck / ONE_IN_FOR_MANY % ONE_IN_IF_SETTLED) return 0;
  return luck % ONE_IN_FOR_MANY ? USUAL_HITS : MANY_HITS;
}

void arm_comparisons_of(size_t module, size_t site) {
  if (!progress || !is_loaded(module)) return;
  for (size_t i = table->sites[site].first_comparison; i < table->sites[site + 1].first_comparison; i++)
    if ((progress[i].hits_left = hits_for(i))) write_code(module, address_in(module, comparison_at(i)->address), TRAP);
}

void disarm_comparisons_of(size_t module, size_t site) {
  for (size_t i = table->sites[site].first_comparison; progress && i < table->sites[site + 1].first_comparison; i++)
    write_code(module, address_in(module, comparison_at(i)->address), comparison_at(i)->first_byte);
}

/* The comparisons of a block that has a breakpoint are armed when that is hit. So the cost follows the code that
   has run, and not the size of the program. */
void start_comparisons(void) {
  volatile struct cgfuzz_control *control = search->control;
  logs_strings = true;
  only_scores = !(control->flags & CGFUZZ_LOG_COMPARISONS);
  seed = control->comparison_seed;
  if (only_scores && control->measure != CGFUZZ_NEARNESS) return;
  const size_t size = (table->sites[table->count].first_comparison + 1) * sizeof *progress;
  const long memory = syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (memory == -1) return;
  progress = (struct progress *)memory;
  for (size_t module = 0; module < table->module_count; module++)
    for (size_t site = table->modules[module].first, end = table->modules[module].end; site < end; site++)
      if (!is_loaded(module)) is_armed[site] = true; /* the input may yet load it */
      else if (!is_armed[site]) arm_comparisons_of(module, site);
}

/* ---- The instruction's work ---- */

static uint64_t mask_of(unsigned size) { return UINT64_MAX >> (64 - 8 * size); }

/* If the memory cannot be read, this crashes as the instruction would have, and with the same stack. */
static uint64_t cgfuzz_read_operand(const struct read *operand, size_t module, ucontext_t *context) {
  if (is_constant(operand)) return operand->offset;
  if (!operand->size) return (uint64_t)*register_of(context, operand->base) >> operand->scale;
  const volatile uint8_t *bytes = (const uint8_t *)address_of(operand, bases[module], context);
  uint64_t value = 0;
  for (unsigned i = 0; i < operand->size; i++) value |= (uint64_t)bytes[i] << 8 * i;
  return value;
}

static void execute(const struct comparison *comparison, uint64_t left, uint64_t right, ucontext_t *context) {
  const uint64_t mask = mask_of(comparison->size), top = mask ^ mask >> 1;
  const bool subtracts = comparison->operation != EXCLUSIVE_OR;
  const uint64_t result = (subtracts ? left - right : left ^ right) & mask;
  greg_t flags = (result ? 0 : ZERO) | (result & top ? SIGN : 0) | (__builtin_parity(result & 0xff) ? 0 : PARITY);
  if (subtracts)
    flags |= (left < right ? CARRY : 0) | ((left ^ right) & (left ^ result) & top ? OVERFLOW : 0) |
             (greg_t)((left ^ right ^ result) & ADJUST);
  greg_t *saved_flags = &context->uc_mcontext.gregs[REG_EFL];
  *saved_flags = (*saved_flags & ~(greg_t)(CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW)) | flags;
  PROGRAM_COUNTER(context) += comparison->length;
  if (comparison->operation != SUBTRACT && comparison->operation != EXCLUSIVE_OR) return;
  /* A result of four bytes clears the rest of its register, and a smaller one leaves it. */
  const struct read *destination = &comparison->operands[0];
  greg_t *holder = register_of(context, destination->base);
  const uint64_t kept = comparison->size >= 4 ? 0 : (uint64_t)*holder & ~(mask << destination->scale);
  *holder = (greg_t)(kept | result << destination->scale);
}

/* ---- The log ---- */

/* The check before a jump table stands for a comparison with each case. */
static void log_cases(const struct comparison *check, uintptr_t address, uint64_t index, uint64_t last) {
  const uint64_t first = (uint64_t)(int64_t)check->first_case, mask = mask_of(check->size), step = last / MOST_CASES + 1;
  for (uint64_t i = cgfuzz_mix(seed, index) % step; i <= last; i += step)
    search->log_integers(address + ((i + 1) << 32), (first + i) & mask, (first + index) & mask, check->size, true);
}

/* Returns whether further hits of the comparison are worth a trap. */
static bool log_operands(size_t number, uintptr_t address, uint64_t left, uint64_t right) {
  const struct comparison *comparison = comparison_at(number);
  const bool has_constant = is_constant(&comparison->operands[1]);
  if (only_scores && compares_bytes(comparison)) {
    progress[number].streak = left == right ? progress[number].streak + 1 : 0;
    search->score_streak(address, progress[number].streak);
  } else if (comparison->operation == CHECK_CASES && !only_scores) {
    log_cases(comparison, address, left, right);
  } else if (has_constant) {
    search->log_integers(address, right, left, comparison->size, true);
  } else {
    /* Two addresses that are close together are not from the input. */
    if (left >> POINTER_BITS && left >> POINTER_BITS == right >> POINTER_BITS && !(left >> 47)) return false;
    search->log_integers(address, left, right, comparison->size, false);
  }
  return true;
}

bool take_comparison(size_t module, size_t site, uintptr_t address, ucontext_t *context) {
  if (!progress) return false;
  size_t number = table->sites[site].first_comparison;
  const size_t end = table->sites[site + 1].first_comparison;
  while (number < end && address_in(module, comparison_at(number)->address) != address) number++;
  if (number == end) return false;
  const struct comparison *comparison = comparison_at(number);
  const uint64_t mask = mask_of(comparison->size);
  const uint64_t left = cgfuzz_read_operand(&comparison->operands[0], module, context) & mask;
  const uint64_t right = cgfuzz_read_operand(&comparison->operands[1], module, context) & mask;
  execute(comparison, left, right, context);
  const uint8_t hits_left = progress[number].hits_left;
  const bool goes_on = hits_left && log_operands(number, address, left, right) && ++traps < MOST_TRAPS;
  progress[number].hits_left = goes_on ? hits_left - 1 : 0;
  if (!progress[number].hits_left) write_code(module, address, comparison->first_byte);
  return true;
}

#else

void start_comparisons(void) {}
void arm_comparisons_of(size_t module, size_t site) { (void)module, (void)site; }
void disarm_comparisons_of(size_t module, size_t site) { (void)module, (void)site; }
bool take_comparison(size_t module, size_t site, uintptr_t address, ucontext_t *context) {
  (void)module, (void)site, (void)address, (void)context;
  return false;
}

#endif
