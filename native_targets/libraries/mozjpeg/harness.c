/* Decodes a JPEG file. Its last byte, which a decoder does not need, chooses the decoder's settings. */
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

enum { MOST_PIXELS = 1 << 16 };

static jmp_buf on_error;

static void fail(j_common_ptr decoder) { longjmp(on_error, 1); }
static void ignore(j_common_ptr decoder) {}

static void decode(struct jpeg_decompress_struct *decoder, uint8_t settings) {
  jpeg_read_header(decoder, TRUE);
  if ((uint64_t)decoder->image_width * decoder->image_height > MOST_PIXELS) return;
  decoder->dct_method = settings % 3;
  decoder->do_fancy_upsampling = settings >> 2 & 1;
  decoder->quantize_colors = settings >> 3 == 0;
  decoder->scale_num = 1 + (settings >> 4);
  decoder->scale_denom = 8;
  jpeg_start_decompress(decoder);
  const JDIMENSION width = decoder->output_width * decoder->output_components;
  JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, width, 1);
  while (decoder->output_scanline < decoder->output_height) jpeg_read_scanlines(decoder, row, 1);
  jpeg_finish_decompress(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static struct jpeg_decompress_struct decoder;
  static struct jpeg_error_mgr errors;
  if (!size) return 0;
  decoder.err = jpeg_std_error(&errors);
  errors.error_exit = fail;
  errors.output_message = ignore;
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, data, size);
  if (!setjmp(on_error)) decode(&decoder, data[size - 1]);
  jpeg_destroy_decompress(&decoder);
  return 0;
}
