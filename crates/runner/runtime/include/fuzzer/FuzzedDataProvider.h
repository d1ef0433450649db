// Splits a fuzzer's input into typed values. This is cgfuzz's version of the header that clang ships, for
// compilers that have none. The same bytes and calls give the same values, so a corpus keeps its meaning.
//
// Strings and byte vectors are taken from the front of the input, and numbers from its back. Once the
// input is used up, the former are empty and the latter are the lowest that the call allows.

// The guard is that of clang's header, so a project that also has a copy of that one gets one class.
#ifndef LLVM_FUZZER_FUZZED_DATA_PROVIDER_H_
#define LLVM_FUZZER_FUZZED_DATA_PROVIDER_H_

// Harnesses count on getting all of these from here.
#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// With edge counters, each new length of a string would look like progress in the code under test.
#if defined(__clang__)
#define CGFUZZ_UNCOUNTED __attribute__((noinline, no_sanitize("coverage")))
#elif __GNUC__ >= 12
#define CGFUZZ_UNCOUNTED __attribute__((no_sanitize_coverage))
#else
#define CGFUZZ_UNCOUNTED
#endif

class FuzzedDataProvider {
 public:
  // The input is not copied, so it must outlive the provider.
  CGFUZZ_UNCOUNTED FuzzedDataProvider(const uint8_t *data, size_t size) : front_(data), left_(size) {}
  FuzzedDataProvider(const FuzzedDataProvider &) = delete;
  FuzzedDataProvider &operator=(const FuzzedDataProvider &) = delete;

  CGFUZZ_UNCOUNTED size_t remaining_bytes() const { return left_; }

  // ---- From the front. A result has no spare capacity, so that a sanitizer sees a read past its end. ----

  // Copies up to `wanted` bytes, and returns how many there were.
  CGFUZZ_UNCOUNTED size_t ConsumeData(void *destination, size_t wanted) {
    const size_t count = Available(wanted);
    if (count != 0) std::memcpy(destination, front_, count);
    Skip(count);
    return count;
  }

  template <typename T> CGFUZZ_UNCOUNTED std::vector<T> ConsumeBytes(size_t wanted) {
    static_assert(sizeof(T) == 1, "ConsumeBytes needs a type of one byte");
    std::vector<T> bytes(Available(wanted));
    ConsumeData(bytes.data(), wanted);
    return bytes;
  }

  // The terminator comes in addition to the `wanted` bytes.
  template <typename T> CGFUZZ_UNCOUNTED std::vector<T> ConsumeBytesWithTerminator(size_t wanted, T terminator = T()) {
    static_assert(sizeof(T) == 1, "ConsumeBytesWithTerminator needs a type of one byte");
    std::vector<T> bytes(Available(wanted) + 1, terminator);
    ConsumeData(bytes.data(), wanted);
    return bytes;
  }

  template <typename T> CGFUZZ_UNCOUNTED std::vector<T> ConsumeRemainingBytes() { return ConsumeBytes<T>(left_); }

  CGFUZZ_UNCOUNTED std::string ConsumeBytesAsString(size_t wanted) {
    std::string text(Available(wanted), '\0');
    ConsumeData(&text[0], wanted);
    return text;
  }

  CGFUZZ_UNCOUNTED std::string ConsumeRemainingBytesAsString() { return ConsumeBytesAsString(left_); }

  // A string that the input itself ends, by a backslash and any other byte. Two backslashes stand for one.
  CGFUZZ_UNCOUNTED std::string ConsumeRandomLengthString(size_t max_length) {
    std::string text(Unescape(max_length, nullptr).length, '\0');
    Skip(Unescape(max_length, &text[0]).bytes_used);
    return text;
  }

  CGFUZZ_UNCOUNTED std::string ConsumeRandomLengthString() { return ConsumeRandomLengthString(left_); }

  // ---- From the back. Ranges include both ends, and one whose ends are swapped aborts. ----

  template <typename T> CGFUZZ_UNCOUNTED T ConsumeIntegralInRange(T min, T max) {
    static_assert(std::is_integral<T>::value && sizeof(T) <= 8, "an integer type of at most 64 bits is needed");
    if (max < min) std::abort();
    const uint64_t base = static_cast<uint64_t>(min);
    return static_cast<T>(base + NumberUpTo(static_cast<uint64_t>(max) - base));
  }

