// Templates, exceptions, lambdas, virtual and compiler-made functions, and a global object.
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct Shape {
  virtual ~Shape() = default;
  virtual int corners() const { return 0; }
  std::string name;
};

struct Square : Shape {
  int corners() const override {
    return 4;
  }
};

template <typename T> T limited(T value, T most) {
  if (value > most)
    return most;
  return value;
}

static const std::map<char, int> weights = {{'a', 1}, {'b', 20}};

static int weigh(const std::string &text) {
  std::vector<int> found;
  for (char letter : text) {
    if (letter == 'x')
      throw std::invalid_argument(
          text + " has an x");
    found.push_back(weights.count(letter) ? weights.at(letter)
                                          : 0);
  }
  std::sort(found.begin(), found.end(), [](int left, int right) {
    return left > right;
  });
  return found.empty() ? 0 : found[0];
}

int main(int argc, char **argv) {
  const std::string text = argv[argc - 1];
  std::unique_ptr<Shape> shape(text.size() > 4 ? new Square : new Shape);
  try {
    std::printf("%d %f\n", limited(weigh(text), 10),
                limited(double(shape->corners()), 3.0));
  } catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
  }
}
