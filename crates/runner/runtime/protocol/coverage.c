/* The counters of every module as one map of edges, and what an input did to them. */
#include "runtime.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_MODULES = 8192 };

static struct module {
  uint8_t *counters; /* the module's own, or `saved` while it is unloaded */
  uint32_t size, first_edge;
  uint32_t key; /* for a shared library, a hash of its path and of the counters' place; otherwise 0 */
  bool is_present;
  uint8_t *saved;
} modules[MAX_MODULES];
static uint32_t module_count, edges;
static cgfuzz_scan_fn *scan;
static const char *excess; /* why some counters have no place in the map */

static struct {
  const uint8_t *counter;
  uint8_t bucket;
} watched[CGFUZZ_MAX_WATCHED] CGFUZZ_NOT_RESET;
static uint32_t watched_count CGFUZZ_NOT_RESET, watch_below CGFUZZ_NOT_RESET;

/* Children may load libraries in any order. So the first child that loads one chooses its edges for all. */
static uint32_t first_edge_of_late_library(uint32_t key) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  const uint32_t unused = control->edges > edges ? control->edges : edges;
  for (volatile struct cgfuzz_late_module *late = control->late_modules; late < control->late_modules + CGFUZZ_LATE_MODULES; late++) {
    if (!late->key) {
      late->first_edge = unused;
      late->key = key;
    }
    if (late->key == key) return late->first_edge;
  }
  return unused;
}

static void add_counters(uint8_t *start, size_t size, uint32_t key) {
  for (struct module *module = modules; module < modules + module_count; module++) {
    if (module->counters == start) return;
    if (!key || module->key != key || module->counters != module->saved || module->size != size) continue;
    /* The library is loaded again, perhaps by the same input, whose counts must add up. */
    module->counters = memcpy(start, module->saved, size);
    if (scan) cgfuzz_prepare_watch();
    return;
  }
  if (!size) return;
  const uint32_t first_edge = key && scan ? first_edge_of_late_library(key) : edges;
  if (first_edge + size > CGFUZZ_MAX_EDGES) excess = "it has over 16,777,216 edges; instrument fewer of its files";
  if (module_count == MAX_MODULES) excess = "it has over 8,192 instrumented modules; instrument fewer of them";
  if (excess && scan) cgfuzz_give_up(excess);
  if (excess) return; /* a program that is run by hand needs no map */
  modules[module_count++] = (struct module){.counters = start, .size = (uint32_t)size, .first_edge = first_edge, .key = key};
  if (edges < first_edge + size) edges = first_edge + (uint32_t)size;
  if (scan && cgfuzz_control->edges < edges) cgfuzz_control->edges = edges;
  if (scan && key) cgfuzz_prepare_watch();
}

void cgfuzz_add_counters(uint8_t *start, uint8_t *end) { add_counters(start, (size_t)(end - start), 0); }

uint32_t cgfuzz_count_edges(void) { return edges; }

/* ---- Libraries, which can be unloaded ---- */

/* The key that counters have if they lie in this loaded file, or else 0. The executable has no name. */
static uint32_t key_in(const struct dl_phdr_info *file, const uint8_t *counters, size_t size) {
  const uintptr_t offset = (uintptr_t)counters - file->dlpi_addr;
  for (const ElfW(Phdr) *part = file->dlpi_phdr; *file->dlpi_name && part < file->dlpi_phdr + file->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || offset - part->p_vaddr >= part->p_memsz) continue;
    uint64_t hash = cgfuzz_mix(size, offset);
    for (const char *name = file->dlpi_name; *name; name++) hash = cgfuzz_mix(hash, (uint8_t)*name);
    return (uint32_t)hash | 1;
  }
  return 0;
}

static int find_key(struct dl_phdr_info *file, size_t size, void *wanted) {
  (void)size;
  struct module *module = wanted;
  module->key = key_in(file, module->counters, module->size);
  return module->key != 0;
}

