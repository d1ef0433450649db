/* The `main` of a harness that has none of its own. */
#include "driver.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Tells target/deferred.c that this is the program's `main`. */
__attribute__((visibility("hidden"))) bool cgfuzz_has_driver_main = true;

int main(int argc, char **argv) { return cgfuzz_drive(&argc, &argv, LLVMFuzzerTestOneInput); }
