/* Sorts without the allocation that qsort makes. */
#include "in_place.h"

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
