/* Bugs that must stay apart in a stripped program. The first byte of the input chooses one, and the second varies
   the way to it, which must not make another finding. */
#include <stdio.h>

#define APART __attribute__((noinline))

static unsigned char data[64];
static int *volatile nowhere;
static volatile int sink;
static void (*volatile wild)(void) = (void (*)(void))0x12345678;

/* It is too large for a mere accessor, so who calls it is no part of its bugs. */
APART void two_bugs(void) {
  for (int i = 0; i < 40; i++) sink = sink * 3 + data[i] + sink / (i + 1) + sink % (i + 2) + (sink >> i % 7);
  if (data[0] == 'a') *nowhere = 1;
  printf("%d %d %d\n", sink, sink + 1, sink + 2);
  if (data[0] == 'b') nowhere[1] = 2;
}

APART void another_way(void) {
  two_bugs();
  sink++;
}

APART void call_wildly(void) {
  if (data[0] == 'c') wild();
  sink++;
  if (data[0] == 'd') wild();
  sink--;
}

APART int recurse(int depth) {
  volatile char frame[64];
  frame[depth % 64] = (char)depth;
  if (data[1] == '1') return recurse(depth + 1) + frame[0];
  sink++;
  return depth < 0 ? 0 : recurse(depth + 2) * frame[1];
}

APART void smash(void) {
  char small[8];
  static volatile char *volatile to;
  to = small;
  for (int i = 0; i < 200; i++) to[i] = (char)data[1];
}

APART void spin(void) {
  for (;;) sink = sink * 7 + sink / 3 + data[sink & 63];
}

int main(void) {
  if (fread(data, 1, sizeof data, stdin) < 2) return 0;
  if (data[1] == '1') two_bugs();
  else another_way();
  call_wildly();
  if (data[0] == 'r') sink = recurse(0);
  if (data[0] == 's') smash();
  if (data[0] == 'h') spin();
  return 0;
}
