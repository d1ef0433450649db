/* Seven tests of one byte each, in a row. Each byte is scrambled first, so neither a token nor the operands of a
   comparison give it away: only coverage leads to the crash. */
#include <stdio.h>

static int *volatile nowhere;
static volatile unsigned char factor = 37;

static int is(unsigned char byte, unsigned char wanted) { return (unsigned char)((byte ^ 0x5a) * factor + 11) == wanted; }

int main(void) {
  unsigned char data[16] = {0};
  if (fread(data, 1, sizeof data, stdin) < 7) return 0;
  if (is(data[0], 0x91) && is(data[1], 0x27) && is(data[2], 0xc4) && is(data[3], 0x6e) && is(data[4], 0xb3) &&
      is(data[5], 0x18) && is(data[6], 0xd9))
    *nowhere = 1;
  return 0;
}
