// Load a Wavefront mesh. What follows the first zero byte is its material library.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#define TINYOBJLOADER_IMPLEMENTATION
#include <tiny_obj_loader.h>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *end = data + size, *zero = std::find(data, end, 0);
  tinyobj::ObjReader reader;
  reader.ParseFromString(std::string(data, zero), std::string(zero == end ? end : zero + 1, end));
  return 0;
}
