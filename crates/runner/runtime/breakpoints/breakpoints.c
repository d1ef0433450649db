/* Line coverage for a program without gcov counters. This preloaded library puts a breakpoint on each
   address that cgfuzz lists, notes it when it is hit, and takes it out. A breakpoint can also record the
   operands of a comparison. It tells cgfuzz of each library that is loaded. Mirrored by src/breakpoints/. */
#include "runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__x86_64__)
typedef uint8_t instruction;
#define TRAP 0xccu
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define TRAP_ADVANCE 1
static void return_to_caller(ucontext_t *context) {
  PROGRAM_COUNTER(context) = *(greg_t *)context->uc_mcontext.gregs[REG_RSP];
  context->uc_mcontext.gregs[REG_RSP] += 8;
}
#else
typedef uint32_t instruction;
#define TRAP 0xd4200000u
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#define TRAP_ADVANCE 0
static void return_to_caller(ucontext_t *context) { PROGRAM_COUNTER(context) = context->uc_mcontext.regs[30]; }
#endif

enum { MAX_MODULES = 256, MAX_LOADED = 4096, REGISTERS = 16, VALUE_BYTES = 32 };

static struct table {
  uint64_t is_planted, hits, module_count, count, loaded_count, has_watches;
  struct module {
    uint64_t device, inode, first, end;
  } modules[MAX_MODULES];
  struct loaded {
    uint64_t device, inode;
    char path[4080];
  } loaded[MAX_LOADED];
  uint64_t addresses[]; /* ascending in each module; a byte for each follows, set once it is hit */
} *table;
static volatile uint8_t *was_hit;
/* With `has_watches`, one for each address follows those bytes. */
static struct watch {
  struct read {
    uint64_t offset;
    uint8_t base, index, scale, size, limit, ends_at_nul, is_in_module, is_indirect;
  } reads[2];
  uint64_t address; /* of the comparison, which may be in a function that is called at the breakpoint */
  uint64_t registers[REGISTERS];
  uint8_t values[2][VALUE_BYTES], sizes[2], is_recorded, unused[5];
} *watches;
/* A watched comparison in a function gets a breakpoint only once the right caller is about to enter that. */
static struct {
  struct watch *watch;
  uintptr_t module_base, address;
  instruction original;
} awaited;
static instruction *originals;
static uintptr_t page_size, bases[MAX_MODULES];
static bool is_loaded[MAX_MODULES], is_still_loaded[MAX_MODULES], has_failed;
static struct sigaction program_action;

static void plant_in_new_modules(void);
extern CGFUZZ_EXPORT int __sigaction(int, const struct sigaction *, struct sigaction *);

static void replace(uintptr_t address, instruction expected, instruction wanted) {
  volatile instruction *code = (instruction *)address;
  if (*code != expected) return;
  *code = wanted;
  __builtin___clear_cache((char *)address, (char *)address + sizeof wanted);
}

/* The page is made writable again, since the runtime write-protects those where it patches libFuzzer. */
static void remove_breakpoint(uintptr_t address, instruction original) {
  if (*(volatile instruction *)address != TRAP) return;
  syscall(SYS_mprotect, address & -page_size, page_size, PROT_READ | PROT_WRITE | PROT_EXEC);
  replace(address, TRAP, original);
}

/* It reads only memory that the instruction at the breakpoint is about to read. */
static void record_operands(struct watch *watch, uintptr_t module_base, const ucontext_t *context) {
#if defined(__x86_64__)
  static const int by_number[REGISTERS] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                           REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  uint64_t registers[REGISTERS]; /* not the shared ones, which another thread may be writing */
  for (size_t i = 0; i < REGISTERS; i++)
    watch->registers[i] = registers[i] = (uint64_t)context->uc_mcontext.gregs[by_number[i]];
  for (size_t side = 0; side < 2; side++) {
    const struct read *read = &watch->reads[side];
    uintptr_t address = read->offset + (read->is_in_module ? module_base : 0);
    if (read->base < REGISTERS) address += registers[read->base];
    if (read->index < REGISTERS) address += registers[read->index] * read->scale;
    if (read->is_indirect) address = *(const uintptr_t *)address;
    const uint64_t limit = read->limit < REGISTERS ? registers[read->limit] : UINT64_MAX;
    const volatile uint8_t *from = (const uint8_t *)address;
    uint8_t size = 0;
    for (; size < read->size && size < VALUE_BYTES && size < limit && !(read->ends_at_nul && !from[size]); size++)
      watch->values[side][size] = from[size];
    watch->sizes[side] = size;
  }
  watch->is_recorded = true;
#else
  (void)watch, (void)module_base, (void)context;
#endif
}

