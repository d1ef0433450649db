/* The input's first byte chooses a bug. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char table[8], *of_startup, *volatile kept;
static volatile int eight = 8, largest = 2147483647, sink, choice;

__attribute__((constructor)) static void start(void) { of_startup = malloc(8); }

__attribute__((destructor)) static void finish(void) {
  if (choice == 'D') sink = of_startup[eight];
}

static void at_exit(void) { sink = kept[0]; }

__attribute__((noinline)) static void point_to_frame(void) {
  char frame[8] = "";
  kept = frame;
}

/* A stale pointer on the stack would hide a leak from LeakSanitizer. */
__attribute__((noinline, no_sanitize("address"))) static void wipe_stack(void) {
  volatile char frame[8192];
  for (size_t i = 0; i < sizeof frame; i++) frame[i] = 0;
}

__attribute__((noinline)) static void act(void) {
  switch (choice = getchar()) {
    case 'g': kept = table, sink = kept[eight]; break;
    case 'f': kept = malloc(8), free(kept), sink = kept[0]; break;
    case 's': free(of_startup), sink = of_startup[0]; break;
    case 'd': kept = of_startup, free(kept), free(kept); break;
    case 'r': point_to_frame(), sink = kept[0]; break;
    case 'x': kept = malloc(8), free(kept), atexit(at_exit); break;
    case 'u': sink = largest + eight; break;
    case 'l': kept = malloc(24), kept = NULL; break;
    case 'o': of_startup = NULL; break;
    case 'm': kept = of_startup, of_startup = NULL; break;
    case 'c': kept = malloc(8), *(char **)kept = malloc(8), **(char ***)kept = kept, kept = NULL; break;
    case 'L': kept = malloc(24), *(char **)kept = malloc(5), kept = NULL; break;
    case 'k': kept = malloc(24), *(char **)kept = malloc(5); break;
    case 'a': abort();
    case 'h': for (;;) sink = 1;
  }
}

int main(void) {
  act();
  wipe_stack();
  return 0;
}
