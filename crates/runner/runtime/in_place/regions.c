/* Says which memory holds the program's state.

   Without a sanitizer's heap that is every private mapping that can be written, the C library's heap included. A
   sanitizer's allocator must go on from input to input, and its mappings look like any others. So there the regions
   are listed one by one: the data of each module, the thread's own, the stack and the blocks of start-up. */
#include "in_place.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
  DEEPEST_STACK = 8 << 20,
  /* In glibc, a thread's descriptor has its keys' values within this many bytes, and the kernel's fields after them. */
  THREAD_BYTES = 0x618,
  /* The loader's record of a module has, within this many bytes, the mark that its destructors are still to run. */
  LINK_MAP_BYTES = 0x400,
};

CGFUZZ_OPTIONAL void __asan_get_shadow_mapping(size_t *scale, size_t *offset);
CGFUZZ_OPTIONAL extern char __data_start[], __bss_start[];
CGFUZZ_OPTIONAL extern const ptrdiff_t __rseq_offset;
CGFUZZ_OPTIONAL extern uintptr_t __ubsan_vptr_type_cache[128];
CGFUZZ_EXPORT extern void *__libc_stack_end;
extern char __start_cgfuzz_not_reset[] __attribute__((visibility("hidden"))), __stop_cgfuzz_not_reset[] __attribute__((visibility("hidden")));

struct cgfuzz_range cgfuzz_sanitizer_code;
static size_t shadow_scale, shadow_offset;

/* linked.c overrides it. */
__attribute__((weak)) struct cgfuzz_first_variables cgfuzz_find_first_variables(void) { return (struct cgfuzz_first_variables){0}; }

static struct cgfuzz_range range_at(const void *start, size_t size) { return (struct cgfuzz_range){(uintptr_t)start, (uintptr_t)start + size}; }

static struct cgfuzz_range segment_range(const struct dl_phdr_info *module, const ElfW(Phdr) *segment) {
  return range_at((void *)(module->dlpi_addr + segment->p_vaddr), segment->p_memsz);
}

static int find_sanitizer_code(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
    if (segment->p_type == PT_LOAD && cgfuzz_holds(segment_range(module, segment), (uintptr_t)cgfuzz_program.__sanitizer_get_ownership))
      cgfuzz_sanitizer_code = segment_range(module, segment);
  return 0;
}

void cgfuzz_find_sanitizer(void) {
  if (cgfuzz_has_sanitizer_heap()) dl_iterate_phdr(find_sanitizer_code, NULL);
  if (__asan_get_shadow_mapping) __asan_get_shadow_mapping(&shadow_scale, &shadow_offset);
}

/* The shadow says which bytes ASan has poisoned, and an input that exits leaves its frames that way. */
static void add_shadow(struct cgfuzz_range range) {
  if (!shadow_scale || range.start >= range.end) return;
  const struct cgfuzz_range shadow = {(range.start >> shadow_scale) + shadow_offset, ((range.end - 1) >> shadow_scale) + shadow_offset + 1};
  cgfuzz_add_exact_region(shadow, CGFUZZ_SHADOW, true);
}

void cgfuzz_add_block_region(struct cgfuzz_range block) {
  cgfuzz_add_exact_region(block, CGFUZZ_DATA, true);
  add_shadow(block);
}

/* ---- Mappings ---- */

/* The stack's mapping grows, so all that it may come to hold is added. */
static void add_stack(uintptr_t top, uintptr_t lowest) {
  struct rlimit limit = {DEEPEST_STACK, 0};
  CGFUZZ_CALL(SYS_getrlimit, RLIMIT_STACK, &limit);
  const uintptr_t depth = limit.rlim_cur < DEEPEST_STACK ? limit.rlim_cur : DEEPEST_STACK;
  const struct cgfuzz_range stack = {top - depth < lowest ? cgfuzz_page_up(top - depth) : lowest, top};
  cgfuzz_add_exact_region(stack, CGFUZZ_STACK, true);
  add_shadow(stack);
}

/* A line reads `START-END rw-p OFFSET DEVICE INODE PATH`. */
static void add_mapping(const char *line) {
  struct cgfuzz_range range;
  range.start = cgfuzz_take_number(&line, 16);
  line++;
  range.end = cgfuzz_take_number(&line, 16);
  line++;
  if (cgfuzz_holds(range, (uintptr_t)__libc_stack_end)) add_stack(range.end, range.start);
  else if (!cgfuzz_has_sanitizer_heap() && line[0] == 'r' && line[1] == 'w' && line[3] == 'p')
    cgfuzz_add_region(range, CGFUZZ_DATA, cgfuzz_after_text(line, " 00:00 0 ") != NULL);
}

static void add_mappings(void) {
  const long maps = CGFUZZ_CALL(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY);
  if (maps < 0) cgfuzz_cannot_reset(CGFUZZ_NO_PAGE_MAP);
  char text[4096], line[96];
  size_t length = 0;
  for (long size; (size = CGFUZZ_CALL(SYS_read, maps, text, sizeof text)) > 0;)
    for (long at = 0; at < size; at++) {
      if (text[at] != '\n') {
        if (length < sizeof line - 1) line[length++] = text[at];
        continue;
      }
      line[length] = 0;
      length = 0;
      add_mapping(line);
    }
  CGFUZZ_CALL(SYS_close, maps);
}

/* ---- Under a sanitizer ---- */

