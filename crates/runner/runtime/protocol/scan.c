/* The hot loop: one pass that finds non-zero counters, buckets them, tests them for novelty and
   clears them. Most blocks are zero, so the variants differ mainly in how fast they skip. */
#include "runtime.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Buckets 1, 2, 3, 4-7, 8-15, 16-31, 32-127 and 128 up, one bit each, looked up by nibble. The high
   nibble's bucket is the larger one unless that nibble is zero. */
static const uint8_t low_buckets[16] = {0, 1, 2, 4, 8, 8, 8, 8, 16, 16, 16, 16, 16, 16, 16, 16};
static const uint8_t high_buckets[16] = {0, 32, 64, 64, 64, 64, 64, 64, 128, 128, 128, 128, 128, 128, 128, 128};

uint8_t cgfuzz_bucket(uint8_t count) { return count < 16 ? low_buckets[count] : high_buckets[count >> 4]; }

typedef uint64_t unaligned_word __attribute__((aligned(1), may_alias));

static bool scan_portably(struct cgfuzz_trace *trace, uint8_t *counters, uint32_t size, uint32_t first_edge) {
  uint8_t novel = 0;
  for (uint32_t at = 0; at < size; at += CGFUZZ_BLOCK) {
    const uint32_t length = size - at < CGFUZZ_BLOCK ? size - at : CGFUZZ_BLOCK;
    uint8_t *block = trace->blocks + (size_t)trace->count * CGFUZZ_BLOCK;
    bool any = false;
    for (uint32_t i = 0; i < length; i++) {
      if (i % 8 == 0 && i + 8 <= length && !*(unaligned_word *)(counters + at + i)) {
        i += 7;
        continue;
      }
      if (!counters[at + i]) continue;
      if (!any)
        for (int word = 0; word < CGFUZZ_BLOCK / 8; word++) ((unaligned_word *)block)[word] = 0;
      any = true;
      block[i] = cgfuzz_bucket(counters[at + i]);
      novel |= block[i] & ~trace->seen[first_edge + at + i];
      counters[at + i] = 0;
    }
    if (any) trace->starts[trace->count++] = first_edge + at;
  }
  return novel;
}

/* The vector variants end on a block that overlaps the one before it, whose counters are zero by
   then. `TAKE(at)` handles one block and `IDLE(at)` says that the next `STRIDE` counters are zero. */
#define SCAN_LOOP(STRIDE, IDLE, TAKE)                                                              \
  uint32_t at = 0;                                                                                 \
  for (; at + (STRIDE) <= size; at += (STRIDE))                                                    \
    if (!IDLE(at))                                                                                 \
      for (uint32_t i = 0; i < (STRIDE); i += CGFUZZ_BLOCK) TAKE(at + i);                          \
  for (; at + CGFUZZ_BLOCK <= size; at += CGFUZZ_BLOCK) TAKE(at);                                  \
  if (at < size) TAKE(size - CGFUZZ_BLOCK);

#if defined(__x86_64__)

#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))

/* To avoid a mispredicted branch, even an all-zero block is written to the trace; the next overwrites it. */
#define TAKE_X86(offset, load, clear)                                                              \
  do {                                                                                             \
    __m256i counts = load;                                                                         \
    __m256i high = _mm256_and_si256(_mm256_srli_epi16(counts, 4), nibble);                         \
    __m256i buckets = _mm256_max_epu8(_mm256_shuffle_epi8(highs, high),                            \
                                      _mm256_shuffle_epi8(lows, _mm256_and_si256(counts, nibble))); \
    novel = _mm256_or_si256(novel, _mm256_andnot_si256(LOAD(seen + (offset)), buckets));           \
    clear;                                                                                         \
    _mm256_storeu_si256((__m256i *)(blocks + (size_t)count * CGFUZZ_BLOCK), buckets);              \
    starts[count] = first_edge + (offset);                                                         \
    count += !_mm256_testz_si256(counts, counts);                                                  \
  } while (0)

#define TAKE_AVX2(offset)                                                                          \
  TAKE_X86(offset, LOAD(counters + (offset)),                                                      \
           _mm256_storeu_si256((__m256i *)(counters + (offset)), _mm256_setzero_si256()))

/* Takes 8 counters, for a module with less than a block of them: memory next to it must not be cleared. */
#define TAKE_WORD(offset)                                                                          \
  TAKE_X86(offset, _mm256_set_epi64x(0, 0, 0, (long long)*(unaligned_word *)(counters + (offset))), \
           *(unaligned_word *)(counters + (offset)) = 0)

