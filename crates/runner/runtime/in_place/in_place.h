/* A `main` without a fork: one process runs many inputs, and is reset in place after each. x86-64 only.

   serve.c          the loop over inputs, and the forks that stand in wherever a reset will not do
   snapshot.c       copies memory, and puts back the pages that inputs have written
   regions.c        says which memory that is
   heap.c           a sanitizer's heap, whose allocator cannot be copied back
   restrain.c       keeps that sanitizer from what a reset could not undo
   reach.c          tells whether an input may have leaked
   filter.c         stops the system calls that would outlast an input
   system_calls.c   undoes what an input has done in the kernel

   The runtime's own variables are put back too, as a fork would do, except those marked CGFUZZ_NOT_RESET. */
#ifndef CGFUZZ_IN_PLACE_H
#define CGFUZZ_IN_PLACE_H

#include "../target/elf_file.h"

#define CGFUZZ_OPTIONAL CGFUZZ_EXPORT __attribute__((weak))
CGFUZZ_OPTIONAL void __asan_poison_memory_region(const volatile void *start, size_t size);

#pragma GCC visibility push(hidden)

enum { CGFUZZ_PAGE = 4096 };

/* The mode's own descriptors follow the protocol's. */
enum {
  CGFUZZ_LINK_FD = CGFUZZ_USER_STDERR_FD + 1, /* between the server and the process that is reset */
  CGFUZZ_PAGEMAP_FD,
  CGFUZZ_INPUT_FD,
  CGFUZZ_FOLDER_FD,
  CGFUZZ_FIRST_COPY_FD, /* copies of the program's own, in case that it closes them */
  CGFUZZ_END_OF_OWN_FDS = CGFUZZ_FIRST_COPY_FD + 16,
};

struct cgfuzz_range {
  uintptr_t start, end;
};

static inline bool cgfuzz_holds(struct cgfuzz_range range, uintptr_t address) { return address - range.start < range.end - range.start; }
static inline uintptr_t cgfuzz_page_down(uintptr_t address) { return address & -(uintptr_t)CGFUZZ_PAGE; }
static inline uintptr_t cgfuzz_page_up(uintptr_t address) { return cgfuzz_page_down(address + CGFUZZ_PAGE - 1); }

/* serve.c. The first three end the running input, and the last ends the process. */
_Noreturn void cgfuzz_end_in_place(int status);
_Noreturn void cgfuzz_abort_in_place(void);
_Noreturn void cgfuzz_hand_to_fork(enum cgfuzz_obstacle obstacle, uint32_t detail);
_Noreturn void cgfuzz_cannot_reset(enum cgfuzz_obstacle obstacle);

/* snapshot.c. A shadow holds no pointers of the program's. */
enum cgfuzz_region_kind { CGFUZZ_DATA, CGFUZZ_STACK, CGFUZZ_SHADOW };
struct cgfuzz_piece {
  uint8_t *start;
  const uint8_t *copy;
  size_t size;
  enum cgfuzz_region_kind kind;
};
void *cgfuzz_map_apart(size_t size);
void cgfuzz_exempt(struct cgfuzz_range range);
void cgfuzz_add_region(struct cgfuzz_range range, enum cgfuzz_region_kind kind, bool is_anonymous);
void cgfuzz_add_exact_region(struct cgfuzz_range range, enum cgfuzz_region_kind kind, bool is_anonymous);
void cgfuzz_take_snapshot(uintptr_t program_break);
bool cgfuzz_extend_break(uintptr_t end);
size_t cgfuzz_written_pieces(const struct cgfuzz_piece **pieces);
bool cgfuzz_restore_snapshot(void);

/* regions.c */
extern struct cgfuzz_range cgfuzz_sanitizer_code; /* of the module that has the sanitizer's allocator, if any */
void cgfuzz_find_sanitizer(void);
void cgfuzz_add_regions(void);
void cgfuzz_add_block_region(struct cgfuzz_range block);

/* heap.c */
struct cgfuzz_block {
  uintptr_t start;
  size_t size;
  bool is_freed; /* only a block of start-up stays listed after that */
};
struct cgfuzz_blocks {
  struct cgfuzz_block *list;
  size_t count;
  size_t of_startup; /* these come first */
  size_t freed;      /* how many of them the input has freed */
};
extern struct cgfuzz_blocks cgfuzz_blocks;
bool cgfuzz_has_sanitizer_heap(void);
void cgfuzz_stop_listing_blocks(void);
struct cgfuzz_block *cgfuzz_startup_block(const volatile void *start);
bool cgfuzz_spare_block(const volatile void *start);
void cgfuzz_keep_heap(void);
void cgfuzz_reset_heap(void);

/* restrain.c */
void cgfuzz_restrain_sanitizer(void);

/* reach.c */
void cgfuzz_prepare_reach(void);
void cgfuzz_know_suspects(void);

/* sort.c */
void cgfuzz_sort_ranges(void *items, size_t count, size_t words);

/* system_calls.c. cgfuzz_system_call passes the filter, leaves errno alone, and returns an error as its negative. */
long cgfuzz_system_call(long number, long a, long b, long c, long d, long e, long f);
#define CGFUZZ_FIRST_SEVEN(n, a, b, c, d, e, f, ...) n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)
#define CGFUZZ_CALL(...) cgfuzz_system_call(CGFUZZ_FIRST_SEVEN(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0))
extern bool cgfuzz_has_changed_files;
uintptr_t cgfuzz_note_kernel_state(void);
void cgfuzz_watch_system_calls(void);
bool cgfuzz_undo_system_calls(void);

/* filter.c. `own_fds` is the number of descriptors, from 0 on, that the program had at the snapshot. */
bool cgfuzz_install_filter(uintptr_t free_call, struct cgfuzz_range sanitizer, unsigned own_fds);

#pragma GCC visibility pop

#endif