  template <typename T> CGFUZZ_UNCOUNTED T ConsumeIntegral() {
    constexpr T lowest = std::numeric_limits<T>::lowest(), highest = std::numeric_limits<T>::max();
    return ConsumeIntegralInRange(lowest, highest);
  }

  CGFUZZ_UNCOUNTED bool ConsumeBool() { return NumberUpTo(1) != 0; }

  // The enum's values must start at 0, have no gaps, and end in one named kMaxValue.
  template <typename T> CGFUZZ_UNCOUNTED T ConsumeEnum() {
    static_assert(std::is_enum<T>::value, "ConsumeEnum needs an enum");
    return static_cast<T>(NumberUpTo(static_cast<uint32_t>(T::kMaxValue)));
  }

  // From 0 to 1. A float takes four bytes, and a wider type eight.
  template <typename T> CGFUZZ_UNCOUNTED T ConsumeProbability() {
    static_assert(std::is_floating_point<T>::value, "a floating-point type is needed");
    constexpr uint64_t whole = sizeof(T) > 4 ? UINT64_MAX : UINT32_MAX;
    return static_cast<T>(NumberUpTo(whole)) / static_cast<T>(whole);
  }

  template <typename T> CGFUZZ_UNCOUNTED T ConsumeFloatingPointInRange(T min, T max) {
    constexpr T highest = std::numeric_limits<T>::max();
    if (max < min) std::abort();
    // A range whose width is more than T can hold is cut in two, and one byte chooses the half.
    const bool is_cut = min < 0 && max > 0 && min + highest < max;
    const T width = is_cut ? max / 2 - min / 2 : max - min;
    const T start = is_cut && ConsumeBool() ? min + width : min;
    return start + width * ConsumeProbability<T>();
  }

  template <typename T> CGFUZZ_UNCOUNTED T ConsumeFloatingPoint() {
    constexpr T highest = std::numeric_limits<T>::max();
    return ConsumeFloatingPointInRange<T>(-highest, highest);
  }

  template <typename T, size_t size> CGFUZZ_UNCOUNTED T PickValueInArray(const T (&values)[size]) {
    return values[IndexBelow(size)];
  }

  template <typename T, size_t size> CGFUZZ_UNCOUNTED T PickValueInArray(const std::array<T, size> &values) {
    static_assert(size != 0, "PickValueInArray needs a value to pick");
    return values[IndexBelow(size)];
  }

  template <typename T> CGFUZZ_UNCOUNTED T PickValueInArray(std::initializer_list<const T> values) {
    return values.begin()[IndexBelow(values.size())];
  }

 private:
  struct Extent {
    size_t length, bytes_used;
  };

  CGFUZZ_UNCOUNTED size_t Available(size_t wanted) const { return wanted < left_ ? wanted : left_; }

  CGFUZZ_UNCOUNTED void Skip(size_t count) {
    front_ += count;
    left_ -= count;
  }

  // Measures the string at the front, and writes it to `text` unless that is null.
  CGFUZZ_UNCOUNTED Extent Unescape(size_t max_length, char *text) const {
    size_t length = 0, at = 0;
    for (; length < max_length && at < left_; length++) {
      const uint8_t byte = front_[at++];
      // A backslash that ends the input stands for itself.
      if (byte == '\\' && at < left_ && front_[at++] != '\\') break;
      if (text) text[length] = static_cast<char>(byte);
    }
    return Extent{length, at};
  }

  // Takes as many bytes as `highest` has. The input's last byte is the most significant.
  CGFUZZ_UNCOUNTED uint64_t NumberUpTo(uint64_t highest) {
    uint64_t number = 0;
    for (uint64_t rest = highest; rest != 0 && left_ != 0; rest /= 256) number = number * 256 + front_[--left_];
    return number > highest ? number % (highest + 1) : number;
  }

  CGFUZZ_UNCOUNTED size_t IndexBelow(size_t count) {
    if (count == 0) std::abort();
    return ConsumeIntegralInRange<size_t>(0, count - 1);
  }

  const uint8_t *front_;
  size_t left_;
};

#undef CGFUZZ_UNCOUNTED

#endif
