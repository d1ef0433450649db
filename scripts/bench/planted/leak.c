/* What LeakSanitizer finds. */
#include "planted.h"

APART static int lose(size_t size) {
  kept = malloc(size);
  kept = NULL;
  return 0;
}

PLANT(leak_in_seed, "memory-leak", SEED) { return lose(100); }

PLANT(leak_among_seeds, "memory-leak", CROWD) { return lose(100); }

PLANT(leak_in_corpus, "memory-leak", STORED) { return lose(100); }

PLANT(leak_with_new_coverage, "memory-leak", SEARCH) { return lose(100); }

/* One value of a byte makes it forget the block, and no branch depends on that. */
PLANT(leak_without_new_coverage, "memory-leak", SEARCH) {
  static void *volatile slots[256];
  slots[data[5]] = malloc(100);
  slots[0xa7] = NULL;
  free(slots[data[5]]);
  slots[data[5]] = NULL;
  return 0;
}

PLANT(indirect_leak, "memory-leak", SEED) {
  void *volatile *first = malloc(64);
  void *volatile *second = malloc(64);
  *first = (void *)second;
  *second = (void *)first;
  return 0;
}

static void *volatile older;

/* The script does not take a finding in this function for the planted one. */
__attribute__((constructor)) static void start_up(void);

PLANT(leak_with_even_counts, "memory-leak", SEED) {
  free(older);
  older = NULL;
  return lose(1000);
}

PLANT(leak_beside_start_up_leak, "memory-leak", SEED) { return lose(1000); }

PLANT(mutant_leak_beside_start_up_leak, "memory-leak", SEARCH) { return lose(1000); }

static void start_up(void) {
  older = malloc(24);
  if (PLANTED == leak_beside_start_up_leak || PLANTED == mutant_leak_beside_start_up_leak) older = NULL;
}
