/* One-shot breakpoints in a program that need not have been built for them. This preloaded library plants those
   that cgfuzz lists in a table, notes each when it is hit, and takes it out. src/breakpoints/table.rs writes the table.

   It serves `cov`, which asks what any input has reached (watches.c), and the search, which asks what one input
   reaches (search.c). */
#ifndef CGFUZZ_BREAKPOINTS_H
#define CGFUZZ_BREAKPOINTS_H

#include "runtime.h"

#include <ucontext.h>

#pragma GCC visibility push(hidden)

#if defined(__x86_64__)
typedef uint8_t instruction;
#define TRAP 0xccu
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define TRAP_ADVANCE 1
#else
typedef uint32_t instruction;
#define TRAP 0xd4200000u
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#define TRAP_ADVANCE 0
#endif

enum { MAX_MODULES = 256, MAX_LOADED = 4096, REGISTERS = 16, NO_SITE = UINT32_MAX };
enum purpose { FOR_HITS, FOR_WATCHES, FOR_SEARCH };

/* A place where a breakpoint may go. Its addresses count from its module's `origin`.

   A site with a `target` stands for the taken way of a conditional jump. Its `address` is a byte of padding, which
   always holds a trap. To arm it, one byte of the jump's distance, at `jump_byte`, is changed to lead there. */
struct site {
  uint32_t address, jump_byte, target;
  uint32_t first_comparison; /* those of its block are from here up to the next site's first */
};

/* Where an operand is. With a `size` it is in memory. Without, it is `offset` plus the register `base`, shifted
   right by `scale`. A register's number from REGISTERS on stands for none. */
struct read {
  uint64_t offset;
  uint8_t base, index, scale, size, limit, ends_at_nul, is_in_module, is_indirect;
};

enum operation { COMPARE, SUBTRACT, EXCLUSIVE_OR, CHECK_CASES };

struct comparison {
  struct read operands[2];
  uint32_t address;
  uint32_t ways[2];   /* the sites that its outcomes lead to, or NO_SITE */
  int32_t first_case; /* with CHECK_CASES, what was subtracted from the value of the `switch` */
  uint8_t operation, size, length, first_byte, unused[4];
};

extern struct table {
  uint64_t is_planted, hits, module_count, count, loaded_count, purpose;
  struct module {
    uint64_t device, inode, origin, first, end;
  } modules[MAX_MODULES];
  struct loaded {
    uint64_t device, inode;
    char path[4080];
  } loaded[MAX_LOADED];
  /* Ascending in each module, with one more at the end. What follows them depends on the purpose. */
  struct site sites[];
} *table;

static inline void *after_sites(void) { return table->sites + table->count + 1; }

/* planting.c. `is_armed` says for each site whether this process has its breakpoint, once its module is loaded. */
extern bool *is_armed;
extern uintptr_t bases[MAX_MODULES];
bool open_table(const char *path);
void start_planting(void);
void plant_in_new_modules(void);
bool is_loader_hook(uintptr_t address);
bool is_loaded(size_t module);
uintptr_t address_in(size_t module, uint32_t offset);
size_t module_of(size_t site);
uint32_t find_site(uintptr_t address, size_t *module);
bool is_own_trap(size_t site);
void set_armed(size_t module, size_t site, bool is_wanted);
void write_code(size_t module, uintptr_t address, instruction wanted);
void protect_code(void);

/* operands.c */
greg_t *register_of(ucontext_t *context, unsigned number);
uintptr_t address_of(const struct read *read, uintptr_t module_base, ucontext_t *context);

/* watches.c and search.c. Each `take` function returns whether the trap at that address was its own. */
void start_watches(void);
bool take_watch(uintptr_t address, ucontext_t *context);
extern const struct cgfuzz_search *search;
bool take_site(uintptr_t address, ucontext_t *context);

/* comparisons.c and strings.c */
extern bool logs_strings;
void start_comparisons(void);
void arm_comparisons_of(size_t module, size_t site);
void disarm_comparisons_of(size_t module, size_t site);
bool take_comparison(size_t module, size_t site, uintptr_t address, ucontext_t *context);

#pragma GCC visibility pop

#endif
