/* State in a library that cgfuzz did not build: in its data, and in a block from its constructor. */
#include <stdlib.h>

static int in_data, *on_heap;

__attribute__((constructor)) static void start(void) { on_heap = calloc(1, sizeof *on_heap); }

int library_count(void) { return ++in_data + ++*on_heap; }
