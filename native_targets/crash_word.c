/* An ordinary program that writes through a null pointer when its stdin starts with CRASH. */
#include <stdio.h>
#include <string.h>

static int *volatile nowhere;

int main(void) {
  char text[256];
  size_t size = fread(text, 1, sizeof text, stdin);
  if (size >= 5 && memcmp(text, "CRASH", 5) == 0) *nowhere = 1;
  return 0;
}
