/* A harness's own mutators, and the default mutation that they can fall back on. */
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

static uint64_t random_state = 1;

static size_t below(size_t bound) { return cgfuzz_mix(random_state += 0x9e3779b97f4a7c15u, 0x632be59bd9b4e019u) % bound; }

/* Picks a logged comparison and writes one operand where `data` holds the other, or else at random. */
static void write_operand(uint8_t *data, size_t size) {
  const uint32_t logged = cgfuzz_control ? cgfuzz_control->comparisons : 0;
  if (!logged) return;
  const struct cgfuzz_comparison *entry = CGFUZZ_AREA(struct cgfuzz_comparison, CGFUZZ_COMPARISONS) + below(logged);
  const bool forward = entry->left_is_constant || below(2);
  const uint8_t *wanted = forward ? entry->left : entry->right, *found = forward ? entry->right : entry->left;
  size_t length = forward ? entry->left_size : entry->right_size;
  while (!entry->is_bytes && length > 1 && !wanted[length - 1] && !found[length - 1]) length--;
  if (!length || length > size || length > CGFUZZ_OPERAND_BYTES) return;
  uint8_t reversed[2][sizeof(uint64_t)];
  if (!entry->is_bytes && length <= sizeof(uint64_t) && below(2)) { /* for big-endian fields */
    for (size_t i = 0; i < length; i++) reversed[0][i] = wanted[length - 1 - i], reversed[1][i] = found[length - 1 - i];
    wanted = reversed[0], found = reversed[1];
  }
  const size_t start = below(size - length + 1);
  uint8_t *place = memmem(data + start, size - start, found, length);
  if (!place) place = memmem(data, size, found, length);
  memcpy(place ? place : data + start, wanted, length);
}

CGFUZZ_EXPORT __attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size) {
  if (size > max_size) size = max_size;
  const size_t choice = size ? below(8) : 0, at = size ? below(size) : 0;
  if (choice == 0 && size < max_size) {
    const size_t room = max_size - size, added = 1 + below(room < 8 ? room : 8), place = below(size + 1);
    memmove(data + place + added, data + place, size - place);
    for (size_t i = 0; i < added; i++) data[place + i] = (uint8_t)below(256);
    if (cgfuzz_program.__msan_unpoison) cgfuzz_program.__msan_unpoison(data + place, added);
    return size + added;
  }
  if (!size) return 0;
  const size_t length = 1 + below(size - at < 16 ? size - at : 16);
  if (choice == 1 && length < size) {
    memmove(data + at, data + at + length, size - at - length);
    return size - length;
  }
  switch (choice) {
    case 2: data[at] ^= (uint8_t)(1 << below(8)); break;
    case 3: data[at] += (uint8_t)(below(21) - 10); break;
    case 4: memmove(data + below(size - length + 1), data + at, length); break;
    case 5:
    case 6: write_operand(data, size); break;
    default: data[at] = (uint8_t)below(256);
  }
  return size;
}

/* Up to four mutations in a row. A mutator declines by returning 0, and may leave garbage in the buffer. */
static size_t mutate_repeatedly(uint8_t *mutant, size_t size, size_t max_size) {
  for (size_t left = 1 + below(1 + below(4)); left; left--) {
    if (cgfuzz_program.__msan_unpoison_param) cgfuzz_program.__msan_unpoison_param(4);
    size = cgfuzz_program.LLVMFuzzerCustomMutator(mutant, size, max_size, (unsigned)below(UINT32_MAX));
    if (!size || size > max_size) break;
  }
  return size;
}

/* Each record becomes a mutant. One in eight is crossed with the record before it, if the harness can. */
void cgfuzz_mutate_batch(void) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const size_t max_size = control->mutation_max_size;
  const uint8_t *record = CGFUZZ_AREA(uint8_t, CGFUZZ_LOG) + control->offset, *other = NULL;
  uint8_t *out = CGFUZZ_AREA(uint8_t, CGFUZZ_MUTANTS), *end = out + CGFUZZ_MUTANTS_SIZE;
  uint8_t *mutant = malloc(max_size);
  size_t other_size = 0;
  random_state = control->mutation_seed;
  control->mutants = 0;
  if (program->__lsan_disable) program->__lsan_disable(); /* or an input is blamed for a mutator's leak */
  for (uint32_t index = control->first; mutant && index < control->count; index++) {
    if (cgfuzz_record_size(max_size) > (size_t)(end - out) || (control->stop && control->mutants)) break;
    control->index = index;
    const size_t whole = *(const uint32_t *)record;
    const uint8_t *data = record + sizeof(uint32_t);
    size_t size = whole < max_size ? whole : max_size;
    const unsigned seed = (unsigned)below(UINT32_MAX);
    memcpy(mutant, data, size);
    if (program->__msan_unpoison_param) program->__msan_unpoison_param(7);
    if (program->LLVMFuzzerCustomCrossOver && other && (!program->LLVMFuzzerCustomMutator || !below(8)))
      size = program->LLVMFuzzerCustomCrossOver(data, whole, other, other_size, mutant, max_size, seed);
    else if (program->LLVMFuzzerCustomMutator)
      size = mutate_repeatedly(mutant, size, max_size);
    if (size > max_size) size = max_size;
    *(uint32_t *)out = (uint32_t)size;
    memcpy(out + sizeof(uint32_t), mutant, size);
    out += cgfuzz_record_size(size);
    control->mutants++;
    other = data;
    other_size = whole;
    record += cgfuzz_record_size(whole);
  }
  if (program->__lsan_enable) program->__lsan_enable();
  cgfuzz_sanitizer_reported = false;
  free(mutant);
  cgfuzz_clear_coverage(); /* the mutators are instrumented too */
  control->outcome = 0;
}