static void stop_awaiting(void) {
  if (awaited.watch) remove_breakpoint(awaited.address, awaited.original);
  awaited.watch = NULL;
}

static void begin_watch(struct watch *watch, uintptr_t module_base, uintptr_t address, const ucontext_t *context) {
  if (module_base + watch->address == address) return record_operands(watch, module_base, context);
  stop_awaiting();
  awaited.watch = watch;
  awaited.module_base = module_base;
  awaited.address = module_base + watch->address;
  awaited.original = *(instruction *)awaited.address;
  syscall(SYS_mprotect, awaited.address & -page_size, page_size, PROT_READ | PROT_WRITE | PROT_EXEC);
  replace(awaited.address, awaited.original, TRAP);
}

static bool take_breakpoint(uintptr_t address, const ucontext_t *context) {
  if (awaited.watch && address == awaited.address) {
    record_operands(awaited.watch, awaited.module_base, context);
    stop_awaiting();
    return true; /* if it has a breakpoint of its own too, that fires next */
  }
  for (size_t module = 0; module < table->module_count; module++) {
    size_t low = table->modules[module].first, high = is_loaded[module] ? table->modules[module].end : 0;
    while (low < high) {
      const size_t middle = low + (high - low) / 2;
      const uintptr_t found = bases[module] + table->addresses[middle];
      if (found < address) low = middle + 1;
      else if (found > address) high = middle;
      else {
        if (watches && !was_hit[middle]) begin_watch(&watches[middle], bases[module], address, context);
        table->hits += !was_hit[middle];
        was_hit[middle] = 1;
        remove_breakpoint(address, originals[middle]);
        return originals[middle] != TRAP;
      }
    }
  }
  return false;
}

static void cgfuzz_on_trap(int number, siginfo_t *info, void *context) {
  const uintptr_t address = (uintptr_t)PROGRAM_COUNTER((ucontext_t *)context) - TRAP_ADVANCE;
  if (info->si_code > 0 && address == _r_debug.r_brk) {
    if (_r_debug.r_state == RT_CONSISTENT) plant_in_new_modules();
    return_to_caller(context);
  } else if (info->si_code > 0 && take_breakpoint(address, context)) {
    PROGRAM_COUNTER((ucontext_t *)context) -= TRAP_ADVANCE;
  } else if (program_action.sa_handler == SIG_DFL) {
    __sigaction(number, &program_action, NULL);
    raise(number);
  } else if (program_action.sa_handler != SIG_IGN) {
    program_action.sa_sigaction(number, info, context);
  }
}

/* Runs before each fork, so that a fork server's new child skips the breakpoints that earlier ones hit. */
static void remove_spent_breakpoints(void) {
  static uint64_t removed;
  if (removed == table->hits) return;
  removed = table->hits;
  for (size_t module = 0; module < table->module_count; module++)
    for (size_t i = table->modules[module].first; is_loaded[module] && i < table->modules[module].end; i++)
      if (was_hit[i]) remove_breakpoint(bases[module] + table->addresses[i], originals[i]);
}

