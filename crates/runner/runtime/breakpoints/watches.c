/* Breakpoints for `cov`. Each fires once in all the target's processes, and may record the operands of a comparison. */
#include "breakpoints.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { VALUE_BYTES = 32 };

/* pthread_atfork needs it, and this library is linked without the start files, which define it. */
__attribute__((visibility("hidden"))) void *__dso_handle = &__dso_handle;

/* A byte for each site follows the sites, and is set once that is hit. */
static volatile uint8_t *was_hit;
/* With FOR_WATCHES, one for each site follows those bytes. Mirrored by src/breakpoints/watch.rs. */
static struct watch {
  struct read reads[2];
  uint64_t address; /* of the comparison, which may be in a function that is called at the breakpoint */
  uint64_t registers[REGISTERS];
  uint8_t values[2][VALUE_BYTES], sizes[2], is_recorded, unused[5];
} *watches;
/* A watched comparison in a function gets a breakpoint only once the right caller is about to enter that. */
static struct {
  struct watch *watch;
  size_t module;
  uintptr_t address;
  instruction original;
} awaited;

/* It reads only memory that the instruction at the breakpoint is about to read. */
static void record_operands(struct watch *watch, size_t module, ucontext_t *context) {
#if defined(__x86_64__)
  for (unsigned i = 0; i < REGISTERS; i++) watch->registers[i] = (uint64_t)*register_of(context, i);
  for (size_t side = 0; side < 2; side++) {
    const struct read *read = &watch->reads[side];
    const uint64_t limit = read->limit < REGISTERS ? (uint64_t)*register_of(context, read->limit) : UINT64_MAX;
    const volatile uint8_t *from = (const uint8_t *)address_of(read, bases[module], context);
    uint8_t size = 0;
    for (; size < read->size && size < VALUE_BYTES && size < limit && !(read->ends_at_nul && !from[size]); size++)
      watch->values[side][size] = from[size];
    watch->sizes[side] = size;
  }
  watch->is_recorded = true;
#else
  (void)watch, (void)module, (void)context;
#endif
}

static void stop_awaiting(void) {
  if (awaited.watch && *(volatile instruction *)awaited.address == TRAP)
    write_code(awaited.module, awaited.address, awaited.original);
  awaited.watch = NULL;
}

static void begin_watch(struct watch *watch, size_t module, uintptr_t address, ucontext_t *context) {
  if (bases[module] + watch->address == address) return record_operands(watch, module, context);
  stop_awaiting();
  awaited.watch = watch;
  awaited.module = module;
  awaited.address = bases[module] + watch->address;
  awaited.original = *(instruction *)awaited.address;
  write_code(module, awaited.address, TRAP);
}

bool take_watch(uintptr_t address, ucontext_t *context) {
  if (awaited.watch && address == awaited.address) {
    record_operands(awaited.watch, awaited.module, context);
    stop_awaiting();
    return true; /* if it has a breakpoint of its own too, that fires next */
  }
  size_t module;
  const uint32_t site = find_site(address, &module);
  if (site == NO_SITE || address_in(module, table->sites[site].address) != address) return false;
  if (watches && !was_hit[site]) begin_watch(&watches[site], module, address, context);
  table->hits += !was_hit[site];
  was_hit[site] = 1;
  set_armed(module, site, false);
  return !is_own_trap(site);
}

/* Runs before each fork, so that a fork server's new child skips the breakpoints that earlier ones hit. */
static void remove_spent_breakpoints(void) {
  static uint64_t removed;
  if (removed == table->hits) return;
  removed = table->hits;
  for (size_t site = 0; site < table->count; site++)
    if (was_hit[site] && is_armed[site]) set_armed(module_of(site), site, false);
}

void start_watches(void) {
  was_hit = after_sites();
  if (table->purpose == FOR_WATCHES) watches = (struct watch *)((uint64_t *)after_sites() + (table->count + 7) / 8);
  for (size_t site = 0; site < table->count; site++) is_armed[site] = !was_hit[site];
  start_planting();
  pthread_atfork(remove_spent_breakpoints, NULL, NULL);
}

/* The fork server prefers _Fork, which runs no handler of pthread_atfork. */
CGFUZZ_EXPORT pid_t _Fork(void) {
  static pid_t (*next)(void);
  if (!next) next = dlsym(RTLD_NEXT, "_Fork");
  if (!next) return fork();
  if (was_hit) remove_spent_breakpoints();
  return next();
}
