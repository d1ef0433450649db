/* Copies regions of memory once, and after each input puts back the pages that have been written.

   The process is a fork, so a page is its own only once it has written to it, and /proc/self/pagemap tells which
   are. That first write is a page fault, so the map is read again only when the count of faults has changed. A
   page then stays in the working set, and is copied back after every input. Write protection would be more exact,
   but costs a fault for each page and input, and makes a `read` into a protected buffer fail. */
#include "in_place.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
  MAX_EXEMPT = 32,
  MAX_REGIONS = 1 << 22,
  MAX_PIECES = 1 << 23,
  WINDOW = 1024,  /* pages of the map that are read at once */
  NEAR_PAGES = 64, /* to read across a gap of this size costs less than another system call */
  BREAK_GROWTH = 256 << 20,
  /* A working set that has outgrown the usual one by this much, and by this factor, is worth a new process. */
  SPARE_BYTES = 1 << 20,
  SPARE_FACTOR = 2,
  /* To copy this many bytes costs about as much as a new process. */
  RENEWAL_BYTES = 256 << 20,
  USUAL_AFTER = 4,
};
static const size_t max_bytes = (size_t)8 << 30;

struct region {
  struct cgfuzz_range range;
  uint8_t *copy;
  bool *is_written; /* for each page */
  enum cgfuzz_region_kind kind;
  bool is_anonymous; /* a page that is not present holds zeros */
};

static struct {
  struct cgfuzz_range exempt[MAX_EXEMPT];
  size_t exempt_count;
  struct region *regions, *above_break;
  size_t region_count;
  struct cgfuzz_piece *pieces;
  size_t piece_count, bytes, usual_bytes, wasted_bytes, restores;
  long faults;
  struct cgfuzz_range window; /* the addresses that `entries` describes */
  uint64_t *entries;
} state CGFUZZ_NOT_RESET;

void cgfuzz_exempt(struct cgfuzz_range range) {
  if (state.exempt_count == MAX_EXEMPT) cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
  state.exempt[state.exempt_count++] = range;
}

/* Zeroed memory that is no part of the snapshot. Only the pages that are used take memory. */
void *cgfuzz_map_apart(size_t size) {
  size = cgfuzz_page_up(size + 1);
  const long memory = CGFUZZ_CALL(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory < 0) cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
  CGFUZZ_CALL(SYS_madvise, memory, size, MADV_NOHUGEPAGE);
  cgfuzz_exempt((struct cgfuzz_range){(uintptr_t)memory, (uintptr_t)memory + size});
  return (void *)memory;
}

static void reserve_tables(void) {
  if (state.regions) return;
  state.regions = cgfuzz_map_apart(MAX_REGIONS * sizeof *state.regions);
  state.pieces = cgfuzz_map_apart(MAX_PIECES * sizeof *state.pieces);
  state.entries = cgfuzz_map_apart(WINDOW * sizeof *state.entries);
}

void cgfuzz_add_exact_region(struct cgfuzz_range range, enum cgfuzz_region_kind kind, bool is_anonymous) {
  if (range.start >= range.end) return;
  reserve_tables();
  if (state.region_count == MAX_REGIONS) cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
  state.regions[state.region_count++] = (struct region){.range = range, .kind = kind, .is_anonymous = is_anonymous};
}

/* Adds what is not exempt of the range. */
void cgfuzz_add_region(struct cgfuzz_range range, enum cgfuzz_region_kind kind, bool is_anonymous) {
  reserve_tables();
  for (const struct cgfuzz_range *hole = state.exempt; hole < state.exempt + state.exempt_count; hole++) {
    if (range.start >= range.end || hole->start >= range.end || hole->end <= range.start) continue;
    if (range.start < hole->start) cgfuzz_add_region((struct cgfuzz_range){range.start, hole->start}, kind, is_anonymous);
    range.start = hole->end;
  }
  cgfuzz_add_exact_region(range, kind, is_anonymous);
}

/* ---- The map of pages ---- */

static const uint64_t present = 1ull << 63, swapped = 1ull << 62, of_file = 1ull << 61, exclusive = 1ull << 56;

static void read_window(const struct region *region, uintptr_t page) {
  const uintptr_t limit = page + WINDOW * CGFUZZ_PAGE;
  uintptr_t end = page;
  for (; region < state.regions + state.region_count && end < limit; region++) {
    if (region->range.start > end + NEAR_PAGES * CGFUZZ_PAGE) break;
    if (region->range.end > end) end = cgfuzz_page_up(region->range.end);
  }
  state.window = (struct cgfuzz_range){page, end < limit ? end : limit};
  const long size = (long)((state.window.end - page) / CGFUZZ_PAGE * sizeof *state.entries);
  if (CGFUZZ_CALL(SYS_pread64, CGFUZZ_PAGEMAP_FD, state.entries, size, page / CGFUZZ_PAGE * sizeof *state.entries) != size)
    cgfuzz_cannot_reset(CGFUZZ_NO_PAGE_MAP);
}

static inline uint64_t entry_of(const struct region *region, uintptr_t page) {
  if (!cgfuzz_holds(state.window, page)) read_window(region, page);
  return state.entries[(page - state.window.start) / CGFUZZ_PAGE];
}

static inline bool is_own(uint64_t entry) { return entry & swapped || (entry & (present | of_file | exclusive)) == (present | exclusive); }

