/* Runs a harness on each file named on stdin. A dot on descriptor 1 says that one more has passed. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C"
#endif
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(void) {
  static char path[4096];
  static uint8_t buffer[1 << 20];
  const struct rlimit memory = {4ul << 30, 4ul << 30};
  int progress = dup(1);
  if (setrlimit(RLIMIT_AS, &memory) || !freopen("/dev/null", "w", stdout)) return 2;
  while (fgets(path, sizeof path, stdin)) {
    path[strcspn(path, "\n")] = '\0';
    FILE *file = fopen(path, "rb");
    if (!file) return 2;
    size_t size = fread(buffer, 1, sizeof buffer, file);
    fclose(file);
    alarm(2);
    LLVMFuzzerTestOneInput(buffer, size);
    if (write(progress, ".", 1) != 1) return 2;
  }
  return 0;
}
