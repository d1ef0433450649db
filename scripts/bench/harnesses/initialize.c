// Calls a harness's LLVMFuzzerInitialize, if it has one, which the judge's `main` does not do.
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);

// glibc passes the program's arguments to constructors.
__attribute__((constructor)) static void initialize(int argc, char **argv) {
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
}
