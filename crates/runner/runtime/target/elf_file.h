/* A loaded module's file, which has the sections and symbols that the loader does not map; see elf.c. */
#ifndef CGFUZZ_ELF_FILE_H
#define CGFUZZ_ELF_FILE_H

#include "runtime.h"

#include <link.h>

#pragma GCC visibility push(hidden)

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
  bool is_weak;
};

bool cgfuzz_open_elf(struct cgfuzz_elf *elf, const char *path, uintptr_t base);
void cgfuzz_close_elf(struct cgfuzz_elf *elf);
const ElfW(Shdr) *cgfuzz_find_section(const struct cgfuzz_elf *elf, const char *name);
void cgfuzz_find_symbols(const struct cgfuzz_elf *elf, struct cgfuzz_symbol *wanted, size_t count);
size_t cgfuzz_count_symbols(const struct cgfuzz_elf *elf, const uint8_t *start, size_t size);

/* imports.c */
struct cgfuzz_import {
  const ElfW(Sym) *symbol;
  const char *name;
  uint32_t type; /* of the relocation */
  void **slot;
  uintptr_t read_only_start, read_only_end; /* what the loader has protected of the module */
};
void cgfuzz_visit_imports(const struct dl_phdr_info *module, void (*visit)(const struct cgfuzz_import *, void *), void *argument);
bool cgfuzz_is_import_of(const struct cgfuzz_import *import, const char *name);
void cgfuzz_replace_import(const struct cgfuzz_import *import, void *ours);

/* sections.c: adds a section of this module to the map of edges, if it has one of that name. */
void cgfuzz_add_section_counters(const struct dl_phdr_info *module, const char *name);

#pragma GCC visibility pop

#endif
