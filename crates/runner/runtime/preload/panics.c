/* By the time that a Rust program exits for a panic, the stack of the panic has been unwound. So the
   preloaded library takes it on the way into the unwinder. */
#include "runtime.h"

#include <dlfcn.h>
#include <unwind.h>

static _Unwind_Reason_Code (*raise_exception)(struct _Unwind_Exception *);

/* Once, not in every child. This library needs libgcc_s, so that is always there to be found. */
__attribute__((constructor)) static void find_unwinder(void) { raise_exception = dlsym(RTLD_NEXT, "_Unwind_RaiseException"); }

CGFUZZ_EXPORT _Unwind_Reason_Code _Unwind_RaiseException(struct _Unwind_Exception *exception) {
  const uint64_t rust = 0x4d4f5a0052555354u; /* "MOZ\0RUST", whose byte order varies with the version */
  if (exception->exception_class == rust || exception->exception_class == __builtin_bswap64(rust)) cgfuzz_note_panic();
  if (!raise_exception) find_unwinder();
  return raise_exception(exception);
}
