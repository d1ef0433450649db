// Makes random calls of FuzzedDataProvider on random bytes, and prints each result and what is left.
// Two versions of the header agree if their outputs do. Built as C++11.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>

namespace {

uint64_t state = 1;

uint64_t next() {
  state ^= state << 13;
  state ^= state >> 7;
  return state ^= state << 17;
}

size_t length() { return next() % 8 ? next() % 12 : SIZE_MAX - next() % 2; }

template <typename Bytes> void show_bytes(const Bytes &bytes) {
  for (const auto byte : bytes) std::printf("%02x", static_cast<unsigned char>(byte));
}

// Of any width, so that every number of bytes is taken.
template <typename T> T any_integer() {
  const uint64_t bits = next(), shift = next() % 64;
  return static_cast<T>(next() % 2 ? bits >> shift : ~(bits >> shift));
}

template <typename T> void integers(FuzzedDataProvider &in) {
  const T one = any_integer<T>(), other = next() % 8 ? any_integer<T>() : one;
  const T value = next() % 3 ? in.ConsumeIntegralInRange(std::min(one, other), std::max(one, other)) : in.ConsumeIntegral<T>();
  std::printf("%llx", static_cast<unsigned long long>(value));
}

template <typename T> T any_real() {
  using Limits = std::numeric_limits<T>;
  const T scales[] = {0, 1, 1000, Limits::min(), Limits::max(), Limits::max()};
  const T scale = scales[next() % 6], part = next() % 3 ? static_cast<T>(next() % 1000) / 999 : 1;
  return next() % 2 ? scale * part : -scale * part;
}

template <typename T> void reals(FuzzedDataProvider &in) {
  const T one = any_real<T>(), other = any_real<T>();
  const uint64_t choice = next() % 4;
  const T value = choice == 0   ? in.ConsumeProbability<T>()
                  : choice == 1 ? in.ConsumeFloatingPoint<T>()
                                : in.ConsumeFloatingPointInRange(std::min(one, other), std::max(one, other));
  std::printf("%La", static_cast<long double>(value));
}

void data(FuzzedDataProvider &in) {
  std::array<uint8_t, 12> buffer{};
  std::printf("%zu ", in.ConsumeData(buffer.data(), next() % 13));
  show_bytes(buffer);
}

enum class Single { kOnly, kMaxValue = kOnly };
enum Few { kFirst, kSecond, kThird, kMaxValue = kThird };
enum class Many : uint16_t { kMaxValue = 300 };
const int numbers[] = {2, 3, 5, 7, 11};
const std::array<const char *, 3> words = {{"one", "two", "three"}};

using In = FuzzedDataProvider &;
void (*const calls[])(In) = {
    integers<bool>, integers<char>, integers<int8_t>, integers<uint8_t>, integers<int16_t>, integers<uint16_t>,
    integers<int32_t>, integers<uint32_t>, integers<int64_t>, integers<uint64_t>, integers<wchar_t>,
    reals<float>, reals<double>, reals<long double>, data,
    [](In in) { std::printf("%d", in.ConsumeBool()); },
    [](In in) { std::printf("%d", static_cast<int>(in.ConsumeEnum<Single>())); },
    [](In in) { std::printf("%d", static_cast<int>(in.ConsumeEnum<Few>())); },
    [](In in) { std::printf("%d", static_cast<int>(in.ConsumeEnum<Many>())); },
    [](In in) { std::printf("%d", in.PickValueInArray(numbers)); },
    [](In in) { std::printf("%s", in.PickValueInArray(words)); },
    [](In in) { std::printf("%d", in.PickValueInArray({10, 20, 30})); },
    [](In in) { std::printf("%d", in.PickValueInArray<int>({10})); },
    [](In in) { show_bytes(in.ConsumeBytes<uint8_t>(length())); },
    [](In in) { show_bytes(in.ConsumeBytesWithTerminator<char>(length())); },
    [](In in) { show_bytes(in.ConsumeBytesWithTerminator<signed char>(length(), -3)); },
    [](In in) { show_bytes(in.ConsumeBytesAsString(length())); },
    [](In in) { show_bytes(in.ConsumeRandomLengthString(length())); },
    [](In in) { show_bytes(in.ConsumeRandomLengthString()); },
    [](In in) { next() % 2 ? show_bytes(in.ConsumeRemainingBytes<char>()) : show_bytes(in.ConsumeRemainingBytesAsString()); },
};

}  // namespace

int main() {
  for (int round = 0; round < 20000; round++) {
    std::vector<uint8_t> bytes(next() % 64);
    const uint8_t special[] = {'\\', '\\', 0, 0xff};
    for (uint8_t &byte : bytes) byte = next() % 3 ? static_cast<uint8_t>(next()) : special[next() % 4];
    FuzzedDataProvider in(bytes.data(), bytes.size());
    for (int count = 0; count < 10; count++) {
      const size_t call = next() % (sizeof calls / sizeof *calls);
      std::printf("round %d, call %zu: ", round, call);
      calls[call](in);
      std::printf(", %zu left\n", in.remaining_bytes());
    }
  }
}
