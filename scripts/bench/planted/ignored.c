/* Bugs in code whose result nothing uses, which an optimizer may therefore drop. */
#include "planted.h"

PLANT(ignored_read, ".*-overflow|.*-bounds|.*-size", SEED) { return data[size - 1] << 8 | data[size]; }

PLANT(ignored_checksum, ".*-overflow|.*-bounds|.*-size", SEARCH) {
  unsigned sum = 0;
  for (size_t i = 0; i <= size; i++) sum += data[i];
  return sum & 0xff;
}

PLANT(ignored_copy, ".*-overflow|.*-bounds|.*-size", SEED) {
  char name[8];
  memcpy(name, data, size);
  return name[0] == 'x';
}

PLANT(unread_copy, ".*-overflow|.*-bounds|.*-size", SEED) {
  char name[8];
  memcpy(name, data, size);
  return 0;
}

static void fill(char *out, const uint8_t *data, size_t size) {
  for (size_t i = 0; i < size; i++) out[i] = data[i] ^ 0x20;
}

PLANT(unread_buffer, ".*-overflow|.*-bounds|.*-size", SEED) {
  char name[8];
  fill(name, data, size);
  return 0;
}

PLANT(unread_global, ".*-overflow|.*-bounds|.*-size", SEED) {
  static char last[8];
  fill(last, data, size);
  return 0;
}

PLANT(unread_block, ".*-overflow|.*-bounds|.*-size", SEED) {
  char *copy = malloc(size - 1);
  fill(copy, data, size);
  free(copy);
  return 0;
}

static int trailer(const uint8_t *data, size_t size) { return data[size]; }

PLANT(ignored_by_helper, ".*-overflow|.*-bounds|.*-size", SEED) {
  trailer(data, size);
  return 0;
}

PLANT(unused_variable, ".*-overflow|.*-bounds|.*-size", SEED) {
  int unused = data[size];
  (void)unused;
  return 0;
}

struct header {
  int kind, length;
};

static void read_header(struct header *header, const uint8_t *data, size_t size) {
  header->kind = data[0];
  header->length = data[size];
}

PLANT(unused_field, ".*-overflow|.*-bounds|.*-size", SEED) {
  struct header header;
  read_header(&header, data, size);
  return sink = header.kind;
}

PLANT(ignored_use_after_free, "heap-use-after-free", SEED) {
  int *count = calloc(1, sizeof *count);
  free(count);
  return *count;
}

PLANT(ignored_overflow, "signed-integer-overflow", SEED) { return data[0] * 0x7000000; }

PLANT(ignored_division, "divide-by-zero", SEED) { return 100 / (data[0] - 'B'); }

PLANT(unused_allocation, "memory-leak", SEED) { return aligned_alloc(64, 64) != NULL; }

PLANT(read_before_its_check, ".*-overflow|.*-bounds|.*-size", SEED) {
  int next = data[size];
  if (size > 100) sink = next;
  return 0;
}

PLANT(ignored_word, "heap-buffer-overflow|unknown-crash", SEED) {
  uint32_t word;
  memcpy(&word, data + size - 2, sizeof word);
  return word;
}

PLANT(ignored_length, ".*-overflow|.*-bounds|.*-size", SEED) { return strlen((const char *)data); }
