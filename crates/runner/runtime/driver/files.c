/* Runs files, or all the files in folders, without the engine. */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_INPUT = 256 << 20, MAX_FILES = 10000000, OPEN_FOLDERS = 16 };

static uint8_t *input;

static size_t read_input(const char *path) {
  if (!input) input = cgfuzz_reserve(MAX_INPUT + 1);
  const long longest = CGFUZZ_NUMBER(max_len);
  const size_t wanted = longest > 0 && longest <= MAX_INPUT ? (size_t)longest : MAX_INPUT + 1;
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  size_t size = 0;
  for (ssize_t got = 1; got && size < wanted;) {
    got = file < 0 ? -1 : read(file, input + size, wanted - size);
    if (got > 0) size += (size_t)got;
    else if (got < 0 && errno != EINTR) cgfuzz_refuse("cannot read %s: %m", path);
  }
  close(file);
  if (size > MAX_INPUT) cgfuzz_refuse("%s is larger than %d MiB, the most for an input; -max_len cuts it", path, MAX_INPUT >> 20);
  return size;
}

void cgfuzz_run_files(const char *program, struct cgfuzz_paths files) {
  const long repeats = CGFUZZ_NUMBER(runs) > 1 ? CGFUZZ_NUMBER(runs) : 1;
  cgfuzz_log("%s: Running %zu inputs %ld time(s) each.\n", program, files.count, repeats);
  for (char **path = files.list; path < files.list + files.count; path++) {
    cgfuzz_log("Running: %s\n", *path);
    const uint64_t started = cgfuzz_now_us();
    const size_t size = read_input(*path);
    for (long done = 0; done < repeats; done++) cgfuzz_run_guarded(input, size, *path);
    cgfuzz_log("Executed %s in %lu ms\n", *path, (unsigned long)((cgfuzz_now_us() - started) / 1000));
  }
  cgfuzz_log("***\n*** NOTE: fuzzing was not performed; the harness only ran these files.\n***\n");
}

/* ---- A corpus ---- */

static struct file {
  char *path;
  size_t size;
} *corpus;
static size_t corpus_count;

static int list_file(const char *path, const struct stat *status, int type, struct FTW *place) {
  const bool is_hidden = place->level > 0 && path[place->base] == '.';
  if (type == FTW_D) return is_hidden ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
  if (type == FTW_DNR || type == FTW_NS) cgfuzz_refuse("cannot read %s: %m", path);
  if (type != FTW_F || !S_ISREG(status->st_mode) || !status->st_size) return FTW_CONTINUE;
  if (corpus_count == MAX_FILES) cgfuzz_refuse("there are over %d files; run fewer at a time", MAX_FILES);
  char *copy = strdup(path);
  if (!copy) cgfuzz_refuse("cannot list %s: %m", path);
  /* The list is not on the heap, so LeakSanitizer does not look into it. */
  if (cgfuzz_program.__lsan_ignore_object) cgfuzz_program.__lsan_ignore_object(copy);
  corpus[corpus_count++] = (struct file){copy, (size_t)status->st_size};
  return FTW_CONTINUE;
}

static int smaller_first(const void *one, const void *other) {
  const struct file *left = one, *right = other;
  return left->size != right->size ? (left->size < right->size ? -1 : 1) : strcmp(left->path, right->path);
}

static void list_corpus(struct cgfuzz_paths folders) {
  corpus = cgfuzz_reserve(MAX_FILES * sizeof *corpus);
  for (char **folder = folders.list; folder < folders.list + folders.count; folder++) {
    const size_t before = corpus_count;
    if (nftw(*folder, list_file, OPEN_FOLDERS, FTW_ACTIONRETVAL) != 0) cgfuzz_refuse("cannot read %s: %m", *folder);
    cgfuzz_log("INFO: %8zu files found in %s\n", corpus_count - before, *folder);
  }
  qsort(corpus, corpus_count, sizeof *corpus, smaller_first);
  size_t total = 0;
  for (size_t i = 0; i < corpus_count; i++) total += corpus[i].size;
  if (!corpus_count) cgfuzz_log("INFO: A corpus is not provided, starting from an empty corpus\n");
  else
    cgfuzz_log("INFO: seed corpus: files: %zu min: %zub max: %zub total: %zub rss: %luMb\n", corpus_count, corpus[0].size,
               corpus[corpus_count - 1].size, total, cgfuzz_peak_megabytes());
}

static struct {
  uint8_t *buckets; /* for each edge, a bit for every bucket of hit counts that it has had */
  unsigned long edges, features, inputs, bytes;
} reached;

/* Clears a module's counters, and adds them to `reached` if `*counts` is true. */
static void take_counters(uint8_t *counters, uint32_t size, uint32_t first_edge, void *counts) {
  typedef uint64_t word __attribute__((aligned(1), may_alias));
  for (uint32_t at = 0; at < size; at++) {
    while (at + sizeof(word) < size && !*(const word *)(counters + at)) at += sizeof(word);
    const uint8_t count = counters[at];
    if (!count) continue;
    counters[at] = 0;
    uint8_t *seen = &reached.buckets[first_edge + at];
    if (!*(const bool *)counts || *seen & cgfuzz_bucket(count)) continue;
    reached.edges += !*seen;
    reached.features++;
    *seen |= cgfuzz_bucket(count);
  }
}

static void count_coverage(size_t size, bool counts) {
  const unsigned long before = reached.features;
  cgfuzz_visit_counters(take_counters, &counts);
  reached.inputs += reached.features > before;
  reached.bytes += reached.features > before ? size : 0;
}

static void print_progress(const char *event) {
  const unsigned long seconds = cgfuzz_seconds();
  cgfuzz_log("#%lu\t%s cov: %lu ft: %lu corp: %lu/%lub exec/s: %lu rss: %luMb\n", cgfuzz_tally.runs, event, reached.edges,
             reached.features, reached.inputs, reached.bytes, seconds ? cgfuzz_tally.runs / seconds : 0, cgfuzz_peak_megabytes());
}

void cgfuzz_run_corpus(struct cgfuzz_paths folders) {
  list_corpus(folders);
  reached.buckets = cgfuzz_reserve(CGFUZZ_MAX_EDGES);
  cgfuzz_run_guarded((const uint8_t *)"", 0, NULL);
  count_coverage(0, false);
  if (!corpus_count) count_coverage(1, cgfuzz_run_guarded((const uint8_t *)"\n", 1, NULL));
  for (const struct file *file = corpus; file < corpus + corpus_count; file++) {
    const size_t size = read_input(file->path);
    count_coverage(size, cgfuzz_run_guarded(input, size, file->path));
  }
  if (!CGFUZZ_NUMBER(verbosity)) return;
  print_progress("INITED");
  print_progress("DONE  ");
  cgfuzz_log("Done %lu runs in %lu second(s)\n", cgfuzz_tally.runs, cgfuzz_seconds());
}
