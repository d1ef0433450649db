/* Parse an SVG drawing, and draw its top left corner. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define NANOSVG_IMPLEMENTATION
#include "nanosvg.h"
#define NANOSVGRAST_IMPLEMENTATION
#include "nanosvgrast.h"

enum { SIDE = 8 };

/* Leaks are not part of this set. */
int __lsan_is_turned_off(void) { return 1; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static unsigned char pixels[SIDE * SIDE * 4];
  /* The parser needs a terminated string, and writes to it. */
  char *text = malloc(size + 1);
  memcpy(text, data, size);
  text[size] = '\0';
  NSVGimage *image = nsvgParse(text, "px", 96);
  free(text);
  if (!image) return 0;
  NSVGrasterizer *rasterizer = nsvgCreateRasterizer();
  nsvgRasterize(rasterizer, image, 0, 0, 1, pixels, SIDE, SIDE, SIDE * 4);
  nsvgDeleteRasterizer(rasterizer);
  nsvgDelete(image);
  return 0;
}