/* For counters that lie in the executable or in a shared library. */
void cgfuzz_add_module_counters(uint8_t *start, uint8_t *end) {
  /* With clang, each object of a module announces all of the module's counters. */
  if (module_count && modules[module_count - 1].counters == start) return;
  struct module module = {.counters = start, .size = (uint32_t)(end - start)};
  dl_iterate_phdr(find_key, &module);
  add_counters(start, (size_t)(end - start), module.key);
}

static bool is_in(const struct dl_phdr_info *file, const struct module *module) {
  return module->key && key_in(file, module->counters, module->size) == module->key;
}

/* While this runs the loader holds its lock, so no other thread can unload the file. */
static int save_counters(struct dl_phdr_info *file, size_t size, void *unused) {
  (void)size, (void)unused;
  for (struct module *module = modules; module < modules + module_count; module++) {
    if (!is_in(file, module)) continue;
    if (!module->saved) {
      const long memory =
          syscall(SYS_mmap, NULL, (size_t)module->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
      if (memory == -1) cgfuzz_fail("cannot keep the counters of a library");
      module->saved = (uint8_t *)memory;
    }
    memcpy(module->saved, module->counters, module->size);
  }
  return 0;
}

/* Called before dlclose, which may unload any number of libraries. */
void cgfuzz_save_library_counters(void) { dl_iterate_phdr(save_counters, NULL); }

static int mark_present(struct dl_phdr_info *file, size_t size, void *unused) {
  (void)size, (void)unused;
  for (struct module *module = modules; module < modules + module_count; module++) module->is_present |= is_in(file, module);
  return 0;
}

/* Called after dlclose. The saved counters of each library that is gone stand in for its own. */
void cgfuzz_forget_unloaded_counters(void) {
  for (struct module *module = modules; module < modules + module_count; module++) module->is_present = false;
  dl_iterate_phdr(mark_present, NULL);
  for (struct module *module = modules; module < modules + module_count; module++)
    if (module->saved && !module->is_present) module->counters = module->saved;
  if (scan) cgfuzz_prepare_watch();
}

/* ---- Traces ---- */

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

/* This avoids memcpy, which a sanitizer would check. */
static void copy_counters(volatile uint8_t *to, const volatile uint8_t *from, size_t size) {
  typedef uint64_t word __attribute__((aligned(1), may_alias));
  size_t at = 0;
  for (; at + sizeof(word) <= size; at += sizeof(word)) *(volatile word *)(to + at) = *(const volatile word *)(from + at);
  for (; at < size; at++) to[at] = from[at];
}

/* Where the counter of an edge is saved. Only the pages that are used take memory. */
static uint8_t *saved_counter(uint32_t edge) {
  static long memory;
  if (!memory)
    memory = syscall(SYS_mmap, NULL, (size_t)CGFUZZ_MAX_EDGES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
  if (memory == -1) cgfuzz_fail("cannot save the counters");
  return (uint8_t *)memory + edge;
}

void cgfuzz_save_coverage(void) {
  for (const struct module *module = modules; module < modules + module_count; module++)
    copy_counters(saved_counter(module->first_edge), module->counters, module->size);
}

void cgfuzz_restore_coverage(void) {
  for (const struct module *module = modules; module < modules + module_count; module++)
    copy_counters(module->counters, saved_counter(module->first_edge), module->size);
}

/* Writes the trace of the running input and leaves its counters as they are. A scan clears what it
   reads, so it is given a copy. */
void cgfuzz_copy_trace(void) {
  static uint8_t copy[128 * CGFUZZ_BLOCK];
  struct cgfuzz_trace trace = empty_trace();
  for (const struct module *module = modules; module < modules + module_count; module++)
    for (uint32_t at = 0; at < module->size; at += sizeof copy) {
      const uint32_t size = module->size - at < sizeof copy ? module->size - at : sizeof copy;
      copy_counters(copy, module->counters + at, size);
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
  if (cgfuzz_control->edges < edges) cgfuzz_control->edges = edges;
  cgfuzz_clear_coverage(); /* what start-up ran must not count for the first input */
}

void cgfuzz_visit_counters(void (*visit)(uint8_t *, uint32_t, uint32_t, void *), void *argument) {
  for (const struct module *module = modules; module < modules + module_count; module++)
    visit(module->counters, module->size, module->first_edge, argument);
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
