/* Reads sections and symbols from a module's file, with bounds checks, since the loader checks neither. */
#include "elf_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const void *contents(const struct cgfuzz_elf *elf, uint64_t offset, uint64_t size) {
  return offset <= elf->size && size <= elf->size - offset ? elf->bytes + offset : NULL;
}

bool cgfuzz_open_elf(struct cgfuzz_elf *elf, const char *path, uintptr_t base) {
  const long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  const long size = syscall(SYS_lseek, fd, 0L, SEEK_END);
  const long bytes = syscall(SYS_mmap, NULL, size, PROT_READ, MAP_PRIVATE, fd, 0L);
  syscall(SYS_close, fd);
  if (bytes == -1) return false;
  *elf = (struct cgfuzz_elf){.bytes = (const char *)bytes, .size = (size_t)size, .base = base};
  const ElfW(Ehdr) *header = contents(elf, 0, sizeof *header);
  if (header) elf->sections = contents(elf, header->e_shoff, header->e_shnum * sizeof *elf->sections);
  if (elf->sections) elf->section_count = header->e_shnum;
  return true;
}

void cgfuzz_close_elf(struct cgfuzz_elf *elf) { syscall(SYS_munmap, elf->bytes, elf->size); }

/* This avoids strcmp, which a sanitizer intercepts. With `is_whole`, the texts must be equal. */
static bool starts_with(const char *text, const char *start, bool is_whole) {
  while (*start && *text == *start) text++, start++;
  return !*start && !(is_whole && *text);
}

static const char *string_at(const struct cgfuzz_elf *elf, size_t table, size_t offset) {
  if (table >= elf->section_count) return "";
  const ElfW(Shdr) *section = &elf->sections[table];
  const char *strings = contents(elf, section->sh_offset, section->sh_size);
  return strings && offset < section->sh_size && !strings[section->sh_size - 1] ? strings + offset : "";
}

const ElfW(Shdr) *cgfuzz_find_section(const struct cgfuzz_elf *elf, const char *name) {
  for (size_t i = 0; i < elf->section_count; i++) {
    const size_t names = ((const ElfW(Ehdr) *)elf->bytes)->e_shstrndx;
    if (starts_with(string_at(elf, names, elf->sections[i].sh_name), name, true)) return &elf->sections[i];
  }
  return NULL;
}

struct table {
  const ElfW(Sym) *symbols;
  size_t count, strings;
};

/* The full table, or the exported symbols of a stripped file. */
static struct table symbol_table(const struct cgfuzz_elf *elf) {
  const ElfW(Shdr) *section = cgfuzz_find_section(elf, ".symtab");
  if (!section) section = cgfuzz_find_section(elf, ".dynsym");
  const ElfW(Sym) *symbols = section ? contents(elf, section->sh_offset, section->sh_size) : NULL;
  return symbols ? (struct table){symbols, section->sh_size / sizeof *symbols, section->sh_link} : (struct table){0};
}

/* Large programs have a million symbols, nearly all of which this rules out. */
static bool may_be_wanted(const char *name) {
  return starts_with(name, "__", false) || starts_with(name, "LLVMFuzzer", false) ||
         starts_with(name, "_ZN6fuzzer", false) || starts_with(name, "main", true) ||
         starts_with(name, "_ZN6__asan", false) || starts_with(name, "_Zd", false);
}

void cgfuzz_find_symbols(const struct cgfuzz_elf *elf, struct cgfuzz_symbol *wanted, size_t count) {
  const struct table table = symbol_table(elf);
  for (const ElfW(Sym) *symbol = table.symbols; symbol < table.symbols + table.count; symbol++) {
    const char *name = string_at(elf, table.strings, symbol->st_name);
    if (symbol->st_shndx == SHN_UNDEF || !may_be_wanted(name)) continue;
    for (size_t i = 0; i < count; i++)
      if (starts_with(name, wanted[i].name, true))
        wanted[i] = (struct cgfuzz_symbol){wanted[i].name, (uint8_t *)(elf->base + symbol->st_value), symbol->st_size,
                                           ELF64_ST_BIND(symbol->st_info) == STB_WEAK};
  }
}

/* How many functions start in this range. */
size_t cgfuzz_count_symbols(const struct cgfuzz_elf *elf, const uint8_t *start, size_t size) {
  const struct table table = symbol_table(elf);
  size_t found = 0;
  for (const ElfW(Sym) *symbol = table.symbols; symbol < table.symbols + table.count; symbol++)
    found += ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && elf->base + symbol->st_value - (uintptr_t)start < size;
  return found;
}
