/* For a program whose own `main` hands over the harness. It is linked only if the program calls it. */
#include "driver.h"

/* By this, linked.c lets `main` run, and cgfuzz knows the program for a harness even if it is stripped. */
__attribute__((used, section(".cgfuzz.driver"), visibility("hidden"))) bool cgfuzz_calls_driver = true;

CGFUZZ_EXPORT int LLVMFuzzerRunDriver(int *argc, char ***argv, cgfuzz_harness_fn *harness) {
  if (!cgfuzz_control) return cgfuzz_drive(argc, argv, harness);
  cgfuzz_program.LLVMFuzzerTestOneInput = harness;
  cgfuzz_start_server(NULL, *argc, *argv);
}