static struct cgfuzz_piece piece_of(const struct region *region, uintptr_t page) {
  const uintptr_t start = page > region->range.start ? page : region->range.start;
  const uintptr_t end = page + CGFUZZ_PAGE < region->range.end ? page + CGFUZZ_PAGE : region->range.end;
  return (struct cgfuzz_piece){(uint8_t *)start, region->copy + (start - region->range.start), end - start, region->kind};
}

static void add_piece(struct cgfuzz_piece piece) {
  struct cgfuzz_piece *last = state.piece_count ? &state.pieces[state.piece_count - 1] : NULL;
  state.bytes += piece.size;
  if (last && last->start + last->size == piece.start && last->copy + last->size == piece.copy && last->kind == piece.kind)
    last->size += piece.size;
  else if (state.piece_count < MAX_PIECES) state.pieces[state.piece_count++] = piece;
  else cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
}

static long count_faults(void) {
  struct rusage usage;
  CGFUZZ_CALL(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

static void update_working_set(void) {
  const long faults = count_faults();
  if (faults == state.faults) return;
  state.faults = faults;
  state.window = (struct cgfuzz_range){0};
  for (const struct region *region = state.regions; region < state.regions + state.region_count; region++) {
    bool *is_written = region->is_written;
    for (uintptr_t page = cgfuzz_page_down(region->range.start); page < region->range.end; page += CGFUZZ_PAGE, is_written++) {
      if (*is_written || !is_own(entry_of(region, page))) continue;
      *is_written = true;
      add_piece(piece_of(region, page));
    }
  }
}

/* ---- Copying ---- */

/* This avoids memcpy, which a sanitizer would check. */
static inline void copy_bytes(void *to, const void *from, size_t size) {
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static size_t count_pages(struct cgfuzz_range range) { return (cgfuzz_page_up(range.end) - cgfuzz_page_down(range.start)) / CGFUZZ_PAGE; }

/* Some sandboxes have the file, but neither fill it in nor count faults. */
static void open_page_map(void) {
  const long map = CGFUZZ_CALL(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY);
  if (map < 0 || CGFUZZ_CALL(SYS_dup3, map, CGFUZZ_PAGEMAP_FD, O_CLOEXEC) < 0) cgfuzz_cannot_reset(CGFUZZ_NO_PAGE_MAP);
  CGFUZZ_CALL(SYS_close, map);
  const long faults = count_faults();
  *(volatile uint64_t *)state.entries = 0;
  CGFUZZ_CALL(SYS_pread64, CGFUZZ_PAGEMAP_FD, state.entries, sizeof *state.entries, (uintptr_t)state.entries / CGFUZZ_PAGE * sizeof *state.entries);
  if (!is_own(*state.entries) || count_faults() == faults) cgfuzz_cannot_reset(CGFUZZ_NO_PAGE_MAP);
}

/* The memory that `brk` may add is a region of zeros, which grows with it. */
void cgfuzz_take_snapshot(uintptr_t program_break) {
  const struct cgfuzz_range growth = {program_break, program_break + BREAK_GROWTH};
  cgfuzz_add_exact_region(growth, CGFUZZ_DATA, true);
  open_page_map();
  cgfuzz_sort_ranges(state.regions, state.region_count, sizeof *state.regions / sizeof(uintptr_t));
  size_t bytes = 0, pages = 0;
  const struct region *const end = state.regions + state.region_count;
  for (const struct region *region = state.regions; region < end; region++) {
    bytes += region->range.end - region->range.start + 64;
    pages += count_pages(region->range);
  }
  if (bytes > max_bytes) cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
  uint8_t *copy = cgfuzz_map_apart(bytes);
  bool *is_written = cgfuzz_map_apart(pages);
  for (struct region *region = state.regions; region < end; region++) {
    /* The processor copies fastest between addresses that lie alike in their cache lines. */
    region->copy = copy + (region->range.start - (uintptr_t)copy) % 64;
    region->is_written = is_written;
    copy = region->copy + (region->range.end - region->range.start);
    is_written += count_pages(region->range);
    if (region->range.start != growth.start || region->range.end != growth.end) continue;
    state.above_break = region;
    region->range.end = program_break;
  }
  for (const struct region *region = state.regions; region < end; region++)
    for (uintptr_t page = cgfuzz_page_down(region->range.start); page < region->range.end; page += CGFUZZ_PAGE) {
      const struct cgfuzz_piece piece = piece_of(region, page);
      if (!region->is_anonymous || entry_of(region, page) & (present | swapped)) copy_bytes((void *)piece.copy, piece.start, piece.size);
    }
}

/* Returns false if the break has gone further than the snapshot can follow. */
bool cgfuzz_extend_break(uintptr_t end) {
  struct region *region = state.above_break;
  if (cgfuzz_page_up(end) - region->range.start > BREAK_GROWTH) return false;
  region->range.end = cgfuzz_page_up(end);
  return true;
}

size_t cgfuzz_written_pieces(const struct cgfuzz_piece **pieces) {
  update_working_set();
  *pieces = state.pieces;
  return state.piece_count;
}

/* Returns false once a few inputs have made the working set so large that a new process would be cheaper. */
bool cgfuzz_restore_snapshot(void) {
  update_working_set();
  for (const struct cgfuzz_piece *piece = state.pieces; piece < state.pieces + state.piece_count; piece++)
    copy_bytes(piece->start, piece->copy, piece->size);
  if (++state.restores <= USUAL_AFTER) state.usual_bytes = state.bytes;
  if (state.bytes > SPARE_FACTOR * state.usual_bytes + SPARE_BYTES) state.wasted_bytes += state.bytes - state.usual_bytes;
  return state.wasted_bytes < RENEWAL_BYTES;
}
