/* Tells in microseconds that an input has not leaked, where LeakSanitizer takes milliseconds and a fork.

   Only memory that the input has written can point to its blocks, so only that is searched. Every root here is one
   of LeakSanitizer's too. So it would find no leak if all blocks are reached, and in any other case it has the word. */
#include "in_place.h"

enum { MAX_SEARCHED = 1 << 20 };

CGFUZZ_OPTIONAL void *__asan_addr_is_in_fake_stack(void *stack, void *address, void **start, void **end);
CGFUZZ_OPTIONAL int __asan_address_is_poisoned(const volatile void *address);

struct node {
  uintptr_t start, size, is_reached;
};

static struct {
  struct node *nodes; /* the input's live blocks, by address */
  uint32_t *pending;  /* those that are reached, in that order */
  size_t count, reached;
  struct cgfuzz_range span;
} state CGFUZZ_NOT_RESET;

/* ---- Sorting, without the allocation that qsort makes ---- */

static inline void swap(uintptr_t *one, uintptr_t *other, size_t words) {
  for (size_t word = 0; word < words; word++) {
    const uintptr_t kept = one[word];
    one[word] = other[word];
    other[word] = kept;
  }
}

static inline void sift_down(uintptr_t *items, size_t parent, size_t count, size_t words) {
  for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
    child += child + 1 < count && items[(child + 1) * words] > items[child * words];
    if (items[parent * words] >= items[child * words]) return;
    swap(items + parent * words, items + child * words, words);
  }
}

/* A heapsort of items that have `words` words, by the first. */
void cgfuzz_sort_ranges(void *list, size_t count, size_t words) {
  uintptr_t *const items = list;
  for (size_t parent = count / 2; parent-- > 0;) sift_down(items, parent, count, words);
  while (count-- > 1) {
    swap(items, items + count * words, words);
    sift_down(items, 0, count, words);
  }
}

/* The item that holds `address`, or NULL. Each has three words: its start, its size and one more. */
static inline void *find_holder(void *list, size_t count, uintptr_t address) {
  _Static_assert(sizeof(struct node) == sizeof(struct cgfuzz_block), "both lists are searched alike");
  uintptr_t(*item)[3] = list;
  if (!count) return NULL;
  for (; count > 1; count -= count / 2) item += item[count / 2][0] <= address ? count / 2 : 0;
  return address == (*item)[0] || address - (*item)[0] < (*item)[1] ? item : NULL;
}

/* ---- The search ---- */

static const uintptr_t *first_word(uintptr_t start) { return (const uintptr_t *)((start + 7) & ~(uintptr_t)7); }

static void search(uintptr_t start, uintptr_t end) {
  const struct cgfuzz_range span = state.span;
  for (const uintptr_t *word = first_word(start); (uintptr_t)(word + 1) <= end; word++) {
    if (__builtin_expect(!cgfuzz_holds(span, *word), 1)) continue;
    struct node *node = find_holder(state.nodes, state.count, *word);
    if (!node || node->is_reached || (__asan_address_is_poisoned && __asan_address_is_poisoned(word))) continue;
    node->is_reached = true;
    state.pending[state.reached++] = (uint32_t)(node - state.nodes);
  }
}

/* A function that has a fake frame keeps its address on the real stack. */
static void search_stack(uintptr_t start, uintptr_t end) {
  search(start, end);
  void *const fake_stack = __asan_addr_is_in_fake_stack ? cgfuzz_program.__asan_get_current_fake_stack() : NULL;
  for (const uintptr_t *word = first_word(start); fake_stack && (uintptr_t)(word + 1) <= end; word++) {
    void *frame_start, *frame_end;
    if (*word - (uintptr_t)fake_stack < 1ul << 32 && __asan_addr_is_in_fake_stack(fake_stack, (void *)*word, &frame_start, &frame_end))
      search((uintptr_t)frame_start, (uintptr_t)frame_end);
  }
}

/* Whether the input has overwritten a pointer to a block of start-up, which may have been the last. */
static bool has_dropped_pointer(const struct cgfuzz_piece *piece) {
  const uintptr_t *word = first_word((uintptr_t)piece->start);
  const uintptr_t *before = (const uintptr_t *)(piece->copy + ((const uint8_t *)word - piece->start));
  for (; (const uint8_t *)(word + 1) <= piece->start + piece->size; word++, before++) {
    if (__builtin_expect(*word == *before || !*before, 1)) continue;
    const struct cgfuzz_block *block = find_holder(cgfuzz_blocks.list, cgfuzz_blocks.of_startup, *before);
    if (block && *word - block->start >= block->size) return true;
  }
  return false;
}

void cgfuzz_prepare_reach(void) {
  if (!cgfuzz_has_sanitizer_heap()) return;
  state.nodes = cgfuzz_map_apart(MAX_SEARCHED * sizeof *state.nodes);
  state.pending = cgfuzz_map_apart(MAX_SEARCHED * sizeof *state.pending);
}

bool cgfuzz_reaches_all_blocks(void) {
  const struct cgfuzz_block *blocks = cgfuzz_blocks.list + cgfuzz_blocks.of_startup;
  state.count = cgfuzz_blocks.count - cgfuzz_blocks.of_startup;
  state.reached = 0;
  if (!state.nodes || state.count > MAX_SEARCHED || cgfuzz_blocks.freed) return false;
  for (size_t i = 0; i < state.count; i++) state.nodes[i] = (struct node){blocks[i].start, blocks[i].size, false};
  cgfuzz_sort_ranges(state.nodes, state.count, sizeof *state.nodes / sizeof(uintptr_t));
  const struct node *last = state.count ? &state.nodes[state.count - 1] : NULL;
  state.span = last ? (struct cgfuzz_range){state.nodes[0].start, last->start + last->size + 1} : (struct cgfuzz_range){0};

  const struct cgfuzz_piece *pieces;
  const size_t piece_count = cgfuzz_written_pieces(&pieces);
  const uintptr_t stack_pointer = (uintptr_t)__builtin_frame_address(0);
  size_t searched = 0;
  for (const struct cgfuzz_piece *piece = pieces; piece < pieces + piece_count; piece++) {
    const uintptr_t start = (uintptr_t)piece->start, end = start + piece->size;
    if (piece->kind == CGFUZZ_DATA && cgfuzz_blocks.of_startup && has_dropped_pointer(piece)) return false;
    if (state.reached == state.count) continue;
    if (piece->kind == CGFUZZ_DATA) search(start, end);
    if (piece->kind == CGFUZZ_STACK) search_stack(start > stack_pointer ? start : stack_pointer, end);
    for (; searched < state.reached && state.reached < state.count; searched++) {
      const struct node *node = &state.nodes[state.pending[searched]];
      search(node->start, node->start + node->size);
    }
  }
  return state.reached == state.count;
}
