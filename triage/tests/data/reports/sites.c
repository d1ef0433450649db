/* Planted bugs that are easy to confuse. Usage: sites CASE OFFSET */
#include <stdlib.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))
static volatile long sink;

static int fetch(const unsigned char *p) { return p[0] << 8 | p[1]; }
static NOINLINE void width(const unsigned char *data, long at) { sink = fetch(data + at); }
static NOINLINE void height(const unsigned char *data, long at) { sink = fetch(data + at) + 1; }

static NOINLINE void blend(long x, long y) {
  volatile char *left = calloc(8, 1);
  volatile char *right = calloc(8, 1);
  sink = left[x];
  sink = right[y];
}

static NOINLINE void fill(long count) {
  volatile char *row = malloc(count);
  sink = count;
  for (long i = 0; i <= count; i++) row[i] = 1;
}
static NOINLINE void refill(long count) {
  fill(count + 1);
  sink++;
}

static NOINLINE void give_up(long why) {
  sink = why;
  abort();
}
static NOINLINE void magic(long value) {
  if (value != 1) give_up(value);
}
static NOINLINE void footer(long value) {
  if (value != 2) give_up(value + 1);
}

static NOINLINE void twins(long first, long second) {
  if (first == 8) {
    *(volatile int *)sink = 1;
  }
  sink = 16;
  if (second == 8) {
    *(volatile int *)sink = 1;
  }
}

static NOINLINE long nest(long depth) {
  volatile char pad[64];
  pad[0] = 1;
  return depth < 0 ? 0 : nest(depth + 1) + pad[0];
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long n = atol(argv[2]);
  unsigned char *data = calloc(8, 1);
  if (!strcmp(argv[1], "width")) width(data, n);
  if (!strcmp(argv[1], "height")) height(data, n);
  if (!strcmp(argv[1], "left")) blend(n, 0);
  if (!strcmp(argv[1], "right")) blend(0, n);
  if (!strcmp(argv[1], "fill")) fill(n);
  if (!strcmp(argv[1], "refill")) refill(n);
  if (!strcmp(argv[1], "magic")) magic(n);
  if (!strcmp(argv[1], "footer")) footer(n);
  if (!strcmp(argv[1], "first")) twins(n, 0);
  if (!strcmp(argv[1], "second")) twins(0, n);
  if (!strcmp(argv[1], "nest")) sink = nest(n);
  free(data);
  return 0;
}
