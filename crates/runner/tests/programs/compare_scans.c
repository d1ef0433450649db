/* Runs each vector scan that this processor has, and the portable one, on the same random maps. */
#include "scan.c"

#include <stdio.h>
#include <string.h>

enum { ROUNDS = 20000, LARGEST = 1200, MARGIN = 64, SPAN = LARGEST + 3 * MARGIN, MOST_BLOCKS = 64 };

/* A module's counters, with other data on both sides of them. */
static uint8_t memory[SPAN], seen[SPAN];
static uint32_t start, size, first_edge;

/* The scans may cut a map into blocks differently, so their traces are compared edge by edge. */
struct result {
  uint8_t memory[SPAN], buckets[SPAN];
  bool is_novel, has_empty_block, repeats_an_edge;
};

static uint32_t below(uint32_t bound) {
  static uint64_t state = 1;
  return (uint32_t)(cgfuzz_mix(state += 0x9e3779b97f4a7c15u, 0) % bound);
}

static void make_random_map(void) {
  start = MARGIN + below(MARGIN);
  size = 1 + below(below(2) ? LARGEST : 2 * CGFUZZ_BLOCK);
  first_edge = below(MARGIN);
  memset(memory, 0xa5, SPAN);
  memset(seen, 0, SPAN);
  const uint32_t sparseness = 1u << below(10);
  for (uint32_t i = 0; i < size; i++) {
    memory[start + i] = below(sparseness) ? 0 : (uint8_t)below(below(2) ? 256 : 16);
    seen[first_edge + i] = cgfuzz_bucket(memory[start + i]) | (uint8_t)below(256);
  }
  /* At most one edge is new, so a scan that overlooks it gives the wrong answer. */
  seen[first_edge + below(size)] = 0;
}

static void run(cgfuzz_scan_fn *scan, struct result *result) {
  uint32_t starts[MOST_BLOCKS];
  uint8_t blocks[MOST_BLOCKS][CGFUZZ_BLOCK];
  memset(blocks, 0xff, sizeof blocks);
  memset(result, 0, sizeof *result);
  memcpy(result->memory, memory, SPAN);
  struct cgfuzz_trace trace = {starts, (uint8_t *)blocks, seen, 0};
  result->is_novel = scan(&trace, result->memory + start, size, first_edge);
  for (uint32_t block = 0; block < trace.count; block++) {
    bool is_empty = true;
    for (uint32_t i = 0; i < CGFUZZ_BLOCK; i++) {
      if (!blocks[block][i]) continue;
      is_empty = false;
      result->repeats_an_edge |= result->buckets[starts[block] + i] != 0;
      result->buckets[starts[block] + i] = blocks[block][i];
    }
    result->has_empty_block |= is_empty;
  }
}

static bool agrees(const char *name, cgfuzz_scan_fn *scan) {
  for (int round = 0; round < ROUNDS; round++) {
    struct result expected, found;
    make_random_map();
    run(scan_portably, &expected);
    run(scan, &found);
    if (memcmp(&expected, &found, sizeof found) == 0) continue;
    printf("%s differs in round %d, on %u counters\n", name, round, size);
    return false;
  }
  printf("%s agrees\n", name);
  return true;
}

int main(void) {
  bool all_agree = true;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) all_agree &= agrees("AVX2", scan_avx2);
  if (__builtin_cpu_supports("avx512f")) all_agree &= agrees("AVX-512", scan_avx512);
#elif defined(__aarch64__)
  all_agree &= agrees("NEON", scan_neon);
#endif
  return !all_agree;
}
