/* By the time that a Rust program exits for a panic, the stack of the panic has been unwound. So the
   preloaded library intercepts the call that starts the unwinding, and records the stack there. */
#include "runtime.h"

#include <dlfcn.h>
#include <unwind.h>

static _Unwind_Reason_Code (*raise_exception)(struct _Unwind_Exception *);

/* Looked up once at load time, not in every child. This library links libgcc_s, so the symbol exists. */
__attribute__((constructor)) static void find_unwinder(void) { raise_exception = dlsym(RTLD_NEXT, "_Unwind_RaiseException"); }

CGFUZZ_EXPORT _Unwind_Reason_Code _Unwind_RaiseException(struct _Unwind_Exception *exception) {
  cgfuzz_note_panic(exception->exception_class);
  if (!raise_exception) find_unwinder();
  return raise_exception(exception);
}
