/* Reads the file named, or stdin. */
#include <stdio.h>

#include "bugs.h"

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  uint8_t text[64];
  size_t size = fread(text, 1, sizeof text, file);
  uint8_t *exact = memcpy(malloc(size), text, size);
  parse(exact, size);
  free(exact);
  return 0;
}
