/* Looks for lost blocks in microseconds, where LeakSanitizer takes milliseconds and a fork.

   Only memory that the input has written can point to its blocks, so only that is searched. A block of start-up is
   looked for too if the input has overwritten or freed a pointer to it. This only sorts out inputs: whether a block
   that was not reached is a leak, LeakSanitizer decides. */
#include "in_place.h"

enum {
  MAX_NODES = 1 << 20,
  LEAK_FRAMES = 9, /* the allocator's, and the 8 by which cgfuzz tells leaks apart */
  KNOWN_SLOTS = 1 << 13,
  MAX_SUSPECTS = 64,
};

CGFUZZ_OPTIONAL void *__asan_addr_is_in_fake_stack(void *stack, void *address, void **start, void **end);
CGFUZZ_OPTIONAL int __asan_address_is_poisoned(const volatile void *address);

enum mark { LOST, REACHED, HELD_BY_LOST };

struct node {
  uintptr_t start, size, mark;
};

static struct {
  struct node *nodes; /* the blocks that are looked for, by address */
  uint32_t *marked;   /* those that are marked, in that order */
  size_t count, marked_count;
  struct cgfuzz_range span;
  enum mark mark;
  /* Hashes of the stacks that allocated lost blocks: of the running input, and of those that did leak. */
  uint32_t suspects[MAX_SUSPECTS];
  size_t suspect_count;
} state CGFUZZ_NOT_RESET;

static uint32_t *known_slot(uint32_t hash) { return CGFUZZ_AREA(uint32_t, CGFUZZ_KNOWN_LEAKS) + hash % KNOWN_SLOTS; }

/* The item that holds `address`, or NULL. Each has three words: its start, its size and one more. */
static inline void *find_holder(void *list, size_t count, uintptr_t address) {
  _Static_assert(sizeof(struct node) == sizeof(struct cgfuzz_block), "both lists are searched alike");
  uintptr_t(*item)[3] = list;
  if (!count) return NULL;
  for (; count > 1; count -= count / 2) item += item[count / 2][0] <= address ? count / 2 : 0;
  return address == (*item)[0] || address - (*item)[0] < (*item)[1] ? item : NULL;
}

static const uintptr_t *first_word(uintptr_t start) { return (const uintptr_t *)((start + 7) & ~(uintptr_t)7); }

/* ---- The blocks to look for ---- */

static void add_node(const struct cgfuzz_block *block) {
  if (state.count < MAX_NODES) state.nodes[state.count++] = (struct node){block->start, block->size, LOST};
}

static void note_dropped_pointer(uintptr_t pointer) {
  const struct cgfuzz_block *block = find_holder(cgfuzz_blocks.list, cgfuzz_blocks.of_startup, pointer);
  if (block && !block->is_freed) add_node(block);
}

static void note_overwritten_pointers(const struct cgfuzz_piece *piece) {
  const uintptr_t *word = first_word((uintptr_t)piece->start);
  const uintptr_t *before = (const uintptr_t *)(piece->copy + ((const uint8_t *)word - piece->start));
  for (; (const uint8_t *)(word + 1) <= piece->start + piece->size; word++, before++)
    if (__builtin_expect(*word != *before, 0) && *before) note_dropped_pointer(*before);
}

static void list_nodes(const struct cgfuzz_piece *pieces, size_t piece_count) {
  const struct cgfuzz_block *const blocks = cgfuzz_blocks.list;
  state.count = 0;
  for (size_t i = cgfuzz_blocks.of_startup; i < cgfuzz_blocks.count; i++) add_node(&blocks[i]);
  for (size_t i = 0; cgfuzz_blocks.of_startup && i < piece_count; i++)
    if (pieces[i].kind == CGFUZZ_DATA) note_overwritten_pointers(&pieces[i]);
  for (size_t i = 0; cgfuzz_blocks.freed && i < cgfuzz_blocks.of_startup; i++)
    for (size_t word = 0; blocks[i].is_freed && word < blocks[i].size / sizeof(uintptr_t); word++)
      note_dropped_pointer(first_word(blocks[i].start)[word]);
  if (!state.count || state.count == MAX_NODES) return;
  cgfuzz_sort_ranges(state.nodes, state.count, sizeof *state.nodes / sizeof(uintptr_t));
  struct node *last = state.nodes;
  for (size_t i = 1; i < state.count; i++)
    if (state.nodes[i].start != last->start) *++last = state.nodes[i];
  state.count = (size_t)(last - state.nodes) + 1;
  state.span = (struct cgfuzz_range){state.nodes[0].start, last->start + last->size + 1};
}

/* ---- The search ---- */

