/* Resets ASan's heap. Its hooks list the live blocks. Those that an input leaves are freed. Those of
   start-up are in the snapshot, so an input that frees one, as C++'s static destructors do, only poisons it. */
#include "in_place.h"

#include <stdlib.h>
#include <sys/syscall.h>

enum { MAX_BLOCKS = 1 << 25, FIRST_SLOTS_LOG = 10 };

/* The same as CGFUZZ_PROGRAM_FUNCTIONS has, which is not filled in before `main`. */
CGFUZZ_OPTIONAL int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));

struct cgfuzz_blocks cgfuzz_blocks CGFUZZ_NOT_RESET;

static struct {
  enum { IDLE, AT_STARTUP, IN_INPUTS } phase;
  bool is_locked; /* start-up may have threads */
  /* A hash table with linear probing. A slot holds a block's index in the list plus one, or 0. */
  uint32_t *slots;
  unsigned slots_log;
  bool knows_headers;
} state CGFUZZ_NOT_RESET;

bool cgfuzz_has_sanitizer_heap(void) { return cgfuzz_program.__sanitizer_get_ownership; }

/* ---- The list ---- */

static inline size_t home_of(uintptr_t start) { return start * 0x9e3779b97f4a7c15u >> (64 - state.slots_log); }

static inline size_t slot_after(size_t slot) { return (slot + 1) & (((size_t)1 << state.slots_log) - 1); }

/* The block's slot, or the empty one where it belongs. */
static inline size_t find_slot(uintptr_t start) {
  size_t slot = home_of(start);
  while (state.slots[slot] && cgfuzz_blocks.list[state.slots[slot] - 1].start != start) slot = slot_after(slot);
  return slot;
}

static void index_blocks(unsigned slots_log) {
  state.slots_log = slots_log;
  for (size_t slot = 0; slot < (size_t)1 << slots_log; slot++) ((volatile uint32_t *)state.slots)[slot] = 0;
  for (size_t i = 0; i < cgfuzz_blocks.count; i++) state.slots[find_slot(cgfuzz_blocks.list[i].start)] = (uint32_t)i + 1;
}

static inline void add_block(uintptr_t start, size_t size) {
  if (__builtin_expect(cgfuzz_blocks.count >> (state.slots_log - 1), 0)) {
    if (cgfuzz_blocks.count >= MAX_BLOCKS) cgfuzz_cannot_reset(CGFUZZ_TOO_MUCH_MEMORY);
    index_blocks(state.slots_log + 1);
  }
  cgfuzz_blocks.list[cgfuzz_blocks.count++] = (struct cgfuzz_block){start, size, false};
  state.slots[find_slot(start)] = (uint32_t)cgfuzz_blocks.count;
}

static inline void remove_block(size_t hole) {
  const uint32_t number = state.slots[hole];
  const struct cgfuzz_block last = cgfuzz_blocks.list[cgfuzz_blocks.count - 1];
  if (number != cgfuzz_blocks.count--) {
    state.slots[find_slot(last.start)] = number;
    cgfuzz_blocks.list[number - 1] = last;
  }
  /* Later entries of the run move up, unless that would put them before their home. */
  const size_t mask = ((size_t)1 << state.slots_log) - 1;
  for (size_t slot = slot_after(hole); state.slots[slot]; slot = slot_after(slot)) {
    if (((slot - home_of(cgfuzz_blocks.list[state.slots[slot] - 1].start)) & mask) < ((slot - hole) & mask)) continue;
    state.slots[hole] = state.slots[slot];
    hole = slot;
  }
  state.slots[hole] = 0;
}

static void lock(void) {
  while (__atomic_exchange_n(&state.is_locked, true, __ATOMIC_ACQUIRE)) CGFUZZ_CALL(SYS_sched_yield);
}

static void unlock(void) { __atomic_store_n(&state.is_locked, false, __ATOMIC_RELEASE); }

static void cgfuzz_list_block(const volatile void *block, size_t size) {
  if (state.phase == IN_INPUTS) return add_block((uintptr_t)block, size);
  if (state.phase == IDLE) return;
  lock();
  add_block((uintptr_t)block, size);
  unlock();
}

