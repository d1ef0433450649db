/* AFL++'s map, for a source that writes feedback of its own there. It is linked from an archive, so no other
   program pays for scanning it. */
#include <stdint.h>

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t map[1 << 16];

uint8_t *__afl_area_ptr = map;
uint32_t __afl_map_size = sizeof map;

void __afl_coverage_interesting(uint8_t value, uint32_t id) { map[id % sizeof map] = value; }
