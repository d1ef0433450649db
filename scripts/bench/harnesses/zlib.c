// Inflates the input, and checks that it survives deflating and inflating.
// The first three bytes choose the format, the level with the strategy, and the size of the output's pieces.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { OPTIONS = 3, MAX_OUTPUT = 1 << 18 };

static void inflate_untrusted(const uint8_t *data, size_t size, int is_raw, unsigned piece) {
  uint8_t output[4096], extra[32], name[32], comment[32];
  gz_header header = {.extra = extra, .extra_max = sizeof extra, .name = name, .name_max = sizeof name,
                      .comment = comment, .comm_max = sizeof comment};
  z_stream stream = {.next_in = (Bytef *)data, .avail_in = size};
  // Adding 32 accepts both the zlib and the gzip format.
  if (inflateInit2(&stream, is_raw ? -MAX_WBITS : MAX_WBITS + 32) != Z_OK) return;
  inflateGetHeader(&stream, &header);
  int status;
  do {
    stream.next_out = output;
    stream.avail_out = piece;
    status = inflate(&stream, Z_NO_FLUSH);
  } while (status == Z_OK && stream.total_out < MAX_OUTPUT);
  inflateEnd(&stream);
}

static void round_trip(const uint8_t *data, size_t size, int window_bits, int level, int strategy) {
  z_stream packer = {.next_in = (Bytef *)data, .avail_in = size};
  if (deflateInit2(&packer, level, Z_DEFLATED, window_bits, 8, strategy) != Z_OK) return;
  // With some slack, since the bound itself is not under test.
  size_t bound = deflateBound(&packer, size) + 16;
  uint8_t *packed = malloc(bound), *unpacked = malloc(size + 1);
  packer.next_out = packed;
  packer.avail_out = bound;
  if (deflate(&packer, Z_FINISH) != Z_STREAM_END) abort();

  z_stream unpacker = {.next_in = packed, .avail_in = packer.total_out, .next_out = unpacked,
                       .avail_out = size + 1};
  if (inflateInit2(&unpacker, window_bits) != Z_OK || inflate(&unpacker, Z_FINISH) != Z_STREAM_END) abort();
  if (unpacker.total_out != size || memcmp(data, unpacked, size)) abort();
  inflateEnd(&unpacker);
  deflateEnd(&packer);
  free(packed);
  free(unpacked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const int formats[] = {MAX_WBITS, MAX_WBITS + 16, -MAX_WBITS, 9};
  if (size < OPTIONS) return 0;
  int window_bits = formats[data[0] % 4];
  inflate_untrusted(data + OPTIONS, size - OPTIONS, window_bits < 0, 4096 - 16 * data[2]);
  round_trip(data + OPTIONS, size - OPTIONS, window_bits, data[1] % 10, data[1] / 10 % (Z_FIXED + 1));
  return 0;
}
