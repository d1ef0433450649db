/* Puts the breakpoints into each module as it is loaded, and arms and disarms them. It also tells cgfuzz of every
   library that is loaded. */
#include "breakpoints.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct table *table;
bool *is_armed;
uintptr_t bases[MAX_MODULES];

static instruction *originals;
static uintptr_t page_size, loader_hook;
static bool has_failed;
static struct {
  const ElfW(Phdr) *segments;
  size_t segment_count;
  bool is_loaded, is_still_loaded, is_writable;
} states[MAX_MODULES];

bool open_table(const char *path) {
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return false;
  struct table *mapped = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (mapped == MAP_FAILED) return false;
  originals = mmap(NULL, (mapped->count + 1) * (sizeof *originals + sizeof *is_armed), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (originals == MAP_FAILED) return false;
  is_armed = (bool *)(originals + mapped->count);
  page_size = (uintptr_t)getpagesize();
  table = mapped;
  return true;
}

/* ---- Sites ---- */

bool is_loaded(size_t module) { return states[module].is_loaded; }

uintptr_t address_in(size_t module, uint32_t offset) { return bases[module] + table->modules[module].origin + offset; }

size_t module_of(size_t site) {
  size_t module = 0;
  while (site >= table->modules[module].end) module++;
  return module;
}

static bool holds_code(size_t module, uintptr_t address) {
  for (size_t i = 0; i < states[module].segment_count; i++) {
    const ElfW(Phdr) *part = &states[module].segments[i];
    if (part->p_type == PT_LOAD && address - bases[module] - part->p_vaddr < part->p_memsz) return true;
  }
  return false;
}

/* The last site at or before an address in the same module, or NO_SITE. */
uint32_t find_site(uintptr_t address, size_t *module) {
  for (*module = 0; *module < table->module_count; ++*module) {
    if (!is_loaded(*module) || !holds_code(*module, address)) continue;
    const size_t first = table->modules[*module].first;
    size_t low = first, high = table->modules[*module].end;
    while (low < high) {
      const size_t middle = low + (high - low) / 2;
      if (address_in(*module, table->sites[middle].address) <= address) low = middle + 1;
      else high = middle;
    }
    return low > first ? (uint32_t)low - 1 : NO_SITE;
  }
  return NO_SITE;
}

/* Whether the program itself has a trap there. */
bool is_own_trap(size_t site) { return !table->sites[site].target && originals[site] == TRAP; }

/* ---- Changing code ---- */

static bool set_access(size_t module, int access) {
  for (size_t i = 0; i < states[module].segment_count; i++) {
    const ElfW(Phdr) *part = &states[module].segments[i];
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X) || part->p_flags & PF_W) continue;
    const uintptr_t start = bases[module] + part->p_vaddr, page = start & -page_size;
    if (syscall(SYS_mprotect, page, start - page + part->p_memsz, access)) return false;
  }
  states[module].is_writable = access & PROT_WRITE;
  return true;
}

