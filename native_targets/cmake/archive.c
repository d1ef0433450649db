#include <stdlib.h>
#include <string.h>

#include "magic.h"

int archive_name_length(const char *data, size_t size) {
  const size_t header = sizeof MAGIC - 1;
  if (size < header || memcmp(data, MAGIC, header) != 0) return -1;
  char *name = calloc(8, 1);
  for (size_t i = header; i < size; i++) name[i - header] = data[i]; /* planted: no bound */
  const int length = (int)strnlen(name, 8);
  free(name);
  return length;
}