#define SCAN_X86(name, features, STRIDE, IDLE)                                                     \
  __attribute__((target(features))) static bool name(struct cgfuzz_trace *trace, uint8_t *counters, \
                                                     uint32_t size, uint32_t first_edge) {         \
    if (size < 8) return scan_portably(trace, counters, size, first_edge);                         \
    const __m256i lows = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)low_buckets)); \
    const __m256i highs = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)high_buckets)); \
    const __m256i nibble = _mm256_set1_epi8(15);                                                   \
    const uint8_t *seen = trace->seen + first_edge;                                                \
    uint8_t *blocks = trace->blocks;                                                               \
    uint32_t *starts = trace->starts, count = trace->count;                                        \
    __m256i novel = _mm256_setzero_si256();                                                        \
    if (size < CGFUZZ_BLOCK) {                                                                     \
      for (uint32_t at = 0; at + 8 < size; at += 8) TAKE_WORD(at);                                 \
      TAKE_WORD(size - 8);                                                                         \
    } else {                                                                                       \
      SCAN_LOOP(STRIDE, IDLE, TAKE_AVX2)                                                           \
    }                                                                                              \
    trace->count = count;                                                                          \
    return !_mm256_testz_si256(novel, novel);                                                      \
  }

__attribute__((target("avx2"))) static inline bool idle_128(const uint8_t *at) {
  __m256i any = _mm256_or_si256(_mm256_or_si256(LOAD(at), LOAD(at + 32)),
                                _mm256_or_si256(LOAD(at + 64), LOAD(at + 96)));
  return _mm256_testz_si256(any, any);
}
#define IDLE_AVX2(offset) idle_128(counters + (offset))
SCAN_X86(scan_avx2, "avx2", 128, IDLE_AVX2)

__attribute__((target("avx512f"))) static inline bool idle_128_wide(const uint8_t *at) {
  __m512i any = _mm512_or_si512(_mm512_loadu_si512(at), _mm512_loadu_si512(at + 64));
  return !_mm512_test_epi64_mask(any, any);
}
#define IDLE_AVX512(offset) idle_128_wide(counters + (offset))
SCAN_X86(scan_avx512, "avx2,avx512f", 128, IDLE_AVX512)

cgfuzz_scan_fn *cgfuzz_choose_scan(void) {
  __builtin_cpu_init();
  /* VBMI2 marks the processors that run 512-bit loads without lowering their clock. */
  if (__builtin_cpu_supports("avx512vbmi2")) return scan_avx512;
  return __builtin_cpu_supports("avx2") ? scan_avx2 : scan_portably;
}

#elif defined(__aarch64__)

static inline bool idle_64(const uint8_t *at) {
  uint8x16_t any = vorrq_u8(vorrq_u8(vld1q_u8(at), vld1q_u8(at + 16)),
                            vorrq_u8(vld1q_u8(at + 32), vld1q_u8(at + 48)));
  return vmaxvq_u32(vreinterpretq_u32_u8(any)) == 0;
}
#define IDLE_NEON(offset) idle_64(counters + (offset))

#define TAKE_NEON(offset)                                                                          \
  do {                                                                                             \
    uint8x16_t any = vdupq_n_u8(0);                                                                \
    for (uint32_t half = 0; half < CGFUZZ_BLOCK; half += 16) {                                     \
      uint8x16_t counts = vld1q_u8(counters + (offset) + half);                                    \
      uint8x16_t buckets = vmaxq_u8(vqtbl1q_u8(highs, vshrq_n_u8(counts, 4)), vqtbl1q_u8(lows, counts)); \
      novel = vorrq_u8(novel, vbicq_u8(buckets, vld1q_u8(trace->seen + first_edge + (offset) + half))); \
      any = vorrq_u8(any, counts);                                                                 \
      vst1q_u8(counters + (offset) + half, vdupq_n_u8(0));                                         \
      vst1q_u8(trace->blocks + (size_t)trace->count * CGFUZZ_BLOCK + half, buckets);               \
    }                                                                                              \
    trace->starts[trace->count] = first_edge + (offset);                                           \
    trace->count += vmaxvq_u8(any) != 0;                                                           \
  } while (0)

static bool scan_neon(struct cgfuzz_trace *trace, uint8_t *counters, uint32_t size, uint32_t first_edge) {
  if (size < CGFUZZ_BLOCK) return scan_portably(trace, counters, size, first_edge);
  const uint8x16_t lows = vld1q_u8(low_buckets), highs = vld1q_u8(high_buckets);
  uint8x16_t novel = vdupq_n_u8(0);
  SCAN_LOOP(64, IDLE_NEON, TAKE_NEON)
  return vmaxvq_u8(novel) != 0;
}

cgfuzz_scan_fn *cgfuzz_choose_scan(void) { return scan_neon; }

#else

cgfuzz_scan_fn *cgfuzz_choose_scan(void) { return scan_portably; }

#endif