static bool open_page(uintptr_t address) {
  return syscall(SYS_mprotect, address & -page_size, page_size, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

static void store(uintptr_t address, instruction wanted) {
  *(volatile instruction *)address = wanted;
  __builtin___clear_cache((char *)address, (char *)address + sizeof wanted);
}

void write_code(size_t module, uintptr_t address, instruction wanted) {
  if (*(volatile instruction *)address == wanted) return;
  /* Under `cov`, the runtime write-protects the pages where it patches libFuzzer. */
  const bool is_open = table->purpose != FOR_SEARCH
                           ? open_page(address)
                           : states[module].is_writable || set_access(module, PROT_READ | PROT_WRITE | PROT_EXEC);
  if (is_open) store(address, wanted);
}

/* A program that writes to its code, or to a constant beside it, must crash as it does alone. But another thread
   may be about to take a breakpoint out, and would crash too, so with threads the code stays writable. */
void protect_code(void) {
  if (cgfuzz_count_threads() != 1) return;
  for (size_t module = 0; module < table->module_count; module++)
    if (is_loaded(module) && states[module].is_writable) set_access(module, PROT_READ | PROT_EXEC);
}

static uintptr_t changed_place(size_t module, const struct site *site) {
  return address_in(module, site->target ? site->jump_byte : site->address);
}

static instruction armed_value(size_t number) {
  const struct site *site = &table->sites[number];
  if (!site->target) return TRAP;
  /* The distance differs either in its lowest byte or in the next one. */
  const uint32_t further = site->address - site->target;
  return (instruction)(originals[number] + (further & 0xff ? further : further >> 8));
}

void set_armed(size_t module, size_t site, bool is_wanted) {
  is_armed[site] = is_wanted;
  if (!is_loaded(module)) return;
  const uintptr_t address = changed_place(module, &table->sites[site]);
  /* The runtime may have put a jump of its own in the place of the breakpoint. */
  if (is_wanted) write_code(module, address, armed_value(site));
  else if (*(volatile instruction *)address == armed_value(site)) write_code(module, address, originals[site]);
}

/* ---- Modules ---- */

/* The loader's name for a library may be relative, so the kernel is asked for the path. */
static void note_loaded(int descriptor, const struct stat *file) {
  for (size_t i = 0; i < table->loaded_count && i < MAX_LOADED; i++)
    if (table->loaded[i].device == file->st_dev && table->loaded[i].inode == file->st_ino) return;
  const uint64_t slot = __atomic_fetch_add(&table->loaded_count, 1, __ATOMIC_RELAXED);
  if (slot >= MAX_LOADED) return;
  struct loaded *record = &table->loaded[slot];
  static char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  record->device = file->st_dev;
  record->inode = file->st_ino;
  syscall(SYS_readlinkat, AT_FDCWD, link, record->path, sizeof record->path - 1);
}

static void plant(size_t module, const struct dl_phdr_info *loaded) {
  bases[module] = loaded->dlpi_addr;
  states[module].segments = loaded->dlpi_phdr;
  states[module].segment_count = loaded->dlpi_phnum;
  has_failed |= !set_access(module, PROT_READ | PROT_WRITE | PROT_EXEC);
  if (has_failed) return;
  states[module].is_loaded = states[module].is_still_loaded = true;
  for (size_t i = table->modules[module].first; i < table->modules[module].end; i++) {
    const struct site *site = &table->sites[i];
    originals[i] = *(instruction *)changed_place(module, site);
    if (site->target) store(address_in(module, site->address), TRAP);
    if (is_armed[i]) store(changed_place(module, site), armed_value(i));
  }
}

static int plant_in(struct dl_phdr_info *loaded, size_t size, void *unused) {
  (void)size, (void)unused;
  for (size_t module = 0; module < table->module_count; module++)
    if (is_loaded(module) && bases[module] == loaded->dlpi_addr) {
      states[module].is_still_loaded = true;
      return 0;
    }
  const bool is_library = loaded->dlpi_name[0];
  const char *name = is_library ? loaded->dlpi_name : "/proc/self/exe";
  const int descriptor = (int)syscall(SYS_openat, AT_FDCWD, name, O_PATH | O_CLOEXEC);
  if (descriptor < 0) return 0;
  static struct stat file;
  const bool is_known = syscall(SYS_fstat, descriptor, &file) == 0;
  if (is_known && is_library) note_loaded(descriptor, &file);
  syscall(SYS_close, descriptor);
  for (size_t module = 0; is_known && module < table->module_count; module++) {
    const struct module *listed = &table->modules[module];
    if (listed->device == file.st_dev && listed->inode == file.st_ino && !is_loaded(module)) plant(module, loaded);
  }
  return has_failed;
}

void plant_in_new_modules(void) {
  for (size_t module = 0; module < table->module_count; module++) states[module].is_still_loaded = false;
  dl_iterate_phdr(plant_in, NULL);
  for (size_t module = 0; module < table->module_count; module++) states[module].is_loaded = states[module].is_still_loaded;
}

/* For debuggers, the loader calls an empty function once it has mapped a library and before that library's
   constructors run. To replace dlopen instead would be too late for them, and would change where it searches. */
static void watch_loader(void) {
  loader_hook = _r_debug.r_brk;
  has_failed |= !open_page(loader_hook);
  if (!has_failed) store(loader_hook, TRAP);
}

bool is_loader_hook(uintptr_t address) { return address == loader_hook; }

void start_planting(void) {
  plant_in_new_modules();
  bool awaits_module = table->purpose != FOR_SEARCH;
  for (size_t module = 0; module < table->module_count; module++) awaits_module |= !is_loaded(module);
  if (awaits_module) watch_loader();
  table->is_planted = !has_failed;
}
