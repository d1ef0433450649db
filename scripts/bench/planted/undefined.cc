// The checks of clang's -fsanitize=undefined that apply to C++ only.
#include "planted.h"

enum Colour { RED, GREEN, BLUE };

PLANT(invalid_enum, "invalid-enum", SEED) {
  static Colour colour;
  kept = &colour;
  memcpy(kept, data, sizeof colour);
  Colour loaded = *static_cast<Colour *>(kept);
  return sink = loaded;
}

static int sign(int value) {
  if (value) return 1;
}

PLANT(missing_return, "missing-return", SEED) { return sink = sign(zero); }

struct Shape {
  virtual ~Shape() {}
  int sides = 0;
};

struct Circle : Shape {};
struct Square : Shape {};

PLANT(wrong_dynamic_type, "dynamic-type-mismatch", SEED) {
  Circle circle;
  kept = &circle;
  return sink = static_cast<Square *>(static_cast<Shape *>(kept))->sides;
}

struct Plain {
  int answer() { return 42; }
};

PLANT(call_on_null, "null-dereference", SEED) { return sink = static_cast<Plain *>(kept)->answer(); }

PLANT(null_reference, "null-dereference", SEED) {
  int &value = *static_cast<int *>(kept);
  kept = &value;
  return 0;
}
