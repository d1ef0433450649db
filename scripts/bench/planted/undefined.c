/* The checks of clang's -fsanitize=undefined that apply to C. */
#include "planted.h"

#include <stdbool.h>

PLANT(signed_overflow, "signed-integer-overflow", SEARCH) { return sink = INT_MAX - zero + data[0]; }

PLANT(negation_overflow, "signed-integer-overflow", SEED) { return sink = -(INT_MIN + zero); }

PLANT(division_by_zero, "divide-by-zero", SEED) { return sink = data[0] / zero; }

PLANT(shift_exponent, "invalid-shift", SEED) { return sink = 1 << data[0]; }

PLANT(shift_base, "invalid-shift", SEED) { return sink = data[0] << (zero + 28); }

PLANT(float_cast, "float-cast-overflow", SEED) { return sink = (int)(1e20 * data[0]); }

PLANT(array_index, "index-out-of-bounds", SEED) {
  static struct {
    char name[12];
    char rest[32];
  } entry;
  return sink = entry.name[size];
}

PLANT(misaligned_load, "misaligned-address", SEED) { return sink = *(const int *)(data + 3); }

/* When it optimizes, gcc 12 omits this check at an address from which a byte has been read before. */
PLANT(misaligned_after_byte, "misaligned-address", SEED, CLANG_ONLY) { return sink = *(const int *)(data + 1); }

PLANT(alignment_assumption, "misaligned-address", SEED, CLANG_ONLY) {
  kept = __builtin_assume_aligned(data + 1, 16);
  return 0;
}

PLANT(null_load, "null-dereference", SEED) { return sink = *(int *)kept; }

PLANT(null_plus_offset, "pointer-overflow", SEED, CLANG_ONLY) {
  kept = (char *)kept + size;
  return 0;
}

PLANT(null_plus_zero, "pointer-overflow", SEED, CLANG_ONLY) {
  kept = (char *)kept + zero;
  return 0;
}

PLANT(pointer_wraps, "pointer-overflow", SEED) {
  kept = (void *)(UINTPTR_MAX - 4);
  kept = (char *)kept + size;
  return 0;
}

PLANT(null_argument, "invalid-null-argument", SEED) {
  char copy[8];
  memcpy(copy, kept, zero);
  return 0;
}

__attribute__((returns_nonnull)) static void *never_null(void) { return kept; }

PLANT(null_return, "invalid-null-return", SEED) {
  kept = never_null();
  return 0;
}

PLANT(invalid_bool, "invalid-bool", SEED) { return sink = *(const bool *)data; }

PLANT(invalid_builtin, "invalid-builtin-use", SEED) { return sink = __builtin_ctz(zero); }

PLANT(negative_array_size, "non-positive-vla-index", SEED) {
  char row[zero];
  kept = row;
  return 0;
}

PLANT(reached_unreachable, "unreachable", SEED) {
  if (!zero) __builtin_unreachable();
  return 0;
}

static int takes_long(long value) { return value > 0; }

PLANT(function_type, "function-type-mismatch", SEED, CLANG_ONLY) {
  kept = (void *)takes_long;
  return sink = ((int (*)(char *))kept)(NULL);
}