/* A pointer counts only outside the block that it points to, and not in freed memory. */
static void search(uintptr_t start, uintptr_t end) {
  const struct cgfuzz_range span = state.span;
  for (const uintptr_t *word = first_word(start); (uintptr_t)(word + 1) <= end; word++) {
    if (__builtin_expect(!cgfuzz_holds(span, *word), 1)) continue;
    struct node *node = find_holder(state.nodes, state.count, *word);
    if (!node || node->mark != LOST || (uintptr_t)word - node->start < node->size || __asan_address_is_poisoned(word)) continue;
    node->mark = state.mark;
    state.marked[state.marked_count++] = (uint32_t)(node - state.nodes);
  }
}

/* A function that has a fake frame keeps its address on the real stack. */
static void search_stack(uintptr_t start, uintptr_t end) {
  search(start, end);
  void *const fake_stack = cgfuzz_program.__asan_get_current_fake_stack();
  for (const uintptr_t *word = first_word(start); fake_stack && (uintptr_t)(word + 1) <= end; word++) {
    void *frame_start, *frame_end;
    if (*word - (uintptr_t)fake_stack < 1ul << 32 && __asan_addr_is_in_fake_stack(fake_stack, (void *)*word, &frame_start, &frame_end))
      search((uintptr_t)frame_start, (uintptr_t)frame_end);
  }
}

static void mark_reached(const struct cgfuzz_piece *pieces, size_t piece_count, uintptr_t stack_pointer) {
  state.mark = REACHED;
  state.marked_count = 0;
  for (size_t i = 0, searched = 0; i < piece_count && state.marked_count < state.count; i++) {
    const uintptr_t start = (uintptr_t)pieces[i].start, end = start + pieces[i].size;
    /* A block of start-up that is itself in doubt is no root. */
    if (pieces[i].kind == CGFUZZ_DATA && !find_holder(state.nodes, state.count, start)) search(start, end);
    if (pieces[i].kind == CGFUZZ_STACK) search_stack(start > stack_pointer ? start : stack_pointer, end);
    for (; searched < state.marked_count && state.marked_count < state.count; searched++) {
      const struct node *node = &state.nodes[state.marked[searched]];
      search(node->start, node->start + node->size);
    }
  }
}

/* ---- Known leaks. A tool that leaks on every input would otherwise need a fork for each. ---- */

static void suspect_unless_known(const struct node *node) {
  void *frames[LEAK_FRAMES];
  int thread;
  const size_t depth = cgfuzz_program.__asan_get_alloc_stack((void *)node->start, frames, LEAK_FRAMES, &thread);
  uint64_t mixed = 0;
  for (size_t i = 0; i < depth; i++) mixed = cgfuzz_mix(mixed, (uintptr_t)frames[i]);
  const uint32_t hash = (uint32_t)mixed | 1u << 31;
  bool is_new = *known_slot(hash) != hash && state.suspect_count < MAX_SUSPECTS;
  for (size_t i = 0; i < state.suspect_count; i++) is_new &= state.suspects[i] != hash;
  if (is_new) state.suspects[state.suspect_count++] = hash;
}

/* What only a lost block holds is a part of that one's leak, unless they hold each other in a circle. */
static void list_suspects(void) {
  const struct node *const end = state.nodes + state.count;
  state.mark = HELD_BY_LOST;
  for (const struct node *node = state.nodes; node < end; node++)
    if (node->mark != REACHED) search(node->start, node->start + node->size);
  /* The blocks that nothing holds become roots. What is still lost after that is in a circle. */
  state.mark = REACHED;
  state.marked_count = 0;
  for (struct node *node = state.nodes; node < end; node++) {
    if (node->mark == HELD_BY_LOST) {
      node->mark = LOST;
    } else if (node->mark == LOST) {
      suspect_unless_known(node);
      node->mark = REACHED;
      state.marked[state.marked_count++] = (uint32_t)(node - state.nodes);
    }
  }
  for (size_t searched = 0; searched < state.marked_count; searched++) {
    const struct node *node = &state.nodes[state.marked[searched]];
    search(node->start, node->start + node->size);
  }
  for (const struct node *node = state.nodes; node < end; node++)
    if (node->mark == LOST) suspect_unless_known(node);
}

/* To be called when a fork has found that the input does leak. */
void cgfuzz_know_suspects(void) {
  for (size_t i = 0; i < state.suspect_count; i++) *known_slot(state.suspects[i]) = state.suspects[i];
}

void cgfuzz_prepare_reach(void) {
  if (!cgfuzz_has_sanitizer_heap()) return;
  state.nodes = cgfuzz_map_apart(MAX_NODES * sizeof *state.nodes);
  state.marked = cgfuzz_map_apart(MAX_NODES * sizeof *state.marked);
}

bool cgfuzz_may_have_new_leak(void) {
  const struct cgfuzz_piece *pieces;
  const size_t piece_count = cgfuzz_written_pieces(&pieces);
  state.suspect_count = 0;
  list_nodes(pieces, piece_count);
  if (state.count == MAX_NODES) return true;
  mark_reached(pieces, piece_count, (uintptr_t)__builtin_frame_address(0));
  if (state.marked_count < state.count) list_suspects();
  return state.suspect_count;
}
