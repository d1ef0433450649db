/* Writes a failing input under libFuzzer's name for it, which ends in its SHA-1 (FIPS 180-4). */
#include "driver.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

enum { BLOCK_BYTES = 64, LENGTH_BYTES = 8, ROUNDS = 80 };

static uint32_t rotate(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

/* The message is followed by a one bit, by zeros, and at the very end by its length in bits. */
static uint8_t padded_byte(const uint8_t *data, size_t size, size_t padded_size, size_t at) {
  const size_t from_end = padded_size - 1 - at;
  if (at <= size) return at < size ? data[at] : 0x80;
  return from_end < LENGTH_BYTES ? (uint8_t)((uint64_t)size * 8 >> from_end * 8) : 0;
}

static void compress(uint32_t hash[5], uint32_t words[ROUNDS]) {
  static const uint32_t constants[] = {0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6};
  uint32_t a = hash[0], b = hash[1], c = hash[2], d = hash[3], e = hash[4];
  for (int round = 0; round < ROUNDS; round++) {
    if (round >= 16) words[round] = rotate(words[round - 3] ^ words[round - 8] ^ words[round - 14] ^ words[round - 16], 1);
    const int quarter = round / 20;
    const uint32_t mixed = quarter == 0 ? (b & c) | (~b & d) : quarter == 2 ? (b & c) | (b & d) | (c & d) : b ^ c ^ d;
    const uint32_t next = rotate(a, 5) + mixed + e + constants[quarter] + words[round];
    e = d, d = c, c = rotate(b, 30), b = a, a = next;
  }
  hash[0] += a, hash[1] += b, hash[2] += c, hash[3] += d, hash[4] += e;
}

static void sha1(const uint8_t *data, size_t size, uint32_t hash[5]) {
  const size_t padded_size = (size + LENGTH_BYTES) / BLOCK_BYTES * BLOCK_BYTES + BLOCK_BYTES;
  for (size_t block = 0; block < padded_size; block += BLOCK_BYTES) {
    uint32_t words[ROUNDS] = {0};
    for (size_t at = 0; at < BLOCK_BYTES; at++) words[at / 4] = words[at / 4] << 8 | padded_byte(data, size, padded_size, block + at);
    compress(hash, words);
  }
}

void cgfuzz_write_artifact(const char *kind, const uint8_t *data, size_t size) {
  static char named[PATH_MAX];
  const char *prefix = CGFUZZ_TEXT(artifact_prefix) ? CGFUZZ_TEXT(artifact_prefix) : "./";
  uint32_t hash[5] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0};
  sha1(data, size, hash);
  snprintf(named, sizeof named, "%s%s-%08x%08x%08x%08x%08x", prefix, kind, hash[0], hash[1], hash[2], hash[3], hash[4]);
  const char *exact = CGFUZZ_TEXT(exact_artifact_path), *path = exact && *exact ? exact : named;
  const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  size_t done = 0;
  for (ssize_t written; file >= 0 && done < size && (written = write(file, data + done, size - done)) > 0;) done += (size_t)written;
  if (file < 0 || done < size || close(file) != 0) cgfuzz_log("ERROR: cannot write %s: %m\n", path);
  else cgfuzz_log("artifact_prefix='%s'; Test unit written to %s\n", prefix, path);
}
