/* The way in for programs that cgfuzz built: the linker's --wrap=main sends start-up here. */
#include "runtime.h"

#include <stdlib.h>

int __real_main(int argc, char **argv, char **envp);

/* cgfuzz recognises its own builds by this section, which survives stripping. */
__attribute__((used, section(".cgfuzz"))) static const uint32_t version = CGFUZZ_VERSION;

struct cgfuzz_arguments cgfuzz_first_arguments;

/* driver/run_driver.c overrides it, in a program that calls LLVMFuzzerRunDriver. It has a default, since not
   every linker gives a null address to a hidden symbol that is missing. */
__attribute__((weak, visibility("hidden"))) bool cgfuzz_calls_driver;

/* This file is linked first, so the runtime's other variables follow these. */
struct cgfuzz_first_variables cgfuzz_find_first_variables(void) {
  static volatile char data = 1, bss;
  static __thread __attribute__((tls_model("initial-exec"))) volatile char thread_bss;
  return (struct cgfuzz_first_variables){(const void *)&data, (const void *)&bss, (const void *)&thread_bss};
}

/* This runs after a sanitizer's set-up, and before the constructors of any library. */
static void cgfuzz_before_constructors(int argc, char **argv, char **envp) {
  (void)argc, (void)argv;
  if (cgfuzz_is_reset_wanted(envp)) cgfuzz_list_blocks();
}
__attribute__((used, section(".preinit_array"))) static void (*const before_constructors)(int, char **, char **) = cgfuzz_before_constructors;

int __wrap_main(int argc, char **argv, char **envp) {
  __asm__ volatile("" : : "r"(&version)); /* a reference keeps the section from --gc-sections */
  cgfuzz_find_program();
  cgfuzz_first_arguments = (struct cgfuzz_arguments){argc, argv[0]};
  const enum cgfuzz_role role = cgfuzz_role();
  if (role != CGFUZZ_SERVER && role != CGFUZZ_CHILD) return __real_main(argc, argv, envp);
  cgfuzz_attach();
  if (cgfuzz_calls_driver) return __real_main(argc, argv, envp);
  cgfuzz_start_server(__real_main, argc, argv);
}

/* A C++ library that is linked statically imports nothing that exceptions.c could replace. */
__attribute__((visibility("hidden"))) const bool cgfuzz_wraps_throws = true;
_Unwind_Reason_Code __real__Unwind_RaiseException(struct _Unwind_Exception *unwind);

/* Exported, because the linker also sends a shared library's references here when it checks them. */
CGFUZZ_EXPORT _Unwind_Reason_Code __wrap__Unwind_RaiseException(struct _Unwind_Exception *unwind) {
  cgfuzz_note_throw(unwind, CGFUZZ_CALLER);
  cgfuzz_note_panic(unwind->exception_class);
  return __real__Unwind_RaiseException(unwind);
}

/* `cgfuzz cc` links this as __lsan_is_turned_off, so that a leak in a tool that a build compiles and runs
   does not fail that build. */
CGFUZZ_EXPORT int cgfuzz_ignores_leaks(void) {
  return !cgfuzz_control && !cgfuzz_program.LLVMFuzzerTestOneInput && !getenv("LSAN_OPTIONS");
}
