// As state.c, for what C++ adds. Its static destructors free the blocks of start-up after every input.
#include <cassert>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

static std::map<std::string, std::vector<int>> table{{"a key that is too long to be inline", {1, 2, 3}}};
static int *array, destroyed;
static thread_local std::string of_thread(40, 't');

static struct Guard {
  ~Guard() { assert(++destroyed == 1); }
} guard;

static int count_calls() {
  static std::vector<int> calls;
  calls.push_back(1);
  return static_cast<int>(calls.size());
}

int main(int argc, char **argv) {
  std::ofstream(argv[argc - 1], std::ios::app) << getpid() << '\n';
  assert(table.size() == 1 && table.begin()->second.size() == 3 && !array && !destroyed);
  assert(count_calls() == 1 && of_thread.size() == 40 && !std::current_exception());
  assert(std::cin.good() && std::cout.good() && std::cout.flags() & std::ios::dec);
  std::string rest;
  switch (std::cin.get()) {
    case 't': table.begin()->second.resize(100), table["another"], of_thread += "more"; break;
    case 'c': table.clear(); break;
    case 'n': array = new int[5]; break;
    case 'i': std::ios::sync_with_stdio(false), std::cin >> rest >> rest, std::cout << std::hex << 255; break;
    case 'e':
      try {
        table.at("missing");
      } catch (const std::exception &) {
        std::exit(2);
      }
  }
}
