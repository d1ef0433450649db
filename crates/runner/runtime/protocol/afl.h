/* What the keeper's AFL adapter (afl.c) shares with the library preloaded in the program (afl_loop.c),
   and with the persistent mode of programs that cgfuzz built (persistent.c). */
#ifndef CGFUZZ_AFL_H
#define CGFUZZ_AFL_H

#include "runtime.h"

#include <string.h>

enum { CGFUZZ_AFL_MAX_INPUT = 1 << 20 }; /* AFL++'s own limit, which its drivers count on */

/* The shared memory through which AFL++ takes its input. AFL++ knows only the first two fields. */
struct cgfuzz_afl_segment {
  uint32_t size;
  uint8_t input[CGFUZZ_AFL_MAX_INPUT];
  uint32_t is_used, map_size;
  uint32_t offset;  /* where the running input's record is in the input log (CGFUZZ_LOG) */
  uint32_t outcome; /* that input's cgfuzz_outcome bits, if afl_loop.c has worked them out, or else 0 */
};

static inline const uint32_t *cgfuzz_record_at(uint32_t offset) {
  return (const uint32_t *)(CGFUZZ_AREA(uint8_t, CGFUZZ_LOG) + offset);
}

static inline void cgfuzz_afl_deliver(struct cgfuzz_afl_segment *segment, uint32_t offset) {
  const uint32_t *record = cgfuzz_record_at(offset);
  segment->offset = offset;
  if (!segment->is_used || cgfuzz_control->delivery == CGFUZZ_FILE) cgfuzz_deliver((const uint8_t *)(record + 1), *record);
  if (!segment->is_used) return;
  segment->size = *record < CGFUZZ_AFL_MAX_INPUT ? *record : CGFUZZ_AFL_MAX_INPUT;
  memcpy(segment->input, record + 1, segment->size);
}

static inline bool cgfuzz_batch_continues(uint32_t index, uint32_t outcome) {
  return !(outcome & ~(uint32_t)CGFUZZ_TRACED) && index + 1 < cgfuzz_control->count &&
         !(cgfuzz_control->flags & CGFUZZ_STOP_EACH) && !cgfuzz_control->stop;
}

#endif
