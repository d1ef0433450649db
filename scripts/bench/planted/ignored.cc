// Allocations that C++ lets an optimizer drop.
#include "planted.h"

PLANT(unused_new, "memory-leak", SEED) {
  new long[size];
  return 0;
}

PLANT(unread_new, ".*-buffer-overflow|insufficient-object-size", SEED) {
  char *copy = new char[size];
  copy[size] = 0;
  delete[] copy;
  return 0;
}

PLANT(unused_double_delete, "double-free", SEED) {
  int *count = new int;
  delete count;
  delete count;
  return 0;
}
