/* Load a FastTracker 2 module, and play its first half second at a low sample rate. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
/* Refuse large modules, as a cautious application would. */
static void *small_malloc(size_t n) { return n > (1u << 18) ? NULL : malloc(n); }
#define JARXM_MALLOC small_malloc
/* The visualizer calls raylib. As an unused static function, it is left out of the program. */
struct jar_xm_context_s;
static void jar_xm_debug(struct jar_xm_context_s *context);
#define JAR_XM_IMPLEMENTATION
#include "jar_xm.h"

enum { RATE = 500, FRAMES = RATE / 2 };

/* Leaks are not part of this set. */
int __lsan_is_turned_off(void) { return 1; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static float samples[2 * FRAMES];
  jar_xm_context_t *player;
  if (jar_xm_create_context_safe(&player, (const char *)data, size, RATE) != 0) return 0;
  jar_xm_generate_samples(player, samples, FRAMES);
  jar_xm_free_context(player);
  return 0;
}
