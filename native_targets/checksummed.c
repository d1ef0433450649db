/* A format whose payload is scrambled with its own checksum, so that any change to its bytes spoils
   all of it. The harness's mutator unpacks, lets the fuzzer mutate, and packs again. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER = sizeof(uint32_t), LONGEST_PAYLOAD = 64 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static uint32_t checksum(const uint8_t *payload, size_t size) {
  uint32_t sum = 2166136261u;
  for (size_t i = 0; i < size; i++) sum = (sum ^ payload[i]) * 16777619u;
  return sum;
}

static void scramble(uint8_t *to, const uint8_t *from, size_t size, uint32_t key) {
  for (size_t i = 0; i < size; i++) to[i] = from[i] ^ (uint8_t)((key = key * 1664525u + 1013904223u) >> 24);
}

/* Returns the payload's size, or zero for a damaged file. */
static size_t unpack(const uint8_t *file, size_t size, uint8_t *payload) {
  uint32_t sum;
  if (size < HEADER || size > HEADER + LONGEST_PAYLOAD) return 0;
  memcpy(&sum, file, HEADER);
  scramble(payload, file + HEADER, size - HEADER, sum);
  return checksum(payload, size - HEADER) == sum ? size - HEADER : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *file, size_t size, size_t max_size, unsigned seed) {
  uint8_t payload[LONGEST_PAYLOAD];
  (void)seed;
  if (max_size < HEADER + LONGEST_PAYLOAD) return 0;
  size = LLVMFuzzerMutate(payload, unpack(file, size, payload), LONGEST_PAYLOAD);
  const uint32_t sum = checksum(payload, size);
  memcpy(file, &sum, HEADER);
  scramble(file + HEADER, payload, size, sum);
  return HEADER + size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint8_t payload[LONGEST_PAYLOAD];
  if (unpack(data, size, payload) < 12 || memcmp(payload, "RECORD", 6) != 0) return 0;
  if (payload[6] == 7 && payload[7] == '!') abort();
  return 0;
}
