/* The counters of every module as one map of edges, and what an input did to them. */
#include "runtime.h"

enum { MAX_MODULES = 8192 };

static struct module {
  uint8_t *counters;
  uint32_t size, first_edge;
} modules[MAX_MODULES];
static uint32_t module_count, edges;
static cgfuzz_scan_fn *scan;
static const char *excess; /* why some counters have no place in the map */

static struct {
  const uint8_t *counter;
  uint8_t bucket;
} watched[CGFUZZ_MAX_WATCHED];
static uint32_t watched_count, watch_below;

void cgfuzz_add_counters(uint8_t *start, uint8_t *end) {
  for (uint32_t i = 0; i < module_count; i++)
    if (modules[i].counters == start) return;
  size_t size = (size_t)(end - start);
  if (!size) return;
  if (size > CGFUZZ_MAX_EDGES - edges) excess = "it has over 16,777,216 edges; instrument fewer of its files";
  if (module_count == MAX_MODULES) excess = "it has over 8,192 instrumented modules; instrument fewer of them";
  if (excess && scan) cgfuzz_give_up(excess);
  if (excess) return; /* a program that is run by hand needs no map */
  modules[module_count++] = (struct module){start, (uint32_t)size, edges};
  edges += (uint32_t)size;
  if (cgfuzz_control && cgfuzz_control->edges < edges) cgfuzz_control->edges = edges;
}

static struct cgfuzz_trace empty_trace(void) {
  return (struct cgfuzz_trace){CGFUZZ_AREA(uint32_t, CGFUZZ_TRACE_STARTS), CGFUZZ_AREA(uint8_t, CGFUZZ_TRACE_BLOCKS),
                               CGFUZZ_AREA(uint8_t, CGFUZZ_SEEN), 0};
}

static inline bool scan_modules(struct cgfuzz_trace *trace) {
  bool novel = false;
  for (uint32_t i = 0; i < module_count; i++)
    novel |= scan(trace, modules[i].counters, modules[i].size, modules[i].first_edge);
  return novel;
}

void cgfuzz_clear_coverage(void) {
  struct cgfuzz_trace trace = empty_trace();
  scan_modules(&trace);
}

/* Writes the trace of the running input and leaves its counters as they are. A scan clears what it
   reads, so it is given a copy. The copy is volatile, or it would become a memcpy that ASan checks. */
void cgfuzz_copy_trace(void) {
  static uint8_t copy[128 * CGFUZZ_BLOCK];
  struct cgfuzz_trace trace = empty_trace();
  for (const struct module *module = modules; module < modules + module_count; module++)
    for (uint32_t at = 0; at < module->size; at += sizeof copy) {
      const uint32_t size = module->size - at < sizeof copy ? module->size - at : sizeof copy;
      for (uint32_t i = 0; i < size; i++) copy[i] = ((volatile uint8_t *)module->counters)[at + i];
      scan(&trace, copy, size, module->first_edge + at);
    }
  cgfuzz_control->trace_blocks = trace.count;
}

void cgfuzz_start_coverage(void) {
  if (excess) cgfuzz_give_up(excess);
  scan = cgfuzz_choose_scan();
  for (uint32_t i = 0; i < module_count; i++) modules[i].first_edge += cgfuzz_control->first_edge;
  edges += cgfuzz_control->first_edge;
  if (edges > CGFUZZ_MAX_EDGES) cgfuzz_give_up("too many edges and lines; build without --coverage");
  cgfuzz_control->edges = edges;
  cgfuzz_clear_coverage(); /* what start-up ran must not count for the first input */
}

static const uint8_t *counter_of(uint32_t edge) {
  for (uint32_t i = 0; i < module_count; i++)
    if (edge - modules[i].first_edge < modules[i].size) return modules[i].counters + (edge - modules[i].first_edge);
  return NULL;
}

/* Loads the watched features. An input under `watch_below` bytes that has them all gets CGFUZZ_SMALLER. */
void cgfuzz_prepare_watch(void) {
  watched_count = cgfuzz_control->watched;
  watch_below = watched_count && watched_count <= CGFUZZ_MAX_WATCHED ? cgfuzz_control->watch_below : 0;
  for (uint32_t i = 0; watch_below && i < watched_count; i++) {
    watched[i].counter = counter_of(cgfuzz_control->watch[i] >> 8);
    watched[i].bucket = (uint8_t)cgfuzz_control->watch[i];
    if (!watched[i].counter) watch_below = 0;
  }
}

static bool has_watched_features(void) {
  for (uint32_t i = 0; i < watched_count; i++)
    if (cgfuzz_bucket(*watched[i].counter) != watched[i].bucket) return false;
  return true;
}

/* Sets the top bit of each non-zero byte, and no other. */
static inline uint64_t nonzero_bytes(uint64_t word) {
  const uint64_t low = 0x7f7f7f7f7f7f7f7fu;
  return (((word & low) + low) | word) & ~low;
}

static inline uint64_t trace_word(const struct cgfuzz_trace *trace, uint32_t block, uint32_t word) {
  return ((const uint64_t *)trace->blocks)[block * (CGFUZZ_BLOCK / 8) + word];
}

static uint32_t hash_trace(const struct cgfuzz_trace *trace, bool with_counts) {
  uint64_t hash = 0;
  for (uint32_t block = 0; block < trace->count; block++) {
    uint64_t folded = trace->starts[block];
    for (uint32_t word = 0; word < CGFUZZ_BLOCK / 8; word++) {
      uint64_t buckets = trace_word(trace, block, word);
      folded = cgfuzz_mix(folded, with_counts ? buckets : nonzero_bytes(buckets) >> 7);
    }
    hash += cgfuzz_mix(folded, 1); /* a sum, so that the blocks hash in parallel */
  }
  return (uint32_t)hash | 1; /* zero stands for an input without a trace */
}

static void count_frequencies(const struct cgfuzz_trace *trace) {
  for (uint32_t block = 0; block < trace->count; block++)
    for (uint32_t word = 0; word < CGFUZZ_BLOCK / 8; word++) {
      uint32_t *frequencies = CGFUZZ_AREA(uint32_t, CGFUZZ_FREQUENCIES) + trace->starts[block] + word * 8;
      for (uint64_t hit = nonzero_bytes(trace_word(trace, block, word)); hit; hit &= hit - 1)
        frequencies[__builtin_ctzll(hit) / 8]++;
    }
}

uint32_t cgfuzz_judge_coverage(size_t input_size) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t flags = control->flags;
  uint32_t outcome = CGFUZZ_TRACED;
  if (input_size < watch_below && has_watched_features()) outcome |= CGFUZZ_SMALLER;

  struct cgfuzz_trace trace = empty_trace();
  if (scan_modules(&trace) && !(flags & CGFUZZ_NO_COVERAGE)) outcome |= CGFUZZ_NOVEL;
  control->trace_blocks = trace.count;

  if (flags & (CGFUZZ_HASH_COUNTS | CGFUZZ_HASH_EDGES))
    CGFUZZ_AREA(uint32_t, CGFUZZ_HASHES)[control->index % CGFUZZ_MAX_BATCH] =
        hash_trace(&trace, flags & CGFUZZ_HASH_COUNTS);
  if (!(++control->inputs_run & control->sample_mask)) count_frequencies(&trace);
  return outcome;
}
