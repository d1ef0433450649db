/* The places in a loaded module where the loader has put the address of a symbol. */
#include "elf_file.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* This avoids strcmp, which a sanitizer intercepts. */
bool cgfuzz_is_import_of(const struct cgfuzz_import *import, const char *name) {
  const volatile char *own = import->name;
  while (*name && *own == *name) own++, name++;
  return *own == *name;
}

void cgfuzz_replace_import(const struct cgfuzz_import *import, void *ours) {
  const uintptr_t size = getauxval(AT_PAGESZ), page = (uintptr_t)import->slot & -size;
  const bool is_protected = page >= (import->read_only_start & -size) && page < (import->read_only_end & -size);
  if (is_protected && syscall(SYS_mprotect, page, size, PROT_READ | PROT_WRITE) != 0) return;
  *import->slot = ours;
  if (is_protected) syscall(SYS_mprotect, page, size, PROT_READ);
}

void cgfuzz_visit_imports(const struct dl_phdr_info *module, void (*visit)(const struct cgfuzz_import *, void *), void *argument) {
  const uintptr_t base = module->dlpi_addr;
  struct cgfuzz_import import = {0};
  const ElfW(Dyn) *entry = NULL;
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
    if (segment->p_type == PT_GNU_RELRO) {
      import.read_only_start = base + segment->p_vaddr;
      import.read_only_end = import.read_only_start + segment->p_memsz;
    }
    /* The loader makes the addresses in this section absolute only where it can write. */
    if (segment->p_type == PT_DYNAMIC && segment->p_flags & PF_W) entry = (const ElfW(Dyn) *)(base + segment->p_vaddr);
  }
  uintptr_t values[DT_JMPREL + 1] = {0}, unnamed = 0;
  for (; entry && entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) values[entry->d_tag] = entry->d_un.d_val;
    if (entry->d_tag == DT_RELACOUNT) unnamed = entry->d_un.d_val;
  }
  if (!values[DT_SYMTAB] || values[DT_SYMTAB] < base) return;
  const ElfW(Sym) *symbols = (const ElfW(Sym) *)values[DT_SYMTAB];
  const struct {
    uintptr_t start, size, skipped;
  } tables[] = {{values[DT_JMPREL], values[DT_PLTRELSZ], 0}, {values[DT_RELA], values[DT_RELASZ], unnamed}};
  for (size_t table = 0; table < sizeof tables / sizeof *tables; table++) {
    const ElfW(Rela) *relocations = (const ElfW(Rela) *)tables[table].start;
    for (size_t i = tables[table].skipped; i < tables[table].size / sizeof *relocations; i++) {
      import.symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
      import.name = (const char *)values[DT_STRTAB] + import.symbol->st_name;
      import.type = ELF64_R_TYPE(relocations[i].r_info);
      import.slot = (void **)(base + relocations[i].r_offset);
      visit(&import, argument);
    }
  }
}
