/* Decode the start of an Ogg Vorbis stream, seek, and decode again. */
#include <stddef.h>
#include <stdint.h>
#define STB_VORBIS_NO_STDIO
#include <stb/stb_vorbis.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static short samples[1024];
  int error;
  stb_vorbis *stream = stb_vorbis_open_memory(data, (int)size, &error, NULL);
  if (!stream) return 0;
  stb_vorbis_get_samples_short_interleaved(stream, 2, samples, 1024);
  if (stb_vorbis_seek(stream, 100)) stb_vorbis_get_samples_short_interleaved(stream, 1, samples, 256);
  stb_vorbis_close(stream);
  return 0;
}