/* Variables of a library, such as `optind`, that the linker has moved to the start of the executable's .bss. */
static void add_copied_variable(const struct cgfuzz_import *import, void *unused) {
  (void)unused;
  if (import->type == R_X86_64_COPY) cgfuzz_add_exact_region(range_at(import->slot, import->symbol->st_size), CGFUZZ_DATA, false);
}

/* clang links its sanitizer ahead of every other object, and cgfuzz its runtime next. So the sanitizer's variables
   are those before the runtime's first. */
static void exempt_linked_sanitizer(const struct dl_phdr_info *program) {
  const struct cgfuzz_first_variables first = cgfuzz_find_first_variables();
  const bool comes_first = (uintptr_t)cgfuzz_program.__sanitizer_get_ownership < (uintptr_t)cgfuzz_find_first_variables;
  if (!first.data || !comes_first || !__data_start || !__bss_start) cgfuzz_cannot_reset(CGFUZZ_MINGLED_SANITIZER);
  cgfuzz_exempt((struct cgfuzz_range){(uintptr_t)__data_start, (uintptr_t)first.data});
  cgfuzz_exempt((struct cgfuzz_range){(uintptr_t)__bss_start, (uintptr_t)first.bss});
  for (const ElfW(Phdr) *segment = program->dlpi_phdr; segment < program->dlpi_phdr + program->dlpi_phnum; segment++)
    if (segment->p_type == PT_TLS)
      cgfuzz_exempt((struct cgfuzz_range){(uintptr_t)program->dlpi_tls_data + segment->p_filesz, (uintptr_t)first.thread_bss});
  cgfuzz_visit_imports(program, add_copied_variable, NULL);
  /* The program's own code looks into this cache of UBSan's, and takes another edge when it misses. */
  if (__ubsan_vptr_type_cache) cgfuzz_add_exact_region(range_at(__ubsan_vptr_type_cache, sizeof __ubsan_vptr_type_cache), CGFUZZ_DATA, false);
}

static int add_module(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  const ElfW(Phdr) *const end = module->dlpi_phdr + module->dlpi_phnum;
  bool has_sanitizer = cgfuzz_after_text(module->dlpi_name, "/libubsan.so") != NULL;
  struct cgfuzz_range read_only = {0};
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < end; segment++) {
    has_sanitizer |= segment->p_type == PT_LOAD && segment_range(module, segment).start == cgfuzz_sanitizer_code.start;
    if (segment->p_type == PT_GNU_RELRO) read_only = segment_range(module, segment);
  }
  if (has_sanitizer && *module->dlpi_name) return 0;
  if (has_sanitizer) exempt_linked_sanitizer(module);
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < end; segment++) {
    if (segment->p_type == PT_TLS && module->dlpi_tls_data) cgfuzz_add_region(range_at(module->dlpi_tls_data, segment->p_memsz), CGFUZZ_DATA, false);
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
    struct cgfuzz_range data = segment_range(module, segment);
    const uintptr_t zeros = cgfuzz_page_up(data.start + segment->p_filesz);
    if (cgfuzz_holds(read_only, data.start)) data.start = read_only.end;
    cgfuzz_add_region((struct cgfuzz_range){data.start, zeros < data.end ? zeros : data.end}, CGFUZZ_DATA, false);
    cgfuzz_add_region((struct cgfuzz_range){zeros, data.end}, CGFUZZ_DATA, true);
    add_shadow(data);
  }
  return 0;
}

/* The thread's descriptor, its table of dynamic TLS blocks, and the loader's records. */
static void add_loader_memory(void) {
  uintptr_t **const thread = (uintptr_t **)pthread_self();
  cgfuzz_add_exact_region(range_at(thread, THREAD_BYTES), CGFUZZ_DATA, false);
  const uintptr_t *const table = thread[1] - 2; /* entries have two words, and one before the first has their count */
  cgfuzz_add_exact_region(range_at(table, (table[0] + 2) * 2 * sizeof *table), CGFUZZ_DATA, false);
  for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
    cgfuzz_add_exact_region(range_at(map, LINK_MAP_BYTES), CGFUZZ_DATA, false);
}

/* ASan's fake stack has a page of counts, a byte for each frame, and then 11 pools. Its twelfth word is the
   logarithm of a pool's size. */
static void add_fake_stack(void) {
  const uintptr_t *const header = cgfuzz_program.__asan_get_current_fake_stack ? cgfuzz_program.__asan_get_current_fake_stack() : NULL;
  if (!header) return;
  const uintptr_t log = header[11];
  if (log < 16 || log > 28) cgfuzz_cannot_reset(CGFUZZ_UNKNOWN_SANITIZER);
  const struct cgfuzz_range all = range_at(header, CGFUZZ_PAGE + ((size_t)1 << (log - 5)) + ((size_t)11 << log));
  cgfuzz_add_exact_region(all, CGFUZZ_SHADOW, true);
  add_shadow(all);
}

void cgfuzz_add_regions(void) {
  cgfuzz_exempt((struct cgfuzz_range){(uintptr_t)__start_cgfuzz_not_reset, (uintptr_t)__stop_cgfuzz_not_reset});
  /* The kernel keeps the number of the thread's processor there. */
  if (&__rseq_offset) cgfuzz_exempt(range_at((char *)pthread_self() + __rseq_offset, 32));
  /* This reserves the tables, which changes the mappings, before those are read. */
  cgfuzz_add_region((struct cgfuzz_range){0}, CGFUZZ_DATA, true);
  add_mappings();
  if (!cgfuzz_has_sanitizer_heap()) return;
  dl_iterate_phdr(add_module, NULL);
  add_loader_memory();
  add_fake_stack();
}
