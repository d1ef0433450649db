/* Reads a PNG file from memory with libpng, which checks each chunk's CRC. */
#include <png.h>
#include <stdint.h>
#include <string.h>

struct source {
  const uint8_t *data;
  size_t size;
};

static void take(png_structp reader, png_bytep to, size_t size) {
  struct source *source = png_get_io_ptr(reader);
  if (size > source->size) png_error(reader, "the file is cut short");
  memcpy(to, source->data, size);
  source->data += size;
  source->size -= size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct source source = {data, size};
  png_structp reader = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
  png_infop info = png_create_info_struct(reader);
  if (!setjmp(png_jmpbuf(reader))) {
    png_set_read_fn(reader, &source, take);
    png_read_png(reader, info, PNG_TRANSFORM_EXPAND, NULL);
  }
  png_destroy_read_struct(&reader, &info, NULL);
  return 0;
}