static void cgfuzz_unlist_block(const volatile void *block) {
  if (state.phase == IN_INPUTS && block) {
    const size_t slot = find_slot((uintptr_t)block);
    /* Either the pointer is bad, or a block is about to be lost that the next input needs. */
    if (state.slots[slot] <= cgfuzz_blocks.of_startup) cgfuzz_hand_to_fork(CGFUZZ_FREES_STARTUP_BLOCK, 0);
    remove_block(slot);
  } else if (state.phase == AT_STARTUP) {
    lock();
    const size_t slot = find_slot((uintptr_t)block);
    if (state.slots[slot]) remove_block(slot);
    unlock();
  }
}

/* To be called before the program's constructors. */
void cgfuzz_list_blocks(void) {
  if (!__asan_poison_memory_region || !__sanitizer_install_malloc_and_free_hooks) return;
  cgfuzz_blocks.list = cgfuzz_map_apart(MAX_BLOCKS * sizeof *cgfuzz_blocks.list);
  state.slots = cgfuzz_map_apart(2 * MAX_BLOCKS * sizeof *state.slots);
  state.slots_log = FIRST_SLOTS_LOG;
  if (__sanitizer_install_malloc_and_free_hooks(cgfuzz_list_block, cgfuzz_unlist_block)) state.phase = AT_STARTUP;
  else cgfuzz_blocks.list = NULL;
}

void cgfuzz_stop_listing_blocks(void) { state.phase = IDLE; }

/* ---- Keeping the blocks of start-up ---- */

struct cgfuzz_block *cgfuzz_startup_block(const volatile void *start) {
  const uint32_t number = state.phase == IN_INPUTS ? state.slots[find_slot((uintptr_t)start)] : 0;
  return number && number <= cgfuzz_blocks.of_startup ? &cgfuzz_blocks.list[number - 1] : NULL;
}

/* Returns whether the block is one of start-up, which from now on only seems to be freed. */
bool cgfuzz_spare_block(const volatile void *start) {
  struct cgfuzz_block *block = cgfuzz_startup_block(start);
  if (!block) return false;
  if (block->is_freed) cgfuzz_hand_to_fork(CGFUZZ_FREES_STARTUP_BLOCK, 0);
  block->is_freed = true;
  cgfuzz_blocks.freed++;
  __asan_poison_memory_region(start, block->size);
  return true;
}

/* ---- Set-up and reset ---- */

/* ASan notes in the header before a block how it was allocated, and lets only the matching function release it. */
enum { HEADER_BYTES = 16, KIND_BYTE = 1, KIND_MASK = 3, FROM_MALLOC = 1 };

static inline volatile uint8_t *kind_of(uintptr_t start) { return (volatile uint8_t *)(start - HEADER_BYTES + KIND_BYTE); }

void cgfuzz_keep_heap(void) {
  if (!cgfuzz_has_sanitizer_heap()) return;
  if (!cgfuzz_blocks.list) cgfuzz_cannot_reset(CGFUZZ_UNKNOWN_SANITIZER);
  void *volatile sample = malloc(1);
  state.knows_headers = (*kind_of((uintptr_t)sample) & KIND_MASK) == FROM_MALLOC;
  free(sample);
  cgfuzz_restrain_sanitizer();
  cgfuzz_blocks.of_startup = cgfuzz_blocks.count;
  cgfuzz_sort_ranges(cgfuzz_blocks.list, cgfuzz_blocks.count, sizeof *cgfuzz_blocks.list / sizeof(uintptr_t));
  index_blocks(state.slots_log);
  for (const struct cgfuzz_block *block = cgfuzz_blocks.list; block < cgfuzz_blocks.list + cgfuzz_blocks.count; block++)
    cgfuzz_add_block_region((struct cgfuzz_range){block->start, block->start + block->size});
  state.phase = IN_INPUTS;
}

void cgfuzz_reset_heap(void) {
  for (size_t left = cgfuzz_blocks.count; left > cgfuzz_blocks.of_startup; left--) {
    const uintptr_t start = cgfuzz_blocks.list[left - 1].start;
    if (state.knows_headers) *kind_of(start) = (uint8_t)((*kind_of(start) & ~KIND_MASK) | FROM_MALLOC);
    free((void *)start); /* the hook takes it off the list */
  }
  for (struct cgfuzz_block *block = cgfuzz_blocks.list; cgfuzz_blocks.freed; block++) {
    cgfuzz_blocks.freed -= block->is_freed;
    block->is_freed = false;
  }
}
