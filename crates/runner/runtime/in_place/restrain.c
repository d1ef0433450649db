/* Keeps a sanitizer from doing two things that no reset could undo: freeing a block of start-up, and forgetting the
   program's globals when it exits. These changes are made only in the process that is reset. */
#include "in_place.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

CGFUZZ_OPTIONAL void __asan_unregister_globals(void);
CGFUZZ_OPTIONAL void __asan_unregister_elf_globals(void);

#define COUNT(array) (sizeof array / sizeof *array)

static void write_code(void *address, const void *bytes, size_t size) {
  const uintptr_t first = cgfuzz_page_down((uintptr_t)address), length = (uintptr_t)address + size - first;
  if (CGFUZZ_CALL(SYS_mprotect, first, length, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) cgfuzz_cannot_reset(CGFUZZ_NO_PATCHING);
  for (size_t i = 0; i < size; i++) ((volatile uint8_t *)address)[i] = ((const uint8_t *)bytes)[i];
  CGFUZZ_CALL(SYS_mprotect, first, length, PROT_READ | PROT_EXEC);
}

/* ---- Stand-ins for the functions that release a block. Further arguments pass through in their registers. ---- */

typedef void *releaser_fn(void *block, size_t, size_t, size_t, size_t);

struct releaser {
  const char *name;
  releaser_fn **real, *ours;
};

#define DELETERS(X) X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm) X(_ZdaPvm) X(_ZdlPvSt11align_val_t) X(_ZdlPvmSt11align_val_t)
#define STAND_IN(name)                                                                          \
  static releaser_fn *real_##name;                                                              \
  static void *cgfuzz_instead_of_##name(void *block, size_t a, size_t b, size_t c, size_t d) { \
    return cgfuzz_spare_block(block) ? NULL : real_##name(block, a, b, c, d);                   \
  }
DELETERS(STAND_IN) STAND_IN(free) STAND_IN(delete)

static releaser_fn *real_realloc;

static void *cgfuzz_instead_of_realloc(void *start, size_t size, size_t b, size_t c, size_t d) {
  const struct cgfuzz_block *block = cgfuzz_startup_block(start);
  if (!block) return real_realloc(start, size, b, c, d);
  void *moved = size ? malloc(size) : NULL;
  if (moved) memcpy(moved, start, size < block->size ? size : block->size);
  if (moved || !size) cgfuzz_spare_block(start);
  return moved;
}

/* ---- Three ways to reach them ---- */

/* From LLVM 19 and gcc 15 on, ASan asks before it frees. */
static bool was_asked CGFUZZ_NOT_RESET;

CGFUZZ_EXPORT int __sanitizer_ignore_free_hook(const volatile void *block) {
  was_asked = true;
  return cgfuzz_spare_block(block);
}

/* A sanitizer that is a shared library is called through imports. */
static void replace_import(const struct cgfuzz_import *import, void *unused) {
  (void)unused;
#define ROW(name) {#name, &real_##name, cgfuzz_instead_of_##name},
  static const struct releaser releasers[] = {DELETERS(ROW) ROW(free) ROW(realloc)};
  for (const struct releaser *one = releasers; one < releasers + COUNT(releasers); one++) {
    if (!cgfuzz_is_import_of(import, one->name) || !cgfuzz_holds(cgfuzz_sanitizer_code, (uintptr_t)*import->slot)) continue;
    *one->real = *import->slot;
    cgfuzz_replace_import(import, one->ours);
  }
}

static int replace_imports(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  cgfuzz_visit_imports(module, replace_import, NULL);
  return 0;
}

/* In the executable, each exported function is short, and passes the block to one of three inner ones. */
static void redirect_calls(uint8_t *function, size_t size, const struct releaser *inner) {
  enum { CALL = 0xe8, CALL_BYTES = 5 };
  typedef int32_t distance __attribute__((aligned(1), may_alias));
  for (uint8_t *next = function + CALL_BYTES; *inner->real && next <= function + size; next++)
    if (next[-CALL_BYTES] == CALL && next + ((distance *)next)[-1] == (uint8_t *)*inner->real)
      write_code(next - sizeof(distance), &(int32_t){(int32_t)((uint8_t *)inner->ours - next)}, sizeof(distance));
}

static int redirect_in_program(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  static const struct releaser inner[] = {
      {"_ZN6__asan9asan_freeEPvPN11__sanitizer18BufferedStackTraceENS_9AllocTypeE", &real_free, cgfuzz_instead_of_free},
      {"_ZN6__asan11asan_deleteEPvmmPN11__sanitizer18BufferedStackTraceENS_9AllocTypeE", &real_delete, cgfuzz_instead_of_delete},
      {"_ZN6__asan12asan_reallocEPvmPN11__sanitizer18BufferedStackTraceE", &real_realloc, cgfuzz_instead_of_realloc},
  };
#define WANTED(function) {.name = #function},
  struct cgfuzz_symbol symbols[] = {{.name = inner[0].name}, {.name = inner[1].name}, {.name = inner[2].name},
                                    DELETERS(WANTED) WANTED(__interceptor_free) WANTED(__interceptor_realloc)};
  struct cgfuzz_elf program;
  if (!cgfuzz_open_elf(&program, "/proc/self/exe", module->dlpi_addr)) return 1;
  cgfuzz_find_symbols(&program, symbols, COUNT(symbols));
  cgfuzz_close_elf(&program);
  for (size_t i = 0; i < COUNT(inner); i++) {
    *inner[i].real = (releaser_fn *)symbols[i].address;
    for (const struct cgfuzz_symbol *outer = symbols + COUNT(inner); outer < symbols + COUNT(symbols); outer++)
      if (outer->address) redirect_calls(outer->address, outer->size, &inner[i]);
  }
  return 1; /* the executable comes first */
}

/* To be called after a block has been freed, which shows whether the sanitizer asks. */
void cgfuzz_restrain_sanitizer(void) {
  const bool is_in_program = cgfuzz_holds(cgfuzz_sanitizer_code, (uintptr_t)cgfuzz_restrain_sanitizer);
  if (!was_asked) dl_iterate_phdr(is_in_program ? redirect_in_program : replace_imports, NULL);
  /* A module's destructor takes the red zones off its globals, and later inputs would overflow them unseen. */
  const uint8_t return_at_once = 0xc3;
  if (__asan_unregister_globals) write_code(__asan_unregister_globals, &return_at_once, 1);
  if (__asan_unregister_elf_globals) write_code(__asan_unregister_elf_globals, &return_at_once, 1);
}
