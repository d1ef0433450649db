/* Counters that no constructor announces, and that are found by the name of their section.

   A harness gives feedback of its own through those in __libfuzzer_extra_counters. The linker's symbols for that
   section's ends would show only one module's, so each module's file is read instead. */
#include "elf_file.h"

static bool has_started;

/* The file may have been replaced since it was loaded, and its sections then lie elsewhere. */
static bool is_writable(const struct dl_phdr_info *module, uintptr_t offset, size_t size) {
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    const uintptr_t inside = offset - part->p_vaddr;
    if (part->p_type == PT_LOAD && part->p_flags & PF_W && inside < part->p_memsz && size <= part->p_memsz - inside) return true;
  }
  return false;
}

void cgfuzz_add_section_counters(const struct dl_phdr_info *module, const char *name) {
  struct cgfuzz_elf elf;
  if (!cgfuzz_open_elf(&elf, *module->dlpi_name ? module->dlpi_name : "/proc/self/exe", module->dlpi_addr)) return;
  const ElfW(Shdr) *section = cgfuzz_find_section(&elf, name);
  if (section && section->sh_flags & SHF_ALLOC && is_writable(module, section->sh_addr, section->sh_size)) {
    uint8_t *start = (uint8_t *)(elf.base + section->sh_addr);
    cgfuzz_add_module_counters(start, start + section->sh_size);
  }
  cgfuzz_close_elf(&elf);
}

/* With an `address`, only the module that holds it is looked at. */
static int add_extra_counters(struct dl_phdr_info *module, size_t size, void *address) {
  (void)size;
  if (!address || is_writable(module, (uintptr_t)address - module->dlpi_addr, 1))
    cgfuzz_add_section_counters(module, "__libfuzzer_extra_counters");
  return 0;
}

void cgfuzz_find_extra_counters(void) {
  dl_iterate_phdr(add_extra_counters, NULL);
  has_started = true;
}

/* They come after all edges, whose numbers edge_map.rs can therefore work out. */
void cgfuzz_add_extra_counters(void) {
  uint32_t *range = CGFUZZ_AREA(uint32_t, CGFUZZ_EXTRA_COUNTERS);
  range[0] = cgfuzz_control->first_edge + cgfuzz_count_edges();
  cgfuzz_find_extra_counters();
  range[1] = cgfuzz_control->first_edge + cgfuzz_count_edges();
}

void cgfuzz_add_late_extra_counters(uint8_t *edge_counters) {
  if (has_started && edge_counters) dl_iterate_phdr(add_extra_counters, edge_counters);
}
