// Decodes a GIF from memory, reads the control block of each frame, and encodes the picture again.
#include <gif_lib.h>
#include <stdint.h>
#include <string.h>

enum { MAX_PIXELS = 1 << 20 };

struct reader {
  const uint8_t *data;
  size_t size;
};

static int read_bytes(GifFileType *gif, GifByteType *buffer, int wanted) {
  struct reader *reader = gif->UserData;
  size_t count = (size_t)wanted < reader->size ? (size_t)wanted : reader->size;
  memcpy(buffer, reader->data, count);
  reader->data += count;
  reader->size -= count;
  return count;
}

static int discard(GifFileType *gif, const GifByteType *bytes, int count) {
  (void)gif, (void)bytes;
  return count;
}

static void encode(const GifFileType *gif) {
  int error;
  GifFileType *copy = EGifOpen(NULL, discard, &error);
  if (!copy) return;
  EGifSetGifVersion(copy, true);
  int is_ok = EGifPutScreenDesc(copy, gif->SWidth, gif->SHeight, gif->SColorResolution, gif->SBackGroundColor,
                                gif->SColorMap);
  for (int frame = 0; is_ok && frame < gif->ImageCount; frame++) {
    const SavedImage *image = &gif->SavedImages[frame];
    const GifImageDesc *place = &image->ImageDesc;
    if ((long)place->Width * place->Height > MAX_PIXELS) break;
    for (int index = 0; index < image->ExtensionBlockCount; index++) {
      const ExtensionBlock *block = &image->ExtensionBlocks[index];
      EGifPutExtension(copy, block->Function, block->ByteCount, block->Bytes);
    }
    is_ok = EGifPutImageDesc(copy, place->Left, place->Top, place->Width, place->Height, place->Interlace,
                             place->ColorMap) &&
            EGifPutLine(copy, image->RasterBits, place->Width * place->Height);
  }
  EGifCloseFile(copy, &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct reader reader = {data, size};
  int error;
  GifFileType *gif = DGifOpen(&reader, read_bytes, &error);
  if (!gif) {
    GifErrorString(error);
    return 0;
  }
  if (DGifSlurp(gif) == GIF_OK) {
    GraphicsControlBlock control;
    for (int frame = 0; frame < gif->ImageCount; frame++) DGifSavedExtensionToGCB(gif, frame, &control);
    encode(gif);
  } else {
    GifErrorString(gif->Error);
  }
  DGifCloseFile(gif, &error);
  return 0;
}
