/* Runs during the build, and leaks, as such tools do. */
#include <stdio.h>
#include <string.h>

int main(void) {
  for (int copies = 0; copies < 4; copies++) printf("#define MAGIC \"%s\"\n", strdup("ARCHIVE1"));
  return 0;
}
