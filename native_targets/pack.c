/* Three findings with two causes: read_header does not check `count`, and look_up does not check its index. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct header { uint32_t count; uint8_t operation; };
static volatile int sink;

static uint32_t get32(const uint8_t *p) { return p[0] << 24 | p[1] << 16 | p[2] << 8 | p[3]; }

static int read_header(const uint8_t *data, size_t size, struct header *header) {
  if (size < 12 || memcmp(data, "PACK", 4)) return 0;
  header->operation = data[4];
  if (data[8] & 0x80) return 0;
  header->count = get32(data + 8);
  return 1;
}

static void sum(const struct header *header) {
  int *values = calloc(8, sizeof *values);
  for (uint32_t i = 0; i < header->count; i++) sink += values[i];
  free(values);
}

static void fill(const struct header *header) {
  char *cells = malloc(16);
  for (uint32_t i = 0; i < header->count; i++) cells[i] = 1;
  free(cells);
}

static void look_up(const uint8_t *data) {
  char *table = calloc(4, 1);
  for (int round = 0; round < 2; round++) sink += table[data[5]];
  free(table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct header header;
  if (!read_header(data, size, &header)) return 0;
  if (header.operation == 'S') sum(&header);
  if (header.operation == 'F') fill(&header);
  if (header.operation == 'L') look_up(data);
  return 0;
}
