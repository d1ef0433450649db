/* What the preloaded library needs in order to work in a program that was not built for it. */
#ifndef CGFUZZ_PRELOAD_H
#define CGFUZZ_PRELOAD_H

#include "../target/elf_file.h"

#pragma GCC visibility push(hidden)

/* patch.c: makes a function of the executable jump to `ours`. With a `gate`, the function may instead return
   at once while `*gate` is false. Returns false if the function is too short to patch. */
bool cgfuzz_redirect(const struct cgfuzz_elf *program, const struct cgfuzz_symbol *function, void *ours,
                     const bool *gate);

/* takeover.c: finds the program's entry points and counters, and puts our callbacks in place of its
   own. Returns true if its `main` must run, because that hands the harness to a driver. */
bool cgfuzz_take_over(void);
void cgfuzz_hook_sanitizers(void);

/* afl_loop.c */
void cgfuzz_join_afl_loop(void);

#pragma GCC visibility pop

#endif