static bool make_code_writable(const struct dl_phdr_info *loaded) {
  for (const ElfW(Phdr) *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    const uintptr_t start = loaded->dlpi_addr + part->p_vaddr, page = start & -page_size;
    if (mprotect((void *)page, start - page + part->p_memsz, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  }
  return true;
}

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

static int plant_in(struct dl_phdr_info *loaded, size_t size, void *unused) {
  (void)size, (void)unused;
  for (size_t module = 0; module < table->module_count; module++)
    if (is_loaded[module] && bases[module] == loaded->dlpi_addr) {
      is_still_loaded[module] = true;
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
  if (!is_known) return 0;
  for (size_t module = 0; module < table->module_count; module++) {
    const struct module *listed = &table->modules[module];
    if (listed->device != file.st_dev || listed->inode != file.st_ino || is_loaded[module]) continue;
    has_failed |= !make_code_writable(loaded);
    if (has_failed) return 1;
    bases[module] = loaded->dlpi_addr;
    is_loaded[module] = is_still_loaded[module] = true;
    for (size_t i = listed->first; i < listed->end; i++) {
      originals[i] = *(instruction *)(bases[module] + table->addresses[i]);
      if (!was_hit[i]) replace(bases[module] + table->addresses[i], originals[i], TRAP);
    }
  }
  return 0;
}

static void plant_in_new_modules(void) {
  const int error = errno;
  for (size_t module = 0; module < table->module_count; module++) is_still_loaded[module] = false;
  dl_iterate_phdr(plant_in, NULL);
  for (size_t module = 0; module < table->module_count; module++) is_loaded[module] = is_still_loaded[module];
  errno = error;
}

/* For debuggers, the loader calls an empty function once it has mapped a library and before that library's
   constructors run. To replace dlopen instead would be too late for them, and would change where it searches. */
static void watch_loader(void) {
  const uintptr_t address = _r_debug.r_brk;
  has_failed |= mprotect((void *)(address & -page_size), page_size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0;
  if (!has_failed) replace(address, *(instruction *)address, TRAP);
}

__attribute__((constructor)) static void cgfuzz_plant_breakpoints(void) {
  const char *path = getenv("CGFUZZ_BREAKPOINTS");
  const int file = path && !cgfuzz_is_wrapper() ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return;
  unsetenv("CGFUZZ_BREAKPOINTS"); /* programs that the target starts run normally */
  struct table *mapped = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (mapped == MAP_FAILED) return;
  originals = mmap(NULL, (mapped->count + 1) * sizeof *originals, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (originals == MAP_FAILED) return;
  table = mapped;
  page_size = (uintptr_t)getpagesize();
  was_hit = (uint8_t *)(table->addresses + table->count);
  if (table->has_watches) watches = (struct watch *)(table->addresses + table->count + (table->count + 7) / 8);
  static struct sigaction ours = {.sa_sigaction = cgfuzz_on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART};
  __sigaction(SIGTRAP, &ours, &program_action);
  plant_in_new_modules();
  watch_loader();
  pthread_atfork(remove_spent_breakpoints, NULL, NULL);
  table->is_planted = !has_failed;
}

/* The fork server prefers _Fork, which runs no handler of pthread_atfork. */
CGFUZZ_EXPORT pid_t _Fork(void) {
  static pid_t (*next)(void);
  if (!next) next = dlsym(RTLD_NEXT, "_Fork");
  if (!next) return fork();
  if (table) remove_spent_breakpoints();
  return next();
}

/* ---- The program may neither replace the handler nor block the signal ---- */

CGFUZZ_EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
  if (!table) return __sigaction(number, action, earlier);
  struct sigaction wanted = action ? *action : program_action;
  sigdelset(&wanted.sa_mask, SIGTRAP);
  if (number != SIGTRAP) return __sigaction(number, action ? &wanted : NULL, earlier);
  if (earlier) *earlier = program_action;
  program_action = wanted;
  return 0;
}

CGFUZZ_EXPORT sighandler_t signal(int number, sighandler_t handler) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, earlier;
  return sigaction(number, &action, &earlier) == 0 ? earlier.sa_handler : SIG_ERR;
}

#define KEEP_TRAP_UNBLOCKED(name)                                                                  \
  CGFUZZ_EXPORT int name(int how, const sigset_t *set, sigset_t *earlier) {                        \
    static int (*next)(int, const sigset_t *, sigset_t *);                                         \
    if (!next) next = dlsym(RTLD_NEXT, #name);                                                     \
    if (!set || !table) return next(how, set, earlier);                                            \
    sigset_t allowed = *set;                                                                       \
    sigdelset(&allowed, SIGTRAP);                                                                  \
    return next(how, &allowed, earlier);                                                           \
  }
KEEP_TRAP_UNBLOCKED(sigprocmask)
KEEP_TRAP_UNBLOCKED(pthread_sigmask)
