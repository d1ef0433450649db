/* What the preloaded library needs in order to work in a program that was not built for it. */
#ifndef CGFUZZ_PRELOAD_H
#define CGFUZZ_PRELOAD_H

#include "runtime.h"

#include <link.h>

#pragma GCC visibility push(hidden)

/* elf.c: a loaded module's file, which has the sections and symbols that the loader does not map. */
struct cgfuzz_elf {
  const char *bytes;
  size_t size;
  uintptr_t base; /* where the module is loaded */
  const ElfW(Shdr) *sections;
  size_t section_count;
};

struct cgfuzz_symbol {
  const char *name;
  uint8_t *address; /* NULL if the module does not define it */
  size_t size;
};

bool cgfuzz_open_elf(struct cgfuzz_elf *elf, const char *path, uintptr_t base);
void cgfuzz_close_elf(struct cgfuzz_elf *elf);
const ElfW(Shdr) *cgfuzz_find_section(const struct cgfuzz_elf *elf, const char *name);
void cgfuzz_find_symbols(const struct cgfuzz_elf *elf, struct cgfuzz_symbol *wanted, size_t count);
size_t cgfuzz_count_symbols(const struct cgfuzz_elf *elf, const uint8_t *start, size_t size);

/* patch.c: makes a function of the executable jump to `ours`. With a `gate`, the function may instead return
   at once while `*gate` is false. Returns false if the function is too short to patch. */
bool cgfuzz_redirect(const struct cgfuzz_elf *program, const struct cgfuzz_symbol *function, void *ours,
                     const bool *gate);

/* takeover.c: finds the program's entry points and counters, and puts our callbacks in place of its
   own. Returns true if its `main` must run, because that hands the harness to libFuzzer. */
bool cgfuzz_take_over(void);
void cgfuzz_hook_sanitizers(void);

/* afl_loop.c */
void cgfuzz_join_afl_loop(void);

#pragma GCC visibility pop

#endif
