/* Keeps known undefined behaviour from being reported by one child after another.

   UBSan reports a site once in a process, and marks it as done in the program's own data. A report
   costs several forks, so the server sets that mark itself for a site that keeps coming back. Now and
   then a child starts without the marks, since another caller of the same site can be another bug. */
#include "runtime.h"

#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PER_CHILD = 16, MAX_SITES = 1024, REPORTS_TO_KNOW = 8, UNMARKED_EVERY = 16 };

/* UBSan's SourceLocation, as the compilers lay it out. A site is marked as reported by column UINT32_MAX. */
struct location {
  const char *file;
  uint32_t line, column;
};

/* The sites that a child has reported, in shared memory. The server compares `file` but never follows it. */
static struct {
  uint32_t count;
  struct location locations[PER_CHILD];
} *reported;

static struct site {
  struct location location;
  uint32_t reports;
} sites[MAX_SITES];

/* Templates and inline functions give one site several records. */
static struct {
  struct location *record;
  uint32_t column;
} marks[MAX_SITES];
static uint32_t site_count, mark_count, marked, children;

void cgfuzz_watch_undefined(void) {
  if (!cgfuzz_program.__ubsan_get_current_report_data || !getenv("CGFUZZ_SEARCHES")) return;
  long page = syscall(SYS_mmap, NULL, sizeof *reported, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0L);
  if (page != -1) reported = (void *)page;
}

CGFUZZ_EXPORT void __ubsan_on_report(void) {
  if (cgfuzz_runs_in_place) cgfuzz_leave_undefined_to_fork();
  cgfuzz_sanitizer_reported = true;
  cgfuzz_direct_reports();
  if (cgfuzz_control) cgfuzz_control->is_reporting = true;
  cgfuzz_trace_report(); /* gcc's UBSan is a library of its own, which calls no death callback of ASan's */
  if (!reported) return;
  const char *kind, *message;
  char *address;
  struct location *location = &reported->locations[reported->count++ % PER_CHILD];
  cgfuzz_program.__ubsan_get_current_report_data(&kind, &message, &location->file, &location->line,
                                                 &location->column, &address);
}

static bool is_same(const struct location *one, const struct location *other) {
  return one->file == other->file && one->line == other->line && one->column == other->column;
}

static int find_records(struct dl_phdr_info *module, size_t size, void *wanted) {
  (void)size;
  for (int i = 0; i < module->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
    const uintptr_t start = module->dlpi_addr + segment->p_vaddr, end = start + segment->p_filesz;
    for (uintptr_t at = (start + 7) & ~(uintptr_t)7; at + sizeof(struct location) <= end; at += 8) {
      struct location *record = (struct location *)at;
      if (!is_same(record, wanted) || record == wanted || mark_count == MAX_SITES) continue;
      marks[mark_count].record = record;
      marks[mark_count++].column = record->column;
    }
  }
  return 0;
}

static void count_report(struct location location) {
  uint32_t at = 0;
  while (at < site_count && !is_same(&sites[at].location, &location)) at++;
  if (at == MAX_SITES || !location.file || !location.line) return;
  if (at == site_count) sites[site_count++].location = location;
  if (++sites[at].reports == REPORTS_TO_KNOW) dl_iterate_phdr(find_records, &sites[at].location);
}

/* Makes the next child one without the marks. */
void cgfuzz_report_all_undefined_once(void) { children = UNMARKED_EVERY - 1; }

void cgfuzz_silence_known_undefined(void) {
  if (!reported) return;
  for (uint32_t i = 0; i < reported->count && i < PER_CHILD; i++) count_report(reported->locations[i]);
  reported->count = 0;
  const uint32_t wanted = ++children % UNMARKED_EVERY ? mark_count : 0;
  for (; marked < wanted; marked++) marks[marked].record->column = UINT32_MAX;
  for (; marked > wanted; marked--) marks[marked - 1].record->column = marks[marked - 1].column;
}
