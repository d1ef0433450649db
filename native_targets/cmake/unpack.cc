#include <cstdio>

extern "C" int archive_name_length(const char *data, size_t size);

int main() {
  char data[256];
  std::printf("%d\n", archive_name_length(data, std::fread(data, 1, sizeof data, stdin)));
}
