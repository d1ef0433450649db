/* The first byte chooses a bug. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile int sink, largest = 2147483647;
static void *volatile block;

static int parse(const uint8_t *data, size_t size) {
  static int armed;
  if (size == 0) return 0;
  if (data[0] == 'o') sink = data[size];
  if (data[0] == 'u') sink = largest + data[0];
  if (data[0] == 'z') *(volatile int *)block = 1;
  if (data[0] == 'm') block = malloc((size_t)3 << 30);
  if (data[0] == 'x') exit(3);
  if (data[0] == '1') armed = 1;
  if (data[0] == '2' && armed) abort();
  if (data[0] == 'h')
    for (;;) sink = 1;
  if (size == 6 && memcmp(data, "needle", 6) == 0) sink = 2;
  return 0;
}
