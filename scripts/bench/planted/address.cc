// What AddressSanitizer finds in C++ only.
#define _GLIBCXX_SANITIZE_VECTOR 1
#include "planted.h"

#include <vector>

PLANT(new_and_free, "alloc-dealloc-mismatch", SEED) {
  kept = new int;
  free(kept);
  return 0;
}

PLANT(array_and_delete, "alloc-dealloc-mismatch", SEED) {
  kept = new char[size];
  delete static_cast<char *>(kept);
  return 0;
}

struct Base {
  int id;
};

struct Derived : Base {
  long more[8];
};

PLANT(delete_as_base, "new-delete-type-mismatch", SEED) {
  kept = new Derived;
  delete static_cast<Base *>(kept);
  return 0;
}

PLANT(container_overflow, "container-overflow", SEED) {
  std::vector<long> values;
  values.reserve(32);
  values.push_back(1);
  return sink = values.data()[size];
}
